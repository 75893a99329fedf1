"""Runs any job: the steps that all of them share, in order."""

from collections import Counter
from pkgutil import resolve_name
from typing import Any

from textprep import storage
from textprep.config.evaluation import EvalSamplesJob
from textprep.config.jobs import BuildJob, Job, TrainBpeJob, TrainWordsJob
from textprep.config.records import CurateJob
from textprep.dataset.run_records import record_failure, record_success
from textprep.engine.cache.gc import note_cache
from textprep.engine.progress import Progress, Timed
from textprep.engine.workspace import Workspace, workspace
from textprep.errors import DataError, UsageError, strict_refusal
from textprep.pipeline.accounting import account_of, inputs_of
from textprep.pipeline.curation_review import review_curation
from textprep.pipeline.forecast import forecast
from textprep.pipeline.input_warnings import Read, distinct, input_warnings, passed_over_members
from textprep.pipeline.quality_guard import check_quality_fits
from textprep.pipeline.reading import ReadingStage
from textprep.pipeline.recipe import Recipe
from textprep.pipeline.summary import Summary

# By name, so that a job imports only its own stages.
RECIPES: dict[type[Job], str] = {
    BuildJob: "textprep.pipeline.building.recipe:Build",
    CurateJob: "textprep.pipeline.curating.recipe:Curate",
    EvalSamplesJob: "textprep.pipeline.samples.recipe:EvalSamples",
    TrainBpeJob: "textprep.pipeline.training.bpe:TrainBpe",
    TrainWordsJob: "textprep.pipeline.training.words:TrainWords",
}
APPEND = "textprep.pipeline.appending.recipe:Append"


def run(job: Job, progress: Progress) -> Any:
    """Returns the job's own kind of `Summary`."""
    try:
        return _run(job, Timed(progress))
    except (Exception, KeyboardInterrupt, SystemExit) as error:
        if not job.dry_run:
            record_failure(storage.absolute(job.output), error)
        raise


def _run(job: Job, timed: Timed) -> Summary:
    is_append = isinstance(job, BuildJob) and job.append
    recipe: Recipe[Any] = resolve_name(APPEND if is_append else RECIPES[type(job)])(job)
    summary = recipe.summary
    with workspace(job, recipe.holds, timed) as space:
        summary.warnings = space.warnings
        if not job.dry_run:
            note_cache(space.output, space.cache.root)
        space.warnings += recipe.listing.warnings
        inputs_before = recipe.open_output(space)
        if recipe.listing.unwritten:
            from textprep.pipeline.ray_input.writing import write_unwritten  # slow to import

            write_unwritten(space, job, recipe.listing)
            summary.count_files(recipe.listing)
        reading = ReadingStage(space, recipe.file_sets(space), job.limit)
        check_quality_fits(job, reading)
        _stop_if_strict(job, space)  # the sooner, the less work is in vain
        if job.dry_run:
            expected = forecast(reading, inputs_before)
            summary.changes = recipe.changes(inputs_before, expected.inputs)
            summary.count_units(expected.units_to_make, expected.units_reused)
            summary.units_measured = expected.units_to_measure
            summary.executor = expected.executor
            _report_on_input(job, recipe, expected.reads)
            space.warnings += review_curation(job, reading, expected.reads)
            _stop_if_strict(job, space)
            return summary

        recipe.read(space, reading)
        summary.changes = recipe.changes(inputs_before, inputs_of(reading))
        reads = distinct(
            Read(one.task.file_set, one.unit, one.receipt.tally) for one in reading.units
        )
        _report_on_input(job, recipe, reads)
        space.warnings += review_curation(job, reading, reads)
        check_quality_fits(job, reading)
        _stop_if_strict(job, space)
        try:
            made = reading.repairing(lambda: recipe.make(space, reading, account_of(reading)))
            recipe.review(space, made)
            _stop_if_strict(job, space)
        except (DataError, UsageError):
            recipe.discard(space)
            raise

        timed.lap("Committing")
        recipe.commit(space, reading, made)
        are_new = Counter(unit.is_new for unit in reading.units)
        summary.count_units(are_new[True], are_new[False])
        summary.units_measured = sum(unit.is_measured_anew for unit in reading.units)
        _finish(space, summary, timed)
    return summary


def _report_on_input(job: Job, recipe: Recipe[Any], reads: list[Read]) -> None:
    recipe.summary.warnings += input_warnings(job, reads)
    recipe.summary.passed_over |= passed_over_members(reads)


def _stop_if_strict(job: Job, space: Workspace) -> None:
    if job.strict and space.warnings:
        raise strict_refusal("committed", space.warnings)


def _finish(space: Workspace, summary: Summary, timed: Timed) -> None:
    timed.lap("")
    summary.stage_seconds = timed.seconds
    summary.seconds = round(sum(timed.seconds.values()), 2)
    summary.executor = space.executor.name
    space.memo.compact()
    space.clear_scratch()
    record_success(space.output, summary)
