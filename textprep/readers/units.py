"""Descriptors of input. They are small, since they travel to workers."""

import os

from msgspec import Struct


class TablePart(Struct, frozen=True, array_like=True):
    """What a table's log says of one of its Parquet files."""

    # "id" if the file's columns are found by their ids. A stored note may have a list here.
    mapping: str | tuple[tuple[str, str], ...]
    partition: tuple[tuple[str, str | None], ...]  # the fields that the log holds, with values
    deleted: bytes  # a bit for each row, compressed with zlib; empty if no row is deleted
    schema: bytes = b""  # the table's, as Arrow serializes it


class InputFile(Struct, frozen=True, array_like=True):
    location: bytes  # bytes, because a legal file name need not be Unicode
    name: str  # relative to the inputs' root
    size: int
    stamp: str | None
    settled: bool
    table: TablePart | None = None
    settings: tuple[tuple[str, str | bool], ...] = ()  # for reading it, from its dataset's card
    # Of an archive with several splits: a byte for each member, 1 if it is read. Compressed.
    members: bytes = b""

    @property
    def path(self) -> str:
        return os.fsdecode(self.location)

    @property
    def is_trusted(self) -> bool:
        """Whether the same status shows that it is unchanged."""
        return bool(self.stamp and self.settled)


class FileRange(Struct, frozen=True, array_like=True):
    """The lines or row groups of a file that start in `[start, end)`."""

    file: InputFile
    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start

    @property
    def is_whole(self) -> bool:
        return self.start == 0 and self.end == self.file.size


class Unit(Struct, frozen=True, array_like=True):
    """What one task reads: one range of a large file, one file, or a run of small files."""

    ranges: list[FileRange]  # no two of the same file

    @property
    def name(self) -> str:
        return f"{self.ranges[0].file.name}@{self.ranges[0].start}"

    @property
    def file_names(self) -> list[str]:
        return [file_range.file.name for file_range in self.ranges]

    @property
    def size(self) -> int:
        return sum(file_range.size for file_range in self.ranges)
