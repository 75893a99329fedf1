"""`where`: keeps the documents whose fields pass an SQL condition.

At the head of the steps it drops records as they are read, so that nothing else is spent on them.
Anywhere else, it keeps the values of its fields as a measure, and a filter judges those. A change
to the condition, or to a threshold before it, then needs no text.
"""

import difflib
import io
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from textprep.arrays import Array
from textprep.cleaning import holds_pii
from textprep.config.inputs import ParsingSettings
from textprep.errors import DataError, UsageError
from textprep.readers.documents import ABSENT, Batch, drop_record, read_ahead
from textprep.readers.problems import BadRecord
from textprep.readers.unit_reader import Found, Provenance, StepNotes, UnitReader, add_notes
from textprep.redaction import escaped
from textprep.selection.blocks import BlockDocuments
from textprep.selection.filters import REJECTED, Filter
from textprep.steps.base import (
    PLACE_FIELDS,
    RecordStep,
    Review,
    Step,
    StepResult,
    StepSettings,
    Surroundings,
    Texts,
)
from textprep.steps.stored import current_records, pack_exactly, unpack_exactly
from textprep.steps.where.condition import (
    Condition,
    Field,
    condition_error,
    field_names,
    join_conditions,
)
from textprep.steps.where.evaluation import Evaluator, Verdict, kind_of, kind_of_cell

VERSION = 2  # raise it when the same record and condition would give another verdict
MOST_NAMES, MOST_RECORDS_NAMED = 60, 20  # to suggest a field
OTHERS = "other fields"  # a subject of the notes


@lru_cache(16)
def parse(conditions: tuple[str, ...]) -> Evaluator:
    try:
        return Evaluator(Condition(conditions))
    except RecursionError:
        cause = "it is nested too deeply. Use --apply in its place."
        raise condition_error(join_conditions(conditions), cause) from None


def judge_values(
    conditions: tuple[str, ...], values: list[list[Any]], are_cells: list[list[bool]], count: int
) -> list[Verdict]:
    """Both lists have an entry for each field, and in it for each of `count` records."""
    kinds = [
        [
            kind_of_cell(value) if is_cell else kind_of(value)
            for value, is_cell in zip(*pair, strict=True)
        ]
        for pair in zip(values, are_cells, strict=True)
    ]
    return parse(conditions).verdicts(values, kinds, count)


def _are_cells(field: Field, provenances: Sequence[Provenance]) -> list[bool]:
    """Whether each value is text that may stand for something else."""
    return [source.is_untyped or field.name in source.partition for source in provenances]


