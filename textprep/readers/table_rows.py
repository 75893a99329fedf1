"""The rows of a Parquet file that its Delta table has not deleted."""

import zlib

import numpy as np

from textprep.readers.formats import Records
from textprep.readers.units import TablePart


def packed_deletions(is_deleted: np.ndarray) -> bytes:
    """For `TablePart.deleted`."""
    return zlib.compress(np.packbits(is_deleted, bitorder="little").tobytes())


def undeleted(records: Records, part: TablePart, rows_before: int) -> Records:
    deleted = zlib.decompress(part.deleted) if part.deleted else b""
    for number, record in records:
        byte, bit = divmod(rows_before + number - 1, 8)
        if not (byte < len(deleted) and deleted[byte] >> bit & 1):
            yield number, record
