"""`textprep report`."""

from typing import Annotated

import typer

from textprep import storage
from textprep.cli.app import Dataset, command
from textprep.cli.terminal import say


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
    from textprep.inspection.report.destination import check_destination
    from textprep.inspection.report.page import render

    folder, path = storage.absolute(dataset), storage.absolute(output)
    check_destination(path, folder)
    storage.write(path, [render(folder).encode()])
    say(f"Wrote {storage.shown(path)}.")
