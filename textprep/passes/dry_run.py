"""`--dry-run`: what a run would find and reuse. It writes nothing.

It hashes what a run would, and tries the reading settings on the first records of a few files.
"""

import posixpath
from dataclasses import dataclass, field

from msgspec.structs import replace

from textprep import storage
from textprep.dataset.manifest import Input
from textprep.engine.cache import KEPT
from textprep.engine.context import Context
from textprep.errors import UsageError
from textprep.passes.accounting import as_inputs
from textprep.passes.input_warnings import UnitNotes
from textprep.passes.reading import FileSet, first_tasks, next_task, reading_stage
from textprep.passes.run import CorpusRun, SourceRun
from textprep.passes.unit_task import UnitResult, UnitTask, UnitWork
from textprep.readers.unit_reader import StepNotes, UnitReader, add_notes
from textprep.readers.units import FileRange, Unit
from textprep.steps.base import Review
from textprep.steps.stored import StoredBlock

MOST_FILES_TRIED, RECORDS_TRIED = 8, 100


@dataclass
class DryRun:
    inputs: list[Input] = field(default_factory=list)
    units_to_make: int = 0
    units_to_measure: int = 0
    units_reused: int = 0
    executor: str = "inline"


def rehearse_run(run: CorpusRun, has_old_inputs: bool, has_new_settings: bool) -> DryRun:
    ctx, dry_run = run.ctx, DryRun()
    ctx.stop_if_strict()
    run.check_before_work()
    # With no earlier version to compare and no cache to look in, hashes would tell nothing.
    may_hash = has_old_inputs or storage.status(ctx.cache.path(KEPT)) is not None
    works = [source.works[0] for source in run.sources]
    hashed, reads, due = [], list[UnitNotes](), list[UnitTask]()
    for number, source in enumerate(run.sources):
        firsts: list[tuple[UnitTask, UnitResult | None]] = []
        for file_set in source.file_sets:
            left, unread = ctx.job.limit, []
            for task in first_tasks(ctx, works, number, file_set):
                task = replace(task, limit=left)
                known, hashes = _look_up(ctx, works, task, may_hash)
                hashed.append((task.unit, hashes))
                firsts.append((task, known))
                if not known:
                    unread.append(task)
                    continue
                reads.append(UnitNotes(number, file_set.name, task.unit, known.encoded.tally))
                if left and not (left := left - known.encoded.tally.records):
                    break
            reads += _try_first_records(ctx, source, file_set, unread)

        is_unchanged = all(known for _, known in firsts) and not has_new_settings
        for task, known in firsts:
            is_encoded, is_measured = _follow(ctx, source.works, task, known, is_unchanged)
            dry_run.units_to_make += not is_encoded
            dry_run.units_to_measure += not is_measured
            dry_run.units_reused += is_encoded
            due += [] if is_encoded and is_measured else [task]

    dry_run.inputs = as_inputs(hashed)
    last_works = [source.works[-1] for source in run.sources]
    seconds = [reading_stage(some, due).estimate_seconds(ctx, []) for some in (works, last_works)]
    dry_run.executor = ctx.executor.choose(max(seconds, key=sum))
    run.check_input(reads)
    for number, source in enumerate(run.sources):
        _review_steps(ctx, source, [read for read in reads if read.source == number])
    ctx.stop_if_strict()
    return dry_run


def _look_up(
    ctx: Context, works: list[UnitWork], task: UnitTask, may_hash: bool
) -> tuple[UnitResult | None, list[str]]:
    """What is known of the unit, and the hashes of its files."""
    work, known = works[task.work], reading_stage(works, []).recall_parts(ctx, task)
    if may_hash and (not known or work.unmeasured(known.encoded, known.measures)):
        reader = work.open(task)
        encoded, measures = work.find_cached(reader)
        hashes = [] if task.stored_key else [file.content_hash for file in reader.files]
        return UnitResult(encoded, measures) if encoded else None, hashes
    return known, known.encoded.hashes if known else [""] * len(task.unit.ranges)


def _follow(
    ctx: Context,
    works: list[UnitWork],
    task: UnitTask,
    known: UnitResult | None,
    is_unchanged: bool,
) -> tuple[bool, bool]:
    """Whether the cache has the unit's blocks of the last pass, and its measures of all."""
    is_measured = True
    for number, work in enumerate(works):
        if not known:
            return False, is_measured and not any(later.measure_keys for later in works[number:])
        is_measured &= not work.unmeasured(known.encoded, known.measures)
        if work is works[-1]:
            break
        if any(step.filters() for step in work.plan.batch_steps):
            # What the next pass gets depends on their verdicts, which a dry run does not reach.
            return is_unchanged, is_measured
        stored = [StoredBlock(block) for block in known.encoded.blocks]
        task = next_task(number + 1, task.unit, known.encoded, stored, task.lines_before)
        known, _ = _look_up(ctx, works, task, may_hash=True)
    return True, is_measured


def _try_first_records(
    ctx: Context, source: SourceRun, file_set: FileSet, due: list[UnitTask]
) -> list[UnitNotes]:
    """Raises what a run would raise at once. One file of each suffix stands for the others."""
    examples: dict[str, FileRange] = {}
    for task in due:
        for file_range in task.unit.ranges:
            if not file_range.start:
                examples.setdefault(posixpath.splitext(file_range.file.name)[1], file_range)
        if task.limit:  # a run might never reach the files that follow
            examples = dict(list(examples.items())[:1])
            break
    work, reads = source.works[0], []
    # A later step's function may be what gives the records a text.
    needs_texts = not any(later.plan.record_steps for later in source.works[1:])

    def try_on(reader: UnitReader) -> None:
        batches = work.plan.read(reader, work.encoder.reads_records, needs_texts)
        source.encoder.try_on(reader, batches)

    for file_range in list(examples.values())[:MOST_FILES_TRIED]:
        limit = min(due[0].limit or RECORDS_TRIED, RECORDS_TRIED)
        reader = UnitReader(Unit([file_range]), work.reading, limit)
        reader.attempt(try_on)
        reads.append(UnitNotes(source.source.number, file_set.name, reader.unit, reader.tally))
        if reader.rejections and reader.tally.records == reader.tally.rejected_records:
            place = reader.files[0].place((first := reader.rejections[0]).record)
            ctx.warnings.append(f"No record was read at the start of {place}: {first.reason}.")
    return reads


def _review_steps(ctx: Context, source: SourceRun, reads: list[UnitNotes]) -> None:
    notes: StepNotes = {}
    for read in reads:
        add_notes(notes, read.tally.step_notes)
    for step in (steps := source.source.steps):
        try:
            ctx.warnings += step.review(steps, Review(source.source.name, False, notes, list))
        except UsageError as warning:  # a few records prove nothing
            ctx.warnings.append(str(warning))
