"""From a job's settings to each source's steps, and from those to passes over its text.

Neighbouring steps share a pass, in which every document meets every step. Their filters judge
afterwards. A step that must see only what was kept starts a new pass, and a costly one ends its
pass. Between two passes, the documents are stored.
"""

import re
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from textprep.arrays import arrow_table
from textprep.config.base import Section
from textprep.config.inputs import ParsingSettings
from textprep.config.jobs import (
    CORPUS_STEP_KEYS,
    DEDUP_KEYS,
    STEP_KEYS,
    BuildJob,
    CurateJob,
    SourceSettings,
)
from textprep.config.loading import load_settings
from textprep.config.steps import COMPANIONS, LAYOUT_STEPS
from textprep.errors import UsageError, errors_prefixed, suggest
from textprep.hashing import key_of
from textprep.readers.documents import Batch, place_table, read_ahead, text_batches
from textprep.readers.unit_reader import Found, Provenance, StepNotes, UnitReader
from textprep.readers.urls import DOMAIN_FIELDS, domain_in
from textprep.selection.filters import Threshold
from textprep.selection.measures import AnyMeasure
from textprep.steps import STEPS
from textprep.steps.base import PLACE_FIELDS, RecordStep, Step, Surroundings, Texts
from textprep.steps.conversations import conversation_batches
from textprep.steps.domains import Domains

Table = Mapping[str, Any]  # of `[[steps]]`
NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,63}")
# The ledger has these without any step's name.
RESERVED_NAMES = {
    *("rejected", "empty", "already_appended", "no_tokens", "nothing_trained", "too_short"),
    *("too_long", "truncated", "not_sampled", "only_delimiters", "delimiter", "where", "apply"),
    *("language", "classifier", "contaminated", "duplicate", "near_duplicate", "gopher", "c4"),
    *("fineweb", "refinedweb", "blocked", "bad_page", "not_a_page", "repeated_lines"),
    *("detected_language", "top", "not_in_phase", "equal_sides", "empty_side", "code", "not_text"),
}
# Its stand-ins would count as repeated text, so the shorthand has the measures before it.
LATE_CLEANER = "pii"


def step_class(key: str) -> type[Step]:
    found: type[Step] = resolve_name(STEPS[key])
    return found


def expand_shorthand(settings: Section, keys: Sequence[str] = STEP_KEYS) -> list[Table]:
    """The steps that these flags, or top-level keys, stand for."""
    cleaners = list(getattr(settings, "clean", ())) if "clean" in keys else []
    late = [*cleaners, LATE_CLEANER].index(LATE_CLEANER)
    tables: list[Table] = []
    for key in keys:
        if value := cleaners[:late] if key == "clean" else getattr(settings, key, None):
            given = (name for name in COMPANIONS.get(key, ()) if name in settings.model_fields_set)
            tables.append({key: value} | {name: getattr(settings, name) for name in given})
    return tables + ([{"clean": cleaners[late:]}] if cleaners[late:] else [])


def is_shared(table: Table) -> bool:
    return any(step_class(key).is_shared for key in table if key in STEPS)


def make_steps(table: Table, number: int | None, around: Surroundings) -> list[Step]:
    """From one table. `number` counts those of `[[steps]]` from 1, and is None for shorthand."""
    if number is None:  # the job has checked these settings
        key = next(iter(table))
        return _make(key, step_class(key).settings_type.model_construct(**table), None, around)
    with errors_prefixed(f"In step {number}"):
        key, table = _key_of_step(table), dict(table)
        name = table.pop("name", None)
        settings = load_settings(step_class(key).settings_type, table, as_flags=False)
        if not getattr(settings, key):
            raise UsageError(f"{key} is switched off, so the step does nothing. Remove it.")
        for complaint in getattr(settings, "unused_curation", dict)().values():
            raise UsageError(complaint)
        if name is not None:
            _check_name(name, around)
        return _make(key, settings, name, around)


