"""Verdicts on records.

A value's kind gives the SQL types that it may have, and depends on that value alone. Records are
evaluated together only if their values have the same kinds, so a verdict is the one that the record
would get alone. That is why Arrow is not left to infer a column's type: beside a float it would
round a large integer, and beside a number it would refuse text.
"""

import json
import math
import re
import reprlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import reduce
from itertools import islice, product
from textwrap import shorten
from typing import Any, NamedTuple, TypeAlias

import duckdb
import numpy as np
import pyarrow as pa

from textprep.arrays import Ragged, arrow_column, arrow_strings
from textprep.config.base import SURROGATE
from textprep.readers.documents import ABSENT
from textprep.readers.problems import BadRecord
from textprep.steps.where.condition import BadSql, Condition, advise, is_map
from textprep.steps.where.database import RESULTS, connection, find_clash


class ListOf(NamedTuple):
    element: "Kind"


class Object(NamedTuple):
    members: frozenset[tuple[str, "Kind"]]


class Cell(NamedTuple):
    """Text from a place that has no types, such as a CSV file, which also reads as another type."""

    other: str
    is_cell: bool = True  # else it would equal a `ListOf`, as tuples do


Kind: TypeAlias = str | ListOf | Object | Cell
Verdict: TypeAlias = bool | float | str | BadRecord | None  # a condition gives no None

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

MOST_TYPINGS_TRIED = 400
MOST_TYPINGS_KEPT = 10_000
COLUMN = re.compile(r"\bclause\d+_field\d+\b")  # as a `Condition` names them
CLASH_FIX = (
    "Compare text with text in single quotes, and numbers with numbers. To convert a value, write "
    "cast(field as double), or try_cast to drop the records where that fails."
)


class ClauseTypes(NamedTuple):
    """The SQL types that a clause gives to values of certain kinds."""

    types: tuple[str, ...]  # of a clause's columns
    clash: str | None  # if no types suit it


