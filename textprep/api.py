"""The jobs as Python functions. Their keywords are the commands' flags, with underscores."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from textprep import storage
from textprep.config.evaluation import EvalSamplesJob
from textprep.config.jobs import BuildJob, Job, TrainBpeJob, TrainWordsJob
from textprep.config.loading import load_job
from textprep.execution.progress import Progress
from textprep.pipeline.runner import run

if TYPE_CHECKING:
    from datasets import Dataset, DatasetDict

    from textprep.pipeline.summary import BuildSummary, SamplesSummary, TrainSummary

Path: TypeAlias = str | os.PathLike[str]
Inputs: TypeAlias = "Path | Sequence[Path] | Dataset | DatasetDict | None"


def _run(
    kind: type[Job], inputs: Inputs, output: Path | None, progress: bool, settings: dict[str, Any]
) -> Any:
    job = load_job(kind, inputs, settings if output is None else settings | {"output": output})
    if not progress:
        return run(job, Progress())
    from textprep.cli.terminal import shown_progress

    with shown_progress() as shown:
        return run(job, shown)


def build(
    inputs: Inputs = None, output: Path | None = None, *, progress: bool = False, **settings: Any
) -> "BuildSummary":
    """Build or refresh a dataset. `inputs` is files, folders, globs or URLs, or a job file.

    >>> build("corpus/", "out/", tokenizer="gpt2", pack="best-fit", seq_len=2048)
    """
    summary: BuildSummary = _run(BuildJob, inputs, output, progress, settings)
    return summary


def train_bpe(
    inputs: Inputs = None, output: Path | None = None, *, progress: bool = False, **settings: Any
) -> "TrainSummary":
    """Train a byte-level BPE tokenizer into the folder `output`. `BPETokenizer.load` opens it.

    >>> train_bpe("corpus/", "tokenizer/", vocab_size=32_000)
    """
    summary: TrainSummary = _run(TrainBpeJob, inputs, output, progress, settings)
    return summary


def train_words(
    inputs: Inputs = None, output: Path | None = None, *, progress: bool = False, **settings: Any
) -> "TrainSummary":
    """Build a word tokenizer into the folder `output`. `WordTokenizer.load` opens it."""
    summary: TrainSummary = _run(TrainWordsJob, inputs, output, progress, settings)
    return summary


def eval_samples(
    kind: str,
    inputs: Inputs = None,
    output: Path | None = None,
    *,
    progress: bool = False,
    **settings: Any,
) -> "SamplesSummary":
    """Write "generation", "multiple-choice" or "language-model" samples as Parquet shards."""
    summary: SamplesSummary = _run(
        EvalSamplesJob, inputs, output, progress, settings | {"kind": kind}
    )
    return summary


def verify(dataset: Path) -> None:
    """Raise `TextprepError`, naming all that is wrong, unless the dataset is whole."""
    from textprep.dataset.verify import verify

    folder = storage.absolute(dataset)
    verify(folder).raise_if_damaged(folder)
