"""The jobs as Python functions. Their keywords are the commands' flags, with underscores."""

import inspect
import os
import typing
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, Unpack

from textprep import storage
from textprep.config.evaluation import EvalSamplesJob
from textprep.config.jobs import BuildJob, CompareJob, CurateJob, Job, TrainBpeJob, TrainWordsJob
from textprep.config.keywords import (
    BuildKeywords,
    CompareKeywords,
    CurateKeywords,
    EvalSamplesKeywords,
    Path,
    TrainBpeKeywords,
    TrainWordsKeywords,
)
from textprep.config.loading import load_job
from textprep.config.python_wording import naming_keywords, with_keywords
from textprep.engine.progress import Progress
from textprep.errors import UsageError
from textprep.jobs.run import run_job
from textprep.jobs.summary import BuildSummary, CurateSummary, SamplesSummary, TrainSummary

if TYPE_CHECKING:
    import pyarrow as pa
    from datasets import Dataset, DatasetDict
    from ray.data import Dataset as RayDataset

    from textprep.dataset.versions import VersionSummary
    from textprep.engine.gc import Freed
    from textprep.jobs.compare_tokenizers import Comparison

Inputs: TypeAlias = "Path | Sequence[Path] | Dataset | DatasetDict | RayDataset | None"
Function = TypeVar("Function", bound=Callable[..., Any])


def _showing_settings(kind: type[Job]) -> Callable[[Function], Function]:
    """For `help()` and notebooks, which do not look inside `Unpack`: list every keyword."""

    def with_signature(function: Function) -> Function:
        signature = inspect.signature(function)
        *parameters, settings = signature.parameters.values()
        [keywords] = typing.get_args(settings.annotation)
        for name, annotation in keywords.__annotations__.items():
            default = kind.model_fields[name].default if name in kind.model_fields else None
            parameters.append(
                inspect.Parameter(
                    name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
                )
            )
        # `**settings` stays, so that a wrapper which binds its arguments lets us refuse a typo.
        vars(function)["__signature__"] = signature.replace(parameters=[*parameters, settings])
        return function

    return with_signature


def _showing(progress: bool) -> AbstractContextManager[Progress]:
    if not progress:
        return nullcontext(Progress())
    from textprep.cli.terminal import show_progress

    return show_progress()


@naming_keywords()
def _run(
    kind: type[Job],
    inputs: Inputs,
    output: Path | None,
    progress: bool,
    settings: Mapping[str, object],
) -> Any:
    job = load_job(kind, inputs, settings if output is None else {**settings, "output": output})
    with _showing(progress) as shown:
        summary = run_job(job, shown)
    summary.warnings = list(map(with_keywords, summary.warnings))
    return summary


@_showing_settings(BuildJob)
def build(
    inputs: Inputs = None,
    output: Path | None = None,
    *,
    progress: bool = False,
    **settings: Unpack[BuildKeywords],
) -> BuildSummary:
    """Build or refresh a dataset. `inputs` is files, folders, globs, URLs, a job file or a dataset.

    >>> build("corpus/", "out/", tokenizer="gpt2", pack="best-fit", seq_len=2048)
    """
    summary: BuildSummary = _run(BuildJob, inputs, output, progress, settings)
    summary.engine_note = summary.engine_note and with_keywords(summary.engine_note)
    return summary


@_showing_settings(CurateJob)
def curate(
    inputs: Inputs = None,
    output: Path | None = None,
    *,
    progress: bool = False,
    **settings: Unpack[CurateKeywords],
) -> CurateSummary:
    """Filter and clean as `build` does, and write the records that stay, with no tokenizer.

    >>> curate("corpus/", "kept/", quality="gopher", dedup=True, format="jsonl")
    """
    summary: CurateSummary = _run(CurateJob, inputs, output, progress, settings)
    return summary


@_showing_settings(TrainBpeJob)
def train_bpe(
    inputs: Inputs = None,
    output: Path | None = None,
    *,
    progress: bool = False,
    **settings: Unpack[TrainBpeKeywords],
) -> TrainSummary:
    """Train a byte-level BPE tokenizer into the folder `output`. `BPETokenizer.load` opens it.

    >>> train_bpe("corpus/", "tokenizer/", vocab_size=32_000)
    """
    summary: TrainSummary = _run(TrainBpeJob, inputs, output, progress, settings)
    return summary


