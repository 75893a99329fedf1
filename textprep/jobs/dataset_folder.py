"""The output folder of `build`, `curate` and `eval-samples`: its old version, and the commit."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import msgspec
from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from textprep import storage
from textprep.config.evaluation import EvalSamplesJob
from textprep.config.jobs import BuildJob, SelectingJob
from textprep.dataset.breakdown import Breakdown
from textprep.dataset.changes import Changes, changed_settings
from textprep.dataset.commit import commit, remove_uncommitted, stray_warnings, write_record
from textprep.dataset.dropped import DROPPED, FilterRecord
from textprep.dataset.folder import RETIRED, has_lost_manifest
from textprep.dataset.ledger import Ledger, Tokens
from textprep.dataset.manifest import (
    MANIFEST,
    BenchmarkRecord,
    File,
    Input,
    Manifest,
    NewerFormat,
    Split,
    parse_manifest,
    to_json,
)
from textprep.dataset.retention import place_files
from textprep.dataset.versions import id_of, load_pins
from textprep.engine.cache import KEPT, CacheMiss, NotCached
from textprep.engine.context import Context
from textprep.errors import DataError, UsageError
from textprep.jobs.shrink_guard import check_dropped, guard_size
from textprep.jobs.summary import BenchmarkSummary, ShardedSummary, SplitSummary
from textprep.outputs.output import Selection, WrittenCorpus
from textprep.passes.accounting import Account, account_for
from textprep.passes.dry_run import rehearse_run
from textprep.passes.run import CorpusRun
from textprep.passes.sources import Corpus
from textprep.selection.filters import REJECTED
from textprep.steps.decontamination.step import Decontaminate

SummaryType = TypeVar("SummaryType", bound=ShardedSummary)

HELD = {
    "tokens": "tokens from `textprep build`",
    "evaluation": "samples from `textprep eval-samples`",
    "records": "records from `textprep curate`",
}


class DatasetFolder:
    def __init__(
        self,
        ctx: Context,
        job: SelectingJob | EvalSamplesJob,
        outline: Manifest,
        if_damaged: str | None = None,
    ) -> None:
        """`outline` is the new manifest before anything is read: it has only the settings.

        A damaged manifest is replaced, unless there is a message for that case.
        """
        self.ctx, self.job = ctx, job
        self.pins = load_pins(ctx.output)  # a damaged one fails the run before any work
        self.previous: Manifest | None = None
        try:
            self.previous = self._read_manifest()
        except NewerFormat:
            raise
        except DataError as damage:
            if if_damaged:
                raise DataError(f"{damage} {if_damaged}") from None
            ctx.warnings.append(
                f"The old {MANIFEST} was damaged or lost, and is replaced. Its files stay in "
                f"{RETIRED}/ until `textprep gc`."
            )
            ctx.stop_if_strict()  # now, since nothing says any longer which shards must stay
            if not job.dry_run:
                place_files(ctx.output, ctx.lock, None, is_manifest_lost=True)
        if self.previous and self.previous.has_tokens != outline.has_tokens:
            raise UsageError(
                f"{storage.shown(ctx.output)} holds {HELD[self.previous.kind]}, which this command "
                "would replace. Choose a new or empty folder for --output."
            )
        self.old_inputs = self.previous.inputs if self.previous else []
        self.changed_settings = changed_settings(self.previous, outline) if self.previous else []

    def _read_manifest(self) -> Manifest | None:
        output = self.ctx.output
        data = self.ctx.lock.read(f"{output}/{MANIFEST}")
        if data is None and has_lost_manifest(output):
            raise DataError(f"{storage.shown(output)} has lost its {MANIFEST}. Restore it.")
        return None if data is None else parse_manifest(data, f"{storage.shown(output)}/{MANIFEST}")

    def changes(self, inputs: list[Input]) -> Changes:
        return Changes.between(self.old_inputs, inputs, self.changed_settings)

    @contextmanager
    def discarding_on_refusal(self) -> Iterator[None]:
        """Some trainers read every shard in the folder, whatever the manifest lists."""
        try:
            yield
        except (DataError, UsageError):
            remove_uncommitted(self.ctx.output, self.ctx.lock, self.previous)
            raise

    def review(self, manifest: Manifest, of_run: Ledger, warnings: Sequence[str] = ()) -> None:
        """Raises if the manifest must not replace the old one. Nothing warns after this."""
        ctx = self.ctx
        check_dropped(self.job, of_run)
        if self.previous:
            changes = self.changes(manifest.inputs)
            ctx.warnings += guard_size(self.job, self.previous, manifest, changes)
        if manifest.rejected and (of_run.rejected_files or REJECTED in of_run.documents.dropped):
            place = f"{storage.shown(ctx.output)}/{manifest.rejected.path}"
            ctx.warnings.append(f"Some input was rejected: see {place}")
        if (
            self.previous
            and manifest.has_tokens
            and _only_the_shards_differ(self.previous, manifest)
        ):
            ctx.warnings.append(
                "The inputs and settings are as before, but the shards have changed: this "
                "textprep corrects how the old ones were made, or pyarrow was "
                "upgraded. To resume a sampler state that was saved on the old shards, open "
                "their version, and pin it before the next `textprep gc`."
            )
        ctx.warnings += [*warnings, *stray_warnings(ctx.output, manifest, self.previous)]
        ctx.stop_if_strict()

    def commit(
        self,
        manifest: Manifest,
        summary: ShardedSummary,
        new_shards: int,
        tokenizer_files: Mapping[str, bytes] = {},
    ) -> None:
        """Make the manifest the current version, and describe that in the summary."""
        ctx, keep_versions = self.ctx, self.job.keep_versions
        ctx.progress.lap("Committing")
        retired = commit(
            ctx.output, ctx.lock, manifest, self.previous, tokenizer_files, keep_versions
        )
        summary.retired_versions, summary.retired_bytes = len(retired.versions), retired.bytes
        summary.version, summary.previous_version = id_of(manifest), self.previous_version
        summary.benchmarks = list(map(BenchmarkSummary.of, manifest.benchmarks or ()))
        if breakdown := manifest.breakdown:
            summary.languages, summary.lines_removed = breakdown.languages, breakdown.lines_removed
            summary.cut_offs = breakdown.cut_offs
        summary.preferences = manifest.preferences or None
        summary.shards_written = new_shards
        summary.shards_reused = len(list(manifest.shards)) - new_shards
        summary.splits = {
            name: SplitSummary(len(split.shards), split.rows, split.documents, split.tokens)
            for name, split in manifest.splits.items()
        }

    @property
    def previous_version(self) -> str | None:
        return id_of(self.previous) if self.previous else None

    def summarize_dry_run(
        self, run: CorpusRun, kind: type[SummaryType], is_append: bool = False
    ) -> SummaryType:
        """The summary of a dry run."""
        dry_run = rehearse_run(run, bool(self.old_inputs), bool(self.changed_settings))
        inputs = join_inputs(self.old_inputs, dry_run.inputs) if is_append else dry_run.inputs
        summary = kind.of_dry_run(run, dry_run, self.changes(inputs))
        summary.previous_version = self.previous_version
        return summary

    def summarize_rehearsal(self, selected: Selection, kind: type[SummaryType]) -> SummaryType:
        """The summary of a dry run that has found all of its work in the cache."""
        run, account = selected.run, account_for(selected.run)
        ledger, job = account.ledger, run.corpus.job
        assert selected.splits
        ledger.add(selected.splits.ledger)
        summary = kind.of_run(run, ledger, self.changes(account.inputs))
        summary.previous_version, summary.cut_offs = self.previous_version, run.list_cut_offs()
        has_tokens = isinstance(job, BuildJob)
        added = [seen.added_tokens if has_tokens else 0 for seen in job.as_sources_see_it]
        for name, blocks in selected.splits.blocks.items():
            summary.splits[name] = split = SplitSummary(0, 0, 0, 0)
            for block in blocks:
                kept, to_each = block.kept, added[block.origin.source]
                split.documents += kept.documents
                split.tokens += (kept.tokens + to_each * kept.documents) * has_tokens
                ledger.tokens.added += to_each * kept.documents
            ledger.documents.written += split.documents
            ledger.tokens.written += split.tokens
        ledger.tokens.encoded = sum(file_set.tokens for file_set in run.file_sets)
        ledger.tokens = ledger.tokens if has_tokens else Tokens()
        return summary


def rehearse_if_cached(
    ctx: Context, rehearse: Callable[[Context], SummaryType]
) -> SummaryType | None:
    """For a dry run. None if `rehearse` would have to read text."""
    if storage.status(ctx.cache.path(KEPT)):
        with suppress(NotCached, CacheMiss), ctx.rehearsing() as rehearsal:
            summary = rehearse(rehearsal)
            ctx.stop_if_strict()
            return summary
    return None


def join_inputs(old: list[Input], new: list[Input]) -> list[Input]:
    """After an append. A file that was cut short before is in both, and keeps its place."""
    return list({file.path: file for file in [*old, *new]}.values())


def list_benchmarks(corpus: Corpus[Any]) -> list[BenchmarkRecord] | UnsetType:
    """With nothing found yet."""
    steps = (step for step in corpus.steps if isinstance(step, Decontaminate))
    return [record for step in steps for record in step.index.records] or UNSET


def fill_manifest(
    outline: Manifest, run: CorpusRun, account: Account, written: WrittenCorpus
) -> Manifest:
    """The outline, with what was read and written."""
    benchmarks = []
    for step in (step for step in run.corpus.steps if isinstance(step, Decontaminate)):
        sources = (source for source in run.sources if step in source.source.steps)
        blocks = (block for source in sources for of_pass in source.blocks for block in of_pass)
        benchmarks += step.count_finds(run.ctx, blocks)
    return replace(
        outline,
        ledger=written.ledger,
        rejected=write_rejections(run.ctx.output, account),
        dropped=written.dropped or UNSET,
        filters=write_filters(run.ctx.output, written.filters),
        benchmarks=benchmarks or UNSET,
        breakdown=_break_down(run),
        preferences=written.preferences or UNSET,
        splits={split: Split.of(shards) for split, shards in written.shards.items()},
        inputs=account.inputs,
        hashes=written.hashes or UNSET,
    )


def _break_down(run: CorpusRun) -> Breakdown | UnsetType:
    if not run.corpus.steps:
        return UNSET
    from textprep.outputs.breakdown import break_down  # slow to import

    breakdown = break_down(run)
    return UNSET if breakdown == Breakdown() else breakdown


def write_rejections(output: str, account: Account) -> File | None:
    if not account.rejections:
        return None
    return write_record(output, "rejected", ".jsonl", account.rejections)


def write_filters(output: str, filters: Sequence[FilterRecord]) -> File | UnsetType:
    if not filters:
        return UNSET
    return write_record(output, DROPPED, ".json", [msgspec.json.encode(filters)])


def _only_the_shards_differ(old: Manifest, new: Manifest) -> bool:
    def shards(manifest: Manifest) -> object:
        return [shard.content for shard in manifest.shards]

    def request(manifest: Manifest) -> bytes:
        sources = [(source.name, source.settings) for source in manifest.sources]
        asked = manifest.settings, sources, manifest.layout, manifest.samples or None
        read = manifest.inputs, list(manifest.splits), manifest.rejected
        return to_json([asked, read, manifest.tokenizer.fingerprint])

    # No manifest records the files that a function of --apply reads.
    settings = [new.settings, *(source.settings for source in new.sources)]
    settings += [step for recorded in settings for step in recorded.get("steps", ())]
    if old.appended_to or any("apply" in recorded for recorded in settings):
        return False
    return shards(old) != shards(new) and request(old) == request(new)
