"""Makes a command's flags from its settings model, so that no setting is declared twice."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from textprep.config.base import Section
from textprep.config.catalog import Setting, settings_of

Function = Callable[..., None]
SHORT_FLAGS = {"output": "-o"}
KEYWORD = inspect.Parameter.KEYWORD_ONLY


def with_settings(kind: type[Section], common: str) -> Callable[[Function], Function]:
    """The command's `**flags` receives each flag as typed, or None. The model checks them.

    `common` has the names of the flags that the help shows first.
    """

    def add_flags(command: Function) -> Function:
        own = inspect.signature(command).parameters
        settings = {setting.key: setting for setting in settings_of(kind) if setting.key not in own}
        named = {n: p.replace(kind=KEYWORD) for n, p in own.items() if p.kind != p.VAR_KEYWORD}
        first = [
            named.pop(name) if name in named else _parameter(settings.pop(name), None)
            for name in common.split()
        ]
        others = [_parameter(setting, setting.topic) for setting in settings.values()]
        parameters = [*first, *named.values(), *others]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in parameters}
        return command

    return add_flags


def given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None and value != []}


def _parameter(setting: Setting, heading: str | None) -> inspect.Parameter:
    kind: Any = list[str] | None if setting.is_repeatable else str | None
    names = [setting.flag]
    if setting.placeholder is None:
        kind, names = bool | None, [f"{setting.flag}/{setting.off_flag}"]
    short = [SHORT_FLAGS[setting.key]] if setting.key in SHORT_FLAGS else []
    option = typer.Option(
        *short, *names, help=_help(setting), metavar=setting.placeholder, rich_help_panel=heading
    )
    return inspect.Parameter(setting.key, KEYWORD, default=None, annotation=Annotated[kind, option])


def _help(setting: Setting) -> str:
    sentences = [setting.meaning]
    if not all(choice in setting.meaning for choice in setting.choices):
        sentences.append(f"One of: {', '.join(setting.choices)}.")
    if setting.is_repeatable:
        sentences.append("Repeatable.")
    if setting.default == "on":
        sentences.append(f"On, unless you give {setting.off_flag}.")
    elif setting.default and setting.placeholder:
        sentences.append(f"[default:\N{NO-BREAK SPACE}{setting.default}]")
    return " ".join(sentences)