@_showing_settings(TrainWordsJob)
def train_words(
    inputs: Inputs = None,
    output: Path | None = None,
    *,
    progress: bool = False,
    **settings: Unpack[TrainWordsKeywords],
) -> TrainSummary:
    """Build a word tokenizer into the folder `output`. `WordTokenizer.load` opens it."""
    summary: TrainSummary = _run(TrainWordsJob, inputs, output, progress, settings)
    return summary


@_showing_settings(EvalSamplesJob)
def eval_samples(
    kind: str,
    inputs: Inputs = None,
    output: Path | None = None,
    *,
    progress: bool = False,
    **settings: Unpack[EvalSamplesKeywords],
) -> SamplesSummary:
    """Write "generation", "multiple-choice" or "language-model" samples as Parquet shards."""
    summary: SamplesSummary = _run(
        EvalSamplesJob, inputs, output, progress, {**settings, "kind": kind}
    )
    return summary


@_showing_settings(CompareJob)
@naming_keywords()
def compare_tokenizers(
    tokenizers: Path | Sequence[Path],
    on: Inputs = None,
    *,
    progress: bool = False,
    **settings: Unpack[CompareKeywords],
) -> "Comparison":
    """Measure tokenizers on the same sample of the text `on`. Nothing is written.

    >>> compare_tokenizers(["tokenizer/", "gpt2"], on="corpus/")
    """
    from textprep.jobs.compare_tokenizers import compare

    names = [tokenizers] if isinstance(tokenizers, str | os.PathLike) else tokenizers
    if not names:
        raise UsageError("No tokenizer is named. Give a list of them.")
    job = load_job(CompareJob, on, settings)
    with _showing(progress) as shown:
        comparison = compare([os.fspath(name) for name in names], job, shown)
    comparison.warnings = list(map(with_keywords, comparison.warnings))
    return comparison


@naming_keywords()
def verify(dataset: Path) -> None:
    """Raise `TextprepError`, naming all that is wrong, unless the dataset is whole."""
    from textprep.dataset.phases import list_datasets
    from textprep.dataset.verify import verify

    for folder in list_datasets(storage.absolute(dataset)):
        if (verdict := verify(folder)).problems:
            raise verdict.failure(folder)


@naming_keywords()
def query(dataset: Path, sql: str) -> "pa.Table":
    """Run DuckDB's SQL on the table `documents`, which has a row for each one that was read.

    >>> query("out/", "select reason, sum(tokens) from documents group by all")
    """
    from textprep.inspection.query import run_query

    with run_query(storage.absolute(dataset), sql) as result:
        return result.read_all()


@naming_keywords()
def versions(dataset: Path) -> "list[VersionSummary]":
    """The versions that a dataset keeps, from the current one back, with their pins."""
    from textprep.dataset.versions import list_versions

    return list_versions(storage.absolute(dataset))


@naming_keywords()
def pin(dataset: Path, name: str, *, version: int | str = 0) -> str:
    """Keep a version through every refresh and `gc`, until `unpin`. Returns its id."""
    from textprep.dataset import retention
    from textprep.dataset.versions import id_of

    return id_of(retention.pin(storage.absolute(dataset), name, str(version)))


@naming_keywords()
def unpin(dataset: Path, name: str) -> None:
    """Remove a pin. The next `gc` frees what only that pin kept."""
    from textprep.dataset import retention

    retention.unpin(storage.absolute(dataset), name)


@naming_keywords()
def gc(dataset: Path, *, keep_current: bool = False, cache_dir: Path | None = None) -> "Freed":
    """Delete older versions and the cache. `keep_current` spares what a refresh needs."""
    from textprep.engine.gc import gc

    cache = None if cache_dir is None else storage.absolute(cache_dir)
    freed = gc(storage.absolute(dataset), cache, keep_current)
    freed.warnings = list(map(with_keywords, freed.warnings))
    return freed
