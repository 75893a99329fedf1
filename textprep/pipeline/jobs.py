"""Runs any job. Its stages are imported only now, so that `--help` stays quick."""

from importlib import import_module
from typing import Any

from textprep.config.evaluation import EvalSamplesJob
from textprep.config.jobs import BuildJob, Job, TrainBpeJob, TrainWordsJob
from textprep.execution.progress import Progress, Timed

# Each is a module with `run(job, progress)`, which returns a summary.
RUNNERS: dict[type[Job], str] = {
    BuildJob: "building.job",
    TrainBpeJob: "training.bpe",
    TrainWordsJob: "training.words",
    EvalSamplesJob: "samples.job",
}


def run(job: Job, progress: Progress) -> Any:
    timed = Timed(progress)
    return import_module(f"{__package__}.{RUNNERS[type(job)]}").run(job, timed)
