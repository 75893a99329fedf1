"""The columns of a Parquet file as its Delta table has them: renamed, typed and filled in.

deltalake's own scan keeps neither files nor rows in order, so it could be neither shared out nor
refreshed. The tests hold these columns to that scan's.
"""

from collections.abc import Iterable

import pyarrow as pa

from textprep.readers.units import TablePart

# In a field's metadata.
STORED_NAME = b"delta.columnMapping.physicalName"
TABLE_ID, FILE_ID = b"delta.columnMapping.id", b"PARQUET:field_id"


class TableColumns:
    """Turns a file's columns into its table's."""

    def __init__(self, part: TablePart) -> None:
        self.schema = pa.ipc.read_schema(pa.py_buffer(part.schema))
        self.partition, self.is_by_id = dict(part.partition), part.mapping == "id"

    def stored_name(self, field: pa.Field, stored: Iterable[pa.Field]) -> str | None:
        """None if the file is older than the field."""
        metadata = field.metadata or {}
        if self.is_by_id:
            by_id = {(other.metadata or {}).get(FILE_ID): other.name for other in stored}
            if by_id.keys() != {None}:
                return by_id.get(metadata[TABLE_ID])
        name: str = metadata.get(STORED_NAME, field.name.encode()).decode()
        return name if any(other.name == name for other in stored) else None

    def convert(self, batch: pa.RecordBatch, fields: list[pa.Field]) -> pa.RecordBatch:
        converted = batch.select([])  # which keeps the number of rows
        for field in fields:
            if field.name in self.partition:
                value = pa.scalar(self.partition[field.name], pa.string()).cast(field.type)
                column = pa.repeat(value, len(batch))
            else:
                column = self._field(field, batch.schema, batch.columns, len(batch))
            converted = converted.append_column(field.name, column)
        return converted

    def _field(
        self, field: pa.Field, stored: pa.Schema, columns: list[pa.Array], rows: int
    ) -> pa.Array:
        if (name := self.stored_name(field, stored)) is None:
            return pa.nulls(rows, field.type)
        return self._column(columns[stored.get_field_index(name)], field.type)

    def _column(self, stored: pa.Array, kind: pa.DataType) -> pa.Array:
        if not pa.types.is_nested(kind) or pa.types.is_null(stored.type):
            return stored.cast(kind, safe=not pa.types.is_timestamp(kind))  # Spark stores ns
        is_null = stored.is_null()
        if pa.types.is_struct(kind):
            inner = pa.schema(stored.type), stored.flatten(), len(stored)
            columns = [self._field(field, *inner) for field in kind]
            return pa.StructArray.from_arrays(columns, kind.names, mask=is_null)
        if not pa.types.is_map(kind):
            stored = stored.cast(pa.list_(stored.type.value_field))
        offsets = stored.offsets.to_numpy()  # Arrow takes no mask with a slice of an array
        if pa.types.is_map(kind):
            keys = self._column(stored.keys, kind.key_type)
            items = self._column(stored.items, kind.item_type)
            return pa.MapArray.from_arrays(offsets, keys, items, mask=is_null)
        items = self._column(stored.values, kind.value_type)
        return pa.ListArray.from_arrays(offsets, items, mask=is_null)