def _make(key: str, settings: Section, name: str | None, around: Surroundings) -> list[Step]:
    steps = list(step_class(key).make(settings, around))
    if name and len(steps) > 1:
        raise UsageError(f"A step with a name can have only one {key}. Make it several steps.")
    for step in steps:
        step.key, step.name = key, name
    return steps


def _key_of_step(table: Table) -> str:
    keys = [key for key in table if key in STEPS]
    if late := next((key for key in LAYOUT_STEPS if key in table), None):
        raise UsageError(
            f"{late} acts as a build makes tokens. Make it one of the last steps of a build, once, "
            f"with no other keys than {', '.join(LAYOUT_STEPS[late])}."
        )
    if len(keys) > 1:
        raise UsageError(f"It has both {keys[0]} and {keys[1]}. Give each a step of its own.")
    known = [*keys, *COMPANIONS.get(keys[0], ())] if keys else list(STEPS)
    for key in table:
        if key != "name" and key not in known:
            raise UsageError(_explain_stray_key(key, known))
    if not keys:
        raise UsageError(f"It names no step. Give it one of {', '.join([*STEPS, *LAYOUT_STEPS])}.")
    return keys[0]


def _explain_stray_key(key: str, known: list[str]) -> str:
    for other in STEPS:
        if key in COMPANIONS.get(other, ()):
            return f"{key} belongs to a step with {other}. Add that, or move it there."
    if key in LAYOUT_STEPS["fim"]:
        return f"{key} belongs to a step with fim. Add that, or move it there."
    if key in BuildJob.model_fields | CurateJob.model_fields | SourceSettings.model_fields:
        # In TOML, every key below a table's heading belongs to that table.
        return f"{key} is no setting of a step. Move it above the steps, to its job or source."
    return f"Unknown setting {key!r}. {suggest(key, [*known, 'name'])}"


def _check_name(name: object, around: Surroundings) -> None:
    if not isinstance(name, str) or not NAME.fullmatch(name):
        raise UsageError(
            f"name cannot be {name!r}. Start it with a letter, and go on with letters, digits or _."
        )
    fields = [field.partition(".")[0] for field in around.job.wanted_fields()]
    fields += ["chosen", "completion", "label", "margin"] if around.job.preferences else []
    for others, owner in (
        (RESERVED_NAMES, "a reason that the ledger has already"),
        (fields, "the field of the text or the id"),
    ):
        if name in others:
            raise UsageError(f"name cannot be {name!r}, which is {owner}. Choose another.")


def settle_steps(steps: Sequence[Step]) -> None:
    """Once a source has all of its steps."""
    # Counted from the end, where every source has the job's, so that a shared step has one slot.
    counts = Counter[str]()
    for step in reversed(steps):
        counts[step.key] += 1
        step.slot = f"{step.key}.{counts[step.key]}"
    for name, count in Counter(step.name for step in steps if step.name).items():
        if count > 1:
            raise UsageError(f"Two steps have the name {name!r}. Rename one.")
    for step in steps:
        step.check(steps)


def record_flat(steps: Sequence[Step]) -> dict[str, Any] | None:
    """The steps as the top-level keys that are shorthand for them. None if there are no such."""
    order = [*STEP_KEYS, LATE_CLEANER, *CORPUS_STEP_KEYS]
    recorded: dict[str, Any] = {}
    latest = 0
    for step in steps:
        is_late = LATE_CLEANER in [*recorded.get("clean", ()), *step.recorded.get("clean", ())]
        key = LATE_CLEANER if step.key == "clean" and is_late else step.key
        if step.name or key not in order or order.index(key) < latest:
            return None
        latest = order.index(key)
        if step.key in DEDUP_KEYS and not recorded.keys().isdisjoint(DEDUP_KEYS):
            if recorded.get("dedup_within") != step.recorded.get("dedup_within"):
                return None  # the flag is for them all
        if step.key not in recorded:
            recorded |= step.recorded
        elif step.key == "clean" or (key == "quality" and step.usual_reason not in recorded[key]):
            for name, value in step.recorded.items():
                recorded[name] = (
                    recorded[name] | value if isinstance(value, dict) else recorded[name] + value
                )
        else:
            return None
    recorded.pop("decontaminate", None)  # a manifest lists its benchmarks apart
    return recorded


