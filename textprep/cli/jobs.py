"""The commands that read a corpus."""

from typing import Annotated, Any

import typer

from textprep.cli.app import Inputs, Json, command, print_json
from textprep.cli.options import given, with_settings
from textprep.cli.terminal import say_table, say_warnings, shown_progress
from textprep.config.evaluation import EvalSamplesJob, Kind
from textprep.config.jobs import BuildJob, Job, TrainBpeJob, TrainWordsJob
from textprep.config.loading import load_job
from textprep.config.records import CurateJob

PRESET = "A job file that comes with textprep: wikitext2, openwebtext, dclm or fineweb."
MODE = (
    "For a preset with one text in each row. `filter` drops the texts that are too long or have "
    "under 50 tokens, and `split` cuts the long ones."
)


def _run(kind: type[Job], inputs: Inputs, as_json: bool, flags: dict[str, Any]) -> None:
    # Imported only now, so that `--help` stays quick.
    from textprep.cli.tables import rows_of
    from textprep.pipeline.runner import run

    job = load_job(kind, inputs, given(flags))
    with shown_progress() as progress:
        summary = run(job, progress)
    if as_json:
        print_json(summary)
    else:
        say_table(rows_of(summary))
    say_warnings(summary.warnings)


@command(
    "Tokenize text, and pack it into training data.",
    "textprep build corpus/ -o dataset/ --tokenizer gpt2 --seq-len 2048",
    "textprep build job.toml --limit 1000 -o trial/",
)
@with_settings(
    BuildJob,
    common="output tokenizer seq_len pack format text_field chat quality dedup "
    "shuffle validation limit dry_run",
)
def build(
    inputs: Inputs = None,
    preset: Annotated[
        str | None, typer.Option(help=PRESET, metavar="NAME", rich_help_panel="Presets")
    ] = None,
    mode: Annotated[
        str | None, typer.Option(help=MODE, metavar="NAME", rich_help_panel="Presets")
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
    CurateJob, common="output format text_field language quality dedup near_dedup limit dry_run"
)
def curate(
    inputs: Inputs = None,
    preset: Annotated[
        str | None, typer.Option(help=PRESET, metavar="NAME", rich_help_panel="Presets")
    ] = None,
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
