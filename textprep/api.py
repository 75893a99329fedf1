"""The jobs as Python functions. Their keywords are the commands' flags, with underscores."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, TypeAlias

from textprep import storage
from textprep.config.evaluation import EvalSamplesJob
from textprep.config.loading import load_job
from textprep.config.sections import BuildJob, Job, TrainBpeJob
from textprep.pipeline.progress import Progress

if TYPE_CHECKING:
    from datasets import Dataset, DatasetDict

    from textprep.pipeline.eval_samples import SamplesSummary
    from textprep.pipeline.summary import BuildSummary, TrainSummary

Path: TypeAlias = str | os.PathLike[str]
Inputs: TypeAlias = "Path | Sequence[Path] | Dataset | DatasetDict | None"


def _progress(shown: bool) -> AbstractContextManager[Progress]:
    if not shown:
        return nullcontext(Progress())
    from textprep.cli.terminal import shown_progress

    return shown_progress()


def _with_output(output: Path | None, settings: dict[str, Any]) -> dict[str, Any]:
    return settings if output is None else settings | {"output": output}


def build(
    inputs: Inputs = None, output: Path | None = None, *, progress: bool = False, **settings: Any
) -> "BuildSummary":
    """Build or refresh a dataset. `inputs` is files, folders, globs or URLs, or a job file.

    >>> build("corpus/", "out/", tokenizer="gpt2", pack="best-fit", seq_len=2048)
    """
    job = load_job(BuildJob, inputs, _with_output(output, settings))
    from textprep.pipeline.build import build

    with _progress(progress) as shown:
        return build(job, shown)


def train_bpe(
    inputs: Inputs = None, output: Path | None = None, *, progress: bool = False, **settings: Any
) -> "TrainSummary":
    """Train a byte-level BPE tokenizer into the folder `output`. `BPETokenizer.load` opens it.

    >>> train_bpe("corpus/", "tokenizer/", vocab_size=32_000)
    """
    job = load_job(TrainBpeJob, inputs, _with_output(output, settings))
    from textprep.pipeline.train_bpe import train_bpe

    with _progress(progress) as shown:
        return train_bpe(job, shown)


def train_words(
    inputs: Inputs = None, output: Path | None = None, *, progress: bool = False, **settings: Any
) -> "TrainSummary":
    """Build a word tokenizer into the folder `output`. `WordTokenizer.load` opens it."""
    job = load_job(Job, inputs, _with_output(output, settings))
    from textprep.pipeline.train_words import train_words

    with _progress(progress) as shown:
        return train_words(job, shown)


def eval_samples(
    kind: str,
    inputs: Inputs = None,
    output: Path | None = None,
    *,
    progress: bool = False,
    **settings: Any,
) -> "SamplesSummary":
    """Write "generation", "multiple-choice" or "language-model" samples as Parquet shards."""
    job = load_job(EvalSamplesJob, inputs, _with_output(output, settings | {"kind": kind}))
    from textprep.pipeline.eval_samples import eval_samples

    with _progress(progress) as shown:
        return eval_samples(job, shown)


def verify(dataset: Path) -> None:
    """Raise `TextprepError`, naming all that is wrong, unless the dataset is whole."""
    from textprep.shards.verify import verify

    folder = storage.absolute(dataset)
    verify(folder).raise_if_damaged(folder)
