"""`textprep eval-samples`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from textprep.cli.app import Inputs, Json, app, report
from textprep.cli.options import given, with_settings
from textprep.cli.terminal import shown_progress
from textprep.config.evaluation import EvalSamplesJob, Kind
from textprep.config.loading import load_job

if TYPE_CHECKING:
    from textprep.pipeline.eval_samples import SamplesSummary


@app.command()
@with_settings(EvalSamplesJob)
def eval_samples(
    kind: Annotated[
        Kind, typer.Argument(metavar="KIND", help="generation, multiple-choice or language-model.")
    ],
    inputs: Inputs = None,
    as_json: Json = False,
    **flags: Any,
) -> None:
    """Turn evaluation data into GLM-style samples: Parquet shards and a manifest."""
    job = load_job(EvalSamplesJob, inputs, given(flags | {"kind": kind}))
    from textprep.pipeline.eval_samples import eval_samples

    with shown_progress() as progress:
        summary = eval_samples(job, progress)
    report(summary, as_json, _rows)


def _rows(summary: "SamplesSummary") -> list[tuple[str, str]]:
    from textprep.cli.tables import input_rows, ledger_rows, run_rows

    verb = "to read" if summary.dry_run else "read"
    rows = [("Units", f"{summary.units_tokenized:,} {verb}, {summary.units_reused:,} reused")]
    if summary.ledger:
        note = ", every choice one token" if summary.is_single_token else ""
        rows += [
            *ledger_rows(summary.ledger),
            ("Samples", f"{summary.samples:,} {summary.kind}{note}"),
            ("Shards", f"{summary.shards_written:,} written, {summary.shards_reused:,} reused"),
        ]
    return input_rows(summary) + rows + run_rows(summary)
