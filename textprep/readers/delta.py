"""A Delta table: its latest version's files, and their rows as the table has them.

deltalake reads the log. Its scan keeps neither files nor rows in order, so it could be neither
shared out nor refreshed. We therefore read each Parquet file ourselves, and apply what the log says
of it: column names and types, partition values and deleted rows. The tests hold that to the scan.
"""

import json
import re
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any, TypeVar
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from textprep import storage
from textprep.errors import DataError, TextprepError, missing_extra
from textprep.readers.units import TablePart

LOG = "_delta_log"
COMMIT = re.compile(r"\d{20}\.json")
CHECKPOINT = re.compile(r"\d{20}\.checkpoint\..+")
DELETION_VECTOR = re.compile(r"(\w+/)?deletion_vector_[0-9a-f-]+\.bin")

# In a field's metadata.
STORED_NAME = b"delta.columnMapping.physicalName"
TABLE_ID, FILE_ID = b"delta.columnMapping.id", b"PARQUET:field_id"

Record = TypeVar("Record")


def has_commits(folder: str) -> bool:
    log = [entry.name for entry in storage.children(f"{folder}/{LOG}")]
    return any(COMMIT.fullmatch(name) or CHECKPOINT.fullmatch(name) for name in log)


def list_files(folder: str) -> dict[str, TablePart | None]:
    """By their whole paths."""
    if not find_spec("deltalake"):
        raise missing_extra("delta", f"The Delta table {storage.shown(folder)}")
    try:
        files = _read_log(folder)
    except TextprepError:
        raise
    except Exception as error:  # deltalake's errors share no base
        cause = " ".join(re.sub(r"\x1b\[\d*m", "", str(error)).split())[:300]
        raise DataError(
            f"Cannot read the log of the Delta table {storage.shown(folder)} ({cause}). "
            "Restore it, or write the table's rows as plain Parquet."
        ) from None
    if outside := [path for path in files if re.match(r"/|\w+:/|\.\./", path)]:
        raise DataError(
            f"The Delta table {storage.shown(folder)} has files elsewhere, as a shallow clone "
            f"does, such as {storage.shown(outside[0])}. Name a deep clone, or plain Parquet."
        )
    return {f"{folder}/{path}": part for path, part in files.items()}


def _read_log(folder: str) -> dict[str, TablePart | None]:
    import deltalake

    with _copy_log_to_disk(folder) as local:
        delta = deltalake.DeltaTable(local)
        root = unquote(delta.table_uri).rstrip("/")
        actions = pa.table(delta.get_add_actions())
        names = [name for name in ("path", "partition") if name in actions.column_names]
        added = actions.select(names).to_pylist()
        # This also refuses a table with a feature that deltalake cannot read.
        deleted = dict(
            _read_deletion_vectors(pa.RecordBatchReader.from_stream(delta.deletion_vectors()))
        )
        mapping = delta.metadata().configuration.get("delta.columnMapping.mode", "none").lower()
        empty = set(_find_empty_partitions(delta))
        schema = pa.schema(delta.schema().to_arrow()).serialize().to_pybytes()
    files: dict[str, TablePart | None] = {}
    for action in added:
        path = unquote(action["path"])
        partition = tuple(
            (name, "" if (f"{root}/{path}", name) in empty else _as_text(value))
            for name, value in (action.get("partition") or {}).items()
        )
        files[path] = TablePart(mapping, partition, deleted.pop(f"{root}/{path}", b""), schema)
    if deleted:
        raise ValueError(f"it deletes rows of {min(deleted)}, which is none of its files")
    return files


def _find_empty_partitions(delta: Any) -> Iterator[tuple[str, str]]:
    """Each file's URL and column whose value is "". A scan keeps that, where an action has null."""
    texts = {field.name for field in delta.schema().fields if field.type.type == "string"}
    partitions = delta.partitions()
    for name in {name for values in partitions for name in texts if values.get(name) == ""}:
        column = '"' + name.replace('"', '""') + '"'
        for path in delta.file_uris(file_pruning_predicate=f"{column} = ''"):
            yield f"file://{path}", name


def _as_text(value: object) -> str | None:
    if isinstance(value, bytes):
        return value.decode()
    return None if value is None else str(value)


def _read_deletion_vectors(vectors: Any) -> Iterator[tuple[str, bytes]]:
    """`TablePart.deleted` for each file that has deleted rows, by its URL."""
    for batch in vectors:
        for url, is_kept in zip(batch["filepath"], batch["selection_vector"], strict=True):
            is_deleted = ~is_kept.values.to_numpy(zero_copy_only=False)
            bits = np.packbits(is_deleted, bitorder="little").tobytes()
            yield unquote(url.as_py()), zlib.compress(bits)


@contextmanager
def _copy_log_to_disk(folder: str) -> Iterator[str]:
    """A remote log is copied, since deltalake would not find the credentials that fsspec has."""
    if storage.is_local(folder):
        yield folder
        return
    present = storage.files_under(folder)
    last = storage.read_if_present(f"{folder}/{LOG}/_last_checkpoint")
    first_needed = f"{LOG}/{json.loads(last)['version'] if last else 0:020}"
    with tempfile.TemporaryDirectory() as copy:
        for path, entry in present.items():
            is_needed_log = path.startswith(f"{LOG}/") and path >= first_needed
            if (is_needed_log and ".." not in path.split("/")) or DELETION_VECTOR.fullmatch(path):
                storage.write(f"{copy}/{path}", [storage.read(entry.path)], durable=False)
        yield copy


def skip_deleted_rows(
    records: Iterator[tuple[int, Record]], part: TablePart, rows_before: int
) -> Iterator[tuple[int, Record]]:
    deleted = zlib.decompress(part.deleted) if part.deleted else b""
    for number, record in records:
        byte, bit = divmod(rows_before + number - 1, 8)
        if not (byte < len(deleted) and deleted[byte] >> bit & 1):
            yield number, record


class TableColumns:
    """Turns a file's columns into its table's: renamed, typed and filled in."""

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
