"""Descriptors of input. They are small, since they travel to workers."""

import os

from msgspec import Struct


class InputFile(Struct, frozen=True, array_like=True):
    location: bytes  # bytes, because a legal file name need not be Unicode
    name: str  # relative to the inputs' root
    size: int
    stamp: str | None
    settled: bool

    @property
    def path(self) -> str:
        return os.fsdecode(self.location)


class Part(Struct, frozen=True, array_like=True):
    """The lines or row groups of a file that start in `[start, end)`."""

    file: InputFile
    start: int
    end: int

    @property
    def is_whole(self) -> bool:
        return self.start == 0 and self.end == self.file.size


class Unit(Struct, frozen=True, array_like=True):
    """What one task reads: one part of a large file, one file, or a run of small files."""

    parts: list[Part]

    @property
    def name(self) -> str:
        return f"{self.parts[0].file.name}@{self.parts[0].start}"

    @property
    def size(self) -> int:
        return sum(part.end - part.start for part in self.parts)
