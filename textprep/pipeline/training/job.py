"""What training any tokenizer comes to: plan, count, learn, save."""

from collections.abc import Callable
from typing import Any

from textprep.config.jobs import Job
from textprep.execution.progress import Timed
from textprep.pipeline import accounting
from textprep.pipeline.forecast import forecast
from textprep.pipeline.plan import list_corpus, plan_units
from textprep.pipeline.reading import ReadingStage
from textprep.pipeline.summary import Changes, TrainSummary
from textprep.pipeline.training.folder import previous_manifest, save_tokenizer
from textprep.pipeline.training.piece_counts import Counting
from textprep.pipeline.workspace import Workspace, workspace


def train(
    job: Job,
    progress: Timed,
    counting: Counting,
    learn: Callable[[Workspace, ReadingStage, TrainSummary], dict[str, bytes]],
    settings: dict[str, Any],
) -> TrainSummary:
    """`learn` returns the tokenizer's files. `settings` are recorded with them."""
    listing = list_corpus(job)
    with workspace(job, "tokenizer", progress) as space:
        stage = ReadingStage(counting, plan_units(listing.files, job), job.limit, space.memo)
        summary = TrainSummary.of(job, listing, space.warnings)
        previous = previous_manifest(space)
        if job.dry_run:
            summary.units_counted = forecast([stage], previous.inputs, space.executor, summary)
            return summary
        stage.run(space.executor, space.progress)
        summary.changes = Changes.between(previous.inputs, accounting.inputs_of(stage))
        rejections = space.repairing(lambda: accounting.rejection_lines(stage), stage)
        files = learn(space, stage, summary)
        save_tokenizer(job, space, stage, previous, files, settings, rejections, summary)
        summary.units_counted = len(stage.made)
        summary.units_reused = len(stage.segments) - len(stage.made)
        space.record(summary)
    return summary
