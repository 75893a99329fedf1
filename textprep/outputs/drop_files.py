"""Lists every dropped document in the dataset folder, where it outlasts the cache.

A task takes a run of neighbouring units, so a changed file rewrites only the lists near it. It also
counts each threshold's histogram for the report, and picks examples from both sides of it.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from itertools import chain

import numpy as np
import pyarrow as pa
from msgspec import UNSET, Struct

from textprep.arrays import Array
from textprep.dataset.dropped import Example, FilterRecord, drop_table, write_drop_file
from textprep.dataset.ledger import Ledger
from textprep.dataset.permit import Permit
from textprep.engine.cache import Cache, StoredTable, read_table
from textprep.hashing import key_of, key_of_all
from textprep.outputs.publishing import Written, confirm_files, publish
from textprep.passes.reading import with_their_blocks
from textprep.passes.run import CorpusRun, SourceRun
from textprep.runs import cut_runs
from textprep.selection.blocks import BlockDocuments, CorpusBlock, Origin, by_source_and_split
from textprep.selection.filters import REJECTED, Filter, Threshold, VaryingThreshold
from textprep.sequences import SpilledList

VERSION = 6  # raise it when the same drops would give other files
RUN_RECORDS = 2_000_000
FILE_BYTES = 64 << 20  # of a table in memory, at which it becomes a file
LEAST_UNIT_WEIGHT = 1000  # opening a unit's tables costs as much as this many records
BINS = 40
BINS_PER_DOUBLING, MOST_DOUBLINGS = 3, 20
EXAMPLES = 3  # on each side


class PassDrops(Struct, array_like=True):
    """What one pass has dropped of a unit."""

    while_reading: list[StoredTable]
    blocks: list[CorpusBlock]

    @property
    def identity(self) -> object:
        lists = [
            [
                (drops.reason, drops.step, drops.details and drops.details.checksum)
                for drops in block.drop_lists
            ]
            for block in self.blocks
        ]
        blocks = [block.seen_by_filters for block in self.blocks]
        return [table.checksum for table in self.while_reading], blocks, lists


class UnitDrops(Struct, array_like=True):
    name: str
    origin: Origin
    passes: list[PassDrops]


class DropRun(Struct, array_like=True):
    file_set: str
    units: list[UnitDrops]

    @property
    def bytes(self) -> int:
        return sum(
            table.bytes
            for unit in self.units
            for drops in unit.passes
            for table in [*drops.while_reading, *(block.block.table for block in drops.blocks)]
        )


class SourceRules(Struct, frozen=True):
    """What the lists need to know of a source's steps."""

    name: str | None
    filters: list[list[Filter]]  # by pass, in the order in which they judged
    # Only where two steps share a reason: each step's number by its slot, and for each pass, by
    # the reasons of its record steps.
    numbers: dict[str, int]
    numbers_while_reading: list[dict[str, int]]

    @classmethod
    def of(cls, run: SourceRun) -> "SourceRules":
        steps = run.source.steps
        reasons = Counter(step.reason for step in steps if step.reason)
        if max(reasons.values(), default=1) == 1:
            return cls(run.source.name, run.filters, {}, [])
        numbers = {step.slot: number for number, step in enumerate(steps)}
        while_reading = [
            {step.reason: numbers[step.slot] for step in reversed(work.plan.record_steps)}
            for work in run.works
        ]
        return cls(run.source.name, run.filters, numbers, while_reading)


def key_of_drops(run: CorpusRun) -> str:
    """All that decides the blocks and the lists, besides what follows the steps.

    It also covers where in the cache they lie, since the index for queries names those files.
    """

    def deciding() -> Iterator[object]:
        for source in run.sources:
            yield SourceRules.of(source)
            yield from chain(*source.blocks)
        for file_set in run.file_sets:
            for done in chain.from_iterable(file_set.passes):
                yield done.records  # these decide where the runs are cut
                if done.encoded.dropped or done.encoded.rejections:
                    yield (
                        file_set.name,
                        done.origin(0),
                        done.encoded.dropped,
                        done.encoded.rejections,
                    )

    return key_of(VERSION, key_of_all(deciding()))


def list_drops(run: CorpusRun, judged: Sequence[CorpusBlock]) -> dict[str, Written]:
    """What each task wrote, by its key, in corpus order. `judged` are the last passes' blocks."""
    rules = list(map(SourceRules.of, run.sources))

    def key(drop_run: DropRun) -> str:
        units = [(u.name, u.origin, [drops.identity for drops in u.passes]) for u in drop_run.units]
        of_source = rules[drop_run.units[0].origin.source]
        return key_of(VERSION, pa.__version__, drop_run.file_set, of_source, units)

    runs, shared = SpilledList(DropRun, _cut_runs(run, judged)), (run.ctx.cache, rules)
    return publish(run.ctx, "Listing drops", write_run, shared, runs, lambda r: r.bytes, key)


