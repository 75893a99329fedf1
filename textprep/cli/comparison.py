"""`textprep compare-tokenizers`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from textprep.cli.app import Json, command, print_json
from textprep.cli.help import Command
from textprep.cli.options import given, with_settings
from textprep.cli.terminal import say, say_warnings, shown_progress
from textprep.config.comparison import CompareJob
from textprep.config.loading import load_job
from textprep.config.quantities import format_size
from textprep.errors import UsageError

if TYPE_CHECKING:
    from textprep.comparison.comparing import Comparison, SourceFigures
    from textprep.comparison.figures import Figures

WIDTH = 80
HEADINGS = ("Tokenizer", "Bytes/token", "Tokens", "Unknown", "Vocabulary used")
EXAMPLE = "textprep compare-tokenizers my-tokenizer/ gpt2 --on corpus/"


class _WithManyInputs(Command):
    """Every word after `--on` is an input, up to the next flag. A shell's glob gives many."""

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["TOKENIZER...", "--on INPUT...", "[FLAGS]"]

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        spelled_out: list[str] = []
        follows_input = False
        for word in args:
            if follows_input and not word.startswith("-"):
                spelled_out.append("--on")
            follows_input = spelled_out[-1:] == ["--on"] or word.startswith("--on=")
            spelled_out.append(word)
        return super().parse_args(ctx, spelled_out)


@command("Compare tokenizers on a sample of your text.", EXAMPLE, kind=_WithManyInputs)
@with_settings(CompareJob, common="on sample_size seed text_field")
def compare_tokenizers(
    tokenizers: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="TOKENIZER...", help="Each is a name, a folder or a file, as for a build."
        ),
    ] = None,
    on: Annotated[
        list[str] | None,
        typer.Option(
            metavar="INPUT...",
            help="The text to compare them on: files, folders, globs or URLs, or a job file.",
        ),
    ] = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Compare tokenizers by their bytes per token, unknown tokens and vocabulary use.

    They all get the same sample, which is drawn from across each source. Nothing is written.
    """
    if not tokenizers:
        raise UsageError(f"No tokenizer is named. Name them before --on, as in: {EXAMPLE}")
    if not on and not flags["dataset"]:
        raise UsageError(f"No input is named. Give it with --on, as in: {EXAMPLE}")
    from textprep.comparison.comparing import compare

    job = load_job(CompareJob, on, given(flags))
    with shown_progress() as progress:
        comparison = compare(tokenizers, job, progress)
    if as_json:
        print_json(comparison)
    else:
        for line in _lines_of(comparison):
            say(line.replace("\n", "\\n"))
    say_warnings(comparison.warnings)


def _lines_of(comparison: "Comparison") -> Iterator[str]:
    """A table for each source, all with the same columns."""
    sources = {source.name: source for source in comparison.sources}
    if len(sources) > 1:
        sources["All sources"] = comparison.total
    tables = [[HEADINGS, *map(_cells_of, source.tokenizers)] for source in sources.values()]
    columns = zip(*(row for table in tables for row in table), strict=True)
    name_width, *widths = (max(map(len, column)) for column in columns)
    name_width = min(name_width, WIDTH - 2 - sum(width + 2 for width in widths))

    for number, (title, source) in enumerate(sources.items()):
        if number:
            yield ""
        yield f"{title}: {_extent_of(source)}"
        for name, *cells in tables[number]:
            if len(name) > name_width:  # two long paths may differ anywhere, so none is shortened
                yield f"  {name}"
                name = ""
            yield "  " + "  ".join([name.ljust(name_width), *map(str.rjust, cells, widths)])


def _extent_of(source: "SourceFigures") -> str:
    from textprep.config.quantities import counted

    documents = counted(source.sample_documents, "document")
    if source.is_whole:
        return f"all {format_size(source.sample_bytes)} of text, in {documents}"
    stored = format_size(source.input_bytes)
    return f"a sample of {format_size(source.sample_bytes)} from {documents}, out of {stored}"


def _cells_of(figures: "Figures") -> tuple[str, ...]:
    used = f"{figures.ids_used:,} of {figures.vocab_size:,}"
    return (
        figures.tokenizer,
        "-" if figures.bytes_per_token is None else f"{figures.bytes_per_token:.3f}",
        f"{figures.tokens:,}",
        _share(figures.unknown_share),
        f"{used} {figures.ids_used / figures.vocab_size:>4.0%}",
    )


def _share(share: float | None) -> str:
    if not share:
        return "-" if share is None else "none"
    return "<0.01%" if share < 0.0001 else f"{share:.2%}"
