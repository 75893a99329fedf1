"""Arrow batches as records: what Parquet and Arrow files share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from textprep.sources.formats import Records, Scan
from textprep.sources.problems import BadFile

ROWS_AT_ONCE = 1024
AS_BYTES = {pa.string(): pa.binary(), pa.large_string(): pa.large_binary()}


@contextmanager
def damage_reported(format_name: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if getattr(error, "errno", None):  # the disk's fault, not the file's
            raise
        detail = str(error).strip().partition("\n")[0]
        raise BadFile(f"the {format_name} file is cut short or corrupt ({detail})") from None


def column_paths(schema: pa.Schema, fields: Iterable[str]) -> dict[str, list[str]]:
    """The wanted fields that exist, each with the names that lead to it."""
    paths = {}
    for field in fields:
        if schema.names.count(field) > 1:
            raise BadFile(f"two columns are named {field!r}", "Rename one.")
        path = [field] if field in schema.names else field.split(".")
        kind = pa.struct(schema)
        for name in path:
            if not pa.types.is_struct(kind) or kind.get_field_index(name) < 0:
                break
            kind = kind.field(name).type
        else:
            paths[field] = path
    return paths


def records_of(batches: Iterable[pa.RecordBatch], schema: pa.Schema, scan: Scan) -> Records:
    paths = column_paths(schema, scan.fields)
    # The other columns are not read. They appear empty, so that an error can list them.
    others = {name: None for name in _leaf_names(schema) if name not in paths}
    others = {} if len(paths) == len(scan.fields) else others
    number = 0
    for whole in batches:
        for start in range(0, whole.num_rows, ROWS_AT_ONCE):
            batch = whole.slice(start, ROWS_AT_ONCE)
            columns = [_values(batch, path) for path in paths.values()]
            for row in zip(*columns, strict=True) if columns else [()] * batch.num_rows:
                number += 1
                yield number, dict(zip(paths, row, strict=True), **others)


def _leaf_names(fields: Iterable[pa.Field], prefix: str = "") -> Iterator[str]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _leaf_names(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name


def _values(batch: pa.RecordBatch, path: list[str]) -> list[Any]:
    column = batch.column(path[0])
    # Text is wanted as bytes, and is checked record by record.
    column = column.view(AS_BYTES[column.type]) if column.type in tuple(AS_BYTES) else column
    column.validate(full=True)  # Arrow trusts a file's offsets, and would read out of bounds
    for name in path[1:]:
        column = column.flatten()[column.type.get_field_index(name)]
    if isinstance(column.type, pa.BaseExtensionType):
        column = column.storage
    try:
        values: list[Any] = column.to_pylist()
    except (ValueError, OverflowError, LookupError) as error:  # such as a date beyond Python's
        raise BadFile(f"the column {path[0]!r} cannot be read ({error})") from None
    return values
