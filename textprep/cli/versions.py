"""`textprep versions`, `pin` and `unpin`."""

from typing import Annotated

import typer

from textprep import storage
from textprep.cli.app import Dataset, Json, Version, app, print_json
from textprep.cli.terminal import say, say_columns

PinName = Annotated[str, typer.Argument(metavar="NAME", help="Such as the training run's name.")]


@app.command()
def versions(dataset: Dataset, as_json: Json = False) -> None:
    """List the versions that a dataset keeps, with their ids, numbers and pins."""
    from textprep.dataset.history import versions_of

    listed = versions_of(storage.absolute(dataset))
    if as_json:
        print_json({"versions": listed})
        return
    rows = [["Version", "Number", "Committed", "Shards", "Documents", "Tokens", "Pins"]]
    for one in listed:
        number = "-" if one.number is None else str(one.number)
        counts = [f"{count:,}" for count in (one.shards, one.documents, one.tokens)]
        rows.append([one.version, number, one.committed or "-", *counts, ", ".join(one.pins)])
    say_columns(rows)


@app.command()
def pin(dataset: Dataset, name: PinName, version: Version = "0", as_json: Json = False) -> None:
    """Keep a version, by default the current one, through every refresh and gc until unpin."""
    from textprep.dataset.pinning import pin
    from textprep.dataset.versions import id_of

    pinned = id_of(pin(storage.absolute(dataset), name, version))
    if as_json:
        print_json({"pin": name, "version": pinned})
    else:
        say(f"Pinned {pinned} as {name}.")


@app.command()
def unpin(dataset: Dataset, name: PinName, as_json: Json = False) -> None:
    """Remove a pin. The next refresh or gc frees what only that pin kept."""
    from textprep.dataset.pinning import unpin

    unpin(storage.absolute(dataset), name)
    if as_json:
        print_json({"pin": name})
    else:
        say(f"Removed the pin {name}. The next refresh or gc frees what only it kept.")
