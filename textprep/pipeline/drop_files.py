"""Lists every dropped document in the dataset folder, where it outlasts the cache.

A task takes a run of neighbouring units, so a changed file rewrites only the lists near it.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import pyarrow as pa
from msgspec import Struct

from textprep.dataset.dropped import drop_table, write_drop_file
from textprep.dataset.ledger import Ledger
from textprep.dataset.permit import Permit
from textprep.engine.cache.blocks import StoredTable, read_table
from textprep.engine.cache.folder import Cache
from textprep.engine.workspace import Workspace
from textprep.hashing import key_of, key_of_all
from textprep.pipeline.filter_records import (
    added_up,
    length_checks,
    reasons_before_lengths,
    records_of,
)
from textprep.pipeline.publishing import Publisher, Written, confirmed
from textprep.pipeline.reading import FileSet, ReadingStage
from textprep.runs import cut_runs
from textprep.selection.corpus_blocks import BlockDocuments, CorpusBlock, Origin
from textprep.selection.drop_lists import Filter
from textprep.sequences import SpilledList
from textprep.steps.checks import Check

VERSION = 5  # raise it when the same drops would give other files
RUN_RECORDS = 2_000_000
FILE_BYTES = 64 << 20  # of a table in memory, at which it becomes a file
LEAST_UNIT_WEIGHT = 1000  # opening a unit's tables costs as much as this many records


class UnitDrops(Struct, array_like=True):
    name: str
    origin: Origin
    while_reading: list[StoredTable]
    blocks: list[CorpusBlock]

    @property
    def identity(self) -> object:
        lists = [
            [(own.reason, own.details and own.details.checksum) for own in block.drop_lists]
            for block in self.blocks
        ]
        blocks = [block.seen_by_filters for block in self.blocks]
        return self.name, self.origin, [own.checksum for own in self.while_reading], blocks, lists


class DropRun(Struct, array_like=True):
    name: str  # of its file set
    units: list[UnitDrops]

    @property
    def bytes(self) -> int:
        return sum(
            table.bytes
            for unit in self.units
            for table in [*unit.while_reading, *(block.block.table for block in unit.blocks)]
        )


class DropWork(Struct, frozen=True):
    output: str
    cache: Cache
    checks: dict[str, list[Check]]  # by file set
    # The same, for the reasons of the filters that judge before the limits on tokens.
    before_lengths: dict[str, list[str]]
    is_mix: bool  # whether the file sets are sources, and not splits


def list_drops(
    space: Workspace,
    publisher: Publisher,
    reading: ReadingStage,
    judged: Sequence[CorpusBlock],
    filters: Sequence[Sequence[Filter]],
    is_mix: bool,
) -> dict[str, Written]:
    """What each task wrote, by its key, in corpus order. `filters` has each file set's own."""
    checks, before_lengths = {}, {}
    for file_set, own in zip(reading.file_sets, filters, strict=True):
        checks[file_set.name] = [*file_set.work.curation.checks, *length_checks(own)]
        before_lengths[file_set.name] = reasons_before_lengths(own)
    keys, runs = [], SpilledList(DropRun)
    for run in _runs(reading, judged, checks, is_mix):
        units = [unit.identity for unit in run.units]
        rules = checks[run.name], before_lengths[run.name]
        keys.append(key_of(VERSION, pa.__version__, run.name, is_mix, rules, units))
        runs.append(run)
    work = DropWork(space.output, space.cache, checks, before_lengths, is_mix)
    written = publisher.publish(
        write_run, work, keys, runs, lambda run: run.bytes, title="Listing drops"
    )
    return {key: written[key] for key in keys}


def key_of_early_drops(reading: ReadingStage) -> str:
    """All that decides the lists besides the blocks and their filters."""

    def deciding() -> Iterator[object]:
        for file_set in reading.file_sets:
            for unit, receipt, lines_before, *_ in file_set.placed_units():
                yield receipt.tally.records  # these decide where the runs are cut
                if checksums := [own.checksum for own in receipt.dropped]:
                    yield file_set.name, unit.file_names, lines_before, checksums

    return key_of(VERSION, key_of_all(deciding()))


