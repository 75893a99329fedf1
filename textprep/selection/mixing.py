"""How much of each source goes in: whole epochs, and a sample for the rest.

Every document falls in one of some thousands of bins by a seeded draw. Tasks count each bin's
tokens, and the driver takes bins until a source's amount is met. It never sees a document.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from textprep.arrays import Array
from textprep.config.jobs import BuildJob, SourceSettings
from textprep.engine.cache import Cache
from textprep.engine.context import Context, Stage
from textprep.engine.exchange import shares_of
from textprep.errors import NothingToWrite, UsageError
from textprep.selection import draws
from textprep.selection.blocks import BlockDocuments, CorpusBlock
from textprep.selection.filters import Filter, filter_blocks
from textprep.selection.validation import OTHER_SPLIT
from textprep.sequences import LazyList, SpilledList

NOT_SAMPLED = "not_sampled"
MOST_EPOCHS = 100
SHARE_TOLERANCE = 0.005
TOTAL_TOLERANCE = 0.02


class Extent(Struct, frozen=True):
    """How the blocks at hand relate to the whole corpus."""

    is_trial: bool  # whether `--limit` has cut the input short
    is_addition: bool  # whether they are an append's
    early_drops: list[dict[str, int]]  # by source, the documents that went before they were encoded

    @property
    def is_whole(self) -> bool:
        """Else there may be too few documents to meet a mix's shares."""
        return not (self.is_trial or self.is_addition)


class Amount(Struct, frozen=True):
    """A source's tokens for train, start and end tokens included."""

    available: int
    wanted: int

    @property
    def epochs(self) -> float:
        return self.wanted / (self.available or 1)


class Portion(NamedTuple):
    """How a source's amount is met."""

    epochs: int  # whole ones
    bins: Array  # True for each bin of the sample that follows them
    tokens: int


class NotSampled(Filter, frozen=True, kw_only=True):
    reason: str = NOT_SAMPLED
    seed: int
    bins: bytes  # a bit for each bin that is taken

    def drops(self, documents: BlockDocuments) -> Array:
        is_taken = np.unpackbits(np.frombuffer(self.bins, np.uint8)).astype(np.bool_)
        return ~is_taken[_bins_of(documents, self.seed)]


def _bins_of(documents: BlockDocuments, seed: int) -> Array:
    return draws.bins_of(draws.by_occurrence(documents, f"sample {seed}"))


def mix_sources(
    ctx: Context, job: BuildJob, blocks: Sequence[CorpusBlock], extent: Extent
) -> tuple[Sequence[CorpusBlock], list[Amount]]:
    """The blocks source after source, each as often as it is read; and each source's amount."""
    tokens_by_bin = _weigh(ctx, job, blocks)
    available = tokens_by_bin.sum(axis=1).tolist()
    wanted = _wanted_tokens(job, available, extent.is_trial)
    if not extent.is_addition:  # in which a source may have nothing new
        for number, source in enumerate(job.sources):
            if not available[number]:
                emptied = (block for block in blocks if block.origin.source == number)
                raise _emptied(source, emptied, extent.early_drops[number])
        _check_enough(job.sources, wanted, available)
    portions = list(map(_portion, tokens_by_bin, wanted))
    if extent.is_whole:
        check_amounts(job.sources, wanted, [portion.tokens for portion in portions])

    mix = SpilledList(CorpusBlock)
    for source, of_source in groupby(blocks, key=lambda block: block.origin.source):
        mix.extend(_epochs(ctx, SpilledList(CorpusBlock, of_source), portions[source], job.seed))
    return mix, list(map(Amount, available, wanted))


def _epochs(
    ctx: Context, blocks: Sequence[CorpusBlock], portion: Portion, seed: int
) -> Iterator[CorpusBlock]:
    epochs = [blocks] * portion.epochs
    # Even an empty sample is kept if it is all there is, so that the ledger counts what it drops.
    if portion.bins.any() or not epochs:
        sample = NotSampled(seed=seed, bins=np.packbits(portion.bins).tobytes())
        epochs.append(filter_blocks(ctx, "Sampling", blocks, [sample]))
    for epoch, of_epoch in enumerate(epochs):
        for block in of_epoch:
            yield replace(block, epoch=epoch, name=f"{block.name}~{epoch}") if epoch else block


class WeightRule(Struct, frozen=True):
    cache: Cache
    seed: int
    added_tokens: list[int]  # to each document, by source


