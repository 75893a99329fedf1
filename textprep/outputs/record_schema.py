"""Finds the one Parquet schema that keeps every value of the records that stay.

A task describes a block's records as a `Shape`, the shapes are added up, and `schema_for` picks a
type for each field. Arrow's own inference would not do: it has no type for an integer beyond 64
bits, makes a float of one beside floats, and cannot say which two records disagree.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple, TypeAlias
from uuid import UUID

import numpy as np
import pyarrow as pa
from msgspec import Struct

from textprep.chat.messages import is_plain
from textprep.chat.tables import needs_json
from textprep.dataset.shards import SEQUENCES
from textprep.engine.cache import Cache
from textprep.engine.context import Context, Stage
from textprep.engine.gathering import Gatherer
from textprep.errors import DataError
from textprep.hashing import key_of
from textprep.outputs.record_files import leaf_column, parquet_error
from textprep.passes.records import DECLARED
from textprep.selection.blocks import BlockDocuments, CorpusBlock
from textprep.selection.filters import MEMO_PREFIX
from textprep.sequences import SpilledList
from textprep.steps.stored import slices_of, unpack_rows

VERSION = 4  # raise it when the same records would give other shapes
MOST_DEPTH = 30  # Parquet's readers refuse a deeper schema
MOST_FIELDS = 1000  # more are keys that are really data, and each would be a column
MOST_DIGITS, MOST_WIDE_DIGITS = 38, 76  # of a decimal128 and a decimal256
SURVEY_RATE = 150e6

# A kind is what a message calls a value. Values of two kinds cannot share a column.
OBJECT, LIST, MAP, NUMBER = "an object", "a list", "a map", "a number"
# An Arrow type that is not nested, as its function in pyarrow and that function's arguments:
# ("decimal128", 5, 2). Unlike the type itself, it can be stored as JSON.
Leaf: TypeAlias = tuple[Any, ...]
# For each of Python's types: its kind, and the leaf that holds any such value.
NATURAL: dict[type, tuple[str, Leaf]] = {
    str: ("text", ("string",)),
    bytes: ("bytes", ("binary",)),
    bool: ("a boolean", ("bool_",)),
    int: (NUMBER, ("int64",)),
    float: (NUMBER, ("float64",)),
    UUID: ("a UUID", ("uuid",)),
    date: ("a date", ("date32",)),
    time: ("a time of day", ("time64", "us")),
    timedelta: ("a duration", ("duration", "us")),
}
WITHOUT_ARGUMENTS = {
    getattr(pa, name)(): name
    for name in (
        *("bool_", "string", "large_string", "binary", "large_binary", "uuid", "date32"),
        *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
        *("float16", "float32", "float64"),
    )
}
FAMILIES: list[Callable[[pa.DataType], bool]] = [
    pa.types.is_integer,
    pa.types.is_floating,
    pa.types.is_decimal,
    pa.types.is_timestamp,
    pa.types.is_time,
    pa.types.is_duration,
]
SAME_VALUES = {"string": ("large_string",), "binary": ("large_binary", "binary")}
TIME_UNITS = ["s", "ms", "us", "ns"]


class Shape(Struct, omit_defaults=True):
    """All that was seen of one field."""

    kinds: dict[str, str] = {}  # each with the place of its first value
    leaves: list[Leaf] = []  # the types of its values that are not nested
    fields: dict[str, "Shape"] = {}  # of an object
    keys: "Shape | None" = None  # of a map
    items: "Shape | None" = None  # of a list or a map
    declared: Leaf | None = None  # a file's type for it, in case it is always null
    is_json: bool = False  # whether it is stored as JSON text, which keeps any value as it is
    # The least and the greatest of its integers. As text, since MessagePack has only 64 bits.
    bounds: tuple[str, str] = ("0", "0")
    widest_at: str = ""  # the place of the integer that is farthest from 0

    @property
    def least(self) -> int:
        return int(self.bounds[0])

    @property
    def most(self) -> int:
        return int(self.bounds[1])

    def add(self, later: "Shape") -> None:
        self.kinds = self.kinds | later.kinds | self.kinds  # the earlier order, and places
        self.leaves = list(dict.fromkeys(self.leaves + later.leaves))
        self.declared = self.declared or later.declared
        self.is_json |= later.is_json
        self.add_integers(later.least, later.most, later.widest_at)
        for name, shape in later.fields.items():
            self.fields.setdefault(name, Shape()).add(shape)
        if later.keys:
            self.keys = self.keys or Shape()
            self.keys.add(later.keys)
        if later.items:
            self.items = self.items or Shape()
            self.items.add(later.items)

    def add_integers(self, least: int, most: int, place: str) -> None:
        if max(most, -least) > max(self.most, -self.least):
            self.widest_at = place
        self.bounds = str(min(self.least, least)), str(max(self.most, most))

    def count_fields(self) -> int:
        parts = [*self.fields.values(), *filter(None, [self.keys, self.items])]
        return len(self.fields) + sum(part.count_fields() for part in parts)


class Form(NamedTuple):
    """What the records hold. Some values of messages must stay JSON, lest a struct change them."""

    has_chat: bool
    has_sides: bool

    def needs_json(self, path: str, values: list[Any]) -> bool:
        # TRL gives messages to a template as they are, and a null there is not an absent key.
        if self.has_sides and path.removesuffix("[]") in SEQUENCES and path.endswith("[]"):
            return not all(map(is_plain, values))
        return self.has_chat and needs_json(path, values)


def survey_blocks(ctx: Context, blocks: Iterable[CorpusBlock], form: Form) -> Shape:
    stage = Stage(
        "Finding columns",
        shape_of_block,
        (ctx.cache, form),
        SpilledList(CorpusBlock, (block for block in blocks if block.kept.documents)),
        size=lambda block: block.block.bytes,
        # With the drop lists' prefix, a run that skips the grouping keeps these too.
        key=lambda block: MEMO_PREFIX + key_of("shape", VERSION, block.identity, form),
        bytes_per_second=SURVEY_RATE,
    )
    total = Shape()
    for shape in ctx.map(stage):
        total.add(shape)
        if total.count_fields() > MOST_FIELDS:
            raise too_many_fields(total)
    return total


def too_many_fields(shape: Shape, path: str = "") -> DataError:
    """Names the object that has the most of them."""
    parts = {_join(path, name): part for name, part in shape.fields.items()}
    parts |= {f"{path}[]": shape.items} if shape.items else {}
    largest = max(parts, key=lambda name: parts[name].count_fields())
    if parts[largest].count_fields() > len(shape.fields):
        return too_many_fields(parts[largest], largest)
    places = [place for part in shape.fields.values() for place in part.kinds.values()]
    cause = f"has so many names that the records have over {MOST_FIELDS:,} fields"
    return parquet_error(path, cause, (places or ["The input"])[-1])


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


# From records to a shape


def shape_of_block(work: tuple[Cache, Form], block: CorpusBlock) -> Shape:
    cache, form = work
    documents = BlockDocuments(cache, block)
    gathered = Gatherer(cache, [documents.kept_rows()]).gather()
    declared = documents.table[DECLARED].combine_chunks().filter(documents.is_kept)
    schemas = [
        pa.struct(pa.ipc.read_schema(pa.py_buffer(data))) if data else None
        for data in declared.dictionary.to_pylist()
    ]
    schema_of_row = declared.indices.to_numpy()
    survey, shape = _Survey(gathered.table, form), Shape()
    for rows in slices_of(gathered):
        records = unpack_rows(gathered, rows)
        changes = np.flatnonzero(np.diff(schema_of_row[rows.start : rows.stop])) + 1
        for start, end in pairwise([0, *changes.tolist(), len(rows)]):
            column = _Column(records[start:end], list(rows[start:end]))
            survey.visit(column, schemas[schema_of_row[rows[start]]], shape, path="", depth=0)
        if shape.count_fields() > MOST_FIELDS:
            raise too_many_fields(shape)
    return shape


class _Column(NamedTuple):
    """What one field has in some records."""

    values: list[Any]
    rows: list[int]  # the record of each

    def split_by_type(self) -> list["_Column"]:
        """Without the nulls. Times with and without a zone are two types."""
        types = set(map(type, self.values))
        if len(types) == 1 and types <= {dict, list, *NATURAL}:
            return [self]
        parts: dict[object, _Column] = defaultdict(lambda: _Column([], []))
        for value, row in zip(*self, strict=True):
            if value is not None:
                is_naive = type(value) is datetime and value.tzinfo is None
                part = parts[value.type if isinstance(value, pa.Scalar) else type(value), is_naive]
                part.values.append(value)
                part.rows.append(row)
        return list(parts.values())


class _Survey(NamedTuple):
    """Adds values to their field's shape. `declared` is the type that their file gives them."""

    origins: pa.Table  # the file and record of each row
    form: Form

    def visit(
        self, column: _Column, declared: pa.DataType | None, shape: Shape, path: str, depth: int
    ) -> None:
        if self.form.needs_json(path, column.values):
            shape.is_json = True
            return
        if isinstance(declared, pa.JsonType):
            if not all(isinstance(value, str | None) for value in column.values):
                shape.is_json = True
                return
            declared = pa.string()
        declared = _unwrap(declared)
        parts = column.split_by_type()
        if depth > MOST_DEPTH:
            if not parts:
                return
            cause = f"is nested deeper than {MOST_DEPTH}"
            raise parquet_error(path, cause, self._place(parts[0].rows[0]))
        for part in parts:
            if isinstance(part.values[0], dict | list):
                kind = _nested_kind(part.values, declared)
                fitting = declared if _declared_nested_kind(declared) == kind else None
                self._visit_nested(kind, part, fitting, shape, path, depth)
            else:
                kind = self._visit_leaves(part, _leaf_of(declared), shape)
            if kind not in shape.kinds:
                shape.kinds[kind] = self._place(part.rows[0])
        if not parts and not shape.declared:
            if nested := _declared_nested_kind(declared):
                self._visit_nested(nested, _Column([], []), declared, shape, path, depth)
            shape.declared = (nested,) if nested else _leaf_of(declared)

    def _visit_nested(
        self, kind: str, column: _Column, declared: Any, shape: Shape, path: str, depth: int
    ) -> None:
        holders = column.values
        if kind == OBJECT:
            types = {field.name: field.type for field in declared or ()}
            names = dict.fromkeys(chain.from_iterable(holders)) or types
            for name in islice(names, MOST_FIELDS + 1):
                values = _Column([holder.get(name) for holder in holders], column.rows)
                field = shape.fields.setdefault(name, Shape())
                self.visit(values, types.get(name), field, _join(path, name), depth + 1)
            return
        rows = np.repeat(column.rows, list(map(len, holders))).tolist() if holders else []
        members = _Column(list(chain.from_iterable(holders)), rows)
        item_type = declared and (declared.item_type if kind == MAP else declared.value_type)
        if kind == MAP:
            shape.keys = shape.keys or Shape()
            self.visit(members, declared and declared.key_type, shape.keys, path, depth + 1)
            members = _Column([item for holder in holders for item in holder.values()], rows)
        shape.items = shape.items or Shape()
        self.visit(members, item_type, shape.items, f"{path}[]", depth + 1)

    def _visit_leaves(self, column: _Column, declared: Leaf | None, shape: Shape) -> str:
        """Returns their kind."""
        values = column.values
        kind, leaf = _natural_type(values)
        if declared and declared != leaf and _holds(declared, leaf, values):
            leaf = declared
        if leaf not in shape.leaves:
            shape.leaves.append(leaf)
        if type(values[0]) is int:
            least, most, limit = min(values), max(values), 10**MOST_DIGITS
            row = column.rows[values.index(max(least, most, key=abs))]
            shape.add_integers(max(least, -limit), min(most, limit), self._place(row))
        return kind

    def _place(self, row: int) -> str:
        return f"{self.origins['file'][row].as_py()}, record {self.origins['record'][row].as_py()}"


