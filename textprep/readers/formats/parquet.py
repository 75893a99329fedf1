"""Parquet. A range of a file owns the row groups that start in it."""

import io
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, chain
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from textprep.readers.delta import TableColumns
from textprep.readers.formats import Records, Runs, Scan
from textprep.readers.formats.columnar import (
    PackedSize,
    batches_to_records,
    batches_to_runs,
    find_column_paths,
    reporting_damage,
)
from textprep.readers.problems import BadFile

BATCH_BYTES, MOST_BATCH_ROWS = 4 << 20, 256
WORST_BATCH_BYTES = 512 << 20  # if every row were as large as the largest page

# Field numbers and codes, from parquet.thrift.
UNPACKED_SIZE, STORED_SIZE, DATA, DICTIONARY, DATA_V2 = 2, 3, 5, 7, 8
VALUES = 1
# Types of Thrift's compact protocol. A page header has no others.
TRUE, FALSE, INTEGERS, BINARY, STRUCT = 1, 2, (4, 5, 6), 8, 12


def records(scan: Scan) -> Records:
    with _open_batches(scan) as (batches, schema):
        yield from batches_to_records(batches, schema, scan)


def runs(scan: Scan) -> Runs:
    with _open_batches(scan) as (batches, schema):
        yield from batches_to_runs(batches, schema, scan)


@contextmanager
def _open_batches(scan: Scan) -> Iterator[tuple[Iterator[pa.RecordBatch], pa.Schema]]:
    with reporting_damage("Parquet"):
        reader = _open(scan.stream)
        row_groups = range(reader.num_row_groups) if scan.row_groups is None else scan.row_groups
        scan.count = sum(reader.metadata.row_group(index).num_rows for index in row_groups)
        stored = reader.schema_arrow
        if not scan.table:
            columns = None if scan.is_whole else list(find_column_paths(stored, scan.fields))
            yield _read_batches(reader, row_groups, scan, columns), stored
            return
        table = TableColumns(scan.table)
        wanted = {path[0] for path in find_column_paths(table.schema, scan.fields).values()}
        fields = [field for field in table.schema if scan.is_whole or field.name in wanted]
        columns = [name for field in fields if (name := table.stored_name(field, stored))]
        batches = _read_batches(reader, row_groups, scan, columns)
        yield (table.convert(batch, fields) for batch in batches), table.schema


