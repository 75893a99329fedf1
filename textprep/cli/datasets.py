"""The commands that look at or manage a finished dataset."""

from functools import partial
from typing import Annotated

import typer

from textprep import storage
from textprep.cli.app import Json, command
from textprep.cli.terminal import (
    print_json,
    say,
    say_columns,
    say_table,
    say_warnings,
    say_wrapped,
    show_progress,
)
from textprep.config.quantities import counted, format_size
from textprep.errors import UsageError

Dataset = Annotated[
    str, typer.Argument(metavar="DATASET", help="The folder or URL that a job wrote.")
]
Version = Annotated[
    str,
    typer.Option(
        metavar="V",
        help="Take this version in place of the current one: its id, a pin's name, or a number, "
        "where 1 is the version before the current one.",
        show_default=False,
    ),
]
PinName = Annotated[
    str, typer.Argument(metavar="NAME", help="The pin's name, such as that of a training run.")
]


@command(
    "Show a dataset's contents, a row, or what was dropped.",
    "textprep inspect dataset/ --row 0",
    "textprep inspect dataset/ --dropped --reason duplicate",
)
def inspect(
    dataset: Dataset,
    row: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="Show this row, counted from 0, and where its text came from."
        ),
    ] = None,
    files: Annotated[
        bool, typer.Option("--files", help="Print the shards' paths in reading order.")
    ] = False,
    split: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The split for --row and --files. [default: train]"),
    ] = None,
    version: Version = "0",
    dropped: Annotated[
        bool, typer.Option("--dropped", help="List the dropped documents, and why each went.")
    ] = False,
    reason: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="With --dropped, list only this reason, such as duplicate or gopher. Repeatable.",
        ),
    ] = None,
    document: Annotated[
        str | None,
        typer.Option(
            "--id",
            metavar="ID",
            help="Say what became of the document with this id, or at FILE:RECORD.",
        ),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one JSON object; with --dropped, one a line.")
    ] = False,
) -> None:
    """Show what a dataset or a trained tokenizer holds.

    With a flag, it traces one row or one document, or lists the documents that were dropped.
    """
    modes = {
        "--row": row is not None,
        "--files": files,
        "--dropped": dropped,
        "--id": document is not None,
    }
    if len(asked := [flag for flag, is_asked in modes.items() if is_asked]) > 1:
        raise UsageError(f"{' and '.join(asked)} cannot be combined. Give one of them.")
    if reason and not dropped:
        raise UsageError("--reason is for --dropped. Add that, or leave it out.")
    if split is not None and not files and row is None:
        raise UsageError("--split is for --row and --files. Add one, or leave it out.")
    from textprep.cli import views
    from textprep.dataset.manifest import HoldsTokenizer
    from textprep.dataset.versions import load_version

    folder = storage.absolute(dataset)
    try:
        manifest = load_version(folder, version)
    except HoldsTokenizer:
        if row is not None or split is not None:
            raise UsageError(
                f"{storage.shown(folder)} holds a tokenizer, which has no rows or splits. "
                "Leave out --row and --split, or name a dataset."
            ) from None
        if dropped or document is not None:
            raise UsageError(
                f"{storage.shown(folder)} holds a tokenizer, which lists no documents. "
                f"Leave out {asked[0]}, or name a dataset."
            ) from None
        views.show_tokenizer(folder, files, as_json)
        return
    if split is None:
        split = "train" if "train" in manifest.splits else next(iter(manifest.splits), "train")
    if dropped:
        views.show_dropped(folder, manifest, reason or (), as_json)
    elif document is not None:
        views.show_documents(folder, manifest, document, as_json)
    elif files:
        views.show_files(folder, manifest, split, as_json)
    elif row is not None:
        views.show_row(folder, manifest, split, row, as_json)
    else:
        views.show_contents(manifest, as_json)


@command(
    "Ask about a dataset's documents in SQL.",
    'textprep query dataset/ "select reason, count(*) from documents group by all"',
    'textprep query dataset/ "describe documents"',
)
def query(
    dataset: Dataset,
    sql: Annotated[
        str, typer.Argument(metavar="SQL", help="One `select` of DuckDB's, on the table documents.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON object a line.")] = False,
) -> None:
    """Run SQL on a table with a row for each document read: its tokens, scores and fate.

    The table comes from the cache, and has no text. Nothing is written.
    """
    from textprep.cli.results import print_lines, print_result
    from textprep.inspection.query import run_query

    with run_query(storage.absolute(dataset), sql) as result:
        (print_lines if as_json else print_result)(result)


@command("Write an HTML page about a dataset.", "textprep report dataset/ -o report.html")
def report(
    dataset: Dataset,
    output: Annotated[
        str,
        typer.Option(
            "--output", "-o", metavar="FILE", help="The page to write. [default: report.html]"
        ),
    ] = "report.html",
) -> None:
    """Write one HTML page about a dataset: its counts, lengths, sources and sample rows."""
    from textprep.inspection.report import write_report

    path = storage.absolute(output)
    write_report(storage.absolute(dataset), path)
    say(f"Wrote {storage.shown(path)}.")


