"""Parquet. A part owns the row groups that start in its share of the file."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate
from typing import BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from textprep.sources.formats import Records, Scan
from textprep.sources.formats.columns import column_paths, damage_reported, records_of
from textprep.sources.problems import BadFile, too_large

BATCH_BYTES = 4 << 20
# A dictionary page can make a small row group decode to a large one, so its size is no safe guide.
MOST_BATCH_ROWS = 256


def _open(file: BinaryIO) -> pq.ParquetFile:
    return pq.ParquetFile(
        file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
    )


class Place(NamedTuple):
    row_groups: range
    rows_before: int
    start: int  # of their bytes
    end: int
    layout: str  # what else decides their content


def locate(file: BinaryIO, start: int, end: int, size: int) -> Place:
    with damage_reported("Parquet"):
        reader = _open(file)
        groups = [reader.metadata.row_group(index) for index in range(reader.num_row_groups)]
        offsets = list(accumulate((max(group.total_byte_size, 1) for group in groups), initial=0))
        first, last = (bisect_left(offsets, -(-at * offsets[-1] // size)) for at in (start, end))
        own, before = range(first, last), sum(group.num_rows for group in groups[:first])
        layout = [reader.schema_arrow.to_string(show_schema_metadata=False)]
    try:
        with damage_reported("Parquet"):
            # Asked for damaged column metadata, pyarrow aborts the process. Reading only raises.
            for index in own:
                next(reader.iter_batches(1, [index], use_threads=False), None)
    except BadFile:
        return Place(own, before, 0, size, repr(own))
    columns = [groups[i].column(n) for i in own for n in range(groups[i].num_columns)]
    starts = [column.dictionary_page_offset or column.data_page_offset for column in columns]
    ends = [at + column.total_compressed_size for at, column in zip(starts, columns, strict=True)]
    layout += [(column.num_values, column.compression) for column in columns]
    return Place(own, before, max(min(starts, default=0), 0), max(ends, default=0), repr(layout))


def records(scan: Scan) -> Records:
    with damage_reported("Parquet"):
        reader = _open(scan.stream)
        own = range(reader.num_row_groups) if scan.row_groups is None else scan.row_groups
        scan.count = sum(reader.metadata.row_group(index).num_rows for index in own)
        yield from records_of(_batches(reader, own, scan), reader.schema_arrow, scan)


def _batches(reader: pq.ParquetFile, own: range, scan: Scan) -> Iterator[pa.RecordBatch]:
    columns = list(column_paths(reader.schema_arrow, scan.fields))
    for index in own:
        group = reader.metadata.row_group(index)
        row_size = max(group.total_byte_size, 0) // max(group.num_rows, 1) + 1
        if row_size > scan.settings.max_record_size + 4096:  # page headers count toward the size
            raise BadFile(*too_large(scan.settings.max_record_size))
        rows = min(BATCH_BYTES // row_size + 1, MOST_BATCH_ROWS)
        left = group.num_rows
        for batch in reader.iter_batches(rows, [index], columns, use_threads=False):
            left -= batch.num_rows
            yield batch
        if left:
            raise BadFile(f"row group {index} does not have the rows that the footer gives")
