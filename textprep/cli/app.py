"""The Typer app, and what its commands share."""

import json
from collections.abc import Callable
from typing import Annotated

import msgspec
import typer

from textprep.cli.help import Command, Commands
from textprep.cli.options import Function
from textprep.cli.terminal import stdout

app = typer.Typer(
    cls=Commands,
    help="Turn text into training data for language models: filter it, tokenize it, and pack the "
    "tokens into files that trainers read.",
    epilog="textprep build corpus/ -o dataset/ --tokenizer gpt2 --seq-len 2048",
    rich_markup_mode=None,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Inputs = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[JOB.toml] INPUT...",
        help="The text: files, folders, globs or URLs. A job file holds inputs and settings in "
        "TOML, and what you give here overrides it.",
        show_default=False,
    ),
]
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
JSON_HELP = "Print the result as one JSON object."
Json = Annotated[bool, typer.Option("--json", help=JSON_HELP)]


def command(
    summary: str, *examples: str, kind: type[Command] = Command
) -> Callable[[Function], Function]:
    """Adds a command. `summary` is its line in `textprep --help`, and its docstring says more."""
    return app.command(cls=kind, short_help=summary, epilog="\n".join(examples))


def print_json(value: object) -> None:
    print(json.dumps(msgspec.to_builtins(value), indent=2), file=stdout())