class Evaluator:
    def __init__(self, condition: Condition, setting: str = "--where") -> None:
        """Refuses a condition that no record could answer."""
        self.condition, self.setting = condition, setting
        self._typings: dict[tuple[int, tuple[Kind, ...]], ClauseTypes] = {}
        for number, clause in enumerate(condition.clauses):
            if clash := self._typing(number, (NULL,) * len(clause.columns)).clash:
                fix = advise(condition.typed, "docs/steps.md says what a condition may hold.")
                raise BadSql(condition.typed, f"in `{clause.shown}`, {clash}. {fix}")

    def verdicts(
        self, values: list[list[Any]], kinds: list[list[Kind]], count: int
    ) -> list[Verdict]:
        """Both lists have an entry for each field, and in it for each of `count` records."""
        groups = defaultdict(list)
        for row, row_kinds in enumerate(zip(*kinds, strict=True) if kinds else [()] * count):
            groups[row_kinds].append(row)
        verdicts: list[Verdict] = [False] * count
        for group_kinds, rows in groups.items():
            chosen = [[column[row] for row in rows] for column in values]
            found = self._evaluate_group(chosen, group_kinds, len(rows))
            for row, verdict in zip(rows, found, strict=True):
                verdicts[row] = verdict
        return verdicts

    def _evaluate_group(
        self, values: list[list[Any]], kinds: tuple[Kind, ...], count: int
    ) -> Sequence[Verdict]:
        typed = []
        for number, clause in enumerate(self.condition.clauses):
            types, clash = self._typing(number, tuple(kinds[n] for n in clause.columns.values()))
            if clash:
                return [self._clash(number, clash, row, kinds) for row in zip(*values, strict=True)]
            for (name, field), sql_type in zip(clause.columns.items(), types, strict=True):
                typed.append(f"{_cast_sql(f'field{field}', kinds[field], sql_type)} AS {name}")
        members = self.condition.members
        columns = [_to_arrow(*pair, members) for pair in zip(values, kinds, strict=True)]
        columns.append(pa.nulls(count))  # the condition may have no field
        table = pa.Table.from_arrays(columns, [f"field{n}" for n in range(len(columns))])
        return self._query(table, ", ".join(typed) or "*")

    def _query(self, table: pa.Table, typed_columns: str) -> Sequence[Verdict]:
        """A value that fails spoils the whole query, so the table is halved until it is alone."""
        try:
            with connection() as cursor:
                typed = cursor.from_arrow(table).project(typed_columns)
                sql = RESULTS[self.condition.gives].sql.format(self.condition.sql)
                answers: list[Verdict] = typed.project(sql).to_arrow_table().column(0).to_pylist()
            return answers
        except (duckdb.OutOfMemoryException, duckdb.InterruptException):
            raise  # no fault of a record's
        except duckdb.Error as error:
            if len(table) == 1:
                cause = str(error).partition("\n")[0].partition(" when casting from source")[0]
                fix = (
                    "Correct it, or put try(...) around that part of the condition to make it null."
                )
                return [
                    BadRecord(f"{self.setting} cannot be evaluated ({shorten(cause, 300)})", fix)
                ]
        halves = table.slice(0, len(table) // 2), table.slice(len(table) // 2)
        return [verdict for half in halves for verdict in self._query(half, typed_columns)]

    def _typing(self, number: int, kinds: tuple[Kind, ...]) -> ClauseTypes:
        if typing := self._typings.get((number, kinds)):
            return typing
        if len(self._typings) >= MOST_TYPINGS_KEPT:
            self._typings.clear()
        self._typings[number, kinds] = typing = self._find_typing(number, kinds)
        return typing

    def _find_typing(self, number: int, kinds: tuple[Kind, ...]) -> ClauseTypes:
        clause, clashes = self.condition.clauses[number], []
        choices = [
            _candidate_types(kind, self.condition.members, not clause.orders_fields)
            for kind in kinds
        ]
        for types in islice(_combinations(choices), MOST_TYPINGS_TRIED):
            columns = dict(zip(clause.columns, types, strict=True))
            clash = find_clash(clause.to_check, columns, self.condition.gives)
            if not clash:
                return ClauseTypes(types, None)
            clashes.append(COLUMN.sub("the field", clash))
        return ClauseTypes((), clashes[0])

    def _clash(
        self, number: int, clash: str, row: tuple[Any, ...], kinds: tuple[Kind, ...]
    ) -> BadRecord:
        clause, facts = self.condition.clauses[number], []
        for field in clause.columns.values():
            if kinds[field] != NULL:
                name, kind = self.condition.fields[field].name, _describe(kinds[field])
                facts.append(f"{name!r} is {kind} ({_shown(row[field])})")
        place = f"`{clause.shown}` in {self.setting}"
        cause = f"{' and '.join(facts)}, which does not suit {place}: {clash}"
        return BadRecord(cause, CLASH_FIX)


def _combinations(choices: list[tuple[str, ...]]) -> Iterator[tuple[str, ...]]:
    """First those in which all take the same turn, as the terms of a sum must."""
    for turn in range(max(map(len, choices), default=0)):
        yield tuple(types[min(turn, len(types) - 1)] for types in choices)
    yield from product(*choices)


def _shown(value: Any) -> str:
    return reprlib.repr(value[:100].decode(errors="replace") if isinstance(value, bytes) else value)


def _describe(kind: Kind) -> str:
    if isinstance(kind, ListOf):
        return "a list of mixed values" if kind.element == MIXED else "a list"
    if isinstance(kind, Object):
        return "an object"
    return "text" if isinstance(kind, Cell) else IN_WORDS.get(kind, f"of type {kind}")


# From a value to its kind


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
    return ListOf(reduce(_unify, {NULL, *(kind_of(inner, depth) for inner in value)}))


def _unify(first: Kind, second: Kind) -> Kind:
    if first == second or NULL in (first, second):
        return second if first == NULL else first
    if first in NUMBERS and second in NUMBERS:
        return max(first, second, key=NUMBERS.index)
    if isinstance(first, ListOf) and isinstance(second, ListOf):
        return ListOf(_unify(first.element, second.element))
    if isinstance(first, Object) and isinstance(second, Object):
        members = dict(first.members)
        for name, kind in second.members:
            members[name] = _unify(members.get(name, NULL), kind)
        return Object(frozenset(members.items()))
    return MIXED


# From a kind to SQL types


def _candidate_types(kind: Kind, members: Collection[str], prefers_text: bool) -> tuple[str, ...]:
    """The SQL types to try, in order. Every object gets `members`, as nulls if it lacks them."""
    if kind == NULL:
        return NULL_TYPES
    if isinstance(kind, Cell):
        return (TEXT, kind.other) if prefers_text else (kind.other, TEXT)
    return (_sql_type(kind, members),)


def _sql_type(kind: Kind, members: Collection[str]) -> str:
    if isinstance(kind, ListOf):
        return _sql_type(kind.element, members) + "[]"
    if isinstance(kind, Object):
        fields = _members(kind, members).items()
        typed = [f"{_quote(name)} {_sql_type(inner, members)}" for name, inner in fields]
        return f"STRUCT({', '.join(typed)})"
    return TEXT if isinstance(kind, Cell) else kind


def _members(kind: Object, members: Collection[str]) -> dict[str, Kind]:
    """Its own and `members`, in a fixed order. DuckDB needs one, and ignores the case of names."""
    present = dict(kind.members)
    # Of two names that differ only in case, the one that the condition has stays.
    names = [*sorted(present), *sorted(members)]
    distinct = {name.lower(): name for name in names if name and name.isprintable()}
    return {name: present.get(name, NULL) for name in distinct.values()} or {"empty": NULL}


def _quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


# From values of one kind to a column


def _to_arrow(values: Sequence[Any], kind: Kind, members: Collection[str]) -> pa.Array:
    """All but plain numbers travel as text. `pyarrow.array` would first import pandas."""
    if kind == NULL:
        return pa.nulls(len(values))
    if kind in (INTEGER, BOOLEAN):
        return arrow_column(np.array(values, np.int64))
    if kind == FLOAT:
        return arrow_column(np.array(list(map(_to_float, values))))
    if isinstance(kind, ListOf | Object):
        values = [json.dumps(_to_json(value, kind, members)) for value in values]
    elif kind != TEXT:
        values = [_to_text(value, kind) for value in values]
    return arrow_strings(Ragged.of_bytes(list(map(_to_utf8, values))))


def _cast_sql(column: str, kind: Kind, sql_type: str) -> str:
    """SQL that makes what `_to_arrow` gave into values of this type."""
    if isinstance(kind, ListOf | Object):
        column = f"CAST({column} AS JSON)"
    elif isinstance(kind, Cell) and sql_type == "TIMESTAMP":
        column = f"in_utc({column})"
    return f"CAST({column} AS {sql_type})"


def _to_float(number: float | Decimal) -> float:
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def _to_utf8(text: object) -> bytes:
    if isinstance(text, bytes):
        return text
    try:
        return str(text).encode()
    except UnicodeEncodeError:
        return SURROGATE.sub("\ufffd", str(text)).encode()


def _to_text(value: Any, kind: Kind) -> str:
    if kind == BLOB:
        return "\\x" + str(value.hex(" ")).replace(" ", "\\x")
    if kind == FLOAT:
        return repr(_to_float(value))
    if isinstance(value, datetime) and value.tzinfo:
        return str(value.astimezone(UTC).replace(tzinfo=None))
    if isinstance(value, timedelta):
        return f"{value // timedelta(microseconds=1)} microseconds"
    return f"{value:f}" if isinstance(value, Decimal) else _to_utf8(value).decode()


def _to_json(value: Any, kind: Kind, members: Collection[str]) -> Any:
    if kind == NULL or value is None or value != value:
        return None
    if kind == MIXED:
        return {"mixed": True}
    if isinstance(kind, ListOf):
        return [_to_json(inner, kind.element, members) for inner in value]
    if isinstance(kind, Object):
        by_name = {str(name): inner for name, inner in dict(value).items()}
        wanted = _members(kind, members).items()
        return {name: _to_json(by_name.get(name), inner, members) for name, inner in wanted}
    return _to_text(value, kind)
