"""Input formats. Each is a module with `records(scan: Scan) -> Records`, and one line here.

A decompressed stream goes in, and numbered records come out. For speed, a format may also
have `runs(scan)`: see `runs.py`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib import import_module
from itertools import islice
from types import ModuleType
from typing import Any, BinaryIO, NamedTuple, TypeAlias

from textprep.config.sections import Reading
from textprep.readers.compression import SUFFIXES
from textprep.readers.notes import Notes
from textprep.readers.problems import BadRecord
from textprep.readers.streams import lines_of
from textprep.readers.units import TablePart

Records: TypeAlias = Iterator[tuple[int, dict[str, Any] | BadRecord]]


class Format(NamedTuple):
    module: str
    suffixes: str
    magic: tuple[bytes, ...] = ()  # only binary formats have one
    seeks: bool = True  # whether a binary format needs more than a stream


FORMATS = {
    "json": Format("json_records", ".jsonl .json .ndjson .jsonlines .ldjson .jl .jsonld"),
    "parquet": Format("parquet", ".parquet .pq .parq", (b"PAR1\x15",)),
    "arrow": Format("arrow", ".arrow .feather .ipc .arrows", (b"ARROW1\0\0", b"\xff\xff\xff\xff")),
    "csv": Format("delimited", ".csv"),
    "tsv": Format("delimited", ".tsv .tab"),
    "wet": Format("wet", ".wet", (b"WARC/1.0", b"WARC/1.1", b"WARC/0.1"), seeks=False),
    "text": Format("text", ".txt .text .md .rst .raw .tokens"),
}
_BY_SUFFIX = {suffix: name for name, entry in FORMATS.items() for suffix in entry.suffixes.split()}


@dataclass
class Scan:
    """One pass of a format over one range of a file."""

    stream: BinaryIO  # decompressed; UTF-8 for a text format, seekable for one that seeks
    format: str
    head: bytes  # the start of the whole file, decoded like the stream
    fields: tuple[str, ...]  # those that will be looked at, the text first
    settings: Reading
    encoding: str
    row_groups: range | None = None
    is_whole: bool = False  # whether each record must have all of its fields, and not only `fields`
    # An earlier task has dealt with the records up to this number, so a format may leave them out.
    finished: int = 0
    count: int = 0  # set by the format: the lines or rows passed, which later ranges count on from
    schema: Any = None  # set by a format with types: the Arrow schema of its whole records
    member: str | None = None  # set for an archive: where in it the latest record lies
    table: TablePart | None = None  # if the file is part of one
    members: bytes = b""  # see `InputFile`
    notes: Notes = field(default_factory=Notes)

    def unfinished_lines(self) -> Iterator[bytes | None]:
        """For a format with a record on each line. It counts only the lines that it passes."""
        lines = lines_of(self.stream, self.settings.max_record_size)
        self.count += sum(1 for _ in islice(lines, self.finished))
        return lines


def format_by_name(name: str) -> str | None:
    name = name.lower()
    if name.endswith(SUFFIXES):
        name = name.rpartition(".")[0]
    return _BY_SUFFIX.get("." + name.rpartition(".")[2]) if "." in name else None


def records(scan: Scan) -> Records:
    """Each record, or what is wrong with it, with its line or row from 1."""
    found: Records = module_of(scan.format).records(scan)
    return found


def module_of(format: str) -> ModuleType:
    return import_module(f"{__name__}.{FORMATS[format].module}")
