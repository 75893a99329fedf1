"""A run that ends while one of its tasks has yet to write."""

from functools import partial

import pytest

import textprep
from textprep.dataset.permit import Permits
from textprep.engine.executor import Executor

language_model_samples = partial(
    textprep.eval_samples, "language-model", mask_token=60000, sop_token=60001, generation_length=32
)
# Each job, and the setting that gives it other shards.
JOBS = {
    "build": (textprep.build, "seq_len"),
    "eval-samples": (language_model_samples, "max_seq_length"),
}


class _Ended(BaseException):
    pass


def _run(job, corpus, output, length):
    function, setting = JOBS[job]
    return function(corpus, output, executor="inline", **{setting: length})


def interrupted(job, corpus, output, is_killed=True):
    """Returns that task. A run that is killed has no chance to clean up."""
    honest, tasks = Executor.run_tasks, []

    def run_tasks(self, title, task, shared, items, *rest):
        if title != "Writing":
            return honest(self, title, task, shared, items, *rest)
        tasks.append(partial(task, shared, items[0]))
        raise _Ended

    with pytest.MonkeyPatch.context() as patch, pytest.raises(_Ended):
        patch.setattr(Executor, "run_tasks", run_tasks)
        if is_killed:
            patch.setattr(Permits, "__exit__", lambda *_: None)
        _run(job, corpus, output, 64)
    return tasks[0]


def later_run(job, corpus, output):
    return _run(job, corpus, output, 128)
