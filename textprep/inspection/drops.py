"""Reads the lists of `dropped/` and `rejected/`, part by part or as one stream in corpus order."""

import heapq
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
import pyarrow.parquet as pq

from textprep import storage
from textprep.dataset.dropped import FEW_VALUES, drop_table
from textprep.dataset.folder import blame_file, open_checked
from textprep.dataset.manifest import File, Manifest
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
    step: int | None  # its number in the source's list; recorded only where steps share a reason

    @property
    def item(self) -> Place | None:
        """The benchmark's item that it holds."""
        if self.benchmark_file is None or self.benchmark_record is None:
            return None
        return Place(self.benchmark_file, self.benchmark_record)

    @property
    def original(self) -> Place | None:
        """The document of which it is a copy or a near-copy."""
        if self.duplicate_file is None or self.duplicate_record is None:
            return None
        return Place(self.duplicate_file, self.duplicate_record)


class Part(NamedTuple):
    """A list that fits in memory."""

    reasons: dict[str, int]  # how many rows each has, where the manifest says
    first: tuple[str, int] | None  # see `DropFile`
    load: Callable[[], pa.Table]


class CorpusOrder:
    def __init__(self, manifest: Manifest) -> None:
        self.numbers = {file.path: number for number, file in enumerate(manifest.inputs)}

    def key(self, file: str, record: int | None) -> tuple[int, int]:
        return self.numbers[file], record or 0

    def sort(self, table: pa.Table) -> pa.Table:
        if not len(table):
            return table
        files = table["file"].unify_dictionaries().combine_chunks()
        numbers = np.array([self.numbers[name] for name in files.dictionary.to_pylist()])
        records = table["record"].fill_null(0).to_numpy()
        return table.take(np.lexsort((records, numbers[files.indices.to_numpy()])))


def read_drops(folder: str, manifest: Manifest, reasons: Collection[str]) -> Iterator[Drop]:
    """A list is opened only when the stream gets to its first row, so few are open at once."""
    if lacks_lists(manifest) and set(reasons) - {REJECTED}:
        raise DataError(no_lists_message(folder))
    order = CorpusOrder(manifest)

    def read_part(part: Part) -> Iterator[Drop]:
        table = part.load()
        yield from iter_drops(order.sort(table.filter(is_among(table["reason"], reasons))))

    # Each list waits with the place of its next drop, and with that drop once the list is open.
    waiting: list[tuple[tuple[int, int], int, Drop | None, Iterator[Drop]]] = []
    for number, part in enumerate(list_parts(folder, manifest)):
        if any(reason in part.reasons for reason in reasons):
            first = part.first or next(iter_drops(order.sort(part.load())))[:2]
            heapq.heappush(waiting, (order.key(*first), number, None, read_part(part)))
    while waiting:
        _, number, drop, rows = heapq.heappop(waiting)
        if drop:
            yield drop
        if following := next(rows, None):
            key = order.key(following.file, following.record)
            heapq.heappush(waiting, (key, number, following, rows))


def lacks_lists(manifest: Manifest) -> bool:
    """As a dataset of release 5ae15ae does."""
    return not manifest.dropped and bool(manifest.ledger.documents.dropped.keys() - {REJECTED})


def no_lists_message(folder: str) -> str:
    return (
        f"{storage.shown(folder)} was built before textprep listed dropped documents. "
        "A refresh adds the lists: run its build command again."
    )


def list_parts(folder: str, manifest: Manifest) -> list[Part]:
    parts = [
        Part(file.reasons, file.first, partial(_read_list, folder, file))
        for file in manifest.dropped or ()
    ]
    return parts + (_split_rejections(folder, manifest.rejected) if manifest.rejected else [])


def _read_list(folder: str, file: File) -> pa.Table:
    with open_checked(folder, file, hashed=True) as data:
        reader = pq.ParquetFile(pa.BufferReader(data), read_dictionary=FEW_VALUES)
        return reader.read(use_threads=False)


def _split_rejections(folder: str, file: File) -> list[Part]:
    def load(lines: memoryview) -> pa.Table:
        reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(lines))
        parsing = pyarrow.json.ParseOptions(explicit_schema=REJECTION)
        with blame_file(folder, file):
            rows = pyarrow.json.read_json(pa.BufferReader(lines), reading, parsing)
        return drop_table(REJECTED, file=rows["file"], record=rows["record"], note=rows["reason"])

    parts, start = [], 0
    with open_checked(folder, file, hashed=True) as data:
        while start < len(data):
            end = min(start + PART_BYTES, len(data))
            while end < len(data) and data[end - 1] != ord("\n"):
                end += 1
            parts.append(Part({REJECTED: 0}, None, partial(load, data[start:end])))
            start = end
    return parts


def iter_drops(table: pa.Table) -> Iterator[Drop]:
    for start in range(0, len(table), ROWS_AT_ONCE):
        rows = table.slice(start, ROWS_AT_ONCE)
        yield from map(Drop, *(_values(rows, name) for name in Drop._fields))


def _values(rows: pa.Table, name: str) -> Any:
    if name not in rows.column_names:  # most lists have no `step`
        return [None] * len(rows)
    # A dictionary gives its values far faster once it is decoded.
    return (rows[name].cast(pa.large_string()) if name in FEW_VALUES else rows[name]).to_pylist()


def is_among(column: pa.ChunkedArray, values: Collection[str]) -> pa.ChunkedArray:
    return pc.is_in(column, pa.array(values, pa.string()))
