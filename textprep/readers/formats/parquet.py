"""Parquet. A range of a file owns the row groups that start in it."""

import io
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from textprep.readers.formats import Records, Scan
from textprep.readers.formats.columns import column_paths, damage_reported, records_of, runs_of
from textprep.readers.formats.headers.parquet import chunk_start, pages_of
from textprep.readers.formats.runs import Runs
from textprep.readers.formats.table_columns import TableColumns
from textprep.readers.problems import BadFile

BATCH_BYTES, MOST_BATCH_ROWS = 4 << 20, 256
WORST_BATCH_BYTES = 512 << 20  # if every row were as large as the largest page


def _open(file: Any, metadata: pq.FileMetaData | None = None) -> pq.ParquetFile:
    return pq.ParquetFile(
        file,
        metadata=metadata,
        buffer_size=1 << 20,
        pre_buffer=False,
        page_checksum_verification=True,
    )


class _Blank(io.RawIOBase):
    """A file that is large enough for any footer, and never gives a byte."""

    was_read = False

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self.tell()

    def tell(self) -> int:
        return 1 << 62

    def readinto(self, buffer: Any) -> int:
        self.was_read = True
        return 0


def _chunks(metadata: pq.FileMetaData, index: int) -> list[Any]:
    """Asked for damaged column metadata, pyarrow aborts the process. Starting to read raises."""
    blank = _Blank()
    try:
        next(_open(blank, metadata).iter_batches(1, [index], use_threads=False), None)
    except (pa.ArrowException, OSError):
        if not blank.was_read:
            raise
    group = metadata.row_group(index)
    return [group.column(number) for number in range(group.num_columns)]


class Place(NamedTuple):
    row_groups: range
    rows_before: int
    rows: int
    start: int  # of their bytes
    end: int
    structure: str  # what else decides their content


def locate(file: BinaryIO, start: int, end: int, size: int) -> Place:
    with damage_reported("Parquet"):
        reader = _open(file)
        groups = [reader.metadata.row_group(index) for index in range(reader.num_row_groups)]
        offsets = list(accumulate((max(group.total_byte_size, 1) for group in groups), initial=0))
        first, last = (bisect_left(offsets, -(-at * offsets[-1] // size)) for at in (start, end))
        own, before = range(first, last), sum(group.num_rows for group in groups[:first])
        rows = sum(group.num_rows for group in groups[first:last])
        structure = [reader.schema_arrow.to_string(show_schema_metadata=False)]
    try:
        with damage_reported("Parquet"):
            columns = [chunk for index in own for chunk in _chunks(reader.metadata, index)]
    except BadFile:
        return Place(own, before, rows, 0, size, repr(own))
    starts = list(map(chunk_start, columns))
    ends = [at + column.total_compressed_size for at, column in zip(starts, columns, strict=True)]
    structure += [(column.num_values, column.compression) for column in columns]
    return Place(
        own, before, rows, max(min(starts, default=0), 0), max(ends, default=0), repr(structure)
    )


def records(scan: Scan) -> Records:
    with _opened(scan) as (batches, schema):
        yield from records_of(batches, schema, scan)


def runs(scan: Scan) -> Runs:
    with _opened(scan) as (batches, schema):
        yield from runs_of(batches, schema, scan)


@contextmanager
def _opened(scan: Scan) -> Iterator[tuple[Iterator[pa.RecordBatch], pa.Schema]]:
    with damage_reported("Parquet"):
        reader = _open(scan.stream)
        own = range(reader.num_row_groups) if scan.row_groups is None else scan.row_groups
        scan.count = sum(reader.metadata.row_group(index).num_rows for index in own)
        stored = reader.schema_arrow
        if not scan.table:
            columns = None if scan.is_whole else list(column_paths(stored, scan.fields))
            yield _batches(reader, own, scan, columns), stored
            return
        table = TableColumns(scan.table)
        wanted = {path[0] for path in column_paths(table.schema, scan.fields).values()}
        fields = [field for field in table.schema if scan.is_whole or field.name in wanted]
        columns = [name for field in fields if (name := table.stored_name(field, stored))]
        batches = _batches(reader, own, scan, columns)
        yield (table.convert(batch, fields) for batch in batches), table.schema


def _batches(
    reader: pq.ParquetFile, own: range, scan: Scan, columns: list[str] | None
) -> Iterator[pa.RecordBatch]:
    for index in own:
        group, largest_page = reader.metadata.row_group(index), 1
        for number, chunk in enumerate(_chunks(reader.metadata, index)):
            column = reader.schema.column(number)
            if columns is None or any(f"{column.path}.".startswith(f"{name}.") for name in columns):
                for page in pages_of(scan.stream, chunk, column):
                    page.check(scan.settings.max_record_size)
                    largest_page = max(largest_page, page.size)
        row_size = max(group.total_byte_size, 0) // max(group.num_rows, 1) + 1
        rows = min(BATCH_BYTES // row_size, WORST_BATCH_BYTES // largest_page, MOST_BATCH_ROWS) or 1
        left = group.num_rows
        for batch in reader.iter_batches(rows, [index], columns, use_threads=False):
            left -= batch.num_rows
            yield batch
        if left:
            raise BadFile(f"row group {index} does not have the rows that the footer gives")
