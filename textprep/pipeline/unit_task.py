"""The task of the reading stage. One pass over a unit makes whatever the cache lacks for it."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from msgspec import Struct
from msgspec.structs import asdict

from textprep import storage
from textprep.engine import headway, warm
from textprep.engine.cache.blocks import write_tables
from textprep.engine.cache.folder import KEPT
from textprep.engine.cache.measures import Measured, MeasureWriter
from textprep.engine.cache.sealed import write_sealed
from textprep.errors import DataError
from textprep.hashing import key_of
from textprep.pipeline.unit_work import Made, Receipt, UnitWork, cache_file
from textprep.readers.documents import Batch
from textprep.readers.drops import DropLog
from textprep.readers.unit_reader import UnitReader
from textprep.readers.units import Unit
from textprep.selection.draws import scrambled
from textprep.steps.steps import Step

REJECTIONS = pa.schema({"file": pa.int32(), "record": pa.int64(), "reason": pa.large_string()})


class UnitTask(Struct):
    file_set: int  # its number in the stage, and so that of its work
    number: int  # the unit's, in its file set
    unit: Unit
    limit: int | None  # the most records to read
    redo: bool = False  # whether to pass over what is in the cache


class Outcome(Struct):
    receipt: Receipt
    measures: dict[str, Measured]  # by step
    is_new: bool = False  # whether this run made the receipt
    is_measured_anew: bool = False


def process_unit(works: list[UnitWork], task: UnitTask) -> Outcome:
    work = works[task.file_set]
    reader = UnitReader(task.unit, work.reading, task.limit)
    receipt = None if task.redo else work.cached(reader)
    cached = {} if task.redo else work.cached_measures(reader)
    is_new, measures = receipt is None, dict(cached)
    if receipt is None:
        missing = [name for name in work.measure_keys if name not in cached]
        receipt, measured = reader.consume(lambda _: _make(work, reader, missing))
        measures |= _stored(work, measured)
        write_sealed(work.cache.path(receipt.file), receipt)
    else:
        reader.check_unchanged()

    if missing := work.unmeasured(receipt, measures):
        measures |= _stored(work, reader.consume(lambda _: _measure(work, reader, missing)))
        if work.unmeasured(receipt, measures):
            raise DataError(
                f"{storage.shown(reader.files[0].path)}: --apply gives other results than in an "
                "earlier run. If something that it uses has changed, set a new --apply-version. "
                "It must not depend on chance or the clock."
            )
    return Outcome(receipt, measures, is_new, is_measured_anew=measures != cached)


def _make(
    work: UnitWork, reader: UnitReader, measuring: Collection[str]
) -> tuple[Receipt, dict[str, Measured]]:
    reading, made, dropped = _Pass(work, reader, measuring), Made([]), []
    log = DropLog(lambda table: dropped.extend(write_tables(work.cache, KEPT, [table])))
    reader.drop_log = None if work.filters_as_it_reads else log

    batches = reading.batches()
    while True:
        latest = work.make(reader, batches)
        made = Made(
            made.blocks + latest.blocks,
            made.encoding + latest.encoding,
            made.first_ordinals + latest.first_ordinals,
        )
        if latest.is_last:
            break
    log.flush()

    rejections = None
    if reader.rejections:
        table = pa.Table.from_pylist(list(map(asdict, reader.rejections)), REJECTIONS)
        [rejections] = write_tables(work.cache, KEPT, [table])
    receipt = Receipt(
        file=cache_file(work.key, reader),
        blocks=made.blocks,
        first_ordinals=made.first_ordinals,
        encoding=made.encoding,
        tally=reader.tally,
        documents=reading.documents,
        rejections=rejections,
        dropped=dropped,
        hashes=[file.content_hash for file in reader.files],
        limits=work.limits,
        files_read=work.curation.apply.files_read() if work.curation.apply else {},
    )
    return receipt, reading.measured()


def _measure(work: UnitWork, reader: UnitReader, measuring: Collection[str]) -> dict[str, Measured]:
    reader.drop_log = None  # the receipt has them
    reading = _Pass(work, reader, measuring)
    for _ in reading.batches():
        pass
    return reading.measured()


def _stored(work: UnitWork, measures: dict[str, Measured]) -> dict[str, Measured]:
    """Only once it is sure that the unit's files stayed as they were."""
    for measured in measures.values():
        write_sealed(work.cache.path(measured.file), measured)
    return measures


class _Pass:
    """Takes a unit's documents through the steps of its curation, and keeps their measures."""

    def __init__(self, work: UnitWork, reader: UnitReader, measuring: Collection[str]) -> None:
        self.work, self.reader = work, reader
        self.writers = {name: MeasureWriter(work.cache) for name in measuring}
        self.documents = 0  # a sum of their hashes, so that it can go on from any record

    def batches(self) -> Iterator[Batch]:
        curation, filters = self.work.curation, self.work.filters_as_it_reads
        wanted = curation.measure_keys if filters else self.writers
        for batch in curation.documents(self.reader, self.work.needs_records):
            self._note(batch)
            batch, measures = curation.run(batch, wanted, _loaded)
            for name, writer in self.writers.items():
                writer.add(measures[name], batch.table["ordinal"])
            if filters and curation.checks:
                batch = self._passing(batch, measures)
            self.reader.tally.text_bytes += sum(map(len, batch.texts))
            if batch.texts:
                yield batch

    def _note(self, batch: Batch) -> None:
        # Not `to_numpy`, which imports pandas.
        ordinals = np.concatenate(list(map(np.from_dlpack, batch.table["ordinal"].chunks)))
        hashes = scrambled(ordinals)
        if self.work.curation.runs_user_code:  # all else gives the same text every time
            contents = batch.identities or batch.texts
            texts = np.fromiter(map(xxhash.xxh3_64_intdigest, contents), np.uint64)
            hashes = scrambled(hashes ^ texts)
        self.documents = (self.documents + int(hashes.sum())) % 2**64
        if len(self.reader.files) == 1:
            headway.tell(self.reader.files[0].share_read)

    def _passing(self, batch: Batch, measures: dict[str, pa.Table]) -> Batch:
        dropped = self.reader.tally.dropped
        is_kept = np.ones(len(batch.texts), np.bool_)
        for check in self.work.curation.checks:
            fails = check.fails(check.values(measures[check.step])) & is_kept
            dropped[check.reason] = dropped.get(check.reason, 0) + int(fails.sum())
            is_kept &= ~fails
        return batch.without(set(np.flatnonzero(~is_kept).tolist()))

    def measured(self) -> dict[str, Measured]:
        found = {}
        for name, writer in self.writers.items():
            writer.flush()
            file = cache_file(self.work.measure_keys[name], self.reader)
            found[name] = Measured(file, self.documents, writer.tables, writer.first_ordinals)
        return found


def _loaded(step: Step) -> Any:
    key = key_of(step.identity)
    return warm.kept_for(process_unit, key, step.load, place=key)