class Where(Step):
    """What its two forms share."""

    usual_reason, libraries = "where", ("duckdb",)
    bytes_per_second = 1e9

    @classmethod
    def make(cls, settings: StepSettings, around: Surroundings) -> Sequence[Step]:
        is_at_head = all(isinstance(s, RecordStep) and not s.ends_pass for s in around.earlier)
        kind = WhereOnRecords if is_at_head or around.drops_at_once else WhereOnMeasures
        return [kind(settings, around)]

    def __init__(self, settings: StepSettings, around: Surroundings) -> None:
        self.conditions, self.typed = settings.where, join_conditions(settings.where)
        self.fields = parse(self.conditions).condition.fields
        self.reads_fields = [str(field.path[0]) for field in self.fields]
        self.recorded = {"where": self.typed}
        self.measured = {name for step in around.earlier for name in step.made_fields}

    def check(self, steps: Sequence[Step]) -> None:
        for step in steps[steps.index(self) + 1 :]:
            for name in sorted({*step.made_fields} & {*self.reads_fields} - self.measured):
                other_way = ", or give that step another name" if name == step.name else ""
                raise UsageError(
                    f"where = {self.typed!r} reads {name!r}, which a later step measures. "
                    f"Move it after that step in a list of steps{other_way}."
                )

    def note_fields(self, records: list[dict[str, Any]], found: list[Field]) -> StepNotes:
        """Which of its fields these records have, and others if they lack one."""
        some = records[:MOST_RECORDS_NAMED] if len(found) < len(self.fields) else []
        names = dict.fromkeys(name[:100] for record in some for name in field_names(record))
        # JSON may hold a name that is not Unicode, and a stored result may not.
        others = [name for name in names if name.isprintable()][:MOST_NAMES]
        return {repr(self.identity): [field.name for field in found], OTHERS: others}

    def review(self, steps: Sequence[Step], review: Review) -> list[str]:
        """A field that no record has is a slip of the pen, which would drop them all."""
        found = review.notes.get(repr(self.identity))  # None if no record has reached it
        for field in self.fields if found is not None else ():
            if field.name not in (*(found or ()), *PLACE_FIELDS):
                records = "the records" if review.is_complete else "the first records"
                records += f" of the source {review.source!r}" if review.source else ""
                known = [*review.notes[OTHERS], *sorted(self.measured)]
                raise UsageError(
                    f"--where names the field {field.name!r}, which none of {records} has. "
                    + self._advice(field.name, list(dict.fromkeys(known)))
                )
        return []

    def _advice(self, name: str, known: list[str]) -> str:
        holder, _, key = name.rpartition(".")
        by_lower_case = {other.lower(): other for other in known}
        close = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
        close += [other for other in by_lower_case if other.endswith(f".{name.lower()}")]
        advice = [f"Did you mean {by_lower_case[close[0]]!r}?"] if close else []
        if f'"{name}"' in self.typed:
            advice.append(f"Double quotes name a field. For text, use single ones: '{name}'.")
        elif name == "None":
            advice.append("For a missing value, write `is null`.")
        elif any(f in self.typed and not f.replace(".", "").isidentifier() for f in known):
            advice.append("Put a name with unusual characters in double quotes.")
        elif holder in known and not any(other.startswith(f"{holder}.") for other in known):
            advice = [
                f"If {holder!r} is a map, write {holder}['{key}']. If it is JSON that is stored as "
                f"text, write ({holder} ->> '{key}')."
            ]
        elif not close:
            advice.append(f"If it is text, put it in single quotes: '{name}'.")
        return " ".join([*advice, f"The fields are {', '.join(map(repr, known[:20])) or 'none'}."])


def _present(fields: Sequence[Field], values: list[list[Any]]) -> list[Field]:
    pairs = zip(fields, values, strict=True)
    return [field for field, column in pairs if any(value is not ABSENT for value in column)]


class WhereOnRecords(Where, RecordStep):
    def __init__(self, settings: StepSettings, around: Surroundings) -> None:
        super().__init__(settings, around)
        self.identity = "where", VERSION, duckdb.__version__, self.conditions
        self.fields_to_read = [f.to_read for f in self.fields if f.name not in PLACE_FIELDS]

    def process(self, reader: UnitReader, records: Iterator[Found]) -> Iterator[Found]:
        for held in read_ahead(reader, records):
            whole = [record for (_, _, record), _, _ in held]
            if self.reads_places:
                whole = [found[2] | reader.place_fields(*found[:2]) for found, _, _ in held]
            values = [field.values_in(whole) for field in self.fields]
            notes = self.note_fields(whole, _present(self.fields, values))
            add_notes(reader.tally.step_notes, notes)
            provenances = [provenance for _, _, provenance in held]
            are_cells = [
                [False] * len(held)
                if field.name in PLACE_FIELDS
                else _are_cells(field, provenances)
                for field in self.fields
            ]
            verdicts = judge_values(self.conditions, values, are_cells, len(held))
            for found, verdict in zip(reader.revisit(held), verdicts, strict=True):
                if verdict is True:
                    yield found
                elif verdict is False:
                    drop_record(reader, found, self.reason)
                else:
                    reader.reject(found[0], found[1], verdict)


