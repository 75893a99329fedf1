"""Arrow batches as whole records: every column, as plain Python values.

A map becomes a dict, and a value of Arrow's JSON type what it spells. A time of day in nanoseconds
stays an Arrow scalar, since Python's would round it.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from textprep.config.sections import Tolerance
from textprep.readers.formats import Records, Scan
from textprep.readers.formats.decoding import with_text_decoded
from textprep.readers.formats.json_parsing import is_deeper, too_deep
from textprep.readers.problems import BadFile, BadRecord, too_large, undecodable

ROWS_AT_ONCE, BYTES_AT_ONCE = 1024, 32 << 20
AS_BYTES = {pa.string(): pa.binary(), pa.large_string(): pa.large_binary()}
WRAPPERS = (pa.DictionaryScalar, pa.RunEndEncodedScalar)
NANOSECONDS = pa.time64("ns")
UNREADABLE = (ValueError, OverflowError, LookupError)  # such as a date beyond Python's


class _BeyondLimit(Exception):
    def __init__(self, problem: BadRecord) -> None:
        self.problem = problem


def whole_records_of(batches: Iterable[pa.RecordBatch], schema: pa.Schema, scan: Scan) -> Records:
    names = schema.names
    if repeated := [name for name in names if names.count(name) > 1]:
        raise BadFile(f"two columns are named {repeated[0]!r}", "Rename one.")
    scan.schema, number = schema, 0
    for batch in batches:
        columns = [whole_values(batch.column(name), name, scan) for name in names]
        for row in zip(*columns, strict=True):
            number += 1
            if BadRecord in map(type, row):
                yield number, next(value for value in row if type(value) is BadRecord)
            else:
                yield number, with_text_decoded(dict(zip(names, row, strict=True)), scan)


def whole_values(column: pa.Array, name: str, scan: Scan) -> Iterator[Any]:
    """A `BadRecord` stands for a value that cannot be read."""
    # Arrow trusts a file's offsets, and would read out of bounds. Text is checked row by row.
    is_text = column.type in tuple(AS_BYTES)
    (column.view(AS_BYTES[column.type]) if is_text else column).validate(full=True)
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
            yield from (_checked_value(scalar, name, scan) for scalar in some)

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


def _checked_value(scalar: pa.Scalar, name: str, scan: Scan) -> Any:
    try:
        return _Converter(scan.settings).value_of(scalar)
    except _BeyondLimit as beyond:
        return beyond.problem
    except UnicodeDecodeError as error:
        return undecodable(error.object, error, scan.encoding)
    except UNREADABLE as error:
        return BadRecord(f"the column {name!r} cannot be read ({error})")


class _Converter:
    """Takes one value apart, and stops once it has outgrown the limit."""

    def __init__(self, limits: Tolerance) -> None:
        self.limits, self.bytes_left = limits, limits.max_record_size

    def value_of(self, scalar: pa.Scalar) -> Any:
        while isinstance(scalar, WRAPPERS) and scalar.is_valid:
            scalar = scalar.value
        if not scalar.is_valid:
            return None
        if isinstance(scalar, pa.ExtensionScalar):
            stored = self.value_of(scalar.value)  # which also counts its size
            if isinstance(scalar.type, pa.JsonType):
                return self._decoded(stored)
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

    def _decoded(self, text: str) -> Any:
        if is_deeper(text.encode(), self.limits.max_nesting):
            raise _BeyondLimit(too_deep(self.limits.max_nesting))
        return json.loads(text)


def holds_json(kind: pa.DataType) -> bool:
    """At any depth. `datasets` gives this type to a field whose values have several types."""
    inner = (kind.field(index).type for index in range(kind.num_fields))
    return isinstance(kind, pa.JsonType) or any(map(holds_json, inner))


def _as_dict(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    if any(isinstance(key, dict | list) for key, _ in pairs):
        raise ValueError("a map's keys are nested")
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("it has a key twice")
    return found
