"""Arrow batches as records: what Parquet and Arrow files share."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import repeat
from typing import Any, NamedTuple

import pyarrow as pa

from textprep.config.quantities import format_size
from textprep.readers.formats import Records, Scan
from textprep.readers.formats.runs import Run, Runs, ids_as_text, is_valid, numbers_after
from textprep.readers.formats.whole_rows import (
    AS_BYTES,
    BYTES_AT_ONCE,
    ROWS_AT_ONCE,
    holds_json,
    whole_records_of,
    whole_values,
)
from textprep.readers.problems import BadFile, BadRecord, too_large

WRAPPERS = (pa.DictionaryScalar, pa.RunEndEncodedScalar, pa.ExtensionScalar)
# Arrow holds up to four copies of what it unpacks. Up to here, that stays within 2 GB.
UNPACKED_UNSEEN = 400_000_000
STRINGS = (pa.string(), pa.large_string())


class Packed(NamedTuple):
    """What Arrow unpacks in one piece: a Parquet page, or a batch of an Arrow file."""

    size: int
    values: int
    largest_value: Callable[[], int]

    def check(self, limit: int) -> None:
        if self.size <= max(limit, UNPACKED_UNSEEN):
            return
        if self.size > self.values * limit or self.largest_value() > limit:
            raise BadFile(
                f"a record is larger than {format_size(limit)}, or cannot be told from one, "
                f"among {self.values:,} that unpack to {format_size(self.size)}",
                "Raise --max-record-size, or write the file in smaller batches.",
            )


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
    """The wanted fields that exist, each with the names that lead to it.

    The schema does not show what lies within JSON, so a column that has any stands for its fields.
    """
    paths = {}
    for field in fields:
        if schema.names.count(field) > 1:
            raise BadFile(f"two columns are named {field!r}", "Rename one.")
        path = [field] if field in schema.names else field.split(".")
        if any(holds_json(schema[at].type) for at in schema.get_all_field_indices(path[0])):
            field, path = path[0], path[:1]
        kind = pa.struct(schema)
        for name in path:
            if not pa.types.is_struct(kind) or kind.get_field_index(name) < 0:
                break
            kind = kind.field(name).type
        else:
            paths[field] = path
    return paths


def records_of(batches: Iterable[pa.RecordBatch], schema: pa.Schema, scan: Scan) -> Records:
    return (whole_records_of if scan.is_whole else _wanted_of)(batches, schema, scan)


def runs_of(batches: Iterable[pa.RecordBatch], schema: pa.Schema, scan: Scan) -> Runs:
    paths = column_paths(schema, scan.fields)
    if not _are_plain(schema, scan.fields, paths):
        yield from _wanted_of(batches, schema, scan)
        return
    passed, most_bytes = 0, min(BYTES_AT_ONCE, scan.settings.max_record_size)
    for batch in batches:
        columns = [batch.column(field) for field in scan.fields]
        is_small = batch.get_total_buffer_size() <= most_bytes
        if batch.num_rows and is_small and all(map(is_valid, columns)):
            yield passed + 1, _as_run(passed, *columns)
        else:
            yield from _wanted_of([batch], schema, scan, passed)
        passed += batch.num_rows


def _are_plain(schema: pa.Schema, fields: tuple[str, ...], paths: dict[str, list[str]]) -> bool:
    """Whether the text is a column of strings, and any id one of strings or whole numbers."""
    if any(paths.get(field) != [field] for field in fields):
        return False
    text, *ids = (schema.field(field).type for field in fields)
    return text in STRINGS and all(id in STRINGS or pa.types.is_integer(id) for id in ids)


def _as_run(passed: int, text_column: pa.Array, id_column: pa.Array | None = None) -> Run:
    texts = _as_bytes(text_column).to_pylist()
    if text_column.null_count:
        texts = [text or b"" for text in texts]
    ids = None if id_column is None else ids_as_text(id_column.to_pylist())
    return Run(numbers_after(passed, len(texts)), texts, ids)


def _wanted_of(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, scan: Scan, passed: int = 0
) -> Records:
    paths = column_paths(schema, scan.fields)
    # The other columns are not read. They appear empty, so that an error can list them.
    unread = (name for name in _leaf_names(schema) if name.partition(".")[0] not in paths)
    others = {name: None for name in unread if name not in paths and len(paths) < len(scan.fields)}
    number = passed
    for batch in batches:
        columns = [_values(batch, path, scan) for path in paths.values()]
        for row in zip(*columns, strict=True) if columns else repeat((), batch.num_rows):
            number += 1
            if BadRecord in map(type, row):
                yield number, next(value for value in row if type(value) is BadRecord)
            else:
                yield number, dict(zip(paths, row, strict=True), **others)


def _leaf_names(fields: Iterable[pa.Field], prefix: str = "") -> Iterator[str]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _leaf_names(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name


def _values(batch: pa.RecordBatch, path: list[str], scan: Scan) -> Iterator[Any]:
    column, limit = _as_bytes(batch.column(path[0])), scan.settings.max_record_size
    if holds_json(column.type):
        yield from whole_values(column, path[0], scan)
        return
    column.validate(full=True)  # Arrow trusts a file's offsets, and would read out of bounds
    for name in path[1:]:
        column = column.flatten()[column.type.get_field_index(name)]
    column = _as_bytes(column.storage if isinstance(column.type, pa.BaseExtensionType) else column)
    # In the other types, many rows may share one large value.
    is_plain = column.type in tuple(AS_BYTES.values()) or pa.types.is_primitive(column.type)
    try:
        for start in range(0, len(column), ROWS_AT_ONCE):
            some = column.slice(start, ROWS_AT_ONCE)
            if is_plain and some.nbytes <= min(BYTES_AT_ONCE, limit):
                yield from some.to_pylist()
            else:
                yield from (_value(scalar, limit) for scalar in some)
    except (ValueError, OverflowError, LookupError) as error:  # such as a date beyond Python's
        raise BadFile(f"the column {path[0]!r} cannot be read ({error})") from None


def _as_bytes(column: pa.Array) -> pa.Array:
    """Text is wanted as bytes, and is checked record by record."""
    return column.view(AS_BYTES[column.type]) if column.type in tuple(AS_BYTES) else column


def _value(scalar: pa.Scalar, limit: int) -> Any:
    while isinstance(scalar, WRAPPERS) and scalar.is_valid:
        scalar = scalar.value
    if isinstance(scalar, pa.BinaryScalar) and scalar.is_valid:
        data = scalar.as_buffer()
        return too_large(limit) if data.size > limit else data.to_pybytes()
    return scalar.as_py()
