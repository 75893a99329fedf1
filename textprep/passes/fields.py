"""What a source's expressions read: its steps', and those by which a mix or a phase selects.

Each is bound to the measures that have its fields. Where none has, a hidden step joins the pass.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

from textprep.config.inputs import ParsingSettings, ReadingSettings
from textprep.config.jobs import BuildJob, Job
from textprep.engine.context import Context
from textprep.errors import UsageError
from textprep.hashing import key_of
from textprep.readers.documents import ABSENT, Batch
from textprep.readers.unit_reader import UnitReader
from textprep.readers.units import Unit
from textprep.selection.sampling import EPOCHS, STRATUM, condition_column
from textprep.steps.base import Step, StepResult, Texts, TypedSql, masks_of

if TYPE_CHECKING:
    from textprep.passes.encoder import Encoder
    from textprep.steps.where.expression import Expression, RecordField

SELECTION = ""  # in place of a step's slot, for what follows all steps
UNITS_TRIED, RECORDS_TRIED = 8, 100
ALLOWS_FOR_NULL = re.compile(r"\b(coalesce|ifnull|null)\b", re.IGNORECASE)


class SourceFields:
    def __init__(self, job: Job, number: int, steps: Sequence[Step]) -> None:
        """`job` is as the source of this number sees it."""
        self.steps = steps
        # Both are by the slot of the step that reads them.
        self.expressions: dict[str, dict[str, Expression]] = {}
        self.record_fields: dict[str, list[RecordField]] = {}
        readers = [(step.slot, step.expressions) for step in steps]
        for place, (slot, typed) in enumerate([*readers, (SELECTION, _selects_by(job, number))]):
            for name, sql in typed.items():
                from textprep.steps.where.expression import bind  # DuckDB is slow to import

                expression, needed = bind(
                    sql, steps[:place], job.section(ParsingSettings), bool(masks_of(steps))
                )
                self.expressions.setdefault(slot, {})[name] = expression
                known = self.record_fields.setdefault(slot, [])
                known += [step for step in needed if step.slot not in [s.slot for s in known]]
        for step in (step for step in steps if not step.is_shared):
            step.bound = self.expressions.get(step.slot, {})

    def with_hidden_steps(self, lengths: dict[str, "Lengths"]) -> Iterator[Step]:
        """`lengths` are by the slot of the step that needs them."""
        for step in self.steps:
            yield from self.record_fields.get(step.slot, ())
            yield from [lengths[step.slot], step] if step.slot in lengths else [step]
        yield from self.record_fields.get(SELECTION, ())

    @property
    def slots(self) -> list[str]:
        """Of the measures that give a field."""
        made = (step.field for step in self.steps)
        stored = (step for steps in self.record_fields.values() for step in steps)
        return [*(field.slot for field in made if field), *(step.slot for step in stored)]

    def may_read(self, step: Step) -> bool:
        """Whether anything may go by this step's field."""
        bound = (found for by_name in self.expressions.values() for found in by_name.values())
        later = self.steps[self.steps.index(step) :] if step in self.steps else ()
        goes_to_function = bool(step.name) and any(other.key == "apply" for other in later)
        return goes_to_function or any(step.field in expression.inputs for expression in bound)

    def check_first_records(
        self, ctx: Context, units: Sequence[Unit], reading: ReadingSettings, split: str
    ) -> None:
        """So that a misspelled score is refused at once, and not after a day of scoring."""
        place_of = {step.slot: place for place, step in enumerate(self.steps)}
        doubtful = [
            field
            for slot, fields in self.record_fields.items()
            if (split == "train" if slot == SELECTION else self.steps[place_of[slot]].is_shared)
            if not any(step.key == "apply" for step in self.steps[: place_of.get(slot)])
            for field in fields
            if not any(map(ALLOWS_FOR_NULL.search, field.sql.parts))
        ]
        tried = units[:: len(units) // UNITS_TRIED + 1] if doubtful else []
        key = key_of("has fields", [field.identity for field in doubtful], tried)
        if not tried or ctx.recall(key, bool):
            return
        from textprep.steps.where.missing import missing_field_error, name_others

        records: list[dict[str, Any]] = []
        for unit in tried:
            reader = UnitReader(unit, reading, RECORDS_TRIED * len(unit.ranges))
            records = (
                reader.attempt(lambda r: [x for *_, x in r.records(reading.wanted_fields(), True)])
                or records
            )
            doubtful = [
                f for f in doubtful if all(v is ABSENT for v in f.of_record.values_in(records))
            ]
            if not doubtful:
                break
        for field in islice(doubtful, 1) if records else ():
            name, known = field.of_record.name, [*name_others(records), *field.made]
            error = missing_field_error(field.sql, name, f"the first records of {split}", known)
            raise UsageError(f"{error} If only other records have it, use it in coalesce().")
        ctx.remember(key, True)


def _selects_by(job: Job, number: int) -> dict[str, TypedSql]:
    """By the columns that the blocks' `values` get for them."""
    if not isinstance(job, BuildJob):
        return {}
    source, found = job.sources[number] if job.sources else None, {}
    if source and isinstance(source.epochs, str):
        found[EPOCHS] = TypedSql("epochs", "number", (source.epochs,))
    if source and source.balance:
        found[STRATUM] = TypedSql("balance", "group", (source.balance,))
    for place, phase in enumerate(job.phases):
        if condition := phase.condition_for(source.name if source else None):
            setting = f"the where of the phase {phase.name!r}"
            found[condition_column(place)] = TypedSql(setting, "condition", (condition,))
    return found


class Lengths(Step):
    """Measures the documents for a step that its pass's blocks cannot tell. No user names it."""

    key = "lengths"

    def __init__(self, encoder: "Encoder", reader: Step) -> None:
        self.encoder, self.slot, self.recorded = encoder, f"{reader.slot} lengths", {}
        self.identity = "lengths", encoder.counts_tokens and encoder.identity
        self.reads_fields = encoder.reads_fields

    def run_on_batch(self, batch: Batch, texts: Texts, loaded: None) -> tuple[Batch, StepResult]:
        return batch, StepResult(texts, {"length": self.encoder.measure_lengths(batch)})
