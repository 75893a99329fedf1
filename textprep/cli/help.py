"""The layout of `--help`: plain text in two columns, with what most people need at the top.

Typer's own boxes leave a third of an 80-column terminal for the words.
"""

import shutil
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from typer.core import TyperCommand, TyperGroup

from textprep.errors import UsageError

MOST_WIDTH, LEAST_WIDTH = 100, 50
MOST_TERM_WIDTH = 22  # a longer flag gets a line of its own
HEADINGS_OF_COMMANDS = {
    "Make data": ("build", "curate", "eval-samples"),
    "Make and choose a tokenizer": ("train-bpe", "train-words", "compare-tokenizers"),
    "Look at a dataset": ("inspect", "report", "verify", "diff"),
}
OTHER_COMMANDS = "Manage a dataset"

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
        arguments = [own for own in self.params if own.param_type_name == "argument"]
        return [*(str(argument.metavar) for argument in arguments), "[FLAGS]"]

    def format_help(self, ctx: Any, formatter: Any) -> None:
        parameters: list[Any] = self.params
        arguments = [own for own in parameters if own.param_type_name == "argument"]
        flags = [own for own in parameters if own not in arguments]
        by_topic: Sections = defaultdict(list)
        for flag in flags:
            term = " ".join([", ".join(sorted(flag.opts, key=len)), flag.metavar or ""]).rstrip()
            by_topic[flag.rich_help_panel or ""].append((term, flag.help))
        common = by_topic.pop("", [])
        sections = {"Arguments": [(own.metavar, own.help) for own in arguments]}
        sections["Common flags" if by_topic else "Flags"] = common

        ending = ""
        if by_topic and ctx.meta.get("is_brief"):
            ending = f"--help lists {len(flags) - len(common)} more flags, under these headings: "
            ending += "; ".join(by_topic) + "."
        elif by_topic:
            sections |= by_topic
            ending = (
                "Write a SIZE like 256MB, and a SHARE like 0.02 or 2%. Each switch --NAME has "
                "an opposite, --no-NAME, to override a job file. -h lists only the common flags."
            )
        formatter.write(_page(self, ctx, sections, ending))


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
        formatter.write(_page(self, ctx, sections, ending))


def _page(command: Command | Commands, ctx: Any, sections: Sections, ending: str) -> str:
    width = max(min(shutil.get_terminal_size().columns, MOST_WIDTH), LEAST_WIDTH) - 1
    usage = " ".join(["Usage:", ctx.command_path, *command.collect_usage_pieces(ctx)])
    blocks = [usage, *(_filled(part, width) for part in str(command.help).split("\n\n"))]
    if examples := (command.epilog or "").splitlines():
        blocks.append("\n  ".join(["Examples:" if examples[1:] else "Example:", *examples]))
    terms = [term for rows in sections.values() for term, _ in rows]
    term_width = min(max(map(len, terms)), MOST_TERM_WIDTH)
    for heading, rows in sections.items():
        lines = [line for row in rows for line in _lines_of(*row, term_width, width)]
        blocks += ["\n".join([f"{heading}:", *lines])] if lines else []
    blocks += [_filled(ending, width)] if ending else []
    return "\n\n".join(blocks).replace("\N{NO-BREAK SPACE}", " ")


def _lines_of(term: str, meaning: str, term_width: int, width: int) -> Iterator[str]:
    if len(term) > term_width:
        yield f"  {term}"
        term = ""
    for line in _filled(meaning, width - term_width - 4).splitlines():
        yield f"  {term:<{term_width}}  {line}"
        term = ""


def _filled(text: str, width: int) -> str:
    """A flag is never broken at its hyphens."""
    return textwrap.fill(text, width, break_on_hyphens=False, break_long_words=False)
