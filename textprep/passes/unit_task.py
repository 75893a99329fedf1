"""What a worker does in a pass: it reads one unit, and makes whatever the cache lacks for it.

A result's key is the unit's content and what is done with it. No file's name is part of it, unless
a step reads that.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import asdict

from textprep import storage
from textprep.arrays import numpy_column
from textprep.config.inputs import ReadingSettings
from textprep.dataset.folder import stem_for
from textprep.engine import warm
from textprep.engine.cache import (
    KEPT,
    Block,
    Cache,
    NotCached,
    StoredTable,
    lacking_files,
    read_sealed,
    read_table,
    write_sealed,
    write_tables,
)
from textprep.engine.context import Context
from textprep.engine.progress import report_progress
from textprep.errors import DataError
from textprep.hashing import key_of
from textprep.passes.encoder import Encoder, EncodingNotes
from textprep.readers.documents import Batch
from textprep.readers.unit_reader import DropLog, StepNotes, Tally, UnitReader, add_notes
from textprep.readers.units import Unit
from textprep.selection.blocks import read_measures
from textprep.selection.draws import scrambled
from textprep.steps.base import Step
from textprep.steps.plan import Pass
from textprep.steps.stored import StoredBlock, StoredReader

VERSION = 13  # raise it when the same file would give other documents, or results change in form
MOST_HELD_MEASURE_BYTES = 16 << 20
REJECTIONS = pa.schema({"file": pa.int32(), "record": pa.int64(), "reason": pa.large_string()})


class UnitTask(Struct):
    work: int  # its number in the stage
    unit: Unit
    limit: int | None = None  # the most records to read
    lines_before: int = 0  # in its file, if a step reads `_record`
    # After the first pass: what the one before has stored, and a key for that.
    stored: list[StoredBlock] = []
    stored_key: str | None = None


class Encoded(Struct, kw_only=True):
    """The blocks that a pass has made of a unit, and what it has counted."""

    file: str  # the cache file that holds this
    maker: str  # see `maker_id`
    blocks: list[Block]
    first_ordinals: tuple[int, ...]
    notes: EncodingNotes
    tally: Tally
    documents: int  # a hash of which records became documents
    rejections: StoredTable | None
    dropped: list[StoredTable]  # see `DropLog`
    hashes: list[str]  # of the bytes of each of the unit's ranges
    limits: list[int]  # under which it was made
    # For each record step: see `RecordStep.files_read` and `would_agree`.
    files_read: list[dict[str, str]] = []
    lookups: list[list[StoredTable]] = []


class Measured(Struct):
    """What one step has measured in a unit. It is kept apart, so that either can be redone.

    Its tables have a row for each document, and the column `ordinal`, which blocks have too. So
    they serve any encoder, wherever its blocks are cut.
    """

    file: str
    maker: str
    documents: int = 0  # as in `Encoded`, if both are of the same documents
    tables: list[StoredTable] = []
    first_ordinals: list[int] = []  # of each table
    notes: StepNotes = {}

    def covering(self, first: int, end: int) -> list[StoredTable]:
        return self.tables[covering_slice(self.first_ordinals, first, end)]


def covering_slice(first_ordinals: Sequence[int], first: int, end: int) -> slice:
    """Of the tables or blocks that start so, those with the ordinals from `first` up to `end`."""
    return slice(max(bisect_right(first_ordinals, first) - 1, 0), bisect_left(first_ordinals, end))


class UnitResult(Struct):
    encoded: Encoded
    measures: dict[str, Measured]  # by slot


def maker_id(run_id: str, unit: Unit) -> str:
    """Tells a result that this run has made for this unit from one that it has reused."""
    return key_of(run_id, unit.name)[:16]


class UnitWork:
    """One pass over one source, as the workers get it."""

    def __init__(
        self,
        ctx: Context,
        reading: ReadingSettings,
        plan: Pass,
        encoder: Encoder,
        guards_private: bool,
    ) -> None:
        self.guards_private = guards_private
        self.cache, self.run, self.checks_cache = ctx.cache, ctx.run_id, ctx.checks_cache
        self.reading, self.plan, self.encoder = reading, plan, encoder
        # No part of the key, so that raising one after a failure keeps the finished work.
        self.limits = [reading.max_record_size, reading.max_nesting, *encoder.limits]
        self.measure_keys = {slot: key_of(VERSION, key) for slot, key in plan.measure_keys.items()}
        fields = list(plan.field_keys.items()) if encoder.needs_records else plan.reads_records
        stores_texts = bool(plan.batch_steps) and not encoder.needs_texts
        self.key = key_of(VERSION, plan.text_key, encoder.identity, fields, stores_texts)

    def open(self, task: UnitTask) -> UnitReader:
        reader = UnitReader(task.unit, self.reading, task.limit)
        if task.stored_key:
            reader = StoredReader(task.unit, self.reading, self.cache, task.stored, task.stored_key)
        reader.lines_before = task.lines_before
        return reader

    def cache_file(self, key: str, reader: UnitReader) -> str:
        places = self.plan.reads_places and (reader.unit.file_names, reader.lines_before)
        return f"{KEPT}/{stem_for(key, reader.key, places)}.json"

    def accepts(self, encoded: Encoded) -> bool:
        """Whether this run would have read the unit as the one that made the result did."""
        pairs = zip(self.plan.record_steps, encoded.files_read, strict=True)
        if not all(step.are_unchanged(files_read) for step, files_read in pairs):
            return False
        if not self.encoder.accepts(encoded.notes):
            return False
        if encoded.rejections:
            return self.reading.on_error == "skip" and self.limits == encoded.limits
        return all(now >= then for now, then in zip(self.limits, encoded.limits, strict=True))

    def find_cached(self, reader: UnitReader) -> tuple[Encoded | None, dict[str, Measured]]:
        def read(key: str, kind: Any) -> Any:
            found = read_sealed(self.cache.path(self.cache_file(key, reader)), kind)
            return None if self.checks_cache and lacking_files(self.cache, found) else found

        if encoded := read(self.key, Encoded):
            self._confirm_lookups(encoded)
        measures = {slot: read(key, Measured) for slot, key in self.measure_keys.items()}
        measures = {slot: measured for slot, measured in measures.items() if measured}
        return encoded if encoded and self.accepts(encoded) else None, measures

    def _confirm_lookups(self, encoded: Encoded) -> None:
        """A result counts as made with a step's new files, if they would give it too."""
        for number, step in enumerate(self.plan.record_steps):
            stored = encoded.lookups[number]
            if not step.are_unchanged(encoded.files_read[number]):
                if step.would_agree(read_table(self.cache, table) for table in stored):
                    encoded.files_read[number] = step.files_read()

    def unmeasured(self, encoded: Encoded | None, measures: dict[str, Measured]) -> list[str]:
        """The slots whose measures are missing, or are of other documents than the blocks."""
        return [
            slot
            for slot in self.measure_keys
            if slot not in measures or (encoded and measures[slot].documents != encoded.documents)
        ]


