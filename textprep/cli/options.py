"""Makes a command's flags from its settings model, so that no setting is declared twice."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer
from pydantic.fields import FieldInfo

from textprep.config.base import Section, choices_of, flag
from textprep.config.quantities import format_size

Command = Callable[..., None]
SHORT_FLAGS = {"output": "-o"}
PANELS = (
    "Job",
    "Tokenizer",
    "Chat",
    "Curation",
    "Selection",
    "Packing",
    "Shards",
    "Reading",
    "Bad input",
    "Running",
)
KEYWORD = inspect.Parameter.KEYWORD_ONLY


def with_settings(kind: type[Section]) -> Callable[[Command], Command]:
    """The command's `**flags` receives each flag as typed, or None. The model checks them."""

    def add_flags(command: Command) -> Command:
        own = inspect.signature(command).parameters
        parameters = [p.replace(kind=KEYWORD) for p in own.values() if p.kind != p.VAR_KEYWORD]
        panels = {
            name: section.title
            for section in kind.__mro__[::-1]
            if issubclass(section, Section)
            for name in inspect.get_annotations(section)
        }
        for name in sorted(kind.model_fields, key=lambda name: PANELS.index(panels[name])):
            if name not in own and kind.model_fields[name].description:
                option = _option(name, kind.model_fields[name], panels[name])
                parameters.append(inspect.Parameter(name, KEYWORD, default=None, annotation=option))
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in parameters}
        return command

    return add_flags


def given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None and value != []}


def _option(name: str, field: FieldInfo, panel: str) -> Any:
    kind: Any = str | None
    names, text, default = [flag(name)], str(field.description), field.default
    metavar: str | None = "SIZE" if name.endswith("_size") and name != "vocab_size" else None
    if field.annotation is bool:
        kind, names, metavar = bool | None, [f"{flag(name)}/--no-{flag(name)[2:]}"], None
        default = "on" if default else None
    elif isinstance(default, tuple | dict):
        kind, metavar = list[str] | None, "NAME=N" if isinstance(default, dict) else "NAME"
    elif choices := choices_of(field.annotation):
        metavar = "NAME"
        text += f" {' | '.join(choices)}"
    elif metavar:
        default = format_size(default).replace(".0 ", "")
    else:
        metavar = (
            "N" if any(word in repr(field.annotation) for word in ("int", "float")) else "TEXT"
        )
    if not field.is_required() and default is not None and not isinstance(default, tuple | dict):
        text += f" ({default})"
    short = [SHORT_FLAGS[name]] if name in SHORT_FLAGS else []
    option = typer.Option(
        *short, *names, help=text, metavar=metavar, show_default=False, rich_help_panel=panel
    )
    return Annotated[kind, option]
