"""The rows of a Parquet file as its table has them: renamed, filled in, and without the deleted."""

import zlib
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from textprep.sources.formats import Records
from textprep.sources.problems import BadRecord
from textprep.sources.units import TablePart

STORED_NAME = "delta.columnMapping.physicalName"  # in a field's metadata


def packed_deletions(is_deleted: np.ndarray) -> bytes:
    """For `TablePart.deleted`."""
    return zlib.compress(np.packbits(is_deleted, bitorder="little").tobytes())


def stored_names(part: TablePart, fields: tuple[str, ...]) -> dict[str, str]:
    """What the file calls each of these fields that the table has."""
    stored = dict(part.columns)
    return {field: stored[field] for field in fields if field in stored}


def schema_of(part: TablePart) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(part.schema))


def undeleted(records: Records, part: TablePart, rows_before: int) -> Records:
    deleted = zlib.decompress(part.deleted) if part.deleted else b""
    for number, record in records:
        byte, bit = divmod(rows_before + number - 1, 8)
        if not (byte < len(deleted) and deleted[byte] >> bit & 1):
            yield number, record


def table_rows(records: Records, part: TablePart, fields: tuple[str, ...]) -> Records:
    names = stored_names(part, fields)
    # If a field is unknown, the others appear empty, so that an error can list them.
    others = {} if len(names) == len(fields) else dict.fromkeys(_leaves(dict(part.columns)))
    partition = _partition_values(part)
    for number, record in records:
        if isinstance(record, BadRecord):
            yield number, record
        else:
            # A file that is older than a column lacks it, and the table has null there.
            values = {field: record.get(stored) for field, stored in names.items()}
            yield number, others | values | partition


def whole_table_rows(records: Records, part: TablePart) -> Records:
    schema, partition = schema_of(part), _partition_values(part)
    is_mapped = any(name != stored for name, stored in part.columns)
    names = schema.names
    for number, record in records:
        if isinstance(record, BadRecord):
            yield number, record
        elif is_mapped:
            yield number, _renamed_fields(record, schema) | partition
        else:
            yield number, {name: record.get(name) for name in names} | partition


def _renamed_fields(stored: dict[str, Any], fields: Iterable[pa.Field]) -> dict[str, Any]:
    return {
        field.name: _renamed(stored.get(field.metadata[STORED_NAME.encode()].decode()), field.type)
        for field in fields
    }


def _renamed(value: Any, kind: pa.DataType) -> Any:
    if value is None or not kind.num_fields:
        return value
    if pa.types.is_struct(kind):
        return _renamed_fields(value, kind)
    if pa.types.is_map(kind):
        return {key: _renamed(inner, kind.item_type) for key, inner in value.items()}
    return [_renamed(inner, kind.value_type) for inner in value]


def _partition_values(part: TablePart) -> dict[str, Any]:
    """The log has them as text, and they get their columns' types back."""
    schema = schema_of(part)
    return {
        name: pa.scalar(text, pa.string()).cast(schema.field(name).type).as_py()
        for name, text in part.partition
    }


def _leaves(names: Collection[str]) -> list[str]:
    """A null struct would pass any name within it for a null field."""
    structs = {name.rpartition(".")[0] for name in names}
    return [name for name in names if name not in structs]
