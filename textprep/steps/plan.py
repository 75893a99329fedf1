"""A source's settings, as the steps that they ask for, in the order in which those run."""

from collections.abc import Callable, Container, Iterator, Sequence
from copy import copy
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa

from textprep.arrays import arrow_column
from textprep.config.curating import Curating
from textprep.config.sections import Parsing
from textprep.errors import UsageError
from textprep.hashing import key_of
from textprep.readers.documents import Batch, batches
from textprep.readers.unit_reader import UnitReader
from textprep.steps import conversations as chat
from textprep.steps.checks import Check, Filtered
from textprep.steps.steps import Clean, Step, Texts

if TYPE_CHECKING:
    from textprep.steps.apply.step import Apply
    from textprep.steps.where.step import Where

# Each is a setting, and a module here with `filters(settings: Curating) -> list[Filtered]`.
FILTERS = ("language", "quality", "classifier")
# Its stand-ins would count as repeated text, so the measures come before it.
LATE_CLEANER = "pii"


class Curation:
    """It is made on the driver, and travels to the workers."""

    def __init__(self, parsing: Parsing, settings: Curating | None = None) -> None:
        self.is_chat = parsing.chat
        self.where = _where(settings)
        self.apply = _apply(settings)
        # These take records, and so they come before the steps, which take texts.
        self.record_steps = [step for step in (self.where, self.apply) if step]
        filters: list[Filtered] = []
        for name in FILTERS:
            if settings and getattr(settings, name):
                filters += import_module(f"textprep.steps.{name}").filters(settings)

        cleaners: list[Step] = list(map(Clean, parsing.clean))
        late = [*parsing.clean, LATE_CLEANER].index(LATE_CLEANER)
        self.steps = [*cleaners[:late], *(one.step for one in filters), *cleaners[late:]]
        if self.is_chat and any(one.step.edits for one in filters):
            raise UsageError(
                "--quality c4 removes lines, which would break up the messages of --chat. "
                "Leave it out."
            )
        self.checks: list[Check] = [check for one in filters for check in one.checks]
        self.recorded: dict[str, object] = {}
        for recorded in (one.recorded for one in (*self.record_steps, *filters)):
            self.recorded |= recorded

        # A key covers the edits before it and no others, so most changes keep most results.
        self.text_key = key_of(parsing.model_dump(exclude={"clean"}))
        for record_step in self.record_steps:
            self.text_key = key_of(self.text_key, record_step.identity)
        self.measure_keys: dict[str, str] = {}
        for step in self.steps:
            key = key_of(self.text_key, step.identity)
            if step.measures:
                self.measure_keys[step.name] = key
            if step.edits:
                self.text_key = key

    def also_measuring(self, steps: Sequence[Step]) -> Self:
        """With these steps last, so that they see each text as it is tokenized."""
        longer = copy(self)
        longer.steps = [*self.steps, *steps]
        keys = {step.name: key_of(self.text_key, step.identity) for step in steps}
        longer.measure_keys = self.measure_keys | keys
        return longer

    @property
    def runs_user_code(self) -> bool:
        return self.apply is not None

    @property
    def libraries(self) -> list[str]:
        of_where = self.where.libraries if self.where else ()
        return [*of_where, *(library for step in self.steps for library in step.libraries)]

    @property
    def in_kernels(self) -> bool:
        """Whether threads may share the work. The user's code may not be safe on them."""
        return not self.runs_user_code and all(step.in_kernels for step in self.steps)

    @property
    def seconds_per_byte(self) -> float:
        return sum(1 / step.bytes_per_second for step in (*self.record_steps, *self.steps))

    def documents(self, reader: UnitReader, with_records: bool = False) -> Iterator[Batch]:
        """The unit's documents, as the steps get them."""
        if not (self.record_steps or self.is_chat):  # then no step needs the records one by one
            return batches(reader, with_records)
        is_whole = with_records or self.runs_user_code or self.is_chat
        if self.where:
            records = self.where.passing(reader, is_whole)
        else:
            records = reader.records(reader.settings.wanted_fields(), is_whole)
        if self.apply:
            records = self.apply.rewritten(reader, records)
        return (chat.batches if self.is_chat else batches)(reader, with_records, records)

    def run(
        self, batch: Batch, wanted: Container[str], load: Callable[[Step], Any]
    ) -> tuple[Batch, dict[str, pa.Table]]:
        """The batch with its texts edited, and the measures of those steps that are `wanted`."""
        if self.is_chat:
            return self._run_on_conversations(batch, wanted, load)
        texts, tables = Texts(batch.texts), {}
        for step in self.steps:
            if step.edits or step.name in wanted:
                texts, measures = step.run(texts, load(step))
                if step.name in wanted:
                    tables[step.name] = _as_table(measures)
        return batch._replace(texts=texts.each), tables

    def _run_on_conversations(
        self, batch: Batch, wanted: Container[str], load: Callable[[Step], Any]
    ) -> tuple[Batch, dict[str, pa.Table]]:
        tables = {}
        for step in self.steps:
            if step.edits:
                edited = step.run(Texts(chat.texts_to_edit(batch)), load(step)).texts
                batch = chat.with_edited_texts(batch, edited.each, masks_all=step.name == "pii")
            elif step.name in wanted:
                tables[step.name] = _as_table(step.measure_conversations(batch, load(step)))
        return batch, tables


def _where(settings: Curating | None) -> "Where | None":
    if not settings or not settings.where:
        return None
    from textprep.steps.where.step import Where

    return Where(settings.where)


def _apply(settings: Curating | None) -> "Apply | None":
    if not settings or not settings.apply:
        return None
    from textprep.steps.apply.step import Apply

    return Apply(settings.apply, settings.apply_version)


def _as_table(measures: dict[str, Any]) -> pa.Table:
    columns = [own if isinstance(own, pa.Array) else arrow_column(own) for own in measures.values()]
    return pa.Table.from_arrays(columns, list(measures))
