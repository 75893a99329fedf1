"""Arrow batches as records and runs: what Parquet and Arrow files share.

A whole record has every column, as plain Python values. A map becomes a dict, and a value of
Arrow's JSON type what it spells. A time of day in nanoseconds stays an Arrow scalar, since Python's
would round it.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import repeat
from typing import Any, NamedTuple

import pyarrow as pa

from textprep.config.inputs import BadInputSettings
from textprep.config.quantities import format_size
from textprep.readers.formats import (
    Records,
    Run,
    Runs,
    Scan,
    decode_text,
    format_ids,
    is_valid,
    numbers_after,
)
from textprep.readers.formats.json_records import is_deeper, too_deep
from textprep.readers.problems import BadFile, BadRecord, duplicate_column, too_large, undecodable

# Arrow holds up to four copies of what it unpacks. Up to here, that stays within 2 GB.
ALWAYS_UNPACKED_BYTES = 400_000_000
MOST_INFLATION = 20  # text shrinks to about a third

ROWS_AT_ONCE, BYTES_AT_ONCE = 1024, 32 << 20
AS_BYTES = {pa.string(): pa.binary(), pa.large_string(): pa.large_binary()}
ENCODED_SCALARS = (pa.DictionaryScalar, pa.RunEndEncodedScalar)
NANOSECONDS = pa.time64("ns")
UNREADABLE = (ValueError, OverflowError, LookupError)  # such as a date beyond Python's
STRINGS = (pa.string(), pa.large_string())


class PackedSize(NamedTuple):
    """Of what Arrow unpacks in one piece: a Parquet page, or a batch of an Arrow file.

    A few kilobytes of either can unpack to gigabytes before pyarrow lets us see a record. Their
    headers give these sizes, but pyarrow does not show them, so each format reads them itself.
    """

    stored: int
    unpacked: int
    values: int

    def check(self, max_record_size: int) -> None:
        if self.unpacked <= max(max_record_size, ALWAYS_UNPACKED_BYTES):
            return
        if self.unpacked > min(self.values * max_record_size, self.stored * MOST_INFLATION):
            raise BadFile(
                f"a record may be larger than {format_size(max_record_size)}: {self.values:,} "
                f"values unpack from {format_size(self.stored)} to {format_size(self.unpacked)}",
                "Raise --max-record-size, or write the file in smaller batches.",
            )


@contextmanager
def reporting_damage(format_name: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if getattr(error, "errno", None):  # the disk's fault, not the file's
            raise
        detail = str(error).strip().partition("\n")[0]
        raise BadFile(f"the {format_name} file is cut short or corrupt ({detail})") from None


def find_column_paths(schema: pa.Schema, fields: Iterable[str]) -> dict[str, list[str]]:
    """The wanted fields that exist, each with the names that lead to it.

    The schema does not show what lies within JSON, so a column that has any stands for its fields.
    """
    paths = {}
    for field in fields:
        if schema.names.count(field) > 1:
            raise duplicate_column(field)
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


def holds_json(kind: pa.DataType) -> bool:
    """At any depth. `datasets` gives this type to a field whose values have several types."""
    inner = (kind.field(index).type for index in range(kind.num_fields))
    return isinstance(kind, pa.JsonType) or any(map(holds_json, inner))


def batches_to_records(batches: Iterable[pa.RecordBatch], schema: pa.Schema, scan: Scan) -> Records:
    return (_whole_records if scan.is_whole else _wanted_records)(batches, schema, scan)


def batches_to_runs(batches: Iterable[pa.RecordBatch], schema: pa.Schema, scan: Scan) -> Runs:
    paths = find_column_paths(schema, scan.fields)
    if not _are_plain(schema, scan.fields, paths):
        yield from _wanted_records(batches, schema, scan)
        return
    passed, most_bytes = 0, min(BYTES_AT_ONCE, scan.settings.max_record_size)
    for batch in batches:
        columns = [batch.column(field) for field in scan.fields]
        is_small = batch.get_total_buffer_size() <= most_bytes
        if batch.num_rows and is_small and all(map(is_valid, columns)):
            yield passed + 1, _as_run(passed, *columns)
        else:
            yield from _wanted_records([batch], schema, scan, passed)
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
    ids = None if id_column is None else format_ids(id_column.to_pylist())
    return Run(numbers_after(passed, len(texts)), texts, ids)


# Only the wanted fields


def _wanted_records(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema, scan: Scan, passed: int = 0
) -> Records:
    paths = find_column_paths(schema, scan.fields)
    # The other columns are not read. They appear empty, so that an error can list them.
    unread = (name for name in _leaf_names(schema) if name.partition(".")[0] not in paths)
    others = {name: None for name in unread if name not in paths and len(paths) < len(scan.fields)}
    number = passed
    for batch in batches:
        columns = [_wanted_values(batch, path, scan) for path in paths.values()]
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


def _wanted_values(batch: pa.RecordBatch, path: list[str], scan: Scan) -> Iterator[Any]:
    column, limit = _as_bytes(batch.column(path[0])), scan.settings.max_record_size
    if holds_json(column.type):
        yield from _whole_values(column, path[0], scan)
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
                yield from (_wanted_value(scalar, limit) for scalar in some)
    except UNREADABLE as error:
        raise BadFile(f"the column {path[0]!r} cannot be read ({error})") from None


def _as_bytes(column: pa.Array) -> pa.Array:
    """Text is wanted as bytes, and is checked record by record."""
    return column.view(AS_BYTES[column.type]) if column.type in tuple(AS_BYTES) else column


def _wanted_value(scalar: pa.Scalar, limit: int) -> Any:
    while isinstance(scalar, (*ENCODED_SCALARS, pa.ExtensionScalar)) and scalar.is_valid:
        scalar = scalar.value
    if isinstance(scalar, pa.BinaryScalar) and scalar.is_valid:
        data = scalar.as_buffer()
        return too_large(limit) if data.size > limit else data.to_pybytes()
    return scalar.as_py()


# Whole records


def _whole_records(batches: Iterable[pa.RecordBatch], schema: pa.Schema, scan: Scan) -> Records:
    names = schema.names
    if repeated := [name for name in names if names.count(name) > 1]:
        raise duplicate_column(repeated[0])
    scan.schema, number = schema, 0
    for batch in batches:
        columns = [_whole_values(batch.column(name), name, scan) for name in names]
        for row in zip(*columns, strict=True):
            number += 1
            if BadRecord in map(type, row):
                yield number, next(value for value in row if type(value) is BadRecord)
            else:
                yield number, decode_text(dict(zip(names, row, strict=True)), scan)


def _whole_values(column: pa.Array, name: str, scan: Scan) -> Iterator[Any]:
    """A `BadRecord` stands for a value that cannot be read."""
    # Arrow trusts a file's offsets, and would read out of bounds. Text is checked row by row.
    _as_bytes(column).validate(full=True)
    most_bytes = min(BYTES_AT_ONCE, scan.settings.max_record_size)
    is_plain = _is_plain(column.type)

    def of_slice(some: pa.Array) -> Iterator[Any]:
        if is_plain and some.nbytes <= most_bytes:
            try:
                values = some.to_pylist()
            except UNREADABLE:
                pass  # the halves will tell which row it is
            else:
                yield from values
                return
        if is_plain and len(some) > 1:
            yield from of_slice(some[: len(some) // 2])
            yield from of_slice(some[len(some) // 2 :])
        else:
            yield from (_convert_value(scalar, name, scan) for scalar in some)

    for start in range(0, len(column), ROWS_AT_ONCE):
        yield from of_slice(column.slice(start, ROWS_AT_ONCE))


def _is_plain(kind: pa.DataType) -> bool:
    """Whether `to_pylist` is exact, and no larger than the column: rows share no value."""
    if pa.types.is_struct(kind):
        return all(_is_plain(field.type) for field in kind)
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return not pa.types.is_map(kind) and _is_plain(kind.value_type)
    is_bytes = kind in (*AS_BYTES, *AS_BYTES.values())
    return bool(is_bytes or (pa.types.is_primitive(kind) and kind != NANOSECONDS))


def _convert_value(scalar: pa.Scalar, name: str, scan: Scan) -> Any:
    try:
        return _ValueConverter(scan.settings).value_of(scalar)
    except _BeyondLimit as beyond:
        return beyond.problem
    except UnicodeDecodeError as error:
        return undecodable(error.object, error, scan.encoding)
    except UNREADABLE as error:
        return BadRecord(f"the column {name!r} cannot be read ({error})")


class _BeyondLimit(Exception):
    def __init__(self, problem: BadRecord) -> None:
        self.problem = problem


class _ValueConverter:
    """Takes one value apart, and stops once it has outgrown the limit."""

    def __init__(self, limits: BadInputSettings) -> None:
        self.limits, self.bytes_left = limits, limits.max_record_size

    def value_of(self, scalar: pa.Scalar) -> Any:
        while isinstance(scalar, ENCODED_SCALARS) and scalar.is_valid:
            scalar = scalar.value
        if not scalar.is_valid:
            return None
        if isinstance(scalar, pa.ExtensionScalar):
            stored = self.value_of(scalar.value)  # which also counts its size
            if isinstance(scalar.type, pa.JsonType):
                return self._decode_json(stored)
        elif isinstance(scalar, pa.StructScalar):
            return _as_dict([(name, self.value_of(inner)) for name, inner in scalar.items()])
        elif isinstance(scalar, pa.MapScalar):
            pairs = [(self.value_of(pair[0]), self.value_of(pair[1])) for pair in scalar.values]
            return _as_dict(pairs)
        elif isinstance(scalar, pa.ListScalar):
            return list(map(self.value_of, scalar.values))
        else:
            self.bytes_left -= scalar.as_buffer().size if isinstance(scalar, pa.BinaryScalar) else 1
            if self.bytes_left < 0:
                raise _BeyondLimit(too_large(self.limits.max_record_size))
        return scalar if scalar.type == NANOSECONDS else scalar.as_py()

    def _decode_json(self, text: str) -> Any:
        if is_deeper(text.encode(), self.limits.max_nesting):
            raise _BeyondLimit(too_deep(self.limits.max_nesting))
        return json.loads(text)


def _as_dict(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    if any(isinstance(key, dict | list) for key, _ in pairs):
        raise ValueError("a map's keys are nested")
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("it has a key twice")
    return found