def _weigh(ctx: Context, job: BuildJob, blocks: Sequence[CorpusBlock]) -> Array:
    """The tokens that stay, by source and bin."""
    shares = shares_of(blocks, lambda block: block.size)
    tasks = LazyList(lambda share: list(blocks[share.inputs]), shares)
    added_tokens = [job.of_source(source).added_tokens for source in job.sources]
    stage = Stage(
        "Weighing",
        count_bins,
        WeightRule(ctx.cache, job.seed, added_tokens),
        tasks,
        lambda task: sum(block.block.table.bytes for block in task),
    )
    tokens = np.zeros((len(job.sources), draws.BINS), np.int64)
    for counted in ctx.map(stage):
        for source, of_source in counted.items():
            tokens[source] += of_source
    return tokens


def count_bins(shared: WeightRule, blocks: list[CorpusBlock]) -> dict[int, list[int]]:
    by_source: dict[int, Array] = {}
    for block in blocks:
        documents = BlockDocuments(shared.cache, block)
        tokens = by_source.setdefault(block.origin.source, np.zeros(draws.BINS, np.int64))
        bins = _bins_of(documents, shared.seed)[documents.is_kept]
        added = shared.added_tokens[block.origin.source]
        np.add.at(tokens, bins, documents.lengths[documents.is_kept] + added)
    return {source: tokens.tolist() for source, tokens in by_source.items()}


def _wanted_tokens(job: BuildJob, available: list[int], is_trial: bool) -> list[int]:
    sized = list(zip(job.sources, available, strict=True))
    fixed = [round((source.epochs or 0) * tokens) for source, tokens in sized]
    weights = sum(source.weight or 0 for source in job.sources)
    if not weights:
        return fixed

    # What the sources with a weight have together, when the first of them runs out.
    total = min(tokens / source.weight for source, tokens in sized if source.weight) * weights
    if job.token_budget:
        left = job.token_budget - sum(fixed)
        if left <= 0:
            raise UsageError(
                f"The sources with epochs take {sum(fixed):,} tokens, all of token_budget. "
                "Raise the budget, or lower the epochs."
            )
        total = min(total, left) if is_trial else left
    return [
        round(total * source.weight / weights) if source.weight else tokens
        for source, tokens in zip(job.sources, fixed, strict=True)
    ]


def _emptied(
    source: SourceSettings, blocks: Iterable[CorpusBlock], early_drops: dict[str, int]
) -> NothingToWrite:
    reasons = Counter(early_drops)
    for dropped in (dropped for block in blocks for dropped in block.drop_lists):
        reason = "in validation" if dropped.reason == OTHER_SPLIT else dropped.reason
        reasons[reason] += dropped.size.documents
    listed = ", ".join(f"{count:,} {reason}" for reason, count in reasons.most_common() if count)
    return NothingToWrite(
        f"The source {source.name!r} has no document left to train on "
        f"({listed or 'its input holds none'}). Check its inputs, and the filters that reach it."
    )


def _check_enough(
    sources: Sequence[SourceSettings], wanted: list[int], available: list[int]
) -> None:
    for source, tokens, has in zip(sources, wanted, available, strict=True):
        if tokens > MOST_EPOCHS * has:
            raise UsageError(
                f"The source {source.name!r} has {has:,} tokens to train on, too few for "
                f"{tokens:,} in {MOST_EPOCHS} epochs. Check its inputs, or ask for less of it."
            )


def _portion(tokens_by_bin: Array, wanted: int) -> Portion:
    is_taken = np.zeros(len(tokens_by_bin), np.bool_)
    if not tokens_by_bin.any():
        return Portion(0, is_taken, 0)
    epochs, missing = divmod(wanted, int(tokens_by_bin.sum()))
    for index in np.flatnonzero(tokens_by_bin).tolist():
        if tokens_by_bin[index] <= missing:  # a bin with a huge document is stepped over
            is_taken[index] = True
            missing -= int(tokens_by_bin[index])
    # The smallest bin that is left goes in too, if the total then comes closer.
    left = np.flatnonzero(~is_taken & (tokens_by_bin > 0))
    smallest = left[tokens_by_bin[left].argmin()]
    if tokens_by_bin[smallest] < 2 * missing:
        is_taken[smallest] = True
        missing -= int(tokens_by_bin[smallest])
    return Portion(epochs, is_taken, wanted - missing)


def check_amounts(
    sources: Sequence[SourceSettings], wanted: Sequence[int], got: Sequence[int]
) -> None:
    fix = "Whole documents cannot come closer: ask for more tokens, or use shorter documents."
    if abs(sum(got) - sum(wanted)) > TOTAL_TOLERANCE * sum(wanted) or not sum(got):
        raise UsageError(f"The mix would have {sum(got):,} tokens, not {sum(wanted):,}. {fix}")
    for source, asked, has in zip(sources, wanted, got, strict=True):
        if abs(has / sum(got) - asked / sum(wanted)) > SHARE_TOLERANCE:
            raise UsageError(
                f"The source {source.name!r} would have {has / sum(got):.1%} of the tokens, not "
                f"{asked / sum(wanted):.1%}. {fix}"
            )