@command(
    "Join the shards into one file for each split.",
    "textprep export dataset/ -o exported/ --format megatron",
)
def export(
    dataset: Dataset,
    output: Annotated[
        str,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="The folder to write, or for one split a file NAME.bin. Required.",
        ),
    ],
    format: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="bin or megatron. By default bin, unless the dataset is in megatron.",
        ),
    ] = None,
    split: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Export only this split. Repeatable.")
    ] = None,
    version: Version = "0",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace existing files.")] = False,
    hashed_names: Annotated[
        bool | None,
        typer.Option(
            "--hashed-names/--no-hashed-names",
            help="Name the files by their content, so that no trainer's cache goes stale. "
            "The file train.name then holds the name. --no-hashed-names replaces a Megatron pair "
            "under its name, and leaves any --data-cache-path to you.",
        ),
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Fail at any warning, before anything is replaced.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Join each split into one raw file or one Megatron pair, without padding."""
    if not output:
        raise UsageError("--output is empty. Name a folder.")
    from textprep.dataset.export import export

    with show_progress() as progress:
        result = export(
            storage.absolute(dataset),
            storage.absolute(output),
            format,
            split or (),
            overwrite,
            partial(progress.start, "Exporting"),
            progress.advance,
            hashed_names=hashed_names,
            strict=strict,
            version=version,
        )
    if as_json:
        print_json(result)
    else:
        for written in result.splits.values():
            files = " and ".join(map(storage.shown, written.files))
            say(f"{files}: {written.tokens:,} {result.dtype} tokens.")
        if result.other_files:
            say(f"Also written: {' and '.join(map(storage.shown, result.other_files))}.")
    say_warnings(result.warnings)


@command("List the versions that a dataset keeps.")
def versions(dataset: Dataset, as_json: Json = False) -> None:
    """List the versions that a dataset keeps, with their ids, numbers and pins."""
    from textprep.dataset.versions import list_versions

    listed = list_versions(storage.absolute(dataset))
    if as_json:
        print_json({"versions": listed})
        return
    rows = [["Version", "Number", "Committed", "Shards", "Documents", "Tokens", "Pins"]]
    for entry in listed:
        number = "-" if entry.number is None else str(entry.number)
        counts = [f"{count:,}" for count in (entry.shards, entry.documents, entry.tokens)]
        rows.append([entry.version, number, entry.committed or "-", *counts, ", ".join(entry.pins)])
    say_columns(rows)


@command("Keep a version until it is unpinned.", "textprep pin dataset/ run-7")
def pin(dataset: Dataset, name: PinName, version: Version = "0", as_json: Json = False) -> None:
    """Keep a version, by default the current one, through every refresh and gc until unpin."""
    from textprep.dataset.retention import pin
    from textprep.dataset.versions import id_of

    pinned = id_of(pin(storage.absolute(dataset), name, version))
    if as_json:
        print_json({"pin": name, "version": pinned})
    else:
        say(f"Pinned {pinned} as {name}.")


@command("Remove a pin.")
def unpin(dataset: Dataset, name: PinName, as_json: Json = False) -> None:
    """Remove a pin. The next gc frees what only that pin kept."""
    from textprep.dataset.retention import unpin

    unpin(storage.absolute(dataset), name)
    if as_json:
        print_json({"pin": name})
    else:
        say(f"Removed the pin {name}. The next gc frees what only it kept.")


@command(
    "Compare two versions, or two datasets.",
    "textprep diff dataset/",
    "textprep diff dataset/ other-dataset/",
)
def diff(
    dataset: Dataset,
    others: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[VERSION... | FOLDER]",
            help="One or two versions, or another dataset. By default, the last two versions.",
            show_default=False,
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Compare two versions or datasets: their settings, tokenizer, inputs, counts and documents."""
    from textprep.cli.tables import diff_rows
    from textprep.inspection.diff import compare_versions, resolve_versions

    difference = compare_versions(*resolve_versions(dataset, others or []))
    if as_json:
        print_json(difference)
    else:
        say_table(diff_rows(difference))


@command("Check that a dataset is whole and undamaged.")
def verify(dataset: Dataset, version: Version = "0", as_json: Json = False) -> None:
    """Check a dataset's files, hashes, shapes, ids, index and counts, or a tokenizer's files.

    The exit status is 1 if anything is wrong.
    """
    from textprep.dataset.manifest import TokenizerManifest
    from textprep.dataset.phases import list_datasets
    from textprep.dataset.verify import verify

    notes = list[str]()
    for folder in list_datasets(storage.absolute(dataset)):
        with show_progress() as progress:
            start = partial(progress.start, "Verifying")
            verdict = verify(folder, start, progress.advance, version)
        manifest, notes = verdict.manifest, [*notes, *verdict.notes]
        if verdict.problems:
            say_warnings(notes)
            failure = verdict.failure(folder)
            failure.details = {"ok": False, "problems": verdict.problems}
            raise failure
        if isinstance(manifest, TokenizerManifest):
            held = f"a tokenizer of {manifest.vocab_size:,} ids"
        else:
            ledger, shards = manifest.ledger, counted(len(list(manifest.shards)), "shard")
            tokens = counted(ledger.tokens.written, "token")
            records = counted(ledger.documents.written, "record")
            held = f"{shards}, {tokens if manifest.has_tokens else records}"
        if not as_json:
            say_wrapped(f"{storage.shown(folder)} is whole: {held}.")
    if as_json:
        print_json({"ok": True, "problems": []})
    say_warnings(notes)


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
    from textprep.engine.gc import gc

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
