"""`textprep versions`, `pin`, `unpin` and `diff`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from textprep import storage
from textprep.cli.app import Dataset, Json, Version, command, print_json
from textprep.cli.terminal import say, say_columns, say_table
from textprep.errors import some_of

if TYPE_CHECKING:
    from textprep.inspection.difference import Difference

PinName = Annotated[
    str, typer.Argument(metavar="NAME", help="The pin's name, such as that of a training run.")
]


@command("List the versions that a dataset keeps.")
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


@command("Keep a version until it is unpinned.", "textprep pin dataset/ run-7")
def pin(dataset: Dataset, name: PinName, version: Version = "0", as_json: Json = False) -> None:
    """Keep a version, by default the current one, through every refresh and gc until unpin."""
    from textprep.dataset.pinning import pin
    from textprep.dataset.versions import id_of

    pinned = id_of(pin(storage.absolute(dataset), name, version))
    if as_json:
        print_json({"pin": name, "version": pinned})
    else:
        say(f"Pinned {pinned} as {name}.")


@command("Remove a pin.")
def unpin(dataset: Dataset, name: PinName, as_json: Json = False) -> None:
    """Remove a pin. The next gc frees what only that pin kept."""
    from textprep.dataset.pinning import unpin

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
    from textprep.inspection.difference import difference_between, versions_named

    difference = difference_between(*versions_named(dataset, others or []))
    if as_json:
        print_json(difference)
    else:
        say_table(list(_rows_of(difference)))


def _rows_of(difference: "Difference") -> Iterator[tuple[str, str]]:
    for label, side in ("From", difference.before), ("To", difference.after):
        yield label, f"{side.version} in {side.folder}"
    tokenizer = difference.tokenizer
    yield "Tokenizer", f"from {tokenizer.before} to {tokenizer.after}" if tokenizer else "the same"
    yield from _headed("Settings", list(map(str, difference.settings)))

    inputs = difference.inputs
    lists = {"added": inputs.added, "changed": inputs.changed, "removed": inputs.removed}
    lines = [f"{len(own):,} {verb}: {some_of(own)}" for verb, own in lists.items() if own]
    yield from _headed("Inputs", lines and [*lines, f"{inputs.unchanged:,} unchanged"])

    lines = [
        f"{own.name} from {own.before:,} to {own.after:,} ({own.after - own.before:+,})"
        for own in difference.ledger
    ]
    yield from _headed("Ledger", lines)

    for own in difference.documents or ():
        sides = {"came": (own.came, own.first_came), "went": (own.went, own.first_went)}
        lines = [
            f"{count:,} {verb}, such as {', '.join(first)}"
            for verb, (count, first) in sides.items()
            if count
        ]
        yield from _headed(f"Documents of {own.source}" if own.source else "Documents", lines)
    for note in difference.notes:
        yield "Note", note


def _headed(label: str, lines: list[str]) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(lines or ["the same"]):
        yield "" if number else label, line
