"""Takes every source through its steps, in their order: read a pass, judge it, read the next."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import partial
from itertools import chain, islice, repeat, takewhile, zip_longest
from typing import Any, NamedTuple, Self

import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from textprep.config.inputs import ParsingSettings
from textprep.config.jobs import BuildJob
from textprep.dataset.breakdown import CutOff
from textprep.engine.cache import StoredTable, read_table, reporting_all_misses
from textprep.engine.context import Context
from textprep.errors import in_source
from textprep.hashing import key_of, key_of_all
from textprep.passes.encoder import Encoder, StoreDocuments
from textprep.passes.fields import SELECTION, Lengths
from textprep.passes.input_warnings import UnitNotes, check_input, distinct_notes
from textprep.passes.reading import FileSet, read_files, read_stored
from textprep.passes.rejections import list_rejections
from textprep.passes.sources import Corpus, Source
from textprep.passes.unit_task import UnitWork
from textprep.readers.unit_reader import StepNotes, add_notes
from textprep.selection import VERSION
from textprep.selection.blocks import COMPARED, FOUND, CorpusBlock, DropList, LineEdits
from textprep.selection.filters import (
    LENGTHS,
    AlreadyAppended,
    Filter,
    compute_values,
    filter_blocks,
    length_limit,
)
from textprep.selection.measures import AnyMeasure, Column, Computed
from textprep.selection.old_documents import OldDataset, OldHashes
from textprep.selection.ranking import LENGTH
from textprep.sequences import LazyList, SpilledList
from textprep.steps.base import CorpusStep, Review, Step, masks_of
from textprep.steps.domains import need_domains
from textprep.steps.plan import Pass, cut_into_passes

MOST_UNITS_SAMPLED = 16


class SourceRun:
    """A source on its way through its passes."""

    def __init__(self, ctx: Context, source: Source[Any], encoder: Encoder) -> None:
        self.source, self.encoder, self.cache = source, encoder, ctx.cache
        parsing, reading = source.job.section(ParsingSettings), source.reading
        self.lengths: dict[str, Lengths] = {}  # by the slot of the step that needs them
        passes = self._cut_into_passes(parsing)
        last = list(passes[-1].steps) if encoder.counts_tokens else []
        for step in source.steps:
            if isinstance(step, CorpusStep) and step.reads_lengths:
                if step not in last or any(later.edits for later in last[last.index(step) :]):
                    self.lengths[step.slot] = Lengths(encoder, step)
        passes = self._cut_into_passes(parsing) if self.lengths else passes
        # People share the output folder. Nothing that a step masks may stay in its cache.
        masks = masks_of(source.steps) if ctx.cache.root.startswith(f"{ctx.output}/") else ()
        encoders = [*[StoreDocuments(parsing, masks)] * (len(passes) - 1), encoder]
        self.works = [
            UnitWork(ctx, reading, *pair, bool(masks))
            for pair in zip(passes, encoders, strict=True)
        ]
        self.file_sets = [
            FileSet(source.name or split, split, files, reading)
            for split, files in source.files.items()
        ]
        # For each pass so far: its blocks with their drop lists, and the filters that made those.
        self.blocks: list[Sequence[CorpusBlock]] = []
        self.filters: list[list[Filter]] = []

    def _cut_into_passes(self, parsing: ParsingSettings) -> list[Pass]:
        source, encoder = self.source, self.encoder
        steps = list(source.fields.with_hidden_steps(self.lengths))
        notes_domains = need_domains(source.steps) and not encoder.sums_documents
        passes = cut_into_passes(parsing, steps, notes_domains, encoder.needs_records)
        if encoder.sums_documents and any(step.filters() for step in passes[-1].batch_steps):
            passes.append(Pass(parsing, []))  # it could not take a document out afterwards
        return passes

    def agenda(self, old: OldDataset | None) -> Iterator[Pass | Filter | Step]:
        """What happens to it, in order. Ask for each only when the one before is done."""
        resumed, put_off = old.last_records if old else {}, list[Filter]()
        for work, following in zip_longest(self.works, self.works[1:]):
            yield work.plan
            yield from put_off
            steps = [step for step in work.plan.batch_steps if step in self.source.steps]
            is_last, put_off = following is None, []
            if resumed and (steps or is_last):
                yield AlreadyAppended(last_records=resumed)
                resumed = {}
            # Lengths are judged before a dedup at the end, so that the copy which stays fits them.
            at_end = list(takewhile(lambda step: isinstance(step, CorpusStep), reversed(steps)))
            for step in steps[: len(steps) - len(at_end)]:
                if isinstance(step, CorpusStep):
                    yield step
                elif not step.is_late:
                    yield from step.filters()
                else:
                    yield step
                    # If the next pass is only there to write the score, a new limit spares it.
                    writes_it = following and following.encoder.needs_records
                    may_wait = step is steps[-1] and writes_it and not following.plan.record_steps
                    put_off = list(step.filters()) if may_wait else []
                    yield from () if may_wait else step.filters()
            if is_last:
                yield from self.encoder.filters(any(s.empty_documents for s in self.file_sets))
            yield from (step for step in reversed(at_end) if isinstance(step, CorpusStep))

    def values_for(self, step: CorpusStep) -> dict[str, Computed]:
        """The columns that it finds as its blocks' `values`."""
        columns = dict[str, Computed](self.source.fields.expressions.get(step.slot, {}))
        if step.reads_lengths:
            lengths = self.lengths.get(step.slot)
            columns[LENGTH] = Column(lengths.slot if lengths else LENGTHS, "length")
        return columns

    @property
    def late_fields(self) -> dict[str, AnyMeasure]:
        """Those of the latest pass."""
        steps = (step for step in self.works[len(self.blocks) - 1].plan.steps if step.is_late)
        return {name: field for step in steps for name, field in step.made_fields.items()}

    def list_rejections(self) -> list[bytes]:
        """Of the passes so far. Fails if there are too many."""
        return list_rejections(self.cache, self.source, self.file_sets, self.blocks)

    def early_drops(self) -> dict[str, int]:
        """How many documents went for each reason, before the last pass has encoded them."""
        reasons = Counter[str]()
        for file_set in self.file_sets:
            reasons.update(file_set.dropped)
        for block in chain.from_iterable(self.blocks[:-1]):
            for dropped in block.drop_lists:
                reasons[dropped.reason] += dropped.size.documents
        return dict(sorted(reasons.items()))


