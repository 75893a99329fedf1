"""The commands that read a corpus."""

from typing import Annotated, Any

import typer

from textprep.cli.app import Command, Json, command, with_settings
from textprep.cli.terminal import print_json, say, say_table, say_warnings, show_progress
from textprep.config.evaluation import EvalSamplesJob, Kind
from textprep.config.jobs import BuildJob, CompareJob, CurateJob, Job, TrainBpeJob, TrainWordsJob
from textprep.config.loading import load_job
from textprep.errors import UsageError

Inputs = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[JOB.toml] INPUT...",
        help="The text: files, folders, globs or URLs. A job file holds inputs and settings in "
        "TOML, and what you give here overrides it.",
        show_default=False,
    ),
]
Preset = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="A job file that comes with textprep. fineweb, fineweb-2 and dclm-recipe are recipes "
        "for your own pages, and code is one for checkouts. "
        "wikitext2, openwebtext and dclm fetch those corpora.",
    ),
]
MODE = (
    "For a preset with one text in each row. `filter` drops the texts that are too long or have "
    "under 50 tokens, and `split` cuts the long ones."
)
COMPARE_EXAMPLE = "textprep compare-tokenizers my-tokenizer/ gpt2 --on corpus/"


def _given(flags: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None and value != []}


def _run(kind: type[Job], inputs: Inputs, as_json: bool, flags: dict[str, Any]) -> None:
    from textprep.cli.tables import summary_rows
    from textprep.jobs.run import run_job

    job = load_job(kind, inputs, _given(flags))
    with show_progress() as progress:
        summary = run_job(job, progress)
    if as_json:
        print_json(summary)
    else:
        say_table(summary_rows(summary))
    say_warnings(summary.warnings)


@command(
    "Tokenize text, and pack it into training data.",
    "textprep build corpus/ -o dataset/ --tokenizer gpt2 --seq-len 2048",
    "textprep build job.toml --limit 1000 -o trial/",
)
@with_settings(
    BuildJob,
    input="text_field chat preferences code",
    curation="preset language quality dedup near_dedup",
    output="output tokenizer seq_len pack format shuffle validation",
    run="limit dry_run",
)
def build(
    inputs: Inputs = None,
    preset: Preset = None,
    mode: Annotated[
        str | None, typer.Option(help=MODE, metavar="NAME", rich_help_panel="Packing")
    ] = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Tokenize a corpus, pack it into rows, and write those to files called shards.

    Run it again after the input or a setting has changed, and it redoes only what must change.
    """
    _run(BuildJob, inputs, as_json, flags | {"preset": preset, "mode": mode})


@command(
    "Filter and clean text, and write what stays as text.",
    "textprep curate corpus/ -o kept/ --quality gopher --dedup",
)
@with_settings(
    CurateJob,
    input="text_field chat preferences code",
    curation="preset language quality dedup near_dedup",
    output="output format",
    run="limit dry_run",
)
def curate(
    inputs: Inputs = None,
    preset: Preset = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Filter and clean as build does, and write the records that stay as Parquet or JSON Lines."""
    _run(CurateJob, inputs, as_json, flags | {"preset": preset})


@command(
    "Train a byte-level BPE tokenizer.",
    "textprep train-bpe corpus/ -o tokenizer/ --vocab-size 32000",
)
@with_settings(TrainBpeJob, common="output vocab_size pattern special_token text_field limit")
def train_bpe(inputs: Inputs = None, as_json: Json = False, **flags: Any) -> None:
    """Train a byte-level BPE tokenizer. Its folder then serves as the --tokenizer of a build."""
    _run(TrainBpeJob, inputs, as_json, flags)


@command(
    "Make a tokenizer with one id for each word.", "textprep train-words corpus/ -o tokenizer/"
)
@with_settings(TrainWordsJob, common="output text_field clean limit")
def train_words(inputs: Inputs = None, as_json: Json = False, **flags: Any) -> None:
    """Make a word tokenizer, which has one id for every distinct token of a corpus."""
    _run(TrainWordsJob, inputs, as_json, flags)


@command(
    "Turn evaluation data into GLM-style samples.",
    "textprep eval-samples generation tasks.jsonl -o samples/ --tokenizer glm/",
)
@with_settings(EvalSamplesJob, common="output tokenizer max_seq_length limit")
def eval_samples(
    kind: Annotated[
        Kind, typer.Argument(metavar="KIND", help="generation, multiple-choice or language-model.")
    ],
    inputs: Inputs = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Turn evaluation data into GLM-style samples, in which a model fills in a blank.

    They are written as Parquet files.
    """
    _run(EvalSamplesJob, inputs, as_json, flags | {"kind": kind})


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


@command("Compare tokenizers on a sample of your text.", COMPARE_EXAMPLE, kind=_WithManyInputs)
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
        raise UsageError(f"No tokenizer is named. Name them before --on, as in: {COMPARE_EXAMPLE}")
    if not on and not flags["dataset"]:
        raise UsageError(f"No input is named. Give it with --on, as in: {COMPARE_EXAMPLE}")
    from textprep.cli.tables import comparison_lines
    from textprep.jobs.compare_tokenizers import compare

    job = load_job(CompareJob, on, _given(flags))
    with show_progress() as progress:
        comparison = compare(tokenizers, job, progress)
    if as_json:
        print_json(comparison)
    else:
        for line in comparison_lines(comparison):
            say(line.replace("\n", "\\n"))
    say_warnings(comparison.warnings)
