"""The Typer app, and what its commands share."""

import json
from typing import Annotated

import msgspec
import typer

app = typer.Typer(
    help="Turn text into language-model training data: exact, reproducible, incremental, fast.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Inputs = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[JOB.toml] INPUT...",
        help="Files, folders, globs or URLs. Flags override a job file.",
        show_default=False,
    ),
]
Dataset = Annotated[str, typer.Argument(metavar="OUT", help="A dataset's folder or URL.")]
Version = Annotated[
    str,
    typer.Option(
        metavar="V",
        help="An id, a pin's name, or a number: 1 is the version before the current one.",
        show_default=False,
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def print_json(value: object) -> None:
    print(json.dumps(msgspec.to_builtins(value), indent=2))
