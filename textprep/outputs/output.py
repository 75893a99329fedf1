"""What `build` and `curate` do between their steps and the commit: split, group and write."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

from msgspec import Struct

from textprep import selection
from textprep.config.jobs import BuildJob, SelectingJob
from textprep.config.sections import SelectionSettings
from textprep.dataset.dropped import FilterRecord
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import DropFile, HashFile, PreferenceCounts, Shard
from textprep.dataset.permit import Permit
from textprep.engine.cache import Stored
from textprep.engine.context import Context
from textprep.errors import NothingToWrite
from textprep.hashing import key_of
from textprep.inspection.input_locations import DocumentIndex
from textprep.outputs import drop_files, hash_files
from textprep.outputs.document_index import describe_index, index_documents
from textprep.outputs.publishing import Written, count_new_shards, find_reusable, publish
from textprep.passes.preferences import check_one_kind
from textprep.passes.run import CorpusRun, as_compared
from textprep.selection.blocks import CorpusBlock
from textprep.selection.filters import MEMO_PREFIX
from textprep.selection.grouping import Group, compact_groups, make_groups
from textprep.selection.mixing import Amount, Extent
from textprep.selection.old_documents import OldDataset, OldHashes, compared_by, with_hashes_like
from textprep.selection.overlap import refuse_shared_records
from textprep.selection.preferences import COMPARISON, COMPARISONS, VERDICT, count_preferences
from textprep.selection.splits import (
    SPLIT_KEYS,
    Splits,
    by_split_keys,
    find_first_keys,
    find_originals,
    make_splits,
)
from textprep.selection.validation import order_by_share
from textprep.sequences import picked
from textprep.steps.base import CorpusStep


class GroupWriter(NamedTuple):
    task: Callable[[tuple[Any, Permit], Group], Written]
    shared: object
    key: str  # all that decides a group's shards, besides the group
    fields: dict[str, str]  # of records, as their manifest has them


class Output(ABC):
    """A kind of shard, and how a group becomes some."""

    key: str  # all that decides its `writer`, besides the blocks
    least_tokens: int = 0  # in a shard, while the corpus allows

    @abstractmethod
    def writer(self, ctx: Context, blocks: Iterable[CorpusBlock]) -> GroupWriter:
        """`blocks` are all that will be written, with their drop lists."""

    def review(self, filters: list[FilterRecord]) -> list[str]:
        """Returns warnings about what the thresholds have dropped, or raises."""
        return []


class WrittenCorpus(NamedTuple):
    ledger: Ledger  # of all that was read
    shards: dict[str, list[Shard]]  # by split
    new_shards: int
    train: list[Written]  # for each of that split's groups
    dropped: list[DropFile]
    filters: list[FilterRecord]
    hashes: list[HashFile]
    fields: dict[str, str]
    amounts: list[Amount]
    extent: Extent
    documents: DocumentIndex
    preferences: PreferenceCounts | None


class _Outcome(Struct):
    """What splitting and grouping came to. Remembered, it spares an unchanged corpus both."""

    splits: dict[str, str]  # by each group's key, in reading order
    side_keys: list[str]  # of the tasks that list the dropped documents, and that keep hashes
    ledger: Ledger
    amounts: list[Amount]
    validated: list[int]  # the sources that have a document in validation
    fields: dict[str, str]
    documents: list[Stored]
    preferences: PreferenceCounts | None = None


def write_corpus(
    run: CorpusRun, output: Output, read: Ledger, old: OldDataset | None = None
) -> WrittenCorpus:
    """`read` is the ledger so far. `old` is the dataset that an append adds to."""
    return write_selection(select(run, output, old), read)


class Selection(NamedTuple):
    """What a run will write, with all that could refuse it checked."""

    run: CorpusRun
    output: Output
    old: OldDataset | None
    extent: Extent
    key: str
    amounts: list[Amount]
    # One of these: its blocks, or what an earlier run has written of the same.
    splits: Splits | None = None
    recalled: tuple[_Outcome, dict[str, Written]] | None = None


def select(
    run: CorpusRun,
    output: Output,
    old: OldDataset | None = None,
    earlier: Sequence[Selection] = (),
    share_of_run: float = 1,
) -> Selection:
    """`earlier` are those of the phases before this one."""
    ctx, job = run.ctx, run.corpus.job
    if job.has_preferences:
        check_one_kind(run, old.preference_kind if old else None, by_form=False)
        # Ids may be of both forms, but only where the user has asked for that.
        if not (isinstance(job, BuildJob) and any(s.plain_strings for s in job.as_sources_see_it)):
            check_one_kind(run, None, by_form=True)
    is_trial = any(file_set.records == job.limit for file_set in run.file_sets)
    extent = Extent(
        is_trial=is_trial,
        is_addition=old is not None,
        early_drops=[source.early_drops() for source in run.sources],
        earlier=[[amount.turn for amount in phase.amounts] for phase in earlier],
        share_of_run=share_of_run if is_trial else 1,
    )
    key = ctx.scope + key_of(
        (selection.VERSION, hash_files.VERSION, output.key, extent, old, _keeps_hashes(run)),
        (run.corpus.final_dedup is None, [kept.label for kept in run.kept_by_dedups]),
        drop_files.key_of_drops(run),  # which covers every block
        job.as_recorded(SelectionSettings),
        [(source.name, source.amount, source.selection) for source in job.sources],
        [phase.model_dump() for phase in getattr(job, "phases", ())],
    )
    if not job.dry_run and (outcome := ctx.recall(key, _Outcome)):
        keys = [*outcome.splits, *outcome.side_keys]
        if len(written := find_reusable(ctx, keys)) == len(keys):
            ctx.memo.keep(MEMO_PREFIX)  # the drop lists, for the next run that needs them
            return Selection(
                run, output, old, extent, key, outcome.amounts, None, (outcome, written)
            )

    blocks = run.blocks
    if isinstance(job, BuildJob) and len(job.phases) == 2:  # the first that could repeat another
        refuse_shared_records(ctx.cache, [(s.source.files, s.blocks[-1]) for s in run.sources], job)
    if not run.corpus.final_dedup and (old or job.has_uneven_validation):
        all_dedup = all(any(map(_finds_copies, source.steps)) for source in run.corpus.sources)
        blocks = find_originals(ctx, job, blocks, old, allows_repeats=all_dedup)
    if job.has_split_keys and job.has_uneven_validation:
        blocks = find_first_keys(ctx, job, blocks, old)
    splits = make_splits(ctx, job, blocks, _count_train_records(run), extent)
    return Selection(run, output, old, extent, key, splits.amounts, splits)


def _count_train_records(run: CorpusRun) -> int:
    return sum(part.records for part in run.file_sets if part.name == "train")


def write_selection(selected: Selection, read: Ledger) -> WrittenCorpus:
    """`read` is the ledger so far."""
    run, output, old, extent = selected.run, selected.output, selected.old, selected.extent
    ctx, job = run.ctx, run.corpus.job
    outcome, written = selected.recalled or _write(selected)

    ledger = Ledger()
    ledger.add(read)
    ledger.add(outcome.ledger)
    names = [file_set.split for file_set in run.file_sets] + ["validation"] * job.draws_validation
    shards = {split: list[Shard]() for split in names}
    for key, split in outcome.splits.items():
        ledger.add(written[key].ledger)
        shards[split] += written[key].shards
    results = [written[key] for key in [*outcome.side_keys, *outcome.splits]]
    filters = drop_files.add_up_filters(record for result in results for record in result.filters)
    ctx.warnings += output.review(filters)
    if not old:  # an append may rightly have nothing for a split, or at all
        if not ledger.documents.written:
            raise _nothing_left(job, ledger)
        ctx.warnings += _emptiness_warnings(job, shards, outcome.validated)

    return WrittenCorpus(
        ledger,
        shards,
        count_new_shards(ctx, results),
        train=[written[key] for key, split in outcome.splits.items() if split == "train"],
        dropped=[file for result in results for file in result.dropped],
        filters=filters,
        hashes=[file for result in results for file in result.hashes],
        fields=outcome.fields,
        amounts=outcome.amounts,
        extent=extent,
        documents=describe_index(run, outcome.documents),
        preferences=outcome.preferences,
    )


def _write(selected: Selection) -> tuple[_Outcome, dict[str, Written]]:
    run, output, old, splits = selected.run, selected.output, selected.old, selected.splits
    assert splits
    ctx, job, train_records = run.ctx, run.corpus.job, _count_train_records(run)
    writer = output.writer(ctx, chain(*splits.blocks.values()))
    groups = make_groups(ctx, job, splits.blocks, train_records, output.least_tokens)
    written = publish(
        ctx,
        "Writing",
        writer.task,
        writer.shared,
        groups,
        size=lambda group: group.size.token_bytes,
        key=lambda group: key_of(group.identity, writer.key),
        prepare=lambda due: compact_groups(ctx, due, job.shard_size),
    )
    beside = drop_files.list_drops(run, splits.judged) | _keep_hashes(run, splits, old)
    preferences = None
    if job.has_preferences:
        compared = compared_by(ctx, splits.judged, (COMPARISON, VERDICT))
        earlier = old.hashes_of(COMPARISONS) if old else OldHashes()
        preferences = count_preferences(ctx, compared, earlier)
        beside |= hash_files.store_hashes(ctx, compared, COMPARISONS) if _keeps_hashes(run) else {}

    outcome = _Outcome(
        splits={key: group.split for key, group in zip(written, groups, strict=True)},
        side_keys=list(beside),
        ledger=splits.ledger,
        amounts=splits.amounts,
        validated=sorted({block.origin.source for block in splits.blocks.get("validation", ())}),
        fields=writer.fields,
        documents=index_documents(run, splits.placed),
        preferences=preferences,
    )
    ctx.remember(selected.key, outcome)
    return outcome, written | beside


def _finds_copies(step: object) -> bool:
    return isinstance(step, CorpusStep) and step.finds_copies


def _keeps_hashes(run: CorpusRun) -> bool:
    job, has_dedup = run.corpus.job, any(map(_finds_copies, run.corpus.steps))
    if not isinstance(job, BuildJob) or job.phases or run.corpus.why_no_append:
        return False
    return has_dedup or job.append or job.has_uneven_validation or job.makes_samples


def _keep_hashes(run: CorpusRun, splits: Splits, old: OldDataset | None) -> dict[str, Written]:
    """For a later append: those of the written documents, and of what each earlier dedup kept."""
    if not _keeps_hashes(run):
        return {}
    ctx, dedup = run.ctx, run.corpus.final_dedup
    blocks = as_compared(splits.judged, dedup)
    if not dedup:
        blocks = picked(blocks, order_by_share(run.corpus.job, blocks))
    written = hash_files.store_hashes(
        ctx, with_hashes_like(ctx, old.hashes, blocks) if old else blocks
    )
    for label, kept in run.kept_by_dedups:
        written |= hash_files.store_hashes(ctx, kept, label)
    if run.corpus.job.has_split_keys and run.corpus.job.has_uneven_validation:
        keys = by_split_keys(ctx, run.corpus.job, splits.judged)
        written |= hash_files.store_hashes(ctx, keys, SPLIT_KEYS)
    return written


def _emptiness_warnings(
    job: SelectingJob, shards: dict[str, list[Shard]], validated: list[int]
) -> list[str]:
    warnings = [f"The {split} split is empty." for split in shards if not shards[split]]
    return warnings + [
        f"The source {source.name!r} has no document in the validation split, so its loss cannot "
        "be watched. Give it a larger validation of its own, or 0 if it needs none."
        for number, source in enumerate(job.sources)
        if job.of_source(source).validation and number not in validated
    ]


def _nothing_left(job: SelectingJob, ledger: Ledger) -> NothingToWrite:
    dropped = ", ".join(f"{count:,} {why}" for why, count in ledger.documents.dropped.items())
    field = "--messages-field" if job.chat else "its fields" if job.preferences else "--text-field"
    return NothingToWrite(
        f"No document is left to write ({dropped or 'the input holds none'}). "
        f"Check the input, {field}, the filters and the length settings."
    )