def _cut_runs(run: CorpusRun, judged: Sequence[CorpusBlock]) -> Iterator[DropRun]:
    last = by_source_and_split(judged)
    for source in run.sources:
        number, earlier = source.source.number, list(map(iter, source.blocks[:-1]))
        has_histogram = [any(isinstance(f, Threshold) for f in rules) for rules in source.filters]
        for file_set in source.file_sets:
            units, names, weights = SpilledList(UnitDrops), [], []
            blocks = [*earlier, iter(last[number, file_set.split])]
            for of_unit in zip(*map(with_their_blocks, file_set.passes, blocks), strict=True):
                passes = [
                    PassDrops(done.encoded.dropped, [b for b in some if b.drop_lists or keeps_all])
                    for (done, some), keeps_all in zip(of_unit, has_histogram, strict=True)
                ]
                if any(drops.while_reading or drops.blocks for drops in passes):
                    done = of_unit[0][0]
                    units.append(UnitDrops(done.unit.name, done.origin(number), passes))
                    names.append(done.unit.name)
                    weights.append(max(done.records, LEAST_UNIT_WEIGHT))
            for cut in cut_runs(names, weights, RUN_RECORDS):
                yield DropRun(file_set.name, units[cut.start : cut.stop])


def write_run(permitted: tuple[tuple[Cache, list[SourceRules]], Permit], run: DropRun) -> Written:
    (cache, by_source), permit = permitted
    rules = by_source[run.units[0].origin.source]
    written, held = Written([], Ledger()), list[pa.Table]()

    def flush() -> None:
        if held:
            table = _in_corpus_order(pa.concat_tables(held), run)
            identity = run.file_set, run.units[0].name, len(written.dropped)
            written.dropped.append(write_drop_file(permit, identity, table, is_in_order=True))
        held.clear()

    def add(tables: list[pa.Table]) -> None:
        held.extend(tables)
        if sum(table.nbytes for table in held) >= FILE_BYTES:
            flush()

    for unit in run.units:
        for number, drops in enumerate(unit.passes):
            steps = rules.numbers_while_reading[number] if rules.numbers else None
            for stored in drops.while_reading:
                add([_dropped_while_reading(read_table(cache, stored), unit.origin, steps)])
            for block in drops.blocks:
                documents = BlockDocuments(cache, block)
                add(list(_dropped_from(documents, rules)))
                records = _filter_records(documents, rules.filters[number], rules)
                written.filters = add_up_filters([*written.filters, *records])
    flush()
    return confirm_files(permit.output, written)


def _dropped_while_reading(
    table: pa.Table, origin: Origin, steps: dict[str, int] | None
) -> pa.Table:
    files = table["file"].to_numpy()
    return drop_table(
        table["reason"],
        steps=None if steps is None else list(map(steps.get, table["reason"].to_pylist())),
        file=pa.DictionaryArray.from_arrays(files, origin.files),
        record=table["record"].to_numpy() + np.array(origin.lines_before)[files],
        id=table["id"],
        note=table["note"],
    )


def _dropped_from(documents: BlockDocuments, rules: SourceRules) -> Iterator[pa.Table]:
    cache = documents.cache
    files = pa.DictionaryArray.from_arrays(documents.column("file"), documents.block.origin.files)
    for dropped in documents.block.drop_lists:
        if dropped.reason == REJECTED:  # those have a list of their own
            continue
        numbers = read_table(cache, dropped.documents)["document"].to_numpy()
        details = read_table(cache, dropped.details) if dropped.details else pa.table({})
        yield drop_table(
            dropped.reason,
            steps=[rules.numbers.get(dropped.step)] * len(numbers) if rules.numbers else None,
            file=files.take(numbers),
            record=documents.records[numbers],
            id=documents.table["id"].take(numbers),
            **{name: details[name] for name in details.column_names},
        )


def _in_corpus_order(table: pa.Table, run: DropRun) -> pa.Table:
    """So that whoever shows their texts can read each file once."""
    names = dict.fromkeys(name for unit in run.units for name in unit.origin.files)
    places = {name: place for place, name in enumerate(names)}
    table = table.unify_dictionaries().combine_chunks()
    files = table["file"].chunk(0)
    of_each_name = np.array([places[name] for name in files.dictionary.to_pylist()])
    return table.take(np.lexsort((table["record"].to_numpy(), of_each_name[files.indices])))


def _filter_records(
    documents: BlockDocuments, filters: Sequence[Filter], rules: SourceRules
) -> Iterator[FilterRecord]:
    lists = {(dropped.step, dropped.reason): dropped for dropped in documents.block.drop_lists}
    is_left = np.ones(len(documents.table), np.bool_)
    for rule in filters:
        dropped = lists.get((rule.step, rule.reason))
        goes = documents.are_on([dropped] if dropped else [])
        if isinstance(rule, Threshold):
            yield _filter_record(rule, documents, is_left, goes, rules)
        is_left &= ~goes


