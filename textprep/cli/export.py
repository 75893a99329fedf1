"""`textprep export`."""

from functools import partial
from typing import Annotated

import typer

from textprep import storage
from textprep.cli.app import Dataset, Json, Version, command, print_json
from textprep.cli.terminal import say, say_warnings, shown_progress
from textprep.errors import UsageError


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

    with shown_progress() as progress:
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
