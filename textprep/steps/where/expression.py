"""An expression of a document's fields, evaluated on a block from its measures alone.

A field that a step has made is read from that step's measures. A field of the record needs a
measure of its own, which a hidden step takes. So a changed expression reads no text, unless it
names another of the record's fields.
"""

import io
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from textprep.arrays import Array
from textprep.cleaning import holds_private
from textprep.config.base import SURROGATE
from textprep.config.inputs import ParsingSettings
from textprep.errors import DataError, UsageError
from textprep.readers.documents import ABSENT, Batch
from textprep.readers.problems import BadRecord
from textprep.readers.unit_reader import Provenance
from textprep.selection.blocks import BlockDocuments
from textprep.selection.measures import AnyMeasure, Column, Columns, Computed, Numbers
from textprep.steps.base import PLACE_FIELDS, Review, Step, StepResult, Texts, TypedSql
from textprep.steps.stored import current_records, pack_exactly, unpack_exactly
from textprep.steps.where.condition import BadSql, Condition, Field, join_conditions
from textprep.steps.where.evaluation import (
    NULL,
    NUMBERS,
    Cell,
    Evaluator,
    Verdict,
    kind_of,
    kind_of_cell,
)
from textprep.steps.where.missing import OTHERS, missing_field_error, name_others

VERSION = 3  # raise it when the same record and expression would give another value
# A record's value is stored in the column of its type. Any other is packed.
PLAIN = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.large_string()}
PACKED, IS_CELL = "packed", "is_cell"
CELLS = "cells"  # in place of a column: texts that are numbers, which are in both
RESULT_TYPES = {"condition": pa.bool_(), "number": pa.float64(), "group": pa.string()}


@lru_cache(64)
def parse(sql: TypedSql) -> Evaluator:
    try:
        try:
            return Evaluator(Condition(sql.parts, sql.gives), sql.setting)
        except RecursionError:
            cause = "it is nested too deeply. Use --apply in its place."
            raise BadSql(join_conditions(sql.parts), cause) from None
    except BadSql as error:
        raise UsageError(f"{sql.setting} {error}") from None


def evaluate(
    sql: TypedSql, values: list[list[Any]], are_cells: list[list[bool]], count: int
) -> list[Verdict]:
    """Both lists have an entry for each field, and in it for each of `count` records."""
    kinds = [
        [
            kind_of_cell(value) if is_cell else kind_of(value)
            for value, is_cell in zip(*pair, strict=True)
        ]
        for pair in zip(values, are_cells, strict=True)
    ]
    return parse(sql).verdicts(values, kinds, count)


def find_cells(field: Field, provenances: Sequence[Provenance]) -> list[bool]:
    """Whether each value is text that may stand for something else."""
    return [source.is_untyped or field.name in source.partition for source in provenances]


class Expression(Computed, frozen=True):
    sql: TypedSql
    # For each field: a step's measure, the slot of its `RecordField`, or None for a place.
    inputs: list[AnyMeasure | str | None]
    release: str  # of DuckDB
    guards_private: bool = False  # a group's value is kept, and shown in the manifest

    def evaluate(self, documents: BlockDocuments, numbers: Array) -> list[Verdict]:
        values, are_cells = [], []
        for field, source in zip(parse(self.sql).condition.fields, self.inputs, strict=True):
            cells = [False] * len(numbers)
            if isinstance(source, str):
                stored = documents.measures(source).take(numbers)
                column, cells = _unpack(stored), stored[IS_CELL].to_pylist()
            elif source:
                column = source.compute(documents).take(numbers).to_pylist()
            elif field.name == "_file":
                names = documents.block.origin.files
                column = [names[file] for file in documents.column("file")[numbers].tolist()]
            else:
                column = documents.records[numbers].tolist()
            values.append(column)
            are_cells.append(cells)
        return evaluate(self.sql, values, are_cells, len(numbers))

    def compute(self, documents: BlockDocuments) -> pa.Array:
        """Null for a document that has gone, since no fault of its own may stop the job."""
        kept, values = np.flatnonzero(documents.is_kept), np.full(len(documents.table), None)
        found = self.evaluate(documents, kept)
        for number, value in zip(kept.tolist(), found, strict=True):
            if self.sql.gives == "number" and (value is None or value != value):
                value = BadRecord(
                    f"{self.sql.setting} {self.sql.parts[0]!r} gives no number for it",
                    "Give a `case` its `else`, and write coalesce(field, 0) where a field may be "
                    "missing or null.",
                )
            if self.guards_private and isinstance(value, str) and holds_private(value):
                cause = f"{self.sql.setting} gives an address, which --clean pii must not show"
                value = BadRecord(cause, f"Write hash({self.sql.parts[0]}).")
            if isinstance(value, BadRecord):
                raise DataError(f"{documents.place_of(number)}: {value.cause}. {value.fix}")
        values[kept] = found
        return pa.array(values, RESULT_TYPES[self.sql.gives])