def record_listed(steps: Sequence[Step]) -> dict[str, Any]:
    tables = [step.recorded | ({"name": step.name} if step.name else {}) for step in steps]
    return {"steps": tables} if tables else {}


def cut_into_passes(
    parsing: ParsingSettings,
    steps: Sequence[Step],
    notes_domains: bool = False,
    writes_fields: bool = False,
) -> list["Pass"]:
    """The last one may have no step. It is the encoder's, which may write the steps' fields."""
    groups: list[list[Step]] = [[]]
    for number, step in enumerate(steps, 1):
        if isinstance(step, RecordStep) and not all(isinstance(s, RecordStep) for s in groups[-1]):
            groups.append([])
        groups[-1].append(step)
        # A late field joins the records only between two passes.
        is_read = writes_fields or any(step.name in later.reads_fields for later in steps[number:])
        if step.ends_pass or (step.is_late and step.name and is_read):
            groups.append([])
    if notes_domains:
        _add_domains(groups)
    return [Pass(parsing, group) for group in groups]


def _add_domains(groups: list[list[Step]]) -> None:
    """Where the documents first have their text, before any step edits or judges that."""
    extracting = [n for n, group in enumerate(groups) if any(s.key == "extract" for s in group)]
    *earlier, last = groups[max(extracting, default=-1) + 1 :]
    group = next((g for g in earlier if not all(isinstance(s, RecordStep) for s in g)), last)
    group.insert(sum(isinstance(step, RecordStep) for step in group), Domains())


