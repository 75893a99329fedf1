"""One pass as a stage: a task for each unit, skipped where its result is known.

The memo maps a file's status to its result, which spares reading an unchanged file only to learn
that it is unchanged.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise

from msgspec import Struct

from textprep.config.inputs import ReadingSettings
from textprep.engine.cache import StoredTable
from textprep.engine.context import Context, Stage
from textprep.hashing import key_of
from textprep.passes.sources import plan_units
from textprep.passes.unit_task import (
    Encoded,
    Measured,
    UnitResult,
    UnitTask,
    UnitWork,
    covering_slice,
    process_unit,
)
from textprep.readers.range_reader import RangeReader
from textprep.readers.streams import COMPRESSION_SUFFIXES
from textprep.readers.units import FileRange, InputFile, Unit
from textprep.selection.blocks import CorpusBlock, Origin
from textprep.selection.measures import AnyMeasure
from textprep.sequences import SpilledList
from textprep.steps.stored import StoredBlock

USUAL_COMPRESSION = 4
SECONDS_PER_FILE = 0.0003
COUNTING_RATE = 1e9


class FinishedUnit(Struct, array_like=True):
    """A unit's result, with what only the units before it can tell."""

    unit: Unit
    encoded: Encoded
    measures: dict[str, Measured]  # by slot
    records: int  # that the first pass has read
    records_before: int  # in its file set
    lines_before: int  # the lines or rows that earlier units have read of its file

    def origin(self, source: int) -> Origin:
        # Only a unit of one file can start inside it.
        return Origin(source, self.unit.file_names, [self.lines_before] * len(self.unit.ranges))


class FileSet:
    """The files of one split of one source, and what each pass has made of them."""

    def __init__(
        self, name: str, split: str, files: list[InputFile], reading: ReadingSettings
    ) -> None:
        self.name, self.split = name, split  # in a mix, the name is the source's
        self.planned = plan_units(files, reading)
        # By pass and by number. `--limit` leaves the last units out.
        self.passes = [SpilledList(FinishedUnit)]
        self.tasks = SpilledList(UnitTask)  # of the latest pass, if a step will read it again
        self.records = 0
        # Sums are kept as results come, since a walk through millions of units is slow.
        self.dropped = Counter[str]()  # while reading, in all passes
        # Of the latest pass:
        self.tokens = self.text_bytes = self.empty_documents = self.unknown_tokens = 0
        self._lines = 0  # up to the end of the latest unit, in its file

    @property
    def units(self) -> SpilledList[FinishedUnit]:
        """Of the latest pass."""
        return self.passes[-1]

    def lines_before(self, unit: Unit) -> int:
        """For the first pass's next unit."""
        return self._lines if unit.ranges[0].start else 0

    def start_pass(self) -> None:
        self.passes.append(SpilledList(FinishedUnit))
        self.tasks = SpilledList(UnitTask)
        self.tokens = self.text_bytes = self.empty_documents = self.unknown_tokens = 0

    def add(self, unit: Unit, result: UnitResult) -> None:
        """In the units' order."""
        encoded, tally = result.encoded, result.encoded.tally
        if len(self.passes) == 1:
            place = tally.records, self.records, self.lines_before(unit)
            self.records, self._lines = self.records + tally.records, place[2] + tally.lines[-1]
        else:
            first = self.passes[0][len(self.units)]
            place = first.records, first.records_before, first.lines_before
        self.units.append(FinishedUnit(unit, encoded, result.measures, *place))
        self.tokens += sum(block.size.tokens for block in encoded.blocks)
        self.tokens += encoded.notes.truncated_tokens
        self.text_bytes += tally.text_bytes
        self.empty_documents += encoded.notes.empty_documents
        self.unknown_tokens += encoded.notes.unknown_tokens
        self.dropped.update(tally.dropped, rejected=tally.rejected_records)

    def blocks(
        self, source: int, earlier: Iterator[CorpusBlock] | None = None, slots: Sequence[str] = ()
    ) -> Iterator[CorpusBlock]:
        """Of the latest pass. There are none if its encoder has summed the documents up.

        They inherit the measures in these `slots` from the `earlier` blocks, of the pass before.
        """
        before = with_their_blocks(self.passes[-2], earlier) if earlier and slots else None
        for done in self.units:
            parent, parents = next(before) if before else (done, [])
            spans = pairwise([*done.encoded.first_ordinals, done.records])
            for number, (block, span) in enumerate(zip(done.encoded.blocks, spans, strict=False)):
                covering = parents[covering_slice(parent.encoded.first_ordinals, *span)]
                measures = merge_measures(covering, slots)
                measures |= {slot: done.measures[slot].covering(*span) for slot in done.measures}
                name, origin = f"{done.unit.name}#{number}", done.origin(source)
                yield CorpusBlock(name, self.split, block, origin, done.records_before, measures)