class WhereOnMeasures(Where):
    """Its measure has the packed values of its fields, each with whether it is a cell."""

    def __init__(self, settings: StepSettings, around: Surroundings) -> None:
        super().__init__(settings, around)
        self.parsing = around.job.section(ParsingSettings)
        self.skips = around.job.on_error == "skip"
        self.stored = [field for field in self.fields if field.name not in PLACE_FIELDS]
        self.identity = "values", VERSION, [field.path for field in self.stored]
        self.measures = bool(self.stored)

    def run_on_batch(self, batch: Batch, texts: Texts, loaded: None) -> tuple[Batch, StepResult]:
        count = len(batch.texts)
        records = current_records(
            batch._replace(records=batch.records or [{}] * count), self.parsing
        )
        values = [field.values_in(records) for field in self.stored]
        columns = {}
        for number, (field, column) in enumerate(zip(self.stored, values, strict=True)):
            are_cells = (
                _are_cells(field, batch.provenances) if batch.provenances else [False] * count
            )
            packed = [
                pack_exactly([None if value is ABSENT else value, is_cell])
                for value, is_cell in zip(column, are_cells, strict=True)
            ]
            columns[str(number)] = pa.array(packed, pa.large_binary())
        notes = self.note_fields(records, _present(self.stored, values))
        return batch, StepResult(texts, columns, notes)

    def holds_pii(self, measures: pa.Table) -> bool:
        packed = (io.BytesIO(b"".join(column.to_pylist())) for column in measures.columns)
        return any(holds_pii(pair) for stream in packed for pair in unpack_exactly(stream))

    def filters(self) -> Sequence[Filter]:
        rule: dict[str, Any] = {"conditions": self.conditions, "release": duckdb.__version__}
        return [
            CannotBeJudged(reason=REJECTED, step=self.slot, skips=self.skips, **rule),
            FailsCondition(reason=self.reason, step=self.slot, **rule),
        ]


class FailsCondition(Filter, frozen=True, kw_only=True):
    conditions: tuple[str, ...]
    release: str  # of DuckDB

    def drops(self, documents: BlockDocuments) -> Array:
        return np.array([verdict is False for verdict in self.verdicts(documents)])

    def verdicts(self, documents: BlockDocuments) -> list[Verdict]:
        """True for a document that has gone already, since no fault of its own may stop the job."""
        if self.step not in documents.derived:
            kept = np.flatnonzero(documents.is_kept)
            values, are_cells = self._read_values(documents, kept)
            verdicts: list[Verdict] = [True] * len(documents.table)
            judged = (
                judge_values(self.conditions, values, are_cells, len(kept)) if len(kept) else []
            )
            for number, verdict in zip(kept.tolist(), judged, strict=True):
                verdicts[number] = verdict
            documents.derived[self.step] = verdicts
        found: list[Verdict] = documents.derived[self.step]
        return found

    def _read_values(
        self, documents: BlockDocuments, kept: Array
    ) -> tuple[list[list[Any]], list[list[bool]]]:
        names = documents.block.origin.files
        places = {
            "_file": [names[file] for file in documents.column("file")[kept].tolist()],
            "_record": documents.records[kept].tolist(),
        }
        values, are_cells, stored = [], [], iter(documents.measures(self.step).columns)
        for field in parse(self.conditions).condition.fields:
            if field.name in places:
                pairs = [(value, False) for value in places[field.name]]
            else:
                packed = b"".join(next(stored).take(kept).to_pylist())
                pairs = list(unpack_exactly(io.BytesIO(packed)))
            values.append([value for value, _ in pairs])
            are_cells.append([is_cell for _, is_cell in pairs])
        return values, are_cells


class CannotBeJudged(FailsCondition, frozen=True, kw_only=True):
    """The records that the condition does not suit. They are bad input, like any other."""

    skips: bool

    def drops(self, documents: BlockDocuments) -> Array:
        verdicts = self.verdicts(documents)
        for number, verdict in enumerate(verdicts):
            if isinstance(verdict, BadRecord) and not self.skips:
                file = documents.block.origin.files[documents.column("file")[number]]
                raise DataError(
                    f"{escaped(file)}, record {documents.records[number]}: {verdict.cause}. "
                    f"{verdict.fix} To go on without it: --on-error skip."
                )
        return np.array([isinstance(verdict, BadRecord) for verdict in verdicts])

    def details(self, documents: BlockDocuments, numbers: Array) -> dict[str, Any]:
        problems = [self.verdicts(documents)[number] for number in numbers]
        return {
            "file": documents.column("file")[numbers],
            "record": documents.column("record")[numbers],
            "reason": [problem.cause for problem in problems if isinstance(problem, BadRecord)],
        }
