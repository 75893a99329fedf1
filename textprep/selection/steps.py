"""Selection, from top to bottom: filter, find copies, split and mix."""

from collections.abc import Iterable, Sequence
from itertools import chain, groupby, takewhile
from typing import NamedTuple

from msgspec.structs import replace

from textprep.config.jobs import BuildJob
from textprep.config.records import SelectingJob
from textprep.dataset.ledger import Ledger
from textprep.engine.workspace import Workspace
from textprep.selection.corpus_blocks import CorpusBlock
from textprep.selection.dedup import Duplicate, with_copies_measured
from textprep.selection.drop_lists import Filter, filtered, filtered_by_source
from textprep.selection.earlier import earlier_blocks
from textprep.selection.extent import Extent, OldDataset
from textprep.selection.filters import FailsCheck
from textprep.selection.id_hashes import with_ids_hashed
from textprep.selection.mixing import Amount, mixed
from textprep.selection.near.verdicts import NearCopy
from textprep.selection.repeats import refuse_repeats
from textprep.selection.validation import OTHER_SPLIT, train_and_validation
from textprep.sequences import LazyList, SpilledList, picked
from textprep.steps.checks import Check


class Selected(NamedTuple):
    splits: dict[str, Sequence[CorpusBlock]]  # with their drop lists, in corpus order
    judged: Sequence[CorpusBlock]  # each block that was read, with the lists that lose documents
    ledger: Ledger  # what was dropped and repeated
    amounts: list[Amount]  # for each source of a mix


def select(
    space: Workspace,
    job: SelectingJob,
    blocks: Sequence[CorpusBlock],
    checks: Sequence[Sequence[Check]],
    filters: Sequence[Sequence[Filter]],
    extent: Extent,
) -> Selected:
    """`checks` and `filters` have each source's own, by its number."""
    # The early filters come before the search for copies, so that the copy which stays passes them.
    early, late = dict[int, list[Filter]](), dict[int, Sequence[Filter]]()
    for source, (own_checks, own) in enumerate(zip(checks, filters, strict=True)):
        first = list(takewhile(lambda rule: not isinstance(rule, Duplicate | NearCopy), own))
        early[source] = [*map(FailsCheck, own_checks), *first]
        late[source] = own[len(first) :]
    blocks = filtered_by_source(space, "Filtering", blocks, early)
    old, is_deduplicated = extent.appending_to, job.dedup or job.near_dedup
    if blocks and old and job.near_dedup and job.has_chat:
        # The stored signatures may be of whole conversations, which not even a copy's would match.
        blocks = _with_copies(space, job, blocks, old, threshold=None)
        blocks = filtered(space, "Dropping copies", blocks, [Duplicate()])
    if blocks and (is_deduplicated or old or job.has_uneven_validation):
        threshold = job.near_threshold if job.near_dedup else None
        blocks = _with_copies(space, job, blocks, old, threshold)
        if old and not is_deduplicated:
            refuse_repeats(space, blocks, old, is_mix=bool(job.sources))
    blocks = filtered_by_source(space, "Dropping copies", blocks, late)

    splits = _by_split(blocks)
    validation: Sequence[CorpusBlock] = []
    if job.draws_validation:
        splits["train"], validation = train_and_validation(
            space, job, splits["train"], extent.train_records
        )
    amounts: list[Amount] = []
    if job.sources and isinstance(job, BuildJob):  # amounts are counted in tokens
        splits["train"], amounts = mixed(space, job, splits["train"], extent)

    # Validation's blocks are train's once more, so their drop lists are counted there.
    judged, ledger = _judged(chain(*splits.values()))
    if validation:
        splits["validation"] = validation
    return Selected({name: own for name, own in splits.items() if own}, judged, ledger, amounts)


def _by_split(blocks: Iterable[CorpusBlock]) -> dict[str, Sequence[CorpusBlock]]:
    """Train comes first. A split's blocks are neighbours."""
    splits: dict[str, Sequence[CorpusBlock]] = {"train": []}
    for split, own in groupby(blocks, key=lambda block: block.split):
        splits[split] = SpilledList(CorpusBlock, own)
    return splits


def as_compared(
    space: Workspace, job: SelectingJob, blocks: Sequence[CorpusBlock], old: OldDataset | None
) -> Sequence[CorpusBlock]:
    """The blocks with the hashes by which copies are found, in the order that picks originals."""
    if job.has_uneven_validation and not (job.dedup or job.near_dedup):
        # A copy follows its original to its split. In this order every source keeps its share.
        by_source = job.validation_shares
        shares = [by_source[block.origin.source] for block in blocks]
        blocks = picked(blocks, sorted(range(len(blocks)), key=lambda number: -shares[number]))
    if old and old.unhashed_ids is not None:
        return with_ids_hashed(space, blocks, old.unhashed_ids)
    return blocks


def _with_copies(
    space: Workspace,
    job: SelectingJob,
    blocks: Sequence[CorpusBlock],
    old: OldDataset | None,
    threshold: float | None,
) -> Sequence[CorpusBlock]:
    new = as_compared(space, job, blocks, old)
    earlier = earlier_blocks(space, old.hashes if old else [], new, threshold)
    both = SpilledList(CorpusBlock, chain(earlier, new)) if earlier else new
    if threshold:
        from textprep.selection.near.finding import with_near_copies  # which loads Numba

        measured = with_near_copies(space, both, threshold)
    else:
        measured = with_copies_measured(space, both)
    measured = picked(measured, range(len(earlier), len(both)))
    if new is blocks:
        return measured
    measures = {(block.origin.source, block.name): block.measures for block in measured}
    return LazyList(
        lambda block: replace(block, measures=measures[block.origin.source, block.name]), blocks
    )


def _judged(blocks: Iterable[CorpusBlock]) -> tuple[Sequence[CorpusBlock], Ledger]:
    judged, ledger = SpilledList(CorpusBlock), Ledger()
    for block in blocks:
        if block.epoch:
            ledger.documents.repeated += block.kept.documents
            ledger.tokens.repeated += block.kept.tokens
            continue
        losses = tuple(dropped for dropped in block.drop_lists if dropped.reason != OTHER_SPLIT)
        judged.append(replace(block, drop_lists=losses, measures={}))
        for dropped in losses:
            ledger.drop(dropped.reason, dropped.size.documents, dropped.size.tokens)
    return judged, ledger
