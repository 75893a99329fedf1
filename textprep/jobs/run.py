"""What surrounds every job: its context, the repair of the cache, and the record of the run."""

from collections.abc import Callable
from typing import Any

from textprep import storage
from textprep.config.evaluation import EvalSamplesJob
from textprep.config.jobs import BuildJob, CurateJob, Job, TrainBpeJob
from textprep.dataset.run_records import record_failure, record_success
from textprep.engine.context import Context
from textprep.engine.progress import Progress, Timed
from textprep.jobs.summary import Summary


def function_for(job: Job) -> Callable[[Any, Context], Summary]:
    """Each is imported only now, since some are slow to import."""
    match job:
        case BuildJob():
            from textprep.jobs.build import build

            return build
        case CurateJob():
            from textprep.jobs.curate import curate

            return curate
        case EvalSamplesJob():
            from textprep.jobs.eval_samples import eval_samples

            return eval_samples
    from textprep.jobs.train import train_bpe, train_words

    return train_bpe if isinstance(job, TrainBpeJob) else train_words


def run_job(job: Job, progress: Progress) -> Any:
    """Returns the job's own kind of `Summary`."""
    function, timed = function_for(job), Timed(progress)
    try:
        with Context(job, timed) as ctx:
            summary = ctx.run_with_repair(lambda: function(job, ctx))
            summary.warnings = list(dict.fromkeys(ctx.warnings))
            if not job.dry_run:
                timed.lap("")
                summary.stage_seconds = timed.seconds
                summary.seconds = round(sum(timed.seconds.values()), 2)
                summary.executor = ctx.executor.name
                ctx.tidy()
                record_success(ctx.output, summary)
        return summary
    except (Exception, KeyboardInterrupt, SystemExit) as error:
        if not job.dry_run:
            record_failure(storage.absolute(job.output), error)
        raise