def bind(
    sql: TypedSql, earlier: Sequence[Step], parsing: ParsingSettings, guards_private: bool
) -> tuple[Expression, list["RecordField"]]:
    """To the steps before it. It also returns those that must run just after them."""
    made: dict[str, AnyMeasure] = {}
    usual: dict[str, AnyMeasure] = {}
    for step in earlier:
        # What a function gets, it may also change.
        made = {} if step.key == "apply" else made | step.made_fields
        usual |= {step.usual_field: step.field} if step.usual_field and step.field else {}
    made = usual | made

    inputs, helpers = list[AnyMeasure | str | None](), list[RecordField]()
    for field in parse(sql).condition.fields:
        measure = made.get(str(field.path[0]))
        if field.name in PLACE_FIELDS or (measure and len(field.path) == 1):
            inputs.append(measure)
        elif measure:
            members = measure.type_names if isinstance(measure, Columns) else {}
            if len(field.path) > 2 or field.path[1] not in members:
                known = [field.path[0], *(f"{field.path[0]}.{name}" for name in members)]
                raise missing_field_error(sql, field.name, "the documents", list(map(str, known)))
            inputs.append(Column(measure.slot, str(field.path[1])))
        else:
            helpers.append(RecordField(field, sql, len(earlier), sorted(made), parsing))
            inputs.append(helpers[-1].slot)
    return Expression(
        sql, inputs, duckdb.__version__, guards_private and sql.gives == "group"
    ), helpers


class RecordField(Step):
    """Keeps one field of each record as a measure. No user names this step."""

    key, bytes_per_second = "field", 1e9
    types: Sequence[str] = ()  # the columns that hold its values, once its pass has ended

    def __init__(
        self, field: Field, sql: TypedSql, place: int, made: list[str], parsing: ParsingSettings
    ) -> None:
        """`place` counts the steps before it, and `made` has the fields of those."""
        self.of_record, self.sql, self.made, self.parsing = field, sql, made, parsing
        self.identity, self.slot = ("field", VERSION, field.path), f"{field.path} after {place}"
        self.recorded, self.reads_fields = {}, [str(field.path[0])]

    def run_on_batch(self, batch: Batch, texts: Texts, loaded: None) -> tuple[Batch, StepResult]:
        field, count = self.of_record, len(batch.texts)
        records = current_records(
            batch._replace(records=batch.records or [{}] * count), self.parsing
        )
        values = field.values_in(records)
        columns = _pack(values)
        cells = find_cells(field, batch.provenances) if batch.provenances else [False] * count
        types = [name for name, column in columns.items() if column.null_count < count]
        if all(cells) and (numbers := _read_as_numbers(values)):
            columns["float"], types = numbers, [CELLS]
        is_present = any(value is not ABSENT for value in values)
        notes = {repr(self.identity): [*types, "present"] if is_present else []}
        notes[OTHERS] = [] if is_present else name_others(records)
        return batch, StepResult(texts, columns | {IS_CELL: np.array(cells, np.bool_)}, notes)

    @property
    def as_column(self) -> AnyMeasure | None:
        """For a query, if its values are of one plain type."""
        types = set(self.types)
        if types == {"int"} or types == {"bool"}:
            [name] = types
            return Column(self.slot, name, "int64" if name == "int" else "bool")
        if types and types <= {"int", "float", CELLS}:
            return Numbers(self.slot)
        return Column(self.slot, "str", "large_string") if types - {CELLS} == {"str"} else None

    def holds_private(self, measures: pa.Table) -> bool:
        return any(map(holds_private, _unpack(measures)))

    def review(self, steps: Sequence[Step], review: Review) -> list[str]:
        """A field that no record has is a slip of the pen."""
        found = review.notes.get(repr(self.identity))  # None if no record has reached it
        if found == []:
            known = [*review.notes[OTHERS], *self.made]
            raise missing_field_error(self.sql, self.of_record.name, review.records, known)
        self.types = [name for name in found or () if name != "present"]
        return []


def _read_as_numbers(cells: list[Any]) -> pa.Array | None:
    """For a query, if they all are numbers or blank. An expression goes by their text."""
    kinds = set(map(kind_of_cell, cells)) - {NULL}
    if all(isinstance(kind, Cell) and kind.other in NUMBERS for kind in kinds):
        numbers = [float(cell) if isinstance(cell, str) and cell else None for cell in cells]
        return pa.array(numbers, pa.float64())
    return None


def _column_for(value: Any) -> str | None:
    if value is None or value is ABSENT:
        return None
    if type(value) is str and not value.isascii() and SURROGATE.search(value):
        return PACKED
    is_plain = type(value) in PLAIN and (type(value) is not int or value.bit_length() < 64)
    return type(value).__name__ if is_plain else PACKED


def _pack(values: list[Any]) -> dict[str, pa.Array]:
    names, columns = list(map(_column_for, values)), {}
    types = {kind.__name__: PLAIN[kind] for kind in PLAIN} | {PACKED: pa.large_binary()}
    for name, kind in types.items():
        if name not in names:
            columns[name] = pa.nulls(len(values), kind)
            continue
        chosen = [value if its == name else None for value, its in zip(values, names, strict=True)]
        if name == PACKED:
            chosen = [None if value is None else pack_exactly(value) for value in chosen]
        columns[name] = pa.array(chosen, kind)
    return columns


def _unpack(stored: pa.Table) -> list[Any]:
    values: list[Any] = [None] * len(stored)
    for name in [*(kind.__name__ for kind in PLAIN), PACKED]:
        found = stored[name].drop_null().to_pylist()
        if name == PACKED:
            found = list(unpack_exactly(io.BytesIO(b"".join(found))))
        rows = np.flatnonzero(stored[name].is_valid()).tolist() if found else []
        for row, value in zip(rows, found, strict=True):
            values[row] = value
    return values