def _unwrap(declared: pa.DataType | None) -> pa.DataType | None:
    """A dictionary, for example, is only a way to store its values."""
    if isinstance(declared, pa.DictionaryType | pa.RunEndEncodedType):
        return _unwrap(declared.value_type)
    if isinstance(declared, pa.BaseExtensionType) and not _leaf_of(declared):
        return _unwrap(declared.storage_type)
    return declared


def _declared_nested_kind(declared: pa.DataType | None) -> str | None:
    if isinstance(declared, pa.StructType | pa.MapType):
        return MAP if isinstance(declared, pa.MapType) else OBJECT
    return LIST if hasattr(declared, "value_field") else None


def _nested_kind(holders: list[Any], declared: pa.DataType | None) -> str:
    if isinstance(holders[0], list):
        return LIST
    has_names = set(map(type, chain.from_iterable(holders))) <= {str}
    return OBJECT if has_names and not isinstance(declared, pa.MapType) else MAP


def _leaf_of(declared: pa.DataType | None) -> Leaf | None:
    """As Parquet gives it back. None for a type that is nested, or that Parquet lacks."""
    if declared is None:
        return None
    if declared in WITHOUT_ARGUMENTS:
        return (WITHOUT_ARGUMENTS[declared],)
    if pa.types.is_fixed_size_binary(declared):
        return "binary", declared.byte_width
    if pa.types.is_decimal(declared) and 0 <= declared.scale <= declared.precision:
        return _decimal(declared.precision, declared.scale)
    if pa.types.is_duration(declared):
        return "duration", declared.unit
    if pa.types.is_timestamp(declared) or pa.types.is_time(declared):
        unit = "ms" if declared.unit == "s" else declared.unit  # Parquet has no seconds
        if pa.types.is_timestamp(declared):
            return "timestamp", unit, declared.tz
        return "time32" if unit == "ms" else "time64", unit
    return None


