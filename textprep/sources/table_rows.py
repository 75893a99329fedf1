"""The rows of a Parquet file as its table has them: renamed, filled in, and without the deleted."""

import zlib
from collections.abc import Collection

import numpy as np

from textprep.sources.formats import Records
from textprep.sources.problems import BadRecord
from textprep.sources.units import TablePart


def packed_deletions(is_deleted: np.ndarray) -> bytes:
    """For `TablePart.deleted`."""
    return zlib.compress(np.packbits(is_deleted, bitorder="little").tobytes())


def stored_names(part: TablePart, fields: tuple[str, ...]) -> dict[str, str]:
    """What the file calls each of these fields that the table has."""
    stored = dict(part.columns)
    return {field: stored[field] for field in fields if field in stored}


def table_rows(
    records: Records, part: TablePart, fields: tuple[str, ...], rows_before: int
) -> Records:
    names = stored_names(part, fields)
    # If a field is unknown, the others appear empty, so that an error can list them.
    others = {} if len(names) == len(fields) else dict.fromkeys(_leaves(dict(part.columns)))
    partition = dict(part.partition)
    deleted = zlib.decompress(part.deleted) if part.deleted else b""
    for number, record in records:
        byte, bit = divmod(rows_before + number - 1, 8)
        if byte < len(deleted) and deleted[byte] >> bit & 1:
            continue
        if isinstance(record, BadRecord):
            yield number, record
        else:
            # A file that is older than a column lacks it, and the table has null there.
            values = {field: record.get(stored) for field, stored in names.items()}
            yield number, others | values | partition


def _leaves(names: Collection[str]) -> list[str]:
    """A null struct would pass any name within it for a null field."""
    structs = {name.rpartition(".")[0] for name in names}
    return [name for name in names if name not in structs]