class KeptByDedup(NamedTuple):
    """The blocks as a dedup in the midst of the steps has left them. An append needs those."""

    label: str
    blocks: Sequence[CorpusBlock]


class Verdict(Struct, array_like=True):
    """What a corpus step has decided for one block."""

    drop_lists: tuple[DropList, ...]
    line_edits: LineEdits | None
    found: StoredTable | None

    def apply_to(self, block: CorpusBlock, step: CorpusStep) -> CorpusBlock:
        measures = block.measures | ({step.found_slot: [self.found]} if self.found else {})
        block = block.with_drops(self.drop_lists)
        return replace(block, line_edits=self.line_edits or block.line_edits, measures=measures)


class CorpusRun:
    """A corpus on its way through its steps. `encoder_for` gives each source's encoder."""

    def __init__(
        self, ctx: Context, corpus: Corpus[Any], encoder_for: Callable[[Source[Any]], Encoder]
    ) -> None:
        if corpus.listing.unwritten:
            from textprep.passes.ray_input import write_ray_datasets  # slow to import

            write_ray_datasets(ctx, corpus)
        self.ctx, self.corpus = ctx, corpus
        self.sources = [SourceRun(ctx, source, encoder_for(source)) for source in corpus.sources]
        self.file_sets = [file_set for source in self.sources for file_set in source.file_sets]
        self.kept_by_dedups: list[KeptByDedup] = []
        self.passed_over: dict[str, str] = {}  # members of archives
        ctx.executor.libraries += [library for step in corpus.steps for library in step.libraries]

    def run_steps(self, old: OldDataset | None = None) -> None:
        """`old` is the dataset that an append adds to. Sources that can go on share a stage."""
        self.ctx.stop_if_strict()
        self.check_before_work()
        agendas = {source: source.agenda(old) for source in self.sources}
        due = {source: next(agenda, None) for source, agenda in agendas.items()}
        while any(entry is not None for entry in due.values()):
            filters = {source: list[Filter]() for source in self.sources}
            for source in self.sources:
                while isinstance(entry := due[source], Filter):
                    filters[source].append(entry)
                    due[source] = next(agendas[source], None)
            self._filter(filters)

            if going := [source for source in self.sources if isinstance(due[source], Pass)]:
                self._read(going)
            elif going := [source for source in self.sources if _is_scorer(due[source])]:
                for source in going:
                    self._score(source, due[source])
            else:
                for step in (entry for entry in due.values() if isinstance(entry, CorpusStep)):
                    sharing = [source for source in self.sources if step in source.source.steps]
                    if all(due[source] is step for source in sharing):
                        self._judge_together(step, going := sharing, old)
                        break
            due |= {source: next(agendas[source], None) for source in going}

        for source in self.sources:
            if columns := source.source.fields.expressions.get(SELECTION):
                by_source = {source.source.number: columns}
                source.blocks[-1] = compute_values(self.ctx, source.blocks[-1], by_source, "train")

    def check_before_work(self) -> None:
        """What only the input or the workers can show to be wrong."""
        for source in self.sources:
            with in_source(source.source.name):
                for file_set in source.file_sets:
                    fields, reading = source.source.fields, source.source.reading
                    fields.check_first_records(self.ctx, file_set.planned, reading, file_set.split)
        if any(step.gpus for step in self.corpus.steps) and not self.ctx.job.dry_run:
            self.ctx.executor.count_gpus()

    def _read(self, sources: list[SourceRun]) -> None:
        ctx, works = self.ctx, [source.works[len(source.blocks)] for source in sources]
        file_sets = [(n, s) for n, source in enumerate(sources) for s in source.file_sets]
        if sources[0].blocks:
            blocks = [iter(source.blocks[-1]) for source in sources]
            read_stored(ctx, works, file_sets, blocks, [source.late_fields for source in sources])
        else:
            read_files(ctx, works, file_sets)
            self.check_input(
                distinct_notes(
                    UnitNotes(work, file_set.name, done.unit, done.encoded.tally)
                    for work, file_set in file_sets
                    for done in file_set.units
                )
            )
        for source, work in zip(sources, works, strict=True):
            earlier = iter(source.blocks[-1]) if source.blocks else None
            number, slots = source.source.number, source.source.fields.slots
            of_sets = (file_set.blocks(number, earlier, slots) for file_set in source.file_sets)
            source.blocks.append(SpilledList(CorpusBlock, chain(*of_sets)))
            source.filters.append([])
            self._review(source, work.plan)
        ctx.stop_if_strict()

    def _score(self, source: SourceRun, step: Any) -> None:
        from textprep.passes.scoring import score_kept  # only some jobs need it

        work = source.works[len(source.blocks) - 1]
        source.blocks[-1] = score_kept(self.ctx, step, work, source.file_sets, source.blocks[-1])

    def check_input(self, notes: list[UnitNotes]) -> None:
        warnings, self.passed_over = check_input(notes, [s.job for s in self.corpus.sources])
        self.ctx.warnings += warnings

    def _review(self, source: SourceRun, plan: Pass) -> None:
        notes: StepNotes = {}
        for done in chain.from_iterable(s.units for s in source.file_sets) if plan.steps else ():
            for found in (
                done.encoded.tally.step_notes,
                *(m.notes for m in done.measures.values()),
            ):
                add_notes(notes, found)
        for step in plan.steps:
            sample = partial(self._sample, source, step)
            review = Review(source.source.name, not self.ctx.job.limit, notes, sample)
            self.ctx.warnings += step.review(source.source.steps, review)

    def _sample(self, source: SourceRun, step: Step) -> list[pa.Table]:
        """For each split, measures from all over it."""
        samples = []
        for units in (file_set.units for file_set in source.file_sets):
            chosen = (units[n] for n in range(0, len(units), len(units) // MOST_UNITS_SAMPLED + 1))
            if tables := [
                table for done in chosen for table in done.measures[step.slot].tables[:1]
            ]:
                with reporting_all_misses(tables):
                    samples.append(pa.concat_tables(read_table(self.ctx.cache, t) for t in tables))
        return samples

    def _filter(self, filters: dict[SourceRun, list[Filter]]) -> None:
        if sources := [source for source in filters if filters[source]]:
            by_number = {source.source.number: filters[source] for source in sources}
            judged = filter_blocks(self.ctx, "Filtering", _blocks_of(sources), by_number)
            _hand_back(sources, iter(judged))
            for source in sources:
                source.filters[-1] += filters[source]

    def _judge_together(
        self, step: CorpusStep, sources: list[SourceRun], old: OldDataset | None
    ) -> None:
        for source in sources:
            if source.source.job.on_error == "skip":
                source.list_rejections()  # so that a refusal comes before a long search
        ctx, blocks = self.ctx, _blocks_of(sources)
        label, hashes = sources[0].source.prefix + step.slot, OldHashes()
        if old and step is self.corpus.final_dedup:
            hashes = old.hashes
        elif old:
            hashes = old.hashes_of(label)
        compared = blocks
        if step.expressions or step.reads_lengths:
            columns = {source.source.number: source.values_for(step) for source in sources}
            compared = compute_values(ctx, blocks, columns)
        compared = as_compared(compared, step)
        whole = key_of_all(block.seen_by_filters for block in compared)
        # A dedup may leave its copies to the next step, which its settings do not show.
        rules = step.recorded, step.finds_copies, step.reason, step.slot, step.filters()
        key = key_of(VERSION, rules, hashes, whole)

        # The memo has a verdict on each block. They hold only together, for all blocks.
        verdicts = SpilledList(Verdict)
        while (known := ctx.recall(key_of(key, len(verdicts)), Verdict)) is not None:
            verdicts.append(known)
        if len(verdicts) < len(blocks) or step.caches_itself:
            pairs = zip(blocks, step.judge(ctx, compared, hashes), strict=True)
            for number, (before, after) in enumerate(pairs):
                new_lists = after.drop_lists[len(before.drop_lists) :]
                verdict = Verdict(new_lists, after.line_edits, after.findings.get(FOUND))
                verdicts[number] = verdict
                ctx.remember(None if step.caches_itself else key_of(key, number), verdict)

        _hand_back(sources, map(Verdict.apply_to, verdicts, blocks, repeat(step)))
        for source in sources:
            source.filters[-1] += step.filters()
        if step.finds_copies and step is not self.corpus.final_dedup:
            self.kept_by_dedups.append(KeptByDedup(label, as_compared(_blocks_of(sources), step)))

    def list_cut_offs(self) -> list[CutOff]:
        first, found = self.corpus.sources[0], list[CutOff]()
        for source in self.corpus.sources:
            for step in (step for step in source.steps if isinstance(step, CorpusStep)):
                if step not in source.job_steps or source is first:
                    found += step.list_cut_offs(None if step in source.job_steps else source.name)
        return found

    def for_phase(self, job: BuildJob) -> Self:
        """The finished run as a phase sees it, without the documents that its rows cannot hold."""
        run = copy(self)
        run.ctx = self.ctx.open_phase(job.phases[-1].name)
        run.corpus, run.sources = copy(self.corpus), list(map(copy, self.sources))
        run.corpus.job, limits = job, dict[SourceRun, list[Filter]]()
        for source, seen in zip(run.sources, job.as_sources_see_it, strict=True):
            source.blocks, source.filters = list(source.blocks), list(map(list, source.filters))
            limits[source] = (
                [] if seen.most_tokens is None else [length_limit("max", seen.most_tokens)]
            )
        run._filter(limits)
        return run

    def add_up_counts(self) -> Counter[str]:
        """Those that the last passes' encoders have noted. It walks through every unit."""
        units = chain.from_iterable(file_set.units for file_set in self.file_sets)
        return sum((Counter(done.encoded.notes.counts) for done in units), Counter[str]())

    @property
    def blocks(self) -> Sequence[CorpusBlock]:
        """Those of the last passes, in corpus order."""
        return _blocks_of(self.sources)


def _is_scorer(entry: object) -> bool:
    return isinstance(entry, Step) and not isinstance(entry, CorpusStep)


def as_compared(blocks: Sequence[CorpusBlock], step: Step | None) -> Sequence[CorpusBlock]:
    """The blocks as a corpus step gets them."""

    def compared(block: CorpusBlock) -> CorpusBlock:
        tables = block.measures.get(step.slot) if step else None
        return replace(block, measures={} if tables is None else {COMPARED: tables})

    return LazyList(compared, blocks)


def _blocks_of(sources: list[SourceRun]) -> Sequence[CorpusBlock]:
    if len(sources) == 1:
        return sources[0].blocks[-1]
    return SpilledList(CorpusBlock, chain.from_iterable(source.blocks[-1] for source in sources))


def _hand_back(sources: list[SourceRun], blocks: Iterator[CorpusBlock]) -> None:
    """The reverse of `_blocks_of`."""
    for source in sources:
        source.blocks[-1] = SpilledList(CorpusBlock, islice(blocks, len(source.blocks[-1])))