def merge_measures(
    blocks: Sequence[CorpusBlock], slots: Iterable[str]
) -> dict[str, list[StoredTable]]:
    """Of neighbouring blocks of one unit, which may share a table."""
    found = {
        slot: list(dict.fromkeys(chain(*(block.measures.get(slot, ()) for block in blocks))))
        for slot in slots
    }
    return {slot: tables for slot, tables in found.items() if tables}


def with_their_blocks(
    units: Iterable[FinishedUnit], blocks: Iterator[CorpusBlock]
) -> Iterator[tuple[FinishedUnit, list[CorpusBlock]]]:
    for done in units:
        yield done, list(islice(blocks, len(done.encoded.first_ordinals)))


def read_files(ctx: Context, works: list[UnitWork], file_sets: list[tuple[int, FileSet]]) -> None:
    """The first pass of all sources. Each file set comes with the number of its work."""
    if (limit := ctx.job.limit) is None:
        tasks = (first_tasks(ctx, works, work, file_set) for work, file_set in file_sets)
        _run(ctx, works, chain(*tasks), [(s, len(s.planned)) for _, s in file_sets])
        return
    # Units go one by one, since each says how many records are left.
    while due := [
        (work, s) for work, s in file_sets if s.records < limit and len(s.units) < len(s.planned)
    ]:
        next_tasks = []
        for work, file_set in due:
            unit = file_set.planned[len(file_set.units)]
            lines = file_set.lines_before(unit) if works[work].plan.reads_places else 0
            next_tasks.append(UnitTask(work, unit, limit - file_set.records, lines))
        _run(ctx, works, next_tasks, [(file_set, 1) for _, file_set in due])


def first_tasks(
    ctx: Context, works: list[UnitWork], work: int, file_set: FileSet
) -> Iterator[UnitTask]:
    """A step that reads `_record` must know how many lines come before each range of a file."""
    if not works[work].plan.reads_places:
        yield from (UnitTask(work, unit) for unit in file_set.planned)
        return
    pairs = pairwise(unit.ranges[0] for unit in file_set.planned)
    stage = Stage(
        "Counting lines",
        count_lines,
        works[work].reading,
        SpilledList(FileRange, (before for before, after in pairs if after.start)),
        size=lambda part: part.size,
        key=lambda part: key_of("lines", part, works[work].key) if part.file.is_trusted else None,
        bytes_per_second=COUNTING_RATE,
    )
    counts, lines = iter(ctx.map(stage)), 0
    for unit in file_set.planned:
        lines = lines + next(counts) if unit.ranges[0].start else 0
        yield UnitTask(work, unit, None, lines)


def count_lines(settings: ReadingSettings, file_range: FileRange) -> int:
    return RangeReader(file_range, settings).count_lines()


def read_stored(
    ctx: Context,
    works: list[UnitWork],
    file_sets: list[tuple[int, FileSet]],
    blocks: list[Iterator[CorpusBlock]],
    late_fields: list[dict[str, AnyMeasure]],
) -> None:
    """A later pass. For each work, the last two have what the pass before has left."""
    tasks = SpilledList(UnitTask)
    for work, file_set in file_sets:
        for done, of_unit in with_their_blocks(file_set.units, blocks[work]):
            stored = [_as_stored(block, late_fields[work]) for block in of_unit]
            tasks.append(next_task(work, done.unit, done.encoded, stored, done.lines_before))
        file_set.start_pass()
    _run(ctx, works, tasks, [(file_set, len(file_set.passes[0])) for _, file_set in file_sets])


def _as_stored(block: CorpusBlock, late_fields: dict[str, AnyMeasure]) -> StoredBlock:
    dropped = [drop_list.documents for drop_list in block.drop_lists]
    late = {name: (made, block.measures.get(made.slot, [])) for name, made in late_fields.items()}
    return StoredBlock(
        block.block, dropped, block.line_edits.table if block.line_edits else None, late
    )


