"""From the blocks that the steps have judged to those of each split: validation, and the mix."""

from collections.abc import Iterable, Sequence
from itertools import chain, groupby
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from textprep.config.jobs import BuildJob, SelectingJob
from textprep.dataset.ledger import Ledger
from textprep.engine.context import Context
from textprep.selection.blocks import SPLIT_HASH, CorpusBlock
from textprep.selection.mixing import Amount, Extent, mix_sources
from textprep.selection.old_documents import (
    OldDataset,
    OldHashes,
    Search,
    compared_by,
    refuse_repeats,
    search_after,
)
from textprep.selection.validation import OTHER_SPLIT, draw_validation, order_by_share
from textprep.sequences import LazyList, SpilledList, picked

SPLIT_KEYS = "split keys"  # the name under which a dataset keeps their hashes, for an append


class Splits(NamedTuple):
    blocks: dict[str, Sequence[CorpusBlock]]  # by split, with their drop lists, in corpus order
    judged: Sequence[CorpusBlock]  # each block that was read, with the lists that lose documents
    # The same blocks, whose lists also say what validation has drawn.
    placed: Sequence[CorpusBlock]
    ledger: Ledger  # what was dropped and repeated
    amounts: list[Amount]  # for each source of a mix


def find_originals(
    ctx: Context,
    job: SelectingJob,
    blocks: Sequence[CorpusBlock],
    old: OldDataset | None,
    allows_repeats: bool,
) -> Sequence[CorpusBlock]:
    """Where no dedup ends the steps, an append and uneven validation still must know the copies."""
    order = order_by_share(job, blocks)
    found = search_after(ctx, old.hashes if old else OldHashes(), picked(blocks, order), Search())
    blocks = picked(found, np.argsort(order).tolist())
    if old and not allows_repeats:
        refuse_repeats(ctx, blocks, old, is_mix=bool(job.sources))
    return blocks


def by_split_keys(
    ctx: Context, job: SelectingJob, blocks: Sequence[CorpusBlock]
) -> Sequence[CorpusBlock]:
    """In the order of `order_by_share`, and compared by their prompts or repositories."""
    return compared_by(ctx, picked(blocks, order_by_share(job, blocks)), (SPLIT_HASH, SPLIT_HASH))


def find_first_keys(
    ctx: Context, job: SelectingJob, blocks: Sequence[CorpusBlock], old: OldDataset | None
) -> Sequence[CorpusBlock]:
    """Where sources differ in their validation, a document follows the first that has its key."""
    earlier = old.hashes_of(SPLIT_KEYS) if old else OldHashes()
    found = search_after(ctx, earlier, by_split_keys(ctx, job, blocks), Search())
    return picked(found, np.argsort(order_by_share(job, blocks)).tolist())


def make_splits(
    ctx: Context,
    job: SelectingJob,
    blocks: Sequence[CorpusBlock],
    train_records: int,
    extent: Extent,
) -> Splits:
    """`train_records` is the number of records that the train split's blocks were read from."""
    splits: dict[str, Sequence[CorpusBlock]] = {"train": []}
    for split, neighbours in groupby(blocks, key=lambda block: block.split):
        splits[split] = SpilledList(CorpusBlock, neighbours)
    validation: Sequence[CorpusBlock] = []
    if job.draws_validation:
        splits["train"], validation = draw_validation(ctx, job, splits["train"], train_records)
    amounts: list[Amount] = []
    if isinstance(job, BuildJob) and job.mix:  # amounts are counted in tokens
        splits["train"], amounts = mix_sources(ctx, job, splits["train"], extent)

    # Validation's blocks are train's once more, so their drop lists are counted there.
    placed, ledger = _count_drops(chain(*splits.values()))
    if validation:
        splits["validation"] = validation
    splits = {name: found for name, found in splits.items() if found}
    return Splits(splits, LazyList(_with_losses_alone, placed), placed, ledger, amounts)


def _with_losses_alone(block: CorpusBlock) -> CorpusBlock:
    losses = tuple(dropped for dropped in block.drop_lists if dropped.reason != OTHER_SPLIT)
    return replace(block, drop_lists=losses, findings={})


def _count_drops(blocks: Iterable[CorpusBlock]) -> tuple[Sequence[CorpusBlock], Ledger]:
    """Also returns the blocks without their repeats."""
    placed, ledger = SpilledList(CorpusBlock), Ledger()
    for block in blocks:
        if block.epoch:
            ledger.documents.repeated += block.kept.documents
            ledger.tokens.repeated += block.kept.tokens
            continue
        placed.append(block)
        for dropped in _with_losses_alone(block).drop_lists:
            ledger.drop(dropped.reason, dropped.size.documents, dropped.size.tokens)
    return placed, ledger
