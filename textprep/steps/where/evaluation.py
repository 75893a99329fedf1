"""Verdicts on records.

Records are evaluated together only if their values have the same kinds. So no value takes its type
from a neighbour's, and a verdict is the one that the record would get alone.
"""

import reprlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice, product
from textwrap import shorten
from typing import Any, NamedTuple, TypeAlias

import duckdb
import pyarrow as pa

from textprep.readers.problems import BadRecord
from textprep.steps.where.clashes import clash_in
from textprep.steps.where.columns import as_type, column_of
from textprep.steps.where.condition import Condition
from textprep.steps.where.database import connection
from textprep.steps.where.kinds import NULL, Kind, in_words, types_for
from textprep.steps.where.refusals import advice_on, refusal

Verdict: TypeAlias = bool | BadRecord

MOST_TYPINGS_TRIED = 400
MOST_TYPINGS_KEPT = 10_000
CLASH_FIX = (
    "Compare text with text in single quotes, and numbers with numbers. To convert a value, write "
    "cast(field as double), or try_cast to drop the records where that fails."
)


class Typing(NamedTuple):
    types: tuple[str, ...]  # of a clause's columns
    clash: str | None  # if no types suit it


class Evaluator:
    def __init__(self, condition: Condition) -> None:
        """Refuses a condition that no record could answer."""
        self.condition = condition
        self._typings: dict[tuple[int, tuple[Kind, ...]], Typing] = {}
        for number, clause in enumerate(condition.clauses):
            if clash := self._typing(number, (NULL,) * len(clause.columns)).clash:
                fix = advice_on(condition.typed, "docs/records.md says what a condition may hold.")
                raise refusal(condition.typed, f"in `{clause.shown}`, {clash}. {fix}")

    def verdicts(
        self, values: list[list[Any]], kinds: list[list[Kind]], count: int
    ) -> list[Verdict]:
        """Both lists have an entry for each field, and in it for each of `count` records."""
        groups = defaultdict(list)
        for row, own in enumerate(zip(*kinds, strict=True) if kinds else [()] * count):
            groups[own].append(row)
        verdicts: list[Verdict] = [False] * count
        for own, rows in groups.items():
            chosen = [[of_field[row] for row in rows] for of_field in values]
            for row, verdict in zip(rows, self._of_one_kind(chosen, own, len(rows)), strict=True):
                verdicts[row] = verdict
        return verdicts

    def _of_one_kind(
        self, values: list[list[Any]], kinds: tuple[Kind, ...], count: int
    ) -> Sequence[Verdict]:
        typed = []
        for number, clause in enumerate(self.condition.clauses):
            types, clash = self._typing(number, tuple(kinds[n] for n in clause.columns.values()))
            if clash:
                return [self._clash(number, clash, row, kinds) for row in zip(*values, strict=True)]
            for (name, field), sql_type in zip(clause.columns.items(), types, strict=True):
                typed.append(f"{as_type(f'field{field}', kinds[field], sql_type)} AS {name}")
        members = self.condition.members
        columns = [column_of(own, kind, members) for own, kind in zip(values, kinds, strict=True)]
        columns.append(pa.nulls(count))  # the condition may have no field
        table = pa.Table.from_arrays(columns, [f"field{n}" for n in range(len(columns))])
        return self._ask(table, ", ".join(typed) or "*")

    def _ask(self, table: pa.Table, typed_columns: str) -> Sequence[Verdict]:
        try:
            with connection() as own:
                typed = own.from_arrow(table).project(typed_columns)
                answer = typed.project(f"coalesce({self.condition.sql}, false)").to_arrow_table()
            passes: list[bool] = answer.column(0).to_pylist()
            return passes
        except (duckdb.OutOfMemoryException, duckdb.InterruptException):
            raise  # no fault of a record's
        except duckdb.Error as error:
            if len(table) == 1:
                cause = str(error).partition("\n")[0].partition(" when casting from source")[0]
                fix = (
                    "Correct it, or put try(...) around that part of the condition to make it null."
                )
                return [BadRecord(f"--where cannot be evaluated ({shorten(cause, 300)})", fix)]
        halves = table.slice(0, len(table) // 2), table.slice(len(table) // 2)
        return [verdict for half in halves for verdict in self._ask(half, typed_columns)]

    def _typing(self, number: int, kinds: tuple[Kind, ...]) -> Typing:
        if typing := self._typings.get((number, kinds)):
            return typing
        if len(self._typings) >= MOST_TYPINGS_KEPT:
            self._typings.clear()
        self._typings[number, kinds] = typing = self._first_that_suits(number, kinds)
        return typing

    def _first_that_suits(self, number: int, kinds: tuple[Kind, ...]) -> Typing:
        clause, clashes = self.condition.clauses[number], []
        choices = [
            types_for(own, self.condition.members, not clause.orders_fields) for own in kinds
        ]
        for types in islice(_combinations(choices), MOST_TYPINGS_TRIED):
            if not (clash := clash_in(clause, types)):
                return Typing(types, None)
            clashes.append(clash)
        return Typing((), clashes[0])

    def _clash(
        self, number: int, clash: str, row: tuple[Any, ...], kinds: tuple[Kind, ...]
    ) -> BadRecord:
        clause, facts = self.condition.clauses[number], []
        for field in clause.columns.values():
            if kinds[field] != NULL:
                name, kind = self.condition.fields[field].name, in_words(kinds[field])
                facts.append(f"{name!r} is {kind} ({_shown(row[field])})")
        cause = f"{' and '.join(facts)}, which does not suit `{clause.shown}` in --where: {clash}"
        return BadRecord(cause, CLASH_FIX)


def _combinations(choices: list[tuple[str, ...]]) -> Iterator[tuple[str, ...]]:
    """First those in which all take the same turn, as the terms of a sum must."""
    for turn in range(max(map(len, choices), default=0)):
        yield tuple(own[min(turn, len(own) - 1)] for own in choices)
    yield from product(*choices)


def _shown(value: Any) -> str:
    return reprlib.repr(value[:100].decode(errors="replace") if isinstance(value, bytes) else value)