def _filter_record(
    rule: Threshold, documents: BlockDocuments, is_left: Array, goes: Array, rules: SourceRules
) -> FilterRecord:
    measures = documents.measures(rule.step)
    values = placed = rule.values(measures)
    notes, limits = None, None
    if isinstance(rule, VaryingThreshold):
        notes, its_limits = measures[rule.key_column], rule.limits(measures)
        limits = {key: rule.limit_for(key) for key in notes.filter(is_left).unique().to_pylist()}
        # So that one line parts the kept from the dropped, whatever the limit of each.
        placed = np.where(its_limits == rule.limit, values, values / its_limits * rule.limit)
    edges, has_value = edges_of(rule), is_left & ~np.isnan(placed)
    # A value at the limit passes, so it belongs to the bin on that side.
    bins = np.searchsorted(edges, placed[has_value], "right" if rule.side == "min" else "left")
    distances = np.abs(placed - float(rule.limit))

    def examples(among: Array) -> list[Example]:
        return [
            Example(
                documents.block.origin.files[documents.table["file"][number].as_py()],
                int(documents.records[number]),
                documents.table["id"][number].as_py(),
                float(values[number]),
                UNSET if notes is None else notes[number].as_py(),
            )
            for number in _nearest(distances, has_value & among)
        ]

    return FilterRecord(
        source=rules.name,
        reason=rule.reason,
        side=rule.side,
        limit=float(rule.limit),  # as the memo gives it back, so a rerun has the same bytes
        description=rule.description,
        scale=rule.scale,
        reached=int(is_left.sum()),
        dropped=int(goes.sum()),
        edges=edges,
        counts=np.bincount(bins, minlength=len(edges) + 1).tolist(),
        kept_examples=examples(~goes),
        dropped_examples=examples(goes),
        step=rules.numbers.get(rule.step, UNSET),
        limits=UNSET if limits is None else dict(sorted(limits.items())),
    )


def edges_of(rule: Threshold) -> list[float]:
    """They follow from the threshold alone, so that the counts of all tasks add up."""
    limit = rule.limit
    if rule.scale == "count":  # such values span orders of magnitude
        reach = BINS_PER_DOUBLING * MOST_DOUBLINGS
        anchor = limit if 1 <= limit <= 2**MOST_DOUBLINGS else 1
        edges = [anchor * 2 ** (n / BINS_PER_DOUBLING) for n in range(-reach, reach + 1)]
        edges = [edge for edge in edges if 1 <= edge <= 2**MOST_DOUBLINGS]
    elif rule.scale == "score":  # a regression's, which may lie anywhere, also below 0
        span = 2 * max(abs(limit), 2)
        edges = [limit + span * (n / BINS - 0.5) for n in range(1, BINS)]
    else:
        top = 5 * limit or 1
        if rule.scale == "share":  # what passes a least share may lie anywhere up to 1
            top = 1 if rule.side == "min" else min(top, 1)
        bins_below = round(BINS * limit / top)
        width = limit / bins_below if bins_below else top / BINS
        edges = [n * width for n in range(1, round(top / width))]
    # Rounded, since powers differ in their last digit from one machine to the next.
    rounded = {float(f"{edge:.6g}") for edge in edges} - {float(f"{limit:.6g}")}
    return sorted(rounded | {float(limit)})


def _nearest(distances: Array, among: Array) -> list[int]:
    numbers = np.flatnonzero(among)
    if len(numbers) > EXAMPLES:  # spares sorting them all
        farthest = np.partition(distances[numbers], EXAMPLES)[EXAMPLES]
        numbers = numbers[distances[numbers] <= farthest]
    return list(numbers[np.argsort(distances[numbers], kind="stable")[:EXAMPLES]].tolist())


def add_up_filters(records: Iterable[FilterRecord]) -> list[FilterRecord]:
    """One for each threshold. Its examples are the first, so that few files need be read."""
    totals: dict[object, FilterRecord] = {}
    for record in records:
        key = record.source, record.reason, record.step
        if (total := totals.get(key)) is None:
            totals[key] = copy(record)
            continue
        total.reached += record.reached
        total.dropped += record.dropped
        if record.limits:
            total.limits = dict(sorted(((total.limits or {}) | record.limits).items()))
        total.counts = np.add(total.counts, record.counts).tolist()
        total.kept_examples = (total.kept_examples + record.kept_examples)[:EXAMPLES]
        total.dropped_examples = (total.dropped_examples + record.dropped_examples)[:EXAMPLES]
    return list(totals.values())
