"""`where`: keeps the documents whose fields pass an SQL condition.

At the head of the steps it drops records as they are read, so that nothing else is spent on them.
Anywhere else a filter judges by measures. A change to the condition, or to a threshold before it,
then needs no text.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import duckdb
import numpy as np

from textprep.arrays import Array
from textprep.errors import DataError, UsageError
from textprep.readers.documents import ABSENT, drop_record, read_ahead
from textprep.readers.problems import BadRecord
from textprep.readers.unit_reader import Found, UnitReader, add_notes
from textprep.selection.blocks import BlockDocuments
from textprep.selection.filters import REJECTED, Filter
from textprep.steps.base import (
    PLACE_FIELDS,
    RecordStep,
    Review,
    Step,
    StepSettings,
    Surroundings,
    TypedSql,
)
from textprep.steps.where.condition import join_conditions
from textprep.steps.where.evaluation import Verdict
from textprep.steps.where.expression import (
    VERSION,
    Expression,
    evaluate,
    find_cells,
    parse,
)
from textprep.steps.where.missing import OTHERS, missing_field_error, name_others


class Where(Step):
    """What its two forms share."""

    usual_reason, libraries, measures = "where", ("duckdb",), False
    bytes_per_second = 1e9

    @classmethod
    def make(cls, settings: StepSettings, around: Surroundings) -> Sequence[Step]:
        is_at_head = all(isinstance(s, RecordStep) and not s.ends_pass for s in around.earlier)
        kind = WhereOnRecords if is_at_head or around.drops_at_once else WhereOnMeasures
        return [kind(settings, around)]

    def __init__(self, settings: StepSettings, around: Surroundings) -> None:
        self.sql = TypedSql("--where", "condition", settings.where)
        self.typed, self.fields = join_conditions(settings.where), parse(self.sql).condition.fields
        self.identity = "where", VERSION, duckdb.__version__, settings.where
        self.recorded = {"where": self.typed}
        self.measured = {name for step in around.earlier for name in step.made_fields}

    def check(self, steps: Sequence[Step]) -> None:
        named = {str(field.path[0]) for field in self.fields}
        for step in steps[steps.index(self) + 1 :]:
            for name in sorted({*step.made_fields} & named - self.measured):
                other_way = ", or give that step another name" if name == step.name else ""
                raise UsageError(
                    f"where = {self.typed!r} reads {name!r}, which a later step measures. "
                    f"Move it after that step in a list of steps{other_way}."
                )


class WhereOnRecords(Where, RecordStep):
    def __init__(self, settings: StepSettings, around: Surroundings) -> None:
        super().__init__(settings, around)
        self.reads_fields = [str(field.path[0]) for field in self.fields]
        self.fields_to_read = [f.to_read for f in self.fields if f.name not in PLACE_FIELDS]

    def process(self, reader: UnitReader, records: Iterator[Found]) -> Iterator[Found]:
        for held in read_ahead(reader, records):
            whole = [record for (_, _, record), _, _ in held]
            if self.reads_places:
                whole = [found[2] | reader.place_fields(*found[:2]) for found, _, _ in held]
            values = [field.values_in(whole) for field in self.fields]
            pairs = zip(self.fields, values, strict=True)
            present = [f.name for f, column in pairs if any(v is not ABSENT for v in column)]
            others = name_others(whole) if len(present) < len(self.fields) else []
            add_notes(reader.tally.step_notes, {repr(self.identity): present, OTHERS: others})
            provenances = [provenance for _, _, provenance in held]
            are_cells = [
                [False] * len(held)
                if field.name in PLACE_FIELDS
                else find_cells(field, provenances)
                for field in self.fields
            ]
            verdicts = evaluate(self.sql, values, are_cells, len(held))
            for found, verdict in zip(reader.revisit(held), verdicts, strict=True):
                if isinstance(verdict, BadRecord):
                    reader.reject(found[0], found[1], verdict)
                elif verdict:
                    yield found
                else:
                    drop_record(reader, found, self.reason)

    def review(self, steps: Sequence[Step], review: Review) -> list[str]:
        """A field that no record has is a slip of the pen, which would drop them all."""
        found = review.notes.get(repr(self.identity))  # None if no record has reached it
        for field in self.fields if found is not None else ():
            if field.name not in (*(found or ()), *PLACE_FIELDS):
                known = [*review.notes[OTHERS], *sorted(self.measured)]
                raise missing_field_error(self.sql, field.name, review.records, known)
        return []


class WhereOnMeasures(Where):
    def __init__(self, settings: StepSettings, around: Surroundings) -> None:
        super().__init__(settings, around)
        self.expressions, self.skips = {"where": self.sql}, around.job.on_error == "skip"

    def filters(self) -> Sequence[Filter]:
        rule: dict[str, Any] = {"step": self.slot, "condition": self.bound["where"]}
        return [
            CannotBeJudged(reason=REJECTED, skips=self.skips, **rule),
            FailsCondition(reason=self.reason, **rule),
        ]


class FailsCondition(Filter, frozen=True, kw_only=True):
    condition: Expression

    def drops(self, documents: BlockDocuments) -> Array:
        return np.array([verdict is False for verdict in self.verdicts(documents)])

    def verdicts(self, documents: BlockDocuments) -> list[Verdict]:
        """True for a document that has gone already, since no fault of its own may stop the job."""
        if self.step not in documents.derived:
            kept = np.flatnonzero(documents.is_kept)
            verdicts: list[Verdict] = [True] * len(documents.table)
            judged = self.condition.evaluate(documents, kept)
            for number, verdict in zip(kept.tolist(), judged, strict=True):
                verdicts[number] = verdict
            documents.derived[self.step] = verdicts
        found: list[Verdict] = documents.derived[self.step]
        return found


class CannotBeJudged(FailsCondition, frozen=True, kw_only=True):
    """The records that the condition does not suit. They are bad input, like any other."""

    skips: bool

    def drops(self, documents: BlockDocuments) -> Array:
        verdicts = self.verdicts(documents)
        for number, verdict in enumerate(verdicts):
            if isinstance(verdict, BadRecord) and not self.skips:
                raise DataError(
                    f"{documents.place_of(number)}: {verdict.cause}. {verdict.fix} "
                    "To go on without it: --on-error skip."
                )
        return np.array([isinstance(verdict, BadRecord) for verdict in verdicts])

    def details(self, documents: BlockDocuments, numbers: Array) -> dict[str, Any]:
        problems = [self.verdicts(documents)[number] for number in numbers]
        return {
            "file": documents.column("file")[numbers],
            "record": documents.column("record")[numbers],
            "reason": [problem.cause for problem in problems if isinstance(problem, BadRecord)],
        }