def _arrow_type(leaf: Leaf) -> pa.DataType:
    return getattr(pa, leaf[0])(*leaf[1:])


def _decimal(precision: int, scale: int) -> Leaf:
    return "decimal128" if precision <= MOST_DIGITS else "decimal256", precision, scale


def _natural_type(values: list[Any]) -> tuple[str, Leaf]:
    """The kind of values of one type, and a leaf that holds them if any does."""
    first = values[0]
    if type(first) in NATURAL:
        return NATURAL[type(first)]
    if isinstance(first, Decimal):
        if not all(value.is_finite() for value in values):
            return NUMBER, _decimal(MOST_WIDE_DIGITS + 1, 0)
        scale = max(0, *(-value.as_tuple().exponent for value in values))
        return NUMBER, _decimal(max(1, *(value.adjusted() + 1 for value in values)) + scale, scale)
    if isinstance(first, datetime):
        unit, zone = "us", "UTC" if first.tzinfo else None
    elif pa.types.is_timestamp(first.type):
        unit, zone = "ns", first.type.tz
    elif pa.types.is_time(first.type):
        return NATURAL[time][0], ("time64", "ns")
    else:
        return NATURAL[timedelta][0], ("duration", "ns")
    return f"a timestamp {'with' if zone else 'without'} a time zone", ("timestamp", unit, zone)