class Pass:
    """The steps that one reading of a unit serves. It travels to the workers."""

    def __init__(self, parsing: ParsingSettings, steps: Sequence[Step]) -> None:
        self.parsing, self.steps = parsing, steps
        self.record_steps = [step for step in steps if isinstance(step, RecordStep)]
        self.batch_steps = steps[len(self.record_steps) :]
        self.reads_places = any(step.reads_places for step in steps)
        self.reads_domains = any(step.reads_domains for step in steps)
        self.libraries = [library for step in steps for library in step.libraries]
        self.in_kernels = all(step.in_kernels for step in steps)
        self.seconds_per_byte = sum(1 / step.bytes_per_second for step in steps)

        # A key covers the edits before it and no others, so most changes keep most results.
        self.text_key = key_of(parsing.model_dump(exclude={"clean"}))
        for record_step in self.record_steps:
            self.text_key = key_of(self.text_key, record_step.identity, record_step.reason)
        self.measure_keys: dict[str, str] = {}  # by slot
        self.field_keys: dict[str, str] = {}  # by name
        self.reads_records = False
        in_every_batch = (*PLACE_FIELDS, None if parsing.reads_messages else parsing.text_field)
        for step in self.batch_steps:
            self.reads_records |= bool({*step.reads_fields} - {*in_every_batch, *self.field_keys})
            fields = [self.field_keys.get(name) for name in step.reads_fields]
            key = key_of(self.text_key, step.identity, fields)
            if step.measures:
                self.measure_keys[step.slot] = key
            for name, measure in _batch_fields(step).items():
                self.field_keys[name] = key_of(key, replace(measure, slot=""))
            if step.edits:
                self.text_key = key

    def read(
        self,
        reader: UnitReader,
        with_records: bool = False,
        needs_texts: bool = True,
        records: Iterator[Found] | None = None,
    ) -> Iterator[Batch]:
        """The reader's documents, or these `records`, as far as the record steps keep them."""
        with_records |= self.reads_records
        make_batches = conversation_batches if self.parsing.reads_messages else text_batches
        by_record = (
            self.record_steps or self.parsing.reads_messages or with_records or self.reads_domains
        )
        if not (by_record or records):
            return text_batches(reader)  # no one needs the records one by one, which is faster
        records = records or reader.records(*self._fields_to_read(reader, with_records))
        for step in self.record_steps:
            records = step.process(reader, records)
        if not (needs_texts or self.batch_steps):
            return _record_batches(reader, records)
        if not (with_records or self.reads_domains):
            return make_batches(reader, False, records)
        noted: dict[int, tuple[Provenance | None, str | None]] = {}  # by ordinal

        def note(records: Iterator[Found]) -> Iterator[Found]:
            for found in records:
                provenance = reader.provenance(found[0]) if with_records else None
                noted[reader.ordinal] = (
                    provenance,
                    domain_in(found[2]) if self.reads_domains else None,
                )
                yield found

        def with_notes(batch: Batch) -> Batch:
            pairs = map(noted.__getitem__, batch.table["ordinal"].to_pylist())
            provenances, domains = map(list, zip(*pairs, strict=True))
            noted.clear()
            return batch._replace(
                provenances=provenances if with_records else None, domains=domains
            )

        return map(with_notes, make_batches(reader, with_records, note(records)))

    def _fields_to_read(
        self, reader: UnitReader, with_records: bool
    ) -> tuple[tuple[str, ...], bool]:
        """The arguments of `UnitReader.records`."""
        named = [step.fields_to_read for step in self.record_steps]
        # A measure must leave the records as they are. In an archive, the fields decide those.
        named += [DOMAIN_FIELDS] if self.reads_domains and not reader.has_archives else []
        fields = [*self.parsing.wanted_fields(), *(field for some in named for field in some or ())]
        return tuple(
            dict.fromkeys(fields)
        ), with_records or self.parsing.reads_messages or None in named

    def run(
        self,
        batch: Batch,
        wanted: Container[str],
        load: Callable[[Step], Any],
        with_fields: bool = False,
        recall: Callable[[Step, Batch], pa.Table | None] = lambda step, batch: None,
    ) -> tuple[Batch, dict[str, tuple[pa.Table, StepNotes]]]:
        """The batch with its texts edited, and the measures of the `wanted` slots.

        It gets the fields that these steps read, or all. `recall` may have their measures.
        """
        needed = set(self.field_keys if with_fields else ())
        for step in reversed(self.batch_steps):
            if step.edits or step.slot in wanted or not needed.isdisjoint(_batch_fields(step)):
                needed.update(step.reads_fields)
        texts, measured = Texts(batch.texts), {}
        for step in self.batch_steps:
            fields = {name: made for name, made in _batch_fields(step).items() if name in needed}
            table = recall(step, batch) if fields and step.slot not in wanted else None
            if step.edits or step.slot in wanted or (fields and table is None):
                batch, (texts, measures, notes) = step.run_on_batch(batch, texts, load(step))
                batch = batch._replace(is_edited=batch.is_edited or step.edits)
                table = arrow_table(measures)
                if step.slot in wanted:
                    measured[step.slot] = table, notes
            if made := {name: fields[name].pick(table).to_pylist() for name in fields}:
                batch = batch._replace(fields={**batch.fields, **made})
        return batch, measured

    def run_and_judge(self, batch: Batch, load: Callable[[Step], Any]) -> tuple[Batch, list[str]]:
        """Without a cache: the edited batch, and why each document goes, or "" if it stays."""
        batch, measured = self.run(batch, self.measure_keys, load, with_fields=True)
        reasons = np.full(len(batch.texts), "", object)
        for rule in (rule for step in self.batch_steps for rule in step.filters()):
            assert isinstance(rule, Threshold)
            reasons[rule.fails(measured[rule.step][0]) & (reasons == "")] = rule.reason
        return batch, list(reasons)


def _batch_fields(step: Step) -> dict[str, AnyMeasure]:
    return {} if step.is_late else step.made_fields


def _record_batches(reader: UnitReader, records: Iterator[Found]) -> Iterator[Batch]:
    """For records that are only stored. They need not have a text yet."""
    for held in read_ahead(reader, records):
        found, ordinals, provenances = zip(*held, strict=True)
        files, numbers, whole = zip(*found, strict=True)
        table = place_table(files, numbers, ordinals)
        yield Batch([b""] * len(held), table, list(whole), list(provenances))
