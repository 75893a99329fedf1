"""The commands that read a corpus."""

from typing import Annotated, Any

import typer

from textprep.cli.app import Inputs, Json, app, print_json
from textprep.cli.options import given, with_settings
from textprep.cli.terminal import say_table, say_warnings, shown_progress
from textprep.config.evaluation import EvalSamplesJob, Kind
from textprep.config.jobs import BuildJob, Job, TrainBpeJob, TrainWordsJob
from textprep.config.loading import load_job
from textprep.config.records import CurateJob


def _run(kind: type[Job], inputs: Inputs, as_json: bool, flags: dict[str, Any]) -> None:
    # Imported only now, so that `--help` stays quick.
    from textprep.cli.tables import rows_of
    from textprep.pipeline.runner import run

    job = load_job(kind, inputs, given(flags))
    with shown_progress() as progress:
        summary = run(job, progress)
    if as_json:
        print_json(summary)
    else:
        say_table(rows_of(summary))
    say_warnings(summary.warnings)


@app.command()
@with_settings(BuildJob)
def build(
    inputs: Inputs = None,
    preset: Annotated[
        str | None, typer.Option(help="wikitext2, openwebtext, dclm or fineweb.", metavar="NAME")
    ] = None,
    mode: Annotated[
        str | None, typer.Option(help="A preset's rows: filter or split.", metavar="NAME")
    ] = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Build or refresh a dataset: text in, packed token shards and a manifest out."""
    _run(BuildJob, inputs, as_json, flags | {"preset": preset, "mode": mode})


@app.command()
@with_settings(CurateJob)
def curate(
    inputs: Inputs = None,
    preset: Annotated[
        str | None, typer.Option(help="A preset of build, such as fineweb.", metavar="NAME")
    ] = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Filter and clean as build does, and write the records that stay: Parquet or JSON Lines."""
    _run(CurateJob, inputs, as_json, flags | {"preset": preset})


@app.command()
@with_settings(TrainBpeJob)
def train_bpe(inputs: Inputs = None, as_json: Json = False, **flags: Any) -> None:
    """Train a byte-level BPE tokenizer."""
    _run(TrainBpeJob, inputs, as_json, flags)


@app.command()
@with_settings(TrainWordsJob)
def train_words(inputs: Inputs = None, as_json: Json = False, **flags: Any) -> None:
    """Build a word tokenizer from every distinct token of a corpus."""
    _run(TrainWordsJob, inputs, as_json, flags)


@app.command()
@with_settings(EvalSamplesJob)
def eval_samples(
    kind: Annotated[
        Kind, typer.Argument(metavar="KIND", help="generation, multiple-choice or language-model.")
    ],
    inputs: Inputs = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Turn evaluation data into GLM-style samples: Parquet shards and a manifest."""
    _run(EvalSamplesJob, inputs, as_json, flags | {"kind": kind})
