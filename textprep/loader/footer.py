"""Where a Parquet file's footer says that its columns lie.

pyarrow can tell this too. But asked for a column of a damaged footer, it may abort the process.
"""

from collections.abc import Callable
from typing import NamedTuple

from textprep.dataset.formats import BadShard
from textprep.loader import thrift

TAIL_BYTES = 8  # the footer's length, and "PAR1"
# Numbers from parquet.thrift: three fields that lead to a ColumnMetaData, its own, and two values.
ROW_GROUPS, COLUMNS, METADATA = 4, 1, 3
TYPE, PATH, CODEC, STORED_SIZE, FIRST_DATA_PAGE, DICTIONARY_PAGE = 1, 3, 4, 7, 9, 11
INT32, ZSTD = 1, 6


class Chunk(NamedTuple):
    """One column of one row group."""

    column: str
    start: int
    end: int
    is_zstd_int32: bool


def chunks_of(read: Callable[[int, int], memoryview], size: int) -> list[list[Chunk]]:
    """For each row group. `read` gives a range of a file that pyarrow has been able to open."""
    end = size - TAIL_BYTES
    footer = read(end - int.from_bytes(read(end, end + 4), "little"), end)
    try:
        groups = thrift.Reader(footer).struct()[ROW_GROUPS]
        return [[_chunk(column[METADATA]) for column in group[COLUMNS]] for group in groups]
    except thrift.UNREADABLE:
        raise BadShard("its footer does not say where its columns lie") from None


def _chunk(fields: thrift.Struct) -> Chunk:
    start = int(fields.get(DICTIONARY_PAGE) or fields[FIRST_DATA_PAGE])
    return Chunk(
        column=str(fields[PATH][0], "utf-8"),
        start=start,
        end=start + int(fields[STORED_SIZE]),
        is_zstd_int32=(fields[TYPE], fields[CODEC]) == (INT32, ZSTD),
    )