def next_task(
    work: int, unit: Unit, before: Encoded, stored: list[StoredBlock], lines_before: int
) -> UnitTask:
    key = key_of(before.file, [block.identity for block in stored])
    return UnitTask(work, unit, None, lines_before, stored, key)


def _run(
    ctx: Context,
    works: list[UnitWork],
    tasks: Iterable[UnitTask],
    counts: list[tuple[FileSet, int]],
) -> None:
    """`counts` says how many of the tasks are each file set's."""
    items = SpilledList(UnitTask, tasks)
    done = zip(items, ctx.map(reading_stage(works, items)), strict=True)
    for file_set, count in counts:
        for task, result in islice(done, count):
            file_set.add(task.unit, result)
            if any(step.is_late and not step.measures for step in works[task.work].plan.steps):
                file_set.tasks.append(task)


def reading_stage(works: list[UnitWork], tasks: Sequence[UnitTask]) -> "ReadingStage":
    in_kernels = all(work.encoder.in_kernels and work.plan.in_kernels for work in works)
    title = works[0].encoder.title
    return ReadingStage(
        title, process_unit, works, tasks, lambda task: task.unit.size, in_kernels=in_kernels
    )


class ReadingStage(Stage[list[UnitWork], UnitTask, UnitResult]):
    """The memo has a unit's blocks and each of its measures apart, so a step may come and go."""

    def recall(self, ctx: Context, number: int) -> UnitResult | None:
        known = self.recall_parts(ctx, item := self.items[number])
        is_whole = known and not self.shared[item.work].unmeasured(known.encoded, known.measures)
        return known if is_whole else None

    def recall_parts(self, ctx: Context, task: UnitTask) -> UnitResult | None:
        """The blocks, with as many of their measures as are known."""
        work, status = self.shared[task.work], self._status_key(task)
        encoded = ctx.recall(status and key_of(work.key, status), Encoded)
        if not encoded or not work.accepts(encoded):
            return None
        measures = {
            slot: measured
            for slot, key in work.measure_keys.items()
            if (measured := ctx.recall(key_of(key, status), Measured))
        }
        return UnitResult(encoded, measures)

    def remember(self, ctx: Context, number: int, result: UnitResult) -> None:
        item = self.items[number]
        work, status = self.shared[item.work], self._status_key(item)
        parts: dict[str, Encoded | Measured] = {work.key: result.encoded}
        parts |= {work.measure_keys[slot]: result.measures[slot] for slot in result.measures}
        for key, part in parts.items():
            # A file whose status cannot be trusted is noted too, for `gc --keep-current`.
            ctx.remember(key_of(key, status) if status else part.file, part)

    def _status_key(self, task: UnitTask) -> str | None:
        """None where a file's status cannot be trusted."""
        if task.stored_key:
            reads_places = self.shared[task.work].plan.reads_places
            return key_of(
                task.stored_key, reads_places and (task.unit.file_names, task.lines_before)
            )
        is_trusted = all(part.file.is_trusted for part in task.unit.ranges)
        return key_of(task.unit, task.limit, task.lines_before) if is_trusted else None

    def prepare(self, ctx: Context) -> None:
        if all(self.recall_parts(ctx, task) for task in self.items):
            self.title = "Measuring"
        # One file of each source, for a cluster's nodes to prove that they see it.
        examples = {task.work: task.unit.ranges[0].file.path for task in self.items}
        ctx.executor.shared_files += examples.values()

    def estimate_seconds(self, ctx: Context, sizes: list[int]) -> list[float]:
        busy = {task.work for task in self.items}

        def estimate(runs_here: bool) -> list[float]:
            rates = {number: _rate_of(self.shared[number], runs_here) for number in busy}
            return [_seconds_for(task.unit, rates[task.work]) for task in self.items]

        return estimate(runs_here=ctx.executor.choose(estimate(runs_here=False)) == "inline")


def _rate_of(work: UnitWork, runs_here: bool) -> float:
    return 1 / (1 / work.encoder.bytes_per_second(runs_here) + work.plan.seconds_per_byte)


def _seconds_for(unit: Unit, bytes_per_second: float) -> float:
    compressed = (*COMPRESSION_SUFFIXES, ".parquet")
    text_bytes = sum(
        file_range.size * (USUAL_COMPRESSION if file_range.file.name.endswith(compressed) else 1)
        for file_range in unit.ranges
    )
    return text_bytes / bytes_per_second + SECONDS_PER_FILE * len(unit.ranges)
