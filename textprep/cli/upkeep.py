"""`textprep verify` and `textprep gc`."""

from functools import partial
from typing import Annotated

import typer

from textprep import storage
from textprep.cli.app import Dataset, Json, Version, app, print_json
from textprep.cli.terminal import say, say_warnings, shown_progress
from textprep.config.quantities import format_size


@app.command()
def verify(dataset: Dataset, version: Version = "0", as_json: Json = False) -> None:
    """Check a dataset's hashes, shapes, ids, index, ledger and files, or a trained tokenizer's."""
    from textprep.dataset.trained import TokenizerManifest
    from textprep.dataset.verify import verify

    with shown_progress() as progress:
        folder, start = storage.absolute(dataset), partial(progress.start, "Verifying")
        verdict = verify(folder, start, progress.advance, version)
    manifest = verdict.manifest
    if verdict.problems:
        say_warnings(verdict.notes)
        failure = verdict.failure(folder)
        failure.details = {"ok": False, "problems": verdict.problems}
        raise failure
    if as_json:
        print_json({"ok": True, "problems": []})
    else:
        if isinstance(manifest, TokenizerManifest):
            held = f"a tokenizer of {manifest.vocab_size:,} ids"
        elif manifest.kind == "records":
            records = manifest.ledger.documents.written
            held = f"{len(list(manifest.shards)):,} shard(s), {records:,} records"
        else:
            tokens = manifest.ledger.tokens.written
            held = f"{len(list(manifest.shards)):,} shard(s), {tokens:,} tokens"
        say(f"{storage.shown(folder)} is whole: {held}.")
    say_warnings(verdict.notes)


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
    """Free the cache and what crashes left. Every kept or pinned version stays whole."""
    from textprep.cache.gc import gc

    freed = gc(storage.absolute(dataset), cache_dir and storage.absolute(cache_dir), keep_current)
    if as_json:
        print_json(freed)
    else:
        say(f"Freed {format_size(freed.bytes)} in {freed.files:,} file(s).")
    say_warnings(freed.warnings)
