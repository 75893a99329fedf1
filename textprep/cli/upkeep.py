"""`textprep verify` and `textprep gc`."""

from functools import partial
from typing import Annotated

import typer

from textprep import storage
from textprep.cli.app import Dataset, Json, Version, command, print_json
from textprep.cli.terminal import say, say_warnings, say_wrapped, shown_progress
from textprep.config.quantities import counted, format_size


@command("Check that a dataset is whole and undamaged.")
def verify(dataset: Dataset, version: Version = "0", as_json: Json = False) -> None:
    """Check a dataset's files, hashes, shapes, ids, index and counts, or a tokenizer's files.

    The exit status is 1 if anything is wrong.
    """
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
            held = f"{counted(len(list(manifest.shards)), 'shard')}, {counted(records, 'record')}"
        else:
            tokens = manifest.ledger.tokens.written
            held = f"{counted(len(list(manifest.shards)), 'shard')}, {counted(tokens, 'token')}"
        say_wrapped(f"{storage.shown(folder)} is whole: {held}.")
    say_warnings(verdict.notes)


@command("Delete a dataset's older versions and its cache.")
def gc(
    dataset: Dataset,
    keep_current: Annotated[
        bool, typer.Option("--keep-current", help="Keep what the next refresh can reuse.")
    ] = False,
    cache_dir: Annotated[
        str | None,
        typer.Option(
            metavar="FOLDER", help="Free this cache too, even if other datasets share it."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Delete a dataset's older versions, its cache, and what crashes left.

    The current version stays whole, and so does any that a pin or --keep-versions keeps. A reader
    of any other version fails from then on.
    """
    from textprep.engine.cache.gc import gc

    freed = gc(storage.absolute(dataset), cache_dir and storage.absolute(cache_dir), keep_current)
    if as_json:
        print_json(freed)
    else:
        say(f"Freed {format_size(freed.bytes)} in {freed.files:,} file(s).")
        for label, names in {
            "Deleted these versions": freed.versions,
            "Older versions that --keep-versions keeps": freed.kept_versions,
            "Pins that hold old data, until `textprep unpin`": freed.pins,
            "Caches that may hold old data, until `textprep gc --cache-dir`": freed.caches,
        }.items():
            if names:
                say_wrapped(f"{label}: {', '.join(names)}")
    say_warnings(freed.warnings)
