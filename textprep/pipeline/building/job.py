"""`textprep build`, from top to bottom: plan, tokenize, arrange, write, commit."""

from textprep.config.jobs import BuildJob
from textprep.dataset.manifest import Manifest
from textprep.errors import DataError
from textprep.execution.progress import Timed
from textprep.pipeline import accounting
from textprep.pipeline.building.assembly import write_dataset
from textprep.pipeline.building.inputs import Feed, feeds_of, list_build_inputs
from textprep.pipeline.building.shard_rule import shard_rule, with_format_defaults
from textprep.pipeline.commit import commit, previous_manifest
from textprep.pipeline.forecast import forecast
from textprep.pipeline.summary import BuildSummary, Changes, SplitSummary
from textprep.pipeline.tokenizing import forget_encoder
from textprep.pipeline.workspace import Workspace, workspace
from textprep.tokenization.base import Tokenizer
from textprep.tokenization.loading import tokenizer_of


def run(job: BuildJob, progress: Timed) -> BuildSummary:
    job = with_format_defaults(job)
    listing = list_build_inputs(job)
    tokenizer = tokenizer_of(job)
    rule = shard_rule(job, tokenizer)
    with workspace(job, "dataset", progress) as space:
        previous, feeds = previous_manifest(space), feeds_of(job, listing, tokenizer, space)
        stages, before = [feed.stage for feed in feeds], previous.inputs if previous else []
        summary = BuildSummary.of(job, listing, space.warnings)
        try:
            if job.dry_run:
                summary.units_tokenized = forecast(stages, before, space.executor, summary)
                return summary
            for stage in stages:
                stage.run(space.executor, space.progress)
            inputs = [file for stage in stages for file in accounting.inputs_of(stage)]
            summary.changes = Changes.between(before, inputs)
            if previous and summary.changes.removed and not job.allow_shrink:
                _refuse_shrinking(previous, feeds, tokenizer, summary.changes.removed)
            manifest = space.repairing(
                lambda: write_dataset(job, space, feeds, rule, tokenizer), *stages
            )
        finally:
            forget_encoder()
        space.progress.lap("Committing")
        manifest.settings |= listing.origin
        commit(space, manifest, previous, tokenizer, job.keep_versions)
        _summarize(summary, space, feeds, manifest)
        space.record(summary)
    return summary


def _refuse_shrinking(
    previous: Manifest, feeds: list[Feed], tokenizer: Tokenizer, removed: list[str]
) -> None:
    segments = [segment for feed in feeds for _, segment in feed.stage]
    if previous.tokenizer.fingerprint == tokenizer.fingerprint:
        now, then = (
            sum(b.tokens for s in segments for b in s.blocks),
            previous.ledger.tokens.encoded,
        )
    else:
        now, then = sum(s.tally.text_bytes for s in segments), previous.ledger.text_bytes
    if 2 * now < then:
        raise DataError(
            f"{len(removed):,} input file(s) are missing, such as {removed[0]}. The dataset would "
            f"lose {1 - now / then:.0%} of its tokens, so it was left as it is. Check that the "
            "input is all there, or pass --allow-shrink."
        )


def _summarize(
    summary: BuildSummary, space: Workspace, feeds: list[Feed], manifest: Manifest
) -> None:
    segments = [segment for _, stage in feeds for _, segment in stage]
    made = [stage.segments[index] for _, stage in feeds for index in sorted(stage.made)]
    shown = made or segments
    summary.ledger = manifest.ledger
    summary.units_tokenized, summary.units_reused = len(made), len(segments) - len(made)
    summary.shards_written = sum(space.written.values())
    summary.shards_reused = len(list(manifest.shards)) - summary.shards_written
    summary.engine = " and ".join(sorted({segment.engine for segment in shown}))
    summary.engine_note = next((s.engine_note for s in shown if s.engine_note), None)
    summary.reference_documents = sum(segment.reference_documents for segment in made)
    summary.checked_bytes = sum(segment.checked_bytes for segment in made)
    summary.sources = manifest.sources
    summary.splits = {
        name: SplitSummary(len(split.shards), split.rows, split.documents, split.tokens)
        for name, split in manifest.splits.items()
    }