def process_unit(works: list[UnitWork], task: UnitTask) -> UnitResult:
    work = works[task.work]
    reader = work.open(task)
    encoded, measures = work.find_cached(reader)
    if work.cache.temporary and (encoded is None or work.unmeasured(encoded, measures)):
        raise NotCached
    if encoded is None:
        reading = _PassOverUnit(work, reader, work.unmeasured(None, measures), measures)
        encoded = reader.consume(reading.encode)
        measures |= reading.keep_measures()
        write_sealed(work.cache.path(encoded.file), encoded)
    else:
        reader.check_unchanged()

    if missing := work.unmeasured(encoded, measures):
        reading = _PassOverUnit(work, reader, missing, measures)
        reader.consume(reading.measure)
        if reading.documents != encoded.documents:
            raise DataError(
                f"{storage.shown(task.unit.ranges[0].file.path)} has other documents than in an "
                "earlier run, though its bytes are the same. Run `textprep gc`, and then again."
            )
        measures |= reading.keep_measures()
    return UnitResult(encoded, measures)


class _PassOverUnit:
    """Takes a unit's documents through the steps of a pass, and collects some of their measures."""

    def __init__(
        self, work: UnitWork, reader: UnitReader, slots: Collection[str], known: dict[str, Measured]
    ) -> None:
        self.work, self.reader, self.slots, self.known = work, reader, slots, known

    def encode(self, reader: UnitReader) -> Encoded:
        work, cache = self.work, self.work.cache
        dropped, notes = list[StoredTable](), EncodingNotes()
        reader.drop_log = DropLog(lambda table: dropped.extend(write_tables(cache, KEPT, [table])))
        lookups = {step: list[StoredTable]() for step in work.plan.record_steps}
        reader.note_lookups = lambda step, table: lookups[step].extend(
            write_tables(cache, KEPT, [table])
        )
        batches = self._run_steps(with_fields=work.encoder.needs_records)
        blocks, first_ordinals = work.encoder.write_blocks(cache, reader, batches, notes)
        reader.drop_log.flush()
        rejections = None
        if reader.rejections:
            table = pa.Table.from_pylist(list(map(asdict, reader.rejections)), REJECTIONS)
            [rejections] = write_tables(cache, KEPT, [table])
        is_stored = isinstance(reader, StoredReader)
        return Encoded(
            file=work.cache_file(work.key, reader),
            maker=maker_id(work.run, reader.unit),
            blocks=blocks,
            first_ordinals=first_ordinals,
            notes=notes,
            tally=reader.tally,
            documents=self.documents,
            rejections=rejections,
            dropped=dropped,
            hashes=[] if is_stored else [file.content_hash for file in reader.files],
            limits=work.limits,
            files_read=[step.files_read() for step in lookups],
            lookups=list(lookups.values()),
        )

    def measure(self, reader: UnitReader) -> None:
        reader.drop_log, reader.note_lookups = None, lambda step, table: None  # `encode` has those
        for _ in self._run_steps(with_fields=False):
            pass

    def _run_steps(self, with_fields: bool) -> Iterator[Batch]:
        """It starts afresh, since a reader that meets a damaged file asks for all again."""
        self.documents = 0  # a sum of their ordinals' hashes
        self.writers = {slot: _MeasureWriter(self.work.cache) for slot in self.slots}
        plan, encoder, reader = self.work.plan, self.work.encoder, self.reader

        def run(batch: Batch) -> Batch:
            ordinals = numpy_column(batch.table["ordinal"])
            self.documents = (self.documents + int(scrambled(ordinals).sum())) % 2**64
            batch = batch._replace(file_names=reader.unit.file_names)
            batch, measured = plan.run(batch, self.slots, _load, with_fields, self._recall)
            for step in (step for step in plan.batch_steps if step.slot in measured):
                writer, (table, notes) = self.writers[step.slot], measured[step.slot]
                if self.work.guards_private and writer.folder == KEPT and step.holds_private(table):
                    writer.folder = self.work.cache.scratch
                writer.add(table, notes, batch.table["ordinal"])
            reader.tally.text_bytes += sum(map(len, batch.texts))
            if len(reader.unit.ranges) == 1 and not isinstance(reader, StoredReader):
                report_progress(reader.files[0].share_read)
            return batch

        def read() -> Iterator[Batch]:  # not before the encoder asks, since it may never
            yield from plan.read(reader, encoder.reads_records, encoder.needs_texts)

        return map(run, read())

    def _recall(self, step: Step, batch: Batch) -> pa.Table | None:
        """So that a new step which reads an earlier one's measure does not run that again."""
        ordinals = batch.table["ordinal"].to_numpy()
        measured = self.known.get(step.slot)
        if not (tables := measured and measured.covering(ordinals[0], ordinals[-1] + 1)):
            return None
        try:
            table = read_measures(self.work.cache, tables, ordinals)
        except IndexError:  # it is of other documents
            return None
        return table if np.array_equal(table["ordinal"], ordinals) else None

    def keep_measures(self) -> dict[str, Measured]:
        """Only once it is sure that the unit's files have stayed as they were."""
        work, found = self.work, {}
        for slot, writer in self.writers.items():
            writer.flush()
            file = work.cache_file(work.measure_keys[slot], self.reader)
            parts = writer.tables, writer.first_ordinals, writer.notes
            found[slot] = Measured(
                file, maker_id(work.run, self.reader.unit), self.documents, *parts
            )
            write_sealed(work.cache.path(file), found[slot])
        return found


class _MeasureWriter:
    def __init__(self, cache: Cache) -> None:
        self.cache, self.folder = cache, KEPT
        self.tables: list[StoredTable] = []
        self.first_ordinals: list[int] = []
        self.notes: StepNotes = {}
        self._held: list[pa.Table] = []

    def add(self, measures: pa.Table, notes: StepNotes, ordinals: pa.ChunkedArray) -> None:
        add_notes(self.notes, notes)
        self._held.append(measures.append_column("ordinal", ordinals))
        if sum(table.nbytes for table in self._held) >= MOST_HELD_MEASURE_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._held:
            self.first_ordinals.append(self._held[0]["ordinal"][0].as_py())
            self.tables += write_tables(self.cache, self.folder, [pa.concat_tables(self._held)])
        self._held = []


def _load(step: Step) -> Any:
    key = key_of(step.identity)
    return warm.kept_for(process_unit, key, step.load, place=key)
