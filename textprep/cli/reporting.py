"""`textprep report`."""

from typing import Annotated

import typer

from textprep import storage
from textprep.cli.app import Dataset, app
from textprep.cli.terminal import say


@app.command()
def report(
    dataset: Dataset,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE", help="The page to write.")
    ] = "report.html",
) -> None:
    """Write one HTML page about a dataset: its ledger, lengths, sources and sample rows."""
    from textprep.report.destination import check_destination
    from textprep.report.page import render

    folder, path = storage.absolute(dataset), storage.absolute(output)
    check_destination(path, folder)
    storage.write(path, [render(folder).encode()])
    say(f"Wrote {storage.shown(path)}.")
