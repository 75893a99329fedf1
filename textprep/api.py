"""The jobs as Python functions. Their keywords are the commands' flags, with underscores."""

import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, Unpack

from textprep import storage
from textprep.config.evaluation import EvalSamplesJob
from textprep.config.jobs import BuildJob, CurateJob, Job, TrainBpeJob, TrainWordsJob
from textprep.config.keywords import (
    BuildKeywords,
    CurateKeywords,
    EvalSamplesKeywords,
    Path,
    TrainBpeKeywords,
    TrainWordsKeywords,
)
from textprep.config.loading import load_job
from textprep.config.python_wording import naming_keywords, with_keywords
from textprep.engine.progress import Progress
from textprep.jobs.run import run_job
from textprep.jobs.summary import BuildSummary, CurateSummary, SamplesSummary, TrainSummary

if TYPE_CHECKING:
    import pyarrow as pa
    from datasets import Dataset, DatasetDict
    from ray.data import Dataset as RayDataset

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


@naming_keywords()
def _run(
    kind: type[Job],
    inputs: Inputs,
    output: Path | None,
    progress: bool,
    settings: Mapping[str, object],
) -> Any:
    job = load_job(kind, inputs, settings if output is None else {**settings, "output": output})
    if progress:
        from textprep.cli.terminal import show_progress

        with show_progress() as shown:
            summary = run_job(job, shown)
    else:
        summary = run_job(job, Progress())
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
