"""The lists of `dropped/` and `rejected/`, as one stream in corpus order."""

import heapq
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
import pyarrow.parquet as pq

from textprep import storage
from textprep.dataset.checked import blaming, opened
from textprep.dataset.dropped import FEW_VALUES, SCHEMA, drop_table
from textprep.dataset.manifest import AnyManifest, File
from textprep.errors import DataError

REJECTED = "rejected"
REJECTION = pa.schema({"file": pa.string(), "record": pa.int64(), "reason": pa.large_string()})
PART_BYTES = 16 << 20  # of the list of rejections, which is one file however long
ROWS_AT_ONCE = 1024


class Place(NamedTuple):
    file: str
    record: int

    def __str__(self) -> str:
        return f"{self.file}:{self.record}"


class Drop(NamedTuple):
    """A row of `dataset.dropped.SCHEMA`. A rejection has its cause as the note."""

    file: str
    record: int | None  # None where a file was rejected
    id: str | None
    reason: str
    value: float | None
    note: str | None
    duplicate_file: str | None
    duplicate_record: int | None
    benchmark_file: str | None
    benchmark_record: int | None

    @property
    def item(self) -> Place | None:
        """The benchmark's item that it holds."""
        if self.benchmark_file is None or self.benchmark_record is None:
            return None
        return Place(self.benchmark_file, self.benchmark_record)

    @property
    def other(self) -> Place | None:
        """The document that it went for, whatever the reason."""
        if self.duplicate_file is None or self.duplicate_record is None:
            return None
        return Place(self.duplicate_file, self.duplicate_record)


class Part(NamedTuple):
    """A list that fits in memory."""

    reasons: dict[str, int]  # how many rows each has, where the manifest says
    first: tuple[str, int] | None  # see `DropFile`
    load: Callable[[], pa.Table]


def lacks_lists(manifest: AnyManifest) -> bool:
    """As a dataset of release 5ae15ae does."""
    return not manifest.dropped and bool(manifest.ledger.documents.dropped.keys() - {REJECTED})


def no_lists(folder: str) -> str:
    return (
        f"{storage.shown(folder)} was built before textprep listed dropped documents. "
        "A refresh adds the lists: run its build command again."
    )


def parts_of(folder: str, manifest: AnyManifest) -> list[Part]:
    parts = [
        Part(file.reasons, file.first, partial(_read_list, folder, file))
        for file in manifest.dropped or ()
    ]
    return parts + (_rejected_parts(folder, manifest.rejected) if manifest.rejected else [])


def _read_list(folder: str, file: File) -> pa.Table:
    with opened(folder, file, hashed=True) as data:
        reader = pq.ParquetFile(pa.BufferReader(data), read_dictionary=FEW_VALUES)
        return reader.read(use_threads=False).select(SCHEMA.names)


def _rejected_parts(folder: str, file: File) -> list[Part]:
    def load(lines: memoryview) -> pa.Table:
        reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines))
        parsing = pyarrow.json.ParseOptions(explicit_schema=REJECTION)
        with blaming(folder, file):
            rows = pyarrow.json.read_json(pa.BufferReader(lines), reading, parsing)
        return drop_table(REJECTED, file=rows["file"], record=rows["record"], note=rows["reason"])

    parts, start = [], 0
    with opened(folder, file, hashed=True) as data:
        while start < len(data):
            end = min(start + PART_BYTES, len(data))
            while end < len(data) and data[end - 1] != ord("\n"):
                end += 1
            parts.append(Part({REJECTED: 0}, None, partial(load, data[start:end])))
            start = end
    return parts


def drops_in(table: pa.Table) -> Iterator[Drop]:
    for start in range(0, len(table), ROWS_AT_ONCE):
        rows = table.slice(start, ROWS_AT_ONCE).cast(SCHEMA)
        yield from map(Drop, *(column.to_pylist() for column in rows.columns))


def is_among(column: pa.ChunkedArray, values: Collection[str]) -> pa.ChunkedArray:
    return pc.is_in(column, pa.array(values, pa.string()))


def drops_of(folder: str, manifest: AnyManifest, reasons: Collection[str]) -> Iterator[Drop]:
    """A list is opened only when the stream gets to its first row, so few are open at once."""
    if lacks_lists(manifest) and set(reasons) - {REJECTED}:
        raise DataError(no_lists(folder))
    order = CorpusOrder(manifest)

    def rows_of(part: Part) -> Iterator[Drop]:
        table = part.load()
        yield from drops_in(order.sorted(table.filter(is_among(table["reason"], reasons))))

    # Each list waits with the place of its next drop, and with that drop once the list is open.
    waiting: list[tuple[tuple[int, int], int, Drop | None, Iterator[Drop]]] = []
    for number, part in enumerate(parts_of(folder, manifest)):
        if any(reason in part.reasons for reason in reasons):
            first = part.first or next(drops_in(order.sorted(part.load())))[:2]
            heapq.heappush(waiting, (order.key(*first), number, None, rows_of(part)))
    while waiting:
        _, number, drop, rows = heapq.heappop(waiting)
        if drop:
            yield drop
        if following := next(rows, None):
            key = order.key(following.file, following.record)
            heapq.heappush(waiting, (key, number, following, rows))


class CorpusOrder:
    def __init__(self, manifest: AnyManifest) -> None:
        self.numbers = {file.path: number for number, file in enumerate(manifest.inputs)}

    def key(self, file: str, record: int | None) -> tuple[int, int]:
        return self.numbers[file], record or 0

    def sorted(self, table: pa.Table) -> pa.Table:
        if not len(table):
            return table
        files = table["file"].unify_dictionaries().combine_chunks()
        numbers = np.array([self.numbers[name] for name in files.dictionary.to_pylist()])
        records = table["record"].fill_null(0).to_numpy()
        return table.take(np.lexsort((records, numbers[files.indices.to_numpy()])))