def _holds(declared: Leaf, natural: Leaf, values: list[Any]) -> bool:
    """Whether the type that their file declares keeps these values.

    It may not in an archive, whose members each have a schema, or for an edited text.
    """
    if declared[0] in SAME_VALUES.get(natural[0], ()):
        return len(declared) == 1 or all(len(value) == declared[1] for value in values)
    try:
        target, source = _arrow_type(declared), _arrow_type(natural)
        if not any(is_in(target) and is_in(source) for is_in in FAMILIES):
            return False
        if pa.types.is_timestamp(target) and bool(target.tz) != bool(source.tz):
            return False
        if pa.types.is_integer(target):
            limits = np.iinfo(str(target))
            return bool(limits.min <= min(values) and max(values) <= limits.max)
        column = leaf_column(values, source).cast(target)  # it refuses any loss but a float's
        if pa.types.is_floating(target):
            return np.array_equal(column.to_numpy(), values, equal_nan=True)
        return True
    except (pa.ArrowException, ValueError, OverflowError):
        return False


# From a shape to a schema


def schema_for(records: Shape, mixed_as_json: bool) -> pa.Schema:
    if mixed_as_json:
        _mark_mixed(records)
    return pa.schema({name: _type_for(shape, name) for name, shape in records.fields.items()})


