"""The commands. Each imports its work when it runs, so that `--help` stays quick."""

import gc
import json
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import msgspec
import typer

from textprep import storage
from textprep.cli.options import given, with_settings
from textprep.cli.terminal import say, say_table, shown_progress
from textprep.config.loading import load_job
from textprep.config.sections import BuildJob, TrainBpeJob
from textprep.errors import TextprepError

if TYPE_CHECKING:
    from textprep.pipeline.summary import Summary

SummaryType = TypeVar("SummaryType", bound="Summary")

app = typer.Typer(
    help="Turn text into language-model training data: exact, reproducible, incremental, fast.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Inputs = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[JOB.toml] INPUT...",
        help="Files, folders, globs or URLs. Flags override a job file.",
        show_default=False,
    ),
]
Dataset = Annotated[str, typer.Argument(metavar="OUT", help="A dataset's folder or URL.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def _print_json(value: object) -> None:
    print(json.dumps(msgspec.to_builtins(value), indent=2))


def _report(
    summary: SummaryType, as_json: bool, rows: Callable[[SummaryType], Sequence[tuple[str, str]]]
) -> None:
    for warning in summary.warnings:
        say(f"warning: {warning}", error=True)
    if as_json:
        _print_json(summary)
    else:
        say_table(rows(summary))


@app.command()
@with_settings(BuildJob)
def build(inputs: Inputs = None, as_json: Json = False, **flags: Any) -> None:
    """Build or refresh a dataset: text in, packed token shards and a manifest out."""
    job = load_job(BuildJob, inputs, given(flags))
    from textprep.cli.tables import build_rows
    from textprep.pipeline.build import build

    with shown_progress() as progress:
        summary = build(job, progress)
    _report(summary, as_json, build_rows)


@app.command()
@with_settings(TrainBpeJob)
def train_bpe(inputs: Inputs = None, as_json: Json = False, **flags: Any) -> None:
    """Train a byte-level BPE tokenizer."""
    job = load_job(TrainBpeJob, inputs, given(flags))
    from textprep.cli.tables import train_rows
    from textprep.pipeline.train_bpe import train_bpe

    with shown_progress() as progress:
        summary = train_bpe(job, progress)
    _report(summary, as_json, train_rows)


@app.command()
def verify(dataset: Dataset, as_json: Json = False) -> None:
    """Check a dataset's hashes, shapes, ids, index, ledger and files."""
    from textprep.shards.verify import verify

    with shown_progress() as progress:
        folder = storage.absolute(dataset)
        verdict = verify(folder, lambda total: progress.start("Verifying", total), progress.advance)
    for note in verdict.notes:
        say(f"warning: {note}", error=True)
    if as_json:
        _print_json({"ok": not verdict.problems, "problems": verdict.problems})
    verdict.raise_if_damaged(folder)
    if not as_json:
        shards = list(verdict.manifest.shards)
        tokens = verdict.manifest.ledger.tokens.written
        say(f"{storage.shown(folder)} is whole: {len(shards):,} shard(s), {tokens:,} tokens.")


def _terminated(*_: object) -> None:
    raise SystemExit(128 + signal.SIGTERM)


def main() -> None:
    signal.signal(signal.SIGTERM, _terminated)
    gc.set_threshold(100_000)  # at the default, collecting takes a fifth of the time to start
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    try:
        app(prog_name="textprep")
    except TextprepError as error:
        say(f"error: {error}", error=True)
        sys.exit(error.exit_status)
