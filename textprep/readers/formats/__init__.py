"""Input formats. Each is a module with `records(scan: Scan) -> Records`, and one line in `FORMATS`.

A decompressed stream goes in. Each record, or what is wrong with it, comes out with its line or
row, counted from 1.

Going record by record costs more than tokenizing a short text does. So a format may also have
`runs(scan)`, which gives what its `records(scan)` gives, with neighbours joined into a `Run`.
A run holds nothing that could be an error. Whatever is in doubt goes record by record, and that
code alone decides and words what is wrong.
"""

import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from importlib import import_module
from types import ModuleType
from typing import Any, BinaryIO, NamedTuple, TypeAlias, cast

import numpy as np
import pyarrow as pa

from textprep.arrays import Array
from textprep.config.inputs import ReadingSettings
from textprep.hashing import Buffer
from textprep.readers.problems import BadRecord, Notes, undecodable
from textprep.readers.streams import COMPRESSION_SUFFIXES, read_lines
from textprep.readers.units import TablePart

# One unusual line sends this much to the slower code. It also fits the processor's cache.
STRETCH_BYTES = 128 << 10
# With fewer in a file's head, its lines are too long or too few for runs to gain anything.
LEAST_LINES = 64


class Format(NamedTuple):
    module: str
    suffixes: str
    magic: tuple[bytes, ...] = ()  # only binary formats have one
    seeks: bool = True  # whether a binary format needs more than a stream


WARC_STARTS = (b"WARC/1.0", b"WARC/1.1", b"WARC/0.1")
FORMATS = {
    "json": Format("json_records", ".jsonl .json .ndjson .jsonlines .ldjson .jl .jsonld"),
    "parquet": Format("parquet", ".parquet .pq .parq", (b"PAR1\x15",)),
    "arrow": Format("arrow", ".arrow .feather .ipc .arrows", (b"ARROW1\0\0", b"\xff\xff\xff\xff")),
    "csv": Format("delimited", ".csv"),
    "tsv": Format("delimited", ".tsv .tab"),
    "warc": Format("warc", ".warc", WARC_STARTS, seeks=False),
    "wet": Format("warc", ".wet", WARC_STARTS, seeks=False),
    "html": Format("html", ""),  # see `is_named_html`
    "code": Format("code", ""),  # see `readers/checkouts.py`
    "text": Format("text", ".txt .text .md .rst .raw .tokens"),
}
_BY_SUFFIX = {suffix: name for name, entry in FORMATS.items() for suffix in entry.suffixes.split()}


def format_by_name(name: str) -> str | None:
    return _BY_SUFFIX.get(_suffix_of(name))


def is_named_html(name: str) -> bool:
    """It is a page where a job extracts text. Elsewhere it is text, as in a source tree."""
    return _suffix_of(name) in (".html", ".htm", ".xhtml")


def _suffix_of(name: str) -> str:
    name = name.lower()
    if name.endswith(COMPRESSION_SUFFIXES):
        name = name.rpartition(".")[0]
    return "." + name.rpartition(".")[2] if "." in name else ""


def import_format(format: str) -> ModuleType:
    return import_module(f"{__name__}.{FORMATS[format].module}")


@dataclass
class Scan:
    """One pass of a format over one range of a file."""

    stream: BinaryIO  # decompressed; UTF-8 for a text format, seekable for one that seeks
    format: str
    head: bytes  # the start of the whole file, decoded like the stream
    fields: tuple[str, ...]  # those that will be looked at, the text first
    settings: ReadingSettings
    encoding: str
    row_groups: range | None = None
    is_whole: bool = False  # whether each record must have all of its fields, and not only `fields`
    count: int = 0  # set by the format: the lines or rows passed, which later ranges count on from
    schema: Any = None  # set by a format with types: the Arrow schema of its whole records
    # Set for an archive: where in it the latest record lies. In a WARC file, that is its URL.
    member: str | None = None
    member_format: str | None = None
    table: TablePart | None = None  # if the file is part of one
    members: bytes = b""  # see `InputFile`
    notes: Notes = field(default_factory=Notes)


@dataclass
class Run:
    """Many ordinary records at once, for a reader that wants only their texts and ids."""

    numbers: Array  # each record's line or row
    texts: list[bytes]  # valid UTF-8. A null text is empty
    ids: list[str | None] | None = None  # with --id-field

    def take(self, count: int) -> "Run":
        """Remove the first records, and return them."""
        first = Run(self.numbers[:count], self.texts[:count], self.ids and self.ids[:count])
        self.numbers, self.texts = self.numbers[count:], self.texts[count:]
        self.ids = self.ids and self.ids[count:]
        return first


Records: TypeAlias = Iterator[tuple[int, dict[str, Any] | BadRecord]]
# Like `Records`. A run comes with the number of its first record, and is never empty.
Runs: TypeAlias = Iterator[tuple[int, dict[str, Any] | BadRecord | Run]]


def decode_text(
    record: dict[str, Any], scan: Scan, field: str | None = None
) -> dict[str, Any] | BadRecord:
    """Formats give a text as bytes, which is how it is tokenized. A whole record has it as `str`.

    `field` is the text's, unless another is named.
    """
    holder: Any = record
    name = field or scan.fields[0]
    if name not in record:
        *steps, name = name.split(".")
        for step in steps:
            holder = holder.get(step) if isinstance(holder, dict) else None
    if isinstance(holder, dict) and isinstance(data := holder.get(name), bytes):
        try:
            holder[name] = data.decode()
        except UnicodeDecodeError as error:
            return undecodable(data, error, scan.encoding)
    return record


def read_line_runs(
    scan: Scan,
    as_run: Callable[[bytes, Scan], Run | None],
    as_records: Callable[[Iterator[bytes | None], Scan], Records],
) -> Runs:
    """For a format with a record on each line. `as_run` gets whole lines of valid UTF-8.

    It looks only at what the stream has buffered. Reading further could meet damage to the file
    before an earlier bad record has been reported.
    """
    stream, limit = cast(io.BufferedReader, scan.stream), scan.settings.max_record_size
    if scan.head.count(b"\n") < LEAST_LINES:
        yield from as_records(read_lines(stream, limit), scan)
        return
    while buffered := stream.peek():
        start = 0
        while end := buffered.rfind(b"\n", start, start + STRETCH_BYTES) + 1:
            stretch, start = stream.read(end - start), end
            if len(stretch) <= limit and is_utf8(stretch) and (run := as_run(stretch, scan)):
                scan.count += len(run.texts)
                yield int(run.numbers[0]), run
            else:
                yield from as_records(read_lines(io.BytesIO(stretch), limit), scan)
        # This line is longer than a stretch, or goes on past the buffer's end.
        yield from as_records(read_lines(stream, limit, stop_after_first=True), scan)


def numbers_after(passed: int, count: int) -> Array:
    return np.arange(passed + 1, passed + 1 + count)


def format_ids(values: Iterable[str | int | None]) -> list[str | None]:
    return [None if value is None else str(value) for value in values]


def is_utf8(data: Buffer) -> bool:
    """Arrow checks it without making a string, as Python would."""
    offsets = pa.py_buffer(np.array([0, len(data)], np.int64))
    text = pa.Array.from_buffers(pa.large_string(), 1, [None, offsets, pa.py_buffer(data)])
    return is_valid(text)


def is_valid(column: pa.Array) -> bool:
    """For strings, that includes their UTF-8."""
    try:
        column.validate(full=True)
    except pa.ArrowException:
        return False
    return True
