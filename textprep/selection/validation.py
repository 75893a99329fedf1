"""Draws the validation split out of train, for `--validation` and for `--holdout`.

Both splits start as the same blocks. Each then drops the documents that belong to the other.
"""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from textprep.arrays import Array
from textprep.config.jobs import SplittingJob
from textprep.config.sections import SelectionSettings
from textprep.engine.cache import write_tables
from textprep.engine.context import Context
from textprep.selection import draws
from textprep.selection.blocks import SPLIT_HASH, BlockDocuments, CorpusBlock
from textprep.selection.copies import originals_of
from textprep.selection.filters import Filter, filter_blocks
from textprep.sequences import LazyList, SpilledList

OTHER_SPLIT = "other split"  # such a document is not lost, so the ledger leaves this reason out
RANKS = "holdout ranks"
HOLDOUT_SEED = 42


class HeldOutByText(Filter, frozen=True, kw_only=True):
    reason: str = OTHER_SPLIT
    share: float
    seed: int
    # By source, where they differ. A text or a `SPLIT_HASH` then goes by the first that has it.
    shares: dict[str, float]

    def drops(self, documents: BlockDocuments) -> Array:
        salt = f"validation {self.seed}"
        if documents.has_split_hash:
            drawn = draws.scrambled(documents.column(SPLIT_HASH), salt)
        else:
            drawn = draws.by_text(documents, salt)
        if not self.shares:
            return drawn < np.uint64(int(self.share * 2**64))
        files, _ = originals_of(documents)
        shares = (self.shares[name.partition("/")[0]] for name in files.dictionary.to_pylist())
        limits = np.array([int(share * 2**64) for share in shares], np.uint64)
        is_held_out: Array = drawn < limits[files.indices.to_numpy()]
        return is_held_out


class HeldOutByRank(Filter, frozen=True, kw_only=True):
    reason: str = OTHER_SPLIT
    records: int

    def drops(self, documents: BlockDocuments) -> Array:
        return ranks_of(documents) < self.records


class NotHeldOut(Filter, frozen=True, kw_only=True):
    reason: str = OTHER_SPLIT
    held_out: Filter

    def drops(self, documents: BlockDocuments) -> Array:
        return ~self.held_out.drops(documents)


def held_out_records(settings: SelectionSettings, train_records: int) -> int:
    return math.ceil(settings.holdout * train_records)


def draw_validation(
    ctx: Context, settings: SplittingJob, blocks: Sequence[CorpusBlock], train_records: int
) -> tuple[Sequence[CorpusBlock], Sequence[CorpusBlock]]:
    """`train_records` is the number of records that the blocks were read from."""
    names = [source.name for source in settings.sources] if settings.has_uneven_validation else []
    by_name = dict(zip(names, settings.validation_shares, strict=False))
    held_out: dict[int, Filter] = {
        source: HeldOutByText(share=share, seed=settings.validation_seed, shares=by_name)
        for source, share in enumerate(settings.validation_shares)
    }
    if settings.holdout:
        blocks = _with_ranks(ctx, blocks, train_records)
        held_out = {0: HeldOutByRank(records=held_out_records(settings, train_records))}
    for_train = {source: [rule] for source, rule in held_out.items()}
    for_validation = {source: [NotHeldOut(held_out=rule)] for source, rule in held_out.items()}
    train = filter_blocks(ctx, "Splitting", blocks, for_train)
    drawn = filter_blocks(ctx, "Splitting", blocks, for_validation)
    validation = (replace(block, split="validation") for block in drawn if block.kept.documents)
    return train, SpilledList(CorpusBlock, validation)


def order_by_share(job: SplittingJob, blocks: Sequence[CorpusBlock]) -> Sequence[int]:
    """The order in which to look for copies, as numbers of blocks, where the shares differ.

    A copy follows its original to its split. In this order every source keeps its share.
    """
    if not job.has_uneven_validation:
        return range(len(blocks))
    by_source = job.validation_shares
    shares = [by_source[block.origin.source] for block in blocks]
    return sorted(range(len(blocks)), key=lambda number: -shares[number])


def _with_ranks(ctx: Context, blocks: Sequence[CorpusBlock], records: int) -> Sequence[CorpusBlock]:
    """The one place where the driver holds something for each document: NumPy's order is global."""
    ranks = np.empty(records, np.int64)
    ranks[np.random.default_rng(HOLDOUT_SEED).permutation(records)] = np.arange(records)
    unit_starts = sorted({block.records_before for block in blocks})
    tables = [pa.table({"rank": of_unit}) for of_unit in np.split(ranks, unit_starts)[1:]]
    stored = write_tables(ctx.cache, ctx.cache.scratch, tables)
    by_unit_start = dict(zip(unit_starts, stored, strict=True))

    def ranked(block: CorpusBlock) -> CorpusBlock:
        of_unit = by_unit_start[block.records_before]
        return replace(block, findings=block.findings | {RANKS: of_unit})

    return LazyList(ranked, blocks)


def ranks_of(documents: BlockDocuments) -> Array:
    """Each document's place in the holdout's permutation of all records."""
    of_unit = documents.finding(RANKS)
    assert of_unit is not None
    ranks: Array = of_unit["rank"].to_numpy()[documents.column("ordinal")]
    return ranks