def _runs(
    reading: ReadingStage,
    judged: Sequence[CorpusBlock],
    checks: dict[str, list[Check]],
    is_mix: bool,
) -> Iterator[DropRun]:
    by_file_set: dict[str, SpilledList[CorpusBlock]] = defaultdict(lambda: SpilledList(CorpusBlock))
    for block in judged:
        name = reading.file_sets[block.origin.source].name if is_mix else block.split
        if block.drop_lists or checks[name]:
            by_file_set[name].append(block)
    for file_set in reading.file_sets:
        units, names, weights = SpilledList(UnitDrops), [], []
        for unit, records in _units_with_drops(file_set, by_file_set[file_set.name]):
            units.append(unit)
            names.append(unit.name)
            weights.append(max(records, LEAST_UNIT_WEIGHT))
        for run in cut_runs(names, weights, RUN_RECORDS):
            yield DropRun(file_set.name, units[run.start : run.stop])


def _units_with_drops(
    file_set: FileSet, blocks: Sequence[CorpusBlock]
) -> Iterator[tuple[UnitDrops, int]]:
    """Each with its number of records. `blocks` are some of the units', in their order."""
    by_unit = groupby(blocks, key=lambda block: block.name.rpartition("#")[0])
    upcoming = next(by_unit, None)
    for unit, receipt, lines_before, *_ in file_set.placed_units():
        own = []
        if upcoming and upcoming[0] == unit.name:
            own = list(upcoming[1])
            upcoming = next(by_unit, None)
        if own or receipt.dropped:
            origin = Origin(0, unit.file_names, lines_before)
            yield UnitDrops(unit.name, origin, receipt.dropped, own), receipt.tally.records


def write_run(permitted: tuple[DropWork, Permit], run: DropRun) -> Written:
    work, permit = permitted
    source = run.name if work.is_mix else None
    checks, before_lengths = work.checks[run.name], work.before_lengths[run.name]
    written, held = Written([], Ledger()), list[pa.Table]()

    def flush() -> None:
        if held:
            table = _in_corpus_order(pa.concat_tables(held), run)
            identity = run.name, run.units[0].name, len(written.dropped)
            written.dropped.append(write_drop_file(permit, identity, table, is_in_order=True))
        held.clear()

    def add(table: pa.Table) -> None:
        held.append(table)
        if sum(own.nbytes for own in held) >= FILE_BYTES:
            flush()

    for unit in run.units:
        for stored in unit.while_reading:
            add(_dropped_while_reading(read_table(work.cache, stored), unit.origin))
        for block in unit.blocks:
            documents = BlockDocuments(work.cache, block)
            if block.drop_lists:
                add(_dropped_from(documents))
            records = records_of(documents, checks, before_lengths, source)
            written.filters = added_up([*written.filters, *records])
    flush()
    return confirmed(work.output, written)


def _dropped_while_reading(table: pa.Table, origin: Origin) -> pa.Table:
    files = table["file"].to_numpy()
    return drop_table(
        table["reason"],
        file=pa.DictionaryArray.from_arrays(files, origin.files),
        record=table["record"].to_numpy() + np.array(origin.lines_before)[files],
        id=table["id"],
        note=table["note"],
    )


def _dropped_from(documents: BlockDocuments) -> pa.Table:
    cache, tables = documents.cache, []
    files = pa.DictionaryArray.from_arrays(documents.column("file"), documents.block.origin.files)
    for dropped in documents.block.drop_lists:
        numbers = read_table(cache, dropped.documents)["document"].to_numpy()
        details = read_table(cache, dropped.details) if dropped.details else pa.table({})
        table = drop_table(
            dropped.reason,
            file=files.take(numbers),
            record=documents.records[numbers],
            id=documents.table["id"].take(numbers),
            **{name: details[name] for name in details.column_names},
        )
        tables.append(table)
    return pa.concat_tables(tables)


def _in_corpus_order(table: pa.Table, run: DropRun) -> pa.Table:
    """So that whoever shows their texts can read each file once."""
    names = dict.fromkeys(name for unit in run.units for name in unit.origin.files)
    places = {name: place for place, name in enumerate(names)}
    table = table.unify_dictionaries().combine_chunks()
    files = table["file"].chunk(0)
    of_each_name = np.array([places[name] for name in files.dictionary.to_pylist()])
    return table.take(np.lexsort((table["record"].to_numpy(), of_each_name[files.indices])))