def _read_batches(
    reader: pq.ParquetFile, row_groups: range, scan: Scan, columns: list[str] | None
) -> Iterator[pa.RecordBatch]:
    for index in row_groups:
        group, largest_page = reader.metadata.row_group(index), 1
        for number, chunk in enumerate(_column_chunks(reader.metadata, index)):
            path = f"{reader.schema.column(number).path}."
            if columns is None or any(path.startswith(f"{name}.") for name in columns):
                for page in _read_page_sizes(scan.stream, chunk):
                    page.check(scan.settings.max_record_size)
                    largest_page = max(largest_page, page.unpacked)
        row_size = max(group.total_byte_size, 0) // max(group.num_rows, 1) + 1
        rows = min(BATCH_BYTES // row_size, WORST_BATCH_BYTES // largest_page, MOST_BATCH_ROWS) or 1
        left = group.num_rows
        for batch in reader.iter_batches(rows, [index], columns, use_threads=False):
            left -= batch.num_rows
            yield batch
        if left:
            raise BadFile(f"row group {index} does not have the rows that the footer gives")


def _open(file: Any, metadata: pq.FileMetaData | None = None) -> pq.ParquetFile:
    return pq.ParquetFile(
        file,
        metadata=metadata,
        buffer_size=1 << 20,
        pre_buffer=False,
        page_checksum_verification=True,
    )


class RowGroupRange(NamedTuple):
    row_groups: range
    rows_before: int
    rows: int
    start: int  # of their bytes
    end: int
    structure: str  # what else decides their content


def locate_row_groups(file: BinaryIO, start: int, end: int, size: int) -> RowGroupRange:
    """Those of the range from `start` to `end` in a file of `size` bytes."""
    with reporting_damage("Parquet"):
        reader = _open(file)
        groups = [reader.metadata.row_group(index) for index in range(reader.num_row_groups)]
        offsets = list(accumulate((max(group.total_byte_size, 1) for group in groups), initial=0))
        first, last = (bisect_left(offsets, -(-at * offsets[-1] // size)) for at in (start, end))
        row_groups = range(first, last)
        before = sum(group.num_rows for group in groups[:first])
        rows = sum(group.num_rows for group in groups[first:last])
        structure = [reader.schema_arrow.to_string(show_schema_metadata=False)]
    try:
        with reporting_damage("Parquet"):
            by_group = [_column_chunks(reader.metadata, index) for index in row_groups]
    except BadFile:  # reading will report it
        return RowGroupRange(row_groups, before, rows, 0, size, repr(row_groups))
    columns = list(chain(*by_group))
    starts = list(map(_chunk_start, columns))
    ends = [at + column.total_compressed_size for at, column in zip(starts, columns, strict=True)]
    structure += [(column.num_values, column.compression) for column in columns]
    start, end = max(min(starts, default=0), 0), max(ends, default=0)
    return RowGroupRange(row_groups, before, rows, start, end, repr(structure))


def _column_chunks(metadata: pq.FileMetaData, index: int) -> list[Any]:
    """Asked for damaged column metadata, pyarrow aborts the process. Starting to read raises."""
    blank = _BlankFile()
    try:
        next(_open(blank, metadata).iter_batches(1, [index], use_threads=False), None)
    except (pa.ArrowException, OSError):
        if not blank.was_read:
            raise
    group = metadata.row_group(index)
    return [group.column(number) for number in range(group.num_columns)]


class _BlankFile(io.RawIOBase):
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


def _chunk_start(chunk: Any) -> int:
    first_data: int = chunk.data_page_offset
    return min(chunk.dictionary_page_offset or first_data, first_data)


def _read_page_sizes(file: BinaryIO, chunk: Any) -> Iterator[PackedSize]:
    """`chunk` is a column's metadata in one row group.

    That gives only the sum of the pages' sizes, which in an ordinary file may be gigabytes.
    """
    position = _chunk_start(chunk)
    end, left = position + chunk.total_compressed_size, chunk.num_values
    while position < end and left > 0:
        try:
            file.seek(position)
            header = _read_struct(file)
            details = header.get(DATA) or header.get(DATA_V2) or header.get(DICTIONARY) or {}
            page = PackedSize(header[STORED_SIZE], header[UNPACKED_SIZE], details.get(VALUES, 0))
            if min(page) < 0:
                raise ValueError
        except (LookupError, ValueError, TypeError, AttributeError, OverflowError, RecursionError):
            raise BadFile("the Parquet file is cut short or corrupt (a page's header)") from None
        position = file.tell() + page.stored
        left -= 0 if DICTIONARY in header else page.values
        yield page


def _read_struct(file: BinaryIO) -> dict[int, Any]:
    """In Thrift's compact protocol. Its fields by number, without those of bytes."""
    fields: dict[int, Any] = {}
    number = 0
    while byte := file.read(1)[0]:
        step, kind = divmod(byte, 16)
        number = number + step if step else _read_signed(file)
        if kind in INTEGERS:
            fields[number] = _read_signed(file)
        elif kind in (TRUE, FALSE):
            fields[number] = kind == TRUE
        elif kind == STRUCT:
            fields[number] = _read_struct(file)
        elif kind == BINARY:
            file.seek(_read_varint(file), io.SEEK_CUR)
        else:
            raise ValueError
    return fields


def _read_signed(file: BinaryIO) -> int:
    zigzag = _read_varint(file)
    return zigzag >> 1 ^ -(zigzag & 1)


def _read_varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 64, 7):
        byte = file.read(1)[0]
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError
