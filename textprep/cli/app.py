"""The Typer app: the layout of its help, and how a command gets its flags.

The help is plain text in two columns, with what most people need at the top. Typer's own boxes
leave a third of an 80-column terminal for the words.
"""

import inspect
import shutil
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from copy import copy
from typing import Annotated, Any, get_args

import typer
from typer.core import TyperCommand, TyperGroup

from textprep.config.base import Section
from textprep.config.catalog import Setting, settings_of
from textprep.errors import UsageError

MOST_WIDTH, LEAST_WIDTH = 100, 50
MOST_TERM_WIDTH = 22  # a longer flag gets a line of its own
HEADINGS_OF_COMMANDS = {
    "Make data": ("build", "curate", "eval-samples"),
    "Make and choose a tokenizer": ("train-bpe", "train-words", "compare-tokenizers"),
    "Look at a dataset": ("inspect", "query", "report", "verify", "diff"),
}
OTHER_COMMANDS = "Manage a dataset"
COMMON = "Common flags"
SHORT_FLAGS = {"output": "-o"}
KEYWORD = inspect.Parameter.KEYWORD_ONLY
JSON_HELP = "Print the result as one JSON object."

Json = Annotated[bool, typer.Option("--json", help=JSON_HELP)]
Function = Callable[..., None]
Sections = dict[str, list[tuple[str, str]]]  # by heading, each term with its meaning


class Command(TyperCommand):
    """Its `epilog` has examples, one a line. Its flags are grouped by their `rich_help_panel`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta["is_brief"] = "--help" not in args
        self._refuse_repeats(ctx, args)
        return super().parse_args(ctx, args)

    def _refuse_repeats(self, ctx: Any, args: list[str]) -> None:
        """Of a flag that takes one value, the parser would keep the last and say nothing."""
        *_, given = self.make_parser(ctx).parse_args(list(args))
        flag: Any
        for flag, times in Counter(given).items():
            if times > 1 and not (flag.multiple or flag.is_flag):
                name = max(flag.opts, key=len)
                raise UsageError(f"{name} takes one value, and is given {times} times. Keep one.")

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*(argument.metavar for argument in self._parameters("argument")), "[FLAGS]"]

    def _parameters(self, kind: str) -> list[Any]:
        return [parameter for parameter in self.params if parameter.param_type_name == kind]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        arguments, flags = self._parameters("argument"), self._parameters("option")
        by_topic: Sections = defaultdict(list)
        for flag in flags:
            term = " ".join([", ".join(sorted(flag.opts, key=len)), flag.metavar or ""]).rstrip()
            by_topic[flag.rich_help_panel or ""].append((term, flag.help))
        sections = {"Arguments": [(argument.metavar, argument.help) for argument in arguments]}
        for heading in [heading for heading in by_topic if heading.startswith(COMMON)]:
            sections[heading] = by_topic.pop(heading)
        last = list(sections)[-1] if by_topic.keys() - {""} else "Flags"
        sections.setdefault(last, []).extend(by_topic.pop("", []))  # such as --json

        ending = ""
        if by_topic and ctx.meta.get("is_brief"):
            count = sum(map(len, by_topic.values()))
            ending = f"--help lists {count} more flags, under these headings: "
            ending += "; ".join(by_topic) + "."
        elif by_topic:
            sections |= by_topic
            ending = (
                "Write a SIZE like 256MB, and a SHARE like 0.02 or 2%. Each switch --NAME has "
                "an opposite, --no-NAME, to override a job file. -h lists only the common flags."
            )
        formatter.write(_format_page(self, ctx, sections, ending))


class Commands(TyperGroup):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["COMMAND", "..."]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        left = {name: str(command.short_help) for name, command in self.commands.items()}
        sections = {
            heading: [(name, left.pop(name)) for name in names]
            for heading, names in HEADINGS_OF_COMMANDS.items()
        }
        sections[OTHER_COMMANDS] = list(left.items())
        ending = "`textprep COMMAND -h` lists a command's common flags, and --help all of them."
        formatter.write(_format_page(self, ctx, sections, ending))


def _format_page(command: Command | Commands, ctx: Any, sections: Sections, ending: str) -> str:
    width = max(min(shutil.get_terminal_size().columns, MOST_WIDTH), LEAST_WIDTH) - 1
    usage = " ".join(["Usage:", ctx.command_path, *command.collect_usage_pieces(ctx)])
    blocks = [usage, *(_fill(part, width) for part in str(command.help).split("\n\n"))]
    if examples := (command.epilog or "").splitlines():
        blocks.append("\n  ".join(["Examples:" if examples[1:] else "Example:", *examples]))
    terms = [term for rows in sections.values() for term, _ in rows]
    term_width = min(max(map(len, terms)), MOST_TERM_WIDTH)
    for heading, rows in sections.items():
        lines = [line for row in rows for line in _format_entry(*row, term_width, width)]
        blocks += ["\n".join([f"{heading}:", *lines])] if lines else []
    blocks += [_fill(ending, width)] if ending else []
    return "\n\n".join(blocks).replace("\N{NO-BREAK SPACE}", " ")


def _format_entry(term: str, meaning: str, term_width: int, width: int) -> Iterator[str]:
    if len(term) > term_width:
        yield f"  {term}"
        term = ""
    for line in _fill(meaning, width - term_width - 4).splitlines():
        yield f"  {term:<{term_width}}  {line}"
        term = ""


def _fill(text: str, width: int) -> str:
    """A flag is never broken at its hyphens."""
    return textwrap.fill(text, width, break_on_hyphens=False, break_long_words=False)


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


def command(
    summary: str, *examples: str, kind: type[Command] = Command
) -> Callable[[Function], Function]:
    """Adds a command. `summary` is its line in `textprep --help`, and its docstring says more."""
    return app.command(cls=kind, short_help=summary, epilog="\n".join(examples))


def with_settings(kind: type[Section], **common: str) -> Callable[[Function], Function]:
    """Makes a command's flags from its settings model, so that no setting is declared twice.

    The command's `**flags` receives each flag as typed, or None. The model checks them.
    `common` has the names of the flags that the help shows first, by subject.
    """

    def add_flags(command: Function) -> Function:
        named = {
            name: parameter.replace(kind=KEYWORD)
            for name, parameter in inspect.signature(command).parameters.items()
            if parameter.kind != parameter.VAR_KEYWORD
        }
        settings = {item.key: item for item in settings_of(kind) if item.key not in named}
        first = []
        for subject, names in common.items():
            heading = f"{COMMON} for the {subject}" if len(common) > 1 else COMMON
            first += [
                _under(heading, named.pop(name))
                if name in named
                else _make_flag(settings.pop(name), heading)
                for name in names.split()
            ]
        others = [_make_flag(setting, setting.topic) for setting in settings.values()]
        parameters = [*first, *named.values(), *others]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in parameters}
        return command

    return add_flags


def _under(heading: str, flag: inspect.Parameter) -> inspect.Parameter:
    kind, option = get_args(flag.annotation)
    option = copy(option)  # several commands may share it
    option.rich_help_panel = heading
    return flag.replace(annotation=Annotated[kind, option])


def _make_flag(setting: Setting, heading: str) -> inspect.Parameter:
    kind: Any = list[str] | None if setting.is_repeatable else str | None
    names = [setting.flag]
    if setting.placeholder is None:
        kind, names = bool | None, [f"{setting.flag}/{setting.off_flag}"]
    short = [SHORT_FLAGS[setting.key]] if setting.key in SHORT_FLAGS else []
    option = typer.Option(
        *short,
        *names,
        help=_flag_help(setting),
        metavar=setting.placeholder,
        rich_help_panel=heading,
    )
    return inspect.Parameter(setting.key, KEYWORD, default=None, annotation=Annotated[kind, option])


def _flag_help(setting: Setting) -> str:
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
