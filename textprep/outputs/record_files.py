"""Encodes records as the bytes of one shard of `curate`, a slice at a time."""

import json
from abc import ABC, abstractmethod
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from textprep.arrays import offsets_of
from textprep.errors import DataError
from textprep.hashing import Buffer

# Unlike the faster libraries, it keeps NaN and the infinities apart from null.
JSON = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


class RecordFile(ABC):
    """A file that grows in memory."""

    def __init__(self) -> None:
        self.sink = pa.BufferOutputStream()

    @property
    def size(self) -> int:
        return int(self.sink.tell())

    @abstractmethod
    def add(self, records: list[dict[str, Any]]) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def finish(self) -> Buffer:
        self.close()
        return memoryview(self.sink.getvalue()).cast("B")


class JsonLinesFile(RecordFile):
    def __init__(self) -> None:
        super().__init__()
        self.stream = pa.CompressedOutputStream(self.sink, "zstd")

    def add(self, records: list[dict[str, Any]]) -> None:
        self.stream.write(b"".join(_to_json(record).encode() + b"\n" for record in records))
        self.stream.flush()

    def close(self) -> None:
        self.stream.close()


def _to_json(value: Any) -> str:
    return JSON.encode(msgspec.to_builtins(value, str_keys=True, enc_hook=_nanoseconds_as_text))


def _nanoseconds_as_text(scalar: pa.Scalar) -> str:
    is_time = pa.types.is_time(scalar.type)
    return str(scalar.cast(pa.string()).as_py() if is_time else scalar.as_py().isoformat())


class ParquetFile(RecordFile):
    """Each slice is a row group."""

    def __init__(self, schema: pa.Schema) -> None:
        super().__init__()
        self.schema, self.writer = schema, pq.ParquetWriter(self.sink, schema, compression="zstd")

    def add(self, records: list[dict[str, Any]]) -> None:
        columns = [_field_column(records, field) for field in self.schema]
        self.writer.write_table(pa.Table.from_arrays(columns, schema=self.schema))

    def close(self) -> None:
        self.writer.close()


def _field_column(holders: list[Any], field: pa.Field) -> pa.Array:
    name = field.name
    return _column([holder.get(name) if holder else None for holder in holders], field.type)


def _column(values: list[Any], kind: pa.DataType) -> pa.Array:
    """As `pa.array`, but JSON and nanoseconds may lie at any depth."""
    if kind == pa.json_():
        return pa.array([None if value is None else _to_json(value) for value in values], kind)
    if not pa.types.is_nested(kind):
        return leaf_column(values, kind)
    is_null = pa.array([value is None for value in values], pa.bool_())
    if pa.types.is_struct(kind):
        columns = [_field_column(values, field) for field in kind]
        return pa.StructArray.from_arrays(columns, fields=list(kind), mask=is_null)
    offsets = pa.array(offsets_of([len(value or ()) for value in values]).astype(np.int32))
    holders = list(filter(None, values))
    members = list(chain.from_iterable(holders))
    if not pa.types.is_map(kind):
        items = _column(members, kind.value_type)
        return pa.ListArray.from_arrays(offsets, items, kind, mask=is_null)
    items = _column([item for holder in holders for item in holder.values()], kind.item_type)
    keys = _column(members, kind.key_type)
    return pa.MapArray.from_arrays(offsets, keys, items, kind, mask=is_null)


def leaf_column(values: list[Any], kind: pa.DataType) -> pa.Array:
    """Of values that are not nested. A time in nanoseconds is an Arrow scalar."""
    if getattr(kind, "unit", None) == "ns":
        values = [value.value if isinstance(value, pa.Scalar) else value for value in values]
    return pa.array(values, kind)


def find_misfit(records: list[dict[str, Any]], schema: pa.Schema) -> tuple[int, str, str]:
    """The first record and field that the schema does not fit, and why."""
    for index, record in enumerate(records):
        for field in schema:
            try:
                _field_column([record], field)
            except (pa.ArrowException, OverflowError) as error:
                return index, field.name, str(error)
    raise AssertionError("each record fits by itself")


def parquet_error(path: str, cause: str, place: str) -> DataError:
    subject = f"The field {path!r}" if path else "The record"
    return DataError(
        f"{place}: {subject} {cause}, which Parquet cannot hold. Pass --format jsonl, which keeps "
        "each record as it is."
    )