def _mark_mixed(shape: Shape) -> None:
    """Such as a message's content, which is a text here and a list of parts there."""
    shape.is_json |= len(shape.kinds) > 1
    for part in [*shape.fields.values(), *filter(None, [shape.items])]:
        _mark_mixed(part)


def _type_for(shape: Shape, path: str) -> pa.DataType:
    if shape.is_json:
        return pa.json_()
    if len(shape.kinds) > 1:
        (first, there), (second, here), *_ = shape.kinds.items()
        raise parquet_error(path, f"is {second} here and {first} in {there}", here)
    if not shape.kinds and not shape.declared:
        return pa.null()
    kind = next(iter(shape.kinds or shape.declared or ()))
    if kind == OBJECT and not shape.fields:
        return pa.json_()  # Parquet has no object without fields, but its JSON can say {}
    if kind == OBJECT:
        return pa.struct(
            {name: _type_for(field, _join(path, name)) for name, field in shape.fields.items()}
        )
    if kind in (LIST, MAP):
        items = _type_for(shape.items or Shape(), f"{path}[]")
        if kind == LIST:
            return pa.list_(items)
        keys = _type_for(shape.keys or Shape(), path)
        return pa.map_(pa.string() if keys == pa.null() else keys, items)
    if kind == NUMBER:
        return _arrow_type(_unify_numbers(shape, path))
    return _arrow_type(_unify(shape.leaves or list(filter(None, [shape.declared]))))


def _unify(leaves: Collection[Leaf]) -> Leaf:
    """A type for values of these types, which are of one kind, and not numbers."""
    if len(leaves) == 1:
        return next(iter(leaves))
    name = min(leaf[0] for leaf in leaves)
    if "binary" in name:
        return ("binary",)
    if name == "large_string":
        return ("string",)
    unit = max((leaf[1] for leaf in leaves), key=TIME_UNITS.index)
    if name == "timestamp":
        zones = {leaf[2] for leaf in leaves}
        return name, unit, zones.pop() if len(zones) == 1 else "UTC"
    return "duration" if name == "duration" else "time64", unit


def _unify_numbers(shape: Shape, path: str) -> Leaf:
    """A type that keeps every number exactly."""
    leaves, least, most = shape.leaves, shape.least, shape.most
    decimals = [leaf[1:] for leaf in leaves if "decimal" in leaf[0]]
    has_floats = any("float" in leaf[0] for leaf in leaves)
    widest, place = max(most, -least), shape.widest_at or shape.kinds[NUMBER]
    if has_floats and decimals:
        raise parquet_error(path, "has both decimals and floats", place)
    if has_floats and widest > 2**53:
        raise parquet_error(path, "has floats beside an integer that a float would round", place)
    if widest >= 10**MOST_DIGITS:
        raise parquet_error(path, f"has an integer of more than {MOST_DIGITS} digits", place)
    if decimals:
        scale = max(scale for _, scale in decimals)
        digits = [precision - scale for precision, scale in decimals]
        precision = max(*digits, len(str(widest)) if widest else 0) + scale
        if precision > MOST_WIDE_DIGITS:
            cause = f"has decimals that need more than {MOST_WIDE_DIGITS} digits"
            raise parquet_error(path, cause, place)
        return _decimal(precision, scale)
    if len(leaves) == 1 and ("int64",) not in leaves:
        return leaves[0]
    if has_floats:
        return ("float64",)
    if least >= -(2**63) and most < 2**63:
        return ("int64",)
    return ("uint64",) if least >= 0 and most < 2**64 else _decimal(MOST_DIGITS, 0)
