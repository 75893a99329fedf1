"""Parquet. A part owns the row groups that start in its byte range."""

from collections.abc import Iterator
from typing import BinaryIO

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


def _span(group: pq.RowGroupMetaData) -> tuple[int, int]:
    columns = [group.column(index) for index in range(group.num_columns)]
    starts = [column.dictionary_page_offset or column.data_page_offset for column in columns]
    ends = [start + c.total_compressed_size for start, c in zip(starts, columns, strict=True)]
    return min(starts, default=0), max(ends, default=0)


def locate(file: BinaryIO, start: int, end: int, size: int) -> tuple[range, int, int, int, str]:
    """A part's row groups, their bytes' span, the rows before them, and what decodes them."""
    with damage_reported("Parquet"):
        reader = _open(file)
        groups = [reader.metadata.row_group(index) for index in range(reader.num_row_groups)]
        spans = [_span(group) for group in groups]
        # Counting, not comparing each, gives every group one owner whatever its offsets say.
        first, last = (sum(min(at, size - 1) < edge for at, _ in spans) for edge in (start, end))
        own = range(first, last)
        layout = [reader.schema_arrow.to_string(show_schema_metadata=False)] + [
            (groups[index].num_rows, groups[index].column(column).compression)
            for index in own
            for column in range(groups[index].num_columns)
        ]
        return (
            own,
            min((spans[index][0] for index in own), default=0),
            max((spans[index][1] for index in own), default=0),
            sum(group.num_rows for group in groups[:first]),
            repr(layout),
        )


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
        chunks = (group.column(number) for number in range(group.num_columns))
        size = sum(c.total_uncompressed_size for c in chunks if c.path_in_schema in columns)
        row_size = size // max(group.num_rows, 1) + 1
        if row_size > scan.settings.max_record_size + 4096:  # page headers count toward the size
            raise BadFile(*too_large(scan.settings.max_record_size))
        rows = min(BATCH_BYTES // row_size + 1, MOST_BATCH_ROWS)
        left = group.num_rows
        for batch in reader.iter_batches(rows, [index], columns, use_threads=False):
            left -= batch.num_rows
            yield batch
        if left:
            raise BadFile(f"row group {index} does not have the rows that the footer gives")
