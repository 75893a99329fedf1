"""A value's kind: the SQL types that it may be given, which depend on that value alone."""

import re
from collections.abc import Collection
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

from textprep.readers.documents import ABSENT
from textprep.steps.where.database import quoted
from textprep.steps.where.fields import is_map


class ListOf(NamedTuple):
    element: "Kind"


class Object(NamedTuple):
    members: frozenset[tuple[str, "Kind"]]


class Cell(NamedTuple):
    """Text from a place that has no types, such as a CSV file, which also reads as another type."""

    other: str
    is_cell: bool = True  # else it would equal a `ListOf`, as tuples do


Kind: TypeAlias = str | ListOf | Object | Cell

NULL, TEXT, BOOLEAN, BLOB = '"NULL"', "VARCHAR", "BOOLEAN", "BLOB"
INTEGER, LARGE_INTEGER, FLOAT = "BIGINT", "HUGEINT", "DOUBLE"
NUMBERS = (INTEGER, LARGE_INTEGER, FLOAT)  # each holds those before it
MIXED = "STRUCT(mixed BOOLEAN)"  # a list's element, where they differ: it compares with nothing
TIMES = {datetime: "TIMESTAMP", date: "DATE", time: "TIME", timedelta: "INTERVAL"}
# Some functions, such as `year`, take no null unless it has a type.
NULL_TYPES = (NULL, TEXT, INTEGER, "TIMESTAMP", f"{TEXT}[]", f"{FLOAT}[]", BOOLEAN, BLOB)
MOST_DEPTH = 16
CELL = re.compile(
    r"""\s*(?:
        (?P<BIGINT>[-+]?\d{1,18}) | (?P<HUGEINT>[-+]?\d{19,38})
        | (?P<DOUBLE>[-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|[-+]?inf(?:inity)?)
        | (?P<BOOLEAN>true|false)
        | (?P<DATE>\d{4}-\d\d-\d\d)
        | (?P<TIMESTAMP>\d{4}-\d\d-\d\d[ T]\d\d:\d\d(?::\d\d(?:\.\d+)?)?
            (?:Z|\ ?[-+]\d\d(?::?\d\d)?)?)
    )\s*""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
IN_WORDS = {TEXT: "text", BOOLEAN: "a boolean", BLOB: "binary data", NULL: "null"}
IN_WORDS |= dict.fromkeys(NUMBERS, "a number")


def kind_of(value: Any, depth: int = 0) -> Kind:
    if isinstance(value, str):
        return TEXT
    if isinstance(value, float):
        return FLOAT if value == value else NULL  # to DuckDB, NaN is above every number
    if value is None or value is ABSENT:
        return NULL
    if isinstance(value, bool):
        return BOOLEAN
    if isinstance(value, int):
        bits = value.bit_length()
        return INTEGER if bits < 64 else LARGE_INTEGER if bits < 128 else FLOAT
    if isinstance(value, bytes):
        return TEXT if _is_text(value) else BLOB
    if isinstance(value, list | dict):
        return _nested_kind(value, depth + 1) if depth < MOST_DEPTH else MIXED
    if isinstance(value, Decimal):
        places = max(-int(value.as_tuple().exponent), 0)
        return f"DECIMAL(38, {places})" if max(value.adjusted(), 0) + places < 38 else FLOAT
    return next((name for kind, name in TIMES.items() if isinstance(value, kind)), TEXT)


def kind_of_cell(value: Any) -> Kind:
    if not isinstance(value, str):
        return kind_of(value)
    if not value:
        return NULL
    match = CELL.fullmatch(value)
    return Cell(str(match.lastgroup)) if match else TEXT


def _is_text(value: bytes) -> bool:
    try:
        return value.isascii() or bool(value.decode())
    except UnicodeDecodeError:
        return False


def _nested_kind(value: Any, depth: int) -> Kind:
    if isinstance(value, dict) or is_map(value):
        members = dict(value).items()
        return Object(frozenset((str(key), kind_of(inner, depth)) for key, inner in members))
    return ListOf(reduce(_common, {NULL, *(kind_of(inner, depth) for inner in value)}))


def _common(one: Kind, other: Kind) -> Kind:
    if one == other or NULL in (one, other):
        return other if one == NULL else one
    if one in NUMBERS and other in NUMBERS:
        return max(one, other, key=NUMBERS.index)
    if isinstance(one, ListOf) and isinstance(other, ListOf):
        return ListOf(_common(one.element, other.element))
    if isinstance(one, Object) and isinstance(other, Object):
        members = dict(one.members)
        for name, kind in other.members:
            members[name] = _common(members.get(name, NULL), kind)
        return Object(frozenset(members.items()))
    return MIXED


def types_for(kind: Kind, members: Collection[str], prefers_text: bool) -> tuple[str, ...]:
    """The SQL types to try, in order. Every object gets `members`, as nulls if it lacks them."""
    if kind == NULL:
        return NULL_TYPES
    if isinstance(kind, Cell):
        return (TEXT, kind.other) if prefers_text else (kind.other, TEXT)
    return (sql_type(kind, members),)


def sql_type(kind: Kind, members: Collection[str]) -> str:
    if isinstance(kind, ListOf):
        return sql_type(kind.element, members) + "[]"
    if isinstance(kind, Object):
        own = members_of(kind, members).items()
        typed = [f"{quoted(name)} {sql_type(inner, members)}" for name, inner in own]
        return f"STRUCT({', '.join(typed)})"
    return TEXT if isinstance(kind, Cell) else kind


def members_of(kind: Object, members: Collection[str]) -> dict[str, Kind]:
    """Its own and `members`, in a fixed order. DuckDB needs one, and ignores the case of names."""
    own = dict(kind.members)
    # Of two names that differ only in case, the one that the condition has stays.
    names = [*sorted(own), *sorted(members)]
    distinct = {name.lower(): name for name in names if name and name.isprintable()}
    return {name: own.get(name, NULL) for name in distinct.values()} or {"empty": NULL}


def in_words(kind: Kind) -> str:
    if isinstance(kind, ListOf):
        return "a list of mixed values" if kind.element == MIXED else "a list"
    if isinstance(kind, Object):
        return "an object"
    return "text" if isinstance(kind, Cell) else IN_WORDS.get(kind, f"of type {kind}")
