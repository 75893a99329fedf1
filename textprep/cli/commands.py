"""The commands. Each imports its work when it runs, so that `--help` stays quick."""

import gc as collector
import os
import signal
import sys
from typing import Annotated, Any

import typer

from textprep import storage
from textprep.cli import evaluation, export, inspection, reporting  # noqa: F401 (they add commands)
from textprep.cli.app import Dataset, Inputs, Json, app, print_json, report
from textprep.cli.options import given, with_settings
from textprep.cli.terminal import say, shown_progress
from textprep.config.loading import load_job
from textprep.config.quantities import format_size
from textprep.config.sections import BuildJob, Job, TrainBpeJob
from textprep.errors import TextprepError
from textprep.pipeline.heap import tune_heap


@app.command()
@with_settings(BuildJob)
def build(
    inputs: Inputs = None,
    preset: Annotated[
        str | None, typer.Option(help="wikitext2, openwebtext or dclm.", metavar="NAME")
    ] = None,
    mode: Annotated[
        str | None, typer.Option(help="A preset's rows: filter or split.", metavar="NAME")
    ] = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Build or refresh a dataset: text in, packed token shards and a manifest out."""
    job = load_job(BuildJob, inputs, given(flags | {"preset": preset, "mode": mode}))
    from textprep.cli.tables import build_rows
    from textprep.pipeline.build import build

    with shown_progress() as progress:
        summary = build(job, progress)
    report(summary, as_json, build_rows)


@app.command()
@with_settings(TrainBpeJob)
def train_bpe(inputs: Inputs = None, as_json: Json = False, **flags: Any) -> None:
    """Train a byte-level BPE tokenizer."""
    job = load_job(TrainBpeJob, inputs, given(flags))
    from textprep.cli.tables import train_rows
    from textprep.pipeline.train_bpe import train_bpe

    with shown_progress() as progress:
        summary = train_bpe(job, progress)
    report(summary, as_json, train_rows)


@app.command()
@with_settings(Job)
def train_words(inputs: Inputs = None, as_json: Json = False, **flags: Any) -> None:
    """Build a word tokenizer from every distinct token of a corpus."""
    job = load_job(Job, inputs, given(flags))
    from textprep.cli.tables import train_rows
    from textprep.pipeline.train_words import train_words

    with shown_progress() as progress:
        summary = train_words(job, progress)
    report(summary, as_json, train_rows)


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
        print_json({"ok": not verdict.problems, "problems": verdict.problems})
    verdict.raise_if_damaged(folder)
    if not as_json:
        shards = list(verdict.manifest.shards)
        tokens = verdict.manifest.ledger.tokens.written
        say(f"{storage.shown(folder)} is whole: {len(shards):,} shard(s), {tokens:,} tokens.")


@app.command()
def gc(
    dataset: Dataset,
    keep_current: Annotated[
        bool, typer.Option("--keep-current", help="Keep what the next refresh can reuse.")
    ] = False,
    cache_dir: Annotated[
        str | None, typer.Option(metavar="DIR", help="Free this cache too, whoever shares it.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Free the cache and what crashes left. Every kept version stays whole."""
    from textprep.pipeline.gc import gc

    freed = gc(storage.absolute(dataset), cache_dir and storage.absolute(cache_dir), keep_current)
    for warning in freed.warnings:
        say(f"warning: {warning}", error=True)
    if as_json:
        print_json(freed)
    else:
        say(f"Freed {format_size(freed.bytes)} in {freed.files:,} file(s).")


def _terminated(*_: object) -> None:
    raise SystemExit(128 + signal.SIGTERM)


def main() -> None:
    signal.signal(signal.SIGTERM, _terminated)
    collector.set_threshold(
        100_000
    )  # at the default, collecting takes a fifth of the time to start
    tune_heap()
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    status = 0
    try:
        app(prog_name="textprep")
    except TextprepError as error:
        say(f"error: {error}", error=True)
        status = error.exit_status
    except SystemExit as stop:
        if not isinstance(stop.code, int):
            raise
        status = stop.code
    # All is closed by now, and unloading Ray's and Numba's modules would take half a second.
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
