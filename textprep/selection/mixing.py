"""How much of each source goes in: from weights, epochs and balances to quotas.

Tasks count the tokens of each bin, as `sampling.py` explains. The driver takes bins until a
source's amount is met, and never sees a document.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from textprep.arrays import Array
from textprep.config.jobs import MOST_EPOCHS, BuildJob, SourceSettings
from textprep.dataset.manifest import BalancedValue
from textprep.engine.context import Context, Stage
from textprep.engine.exchange import shares_of
from textprep.errors import NothingToWrite, UsageError
from textprep.hashing import key_of
from textprep.selection import VERSION, draws
from textprep.selection.blocks import CorpusBlock
from textprep.selection.filters import MEMO_PREFIX
from textprep.selection.sampling import (
    TIMES,
    Quota,
    SamplingRule,
    Turn,
    sample_block,
    weigh_blocks,
)
from textprep.selection.strata import Stratum, check_stratum_count
from textprep.selection.validation import OTHER_SPLIT
from textprep.sequences import LazyList, SpilledList

SHARE_TOLERANCE = 0.005
TOTAL_TOLERANCE = 0.02


class Extent(Struct, frozen=True):
    """How the blocks at hand relate to the whole corpus, and to the whole run."""

    is_trial: bool  # whether `--limit` has cut the input short
    is_addition: bool  # whether they are an append's
    early_drops: list[dict[str, int]]  # by source, the documents that went before they were encoded
    earlier: Sequence[list[Turn]] = ()  # what each earlier phase has taken, by source
    share_of_run: float = 1  # in a trial, a phase's part of all budgets

    @property
    def is_whole(self) -> bool:
        """Else there may be too few documents to meet a mix's shares."""
        return not (self.is_trial or self.is_addition)


class Amount(Struct, frozen=True):
    """A source's tokens for train, start and end tokens included."""

    total: int  # with each document once
    available: int  # of those, the ones that a phase admits
    unused: int  # of one round of those, what earlier phases have left
    wanted: int
    taken: int
    turn: Turn
    balance: list[BalancedValue]
    used_up: list[str]  # the values of that balance, of which some tokens are repeats

    @property
    def epochs(self) -> float:
        return self.wanted / (self.total or 1)


@dataclass
class Pool:
    """The documents of one stratum that may be taken."""

    distinct_tokens: int = 0
    # The tokens of one round in each bin, by the rounds that their documents have had.
    by_rounds: dict[int, Array] = field(default_factory=dict)

    @property
    def tokens(self) -> int:
        return sum(int(bins.sum()) for bins in self.by_rounds.values())

    @property
    def unused(self) -> int:
        return int(self.by_rounds[0].sum()) if 0 in self.by_rounds else 0

    def room(self, most_rounds: float) -> float:
        """The tokens that it has left before so many rounds."""
        pairs = self.by_rounds.items()
        return max(sum((most_rounds - rounds) * int(bins.sum()) for rounds, bins in pairs), 0)


class Portion(NamedTuple):
    """How a stratum's amount is met."""

    quota: Quota
    tokens: int


def mix_sources(
    ctx: Context, job: BuildJob, blocks: Sequence[CorpusBlock], extent: Extent
) -> tuple[Sequence[CorpusBlock], list[Amount]]:
    """The blocks source after source, each as often as it is read; and each source's amount."""
    turns = [
        [*(phase[number] for phase in extent.earlier), _turn_without_quotas(job, number)]
        for number in range(len(job.mix))
    ]
    rule = SamplingRule(ctx.cache, turns, [seen.added_tokens for seen in job.as_sources_see_it])
    totals, pools = _weigh(ctx, rule, blocks)
    available = [sum(pool.tokens for pool in of_source.values()) for of_source in pools]
    wanted, amounts = _wanted_tokens(job, available, extent), []
    for number, source in enumerate(job.mix):
        turn, of_source = turns[number][-1], pools[number]
        # In an append, a source may have nothing new.
        if not (available[number] or turn.is_absent or extent.is_addition):
            emptied = (block for block in blocks if block.origin.source == number)
            raise _emptied(source, emptied, extent.early_drops[number], totals[number])
        portions = _divide(source, of_source, wanted[number], extent.is_whole)
        turns[number][-1] = turn = replace(turn, quotas=[portion.quota for portion in portions])
        balance = [
            BalancedValue.of(quota.stratum, of_source[quota.stratum].distinct_tokens, tokens)
            for quota, tokens in reversed(portions if source.balance else [])
        ]
        amounts.append(
            Amount(
                total=totals[number],
                available=sum(pool.distinct_tokens for pool in of_source.values()),
                unused=sum(pool.unused for pool in of_source.values()),
                wanted=wanted[number],
                taken=sum(portion.tokens for portion in portions),
                turn=turn,
                balance=balance,
                used_up=[
                    str(quota.stratum)
                    for quota, tokens in (portions if source.balance else [])
                    if tokens > of_source[quota.stratum].unused
                ],
            )
        )
    if extent.is_whole:
        check_amounts(job.mix, wanted, [amount.taken for amount in amounts])

    mix = SpilledList(CorpusBlock)
    for number, neighbours in groupby(blocks, key=lambda block: block.origin.source):
        source = job.mix[number]
        is_plain = not (job.phases or source.balance or isinstance(source.epochs, str))
        mix.extend(_epochs(ctx, rule, SpilledList(CorpusBlock, neighbours), is_plain))
    return mix, amounts


def _turn_without_quotas(job: BuildJob, number: int) -> Turn:
    if not job.phases:
        return Turn(job.seed)
    phase = job.phases[-1]
    limits = filter(None, [phase.max_tokens, job.as_sources_see_it[number].most_tokens])
    is_absent = not job.mix[number].weight
    return Turn(
        job.seed, len(job.phases) - 1, phase.min_tokens, min(limits, default=None), is_absent
    )


def _weigh(
    ctx: Context, rule: SamplingRule, blocks: Sequence[CorpusBlock]
) -> tuple[Counter[int], list[dict[Stratum, Pool]]]:
    """Each source's tokens, and its pools."""
    shares = shares_of(blocks, lambda block: block.size)
    tasks = LazyList(lambda share: list(blocks[share.inputs]), shares)
    stage = Stage(
        "Weighing",
        weigh_blocks,
        rule,
        tasks,
        lambda task: sum(block.block.table.bytes for block in task),
    )
    totals = Counter[int]()
    pools: list[dict[Stratum, Pool]] = [defaultdict(Pool) for _ in rule.turns]
    for of_task, parts in ctx.map(stage):
        totals.update(of_task)
        for part in parts:
            pool = pools[part.source][part.stratum]
            check_stratum_count(len(pools[part.source]), "balance")
            pool.distinct_tokens += part.distinct_tokens
            bins = pool.by_rounds.setdefault(part.rounds, np.zeros(draws.BINS, np.int64))
            bins[np.frombuffer(part.bins, np.int64)] += np.frombuffer(part.tokens, np.int64)
    return totals, pools


def _epochs(
    ctx: Context, rule: SamplingRule, blocks: Sequence[CorpusBlock], keeps_empty: bool
) -> Iterator[CorpusBlock]:
    """Of one source. An empty block costs a reading, but has a say in where shards are cut."""
    turns = rule.turns[blocks[0].origin.source]
    key = key_of(VERSION, turns)
    stage = Stage(
        "Sampling",
        sample_block,
        rule,
        blocks,
        size=lambda block: block.block.table.bytes,
        key=lambda block: MEMO_PREFIX + key_of(key, block.seen_by_filters),
    )
    samples = ctx.map(stage)
    for epoch in range(max(len(sample.epochs) - 1 for sample in samples)):
        for block, sample in zip(blocks, samples, strict=True):
            last = len(sample.epochs) - 1
            block = block.with_drops(sample.epochs[min(epoch, last)])
            if not epoch:
                yield replace(block, findings=block.findings | {TIMES: sample.times})
            elif epoch < last or keeps_empty:
                yield replace(block, epoch=epoch, name=f"{block.name}~{epoch}")


def _wanted_tokens(job: BuildJob, available: list[int], extent: Extent) -> list[int]:
    sized = list(zip(job.mix, available, strict=True))
    fixed = [0 if job.phases else round(source.rounds * tokens) for source, tokens in sized]
    weights = sum(source.weight or 0 for source in job.mix)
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
        total = min(total * extent.share_of_run, left) if extent.is_trial else left
    return [
        round(total * source.weight / weights) if source.weight else tokens
        for source, tokens in zip(job.mix, fixed, strict=True)
    ]


def name_in_words(source: SourceSettings) -> str:
    """To start a sentence. The phases of a plain corpus have one source, without a name."""
    return f"The source {source.name!r}" if source.name else "The corpus"


def _emptied(
    source: SourceSettings, blocks: Iterable[CorpusBlock], early_drops: dict[str, int], total: int
) -> NothingToWrite:
    if total:
        return NothingToWrite(
            f"{name_in_words(source)} has {total:,} tokens to train on, and none may be taken. "
            "Check its expression of epochs, or the phase's where, min_tokens and max_tokens."
        )
    reasons = Counter(early_drops)
    for dropped in (dropped for block in blocks for dropped in block.drop_lists):
        reason = "in validation" if dropped.reason == OTHER_SPLIT else dropped.reason
        reasons[reason] += dropped.size.documents
    listed = ", ".join(f"{count:,} {reason}" for reason, count in reasons.most_common() if count)
    return NothingToWrite(
        f"{name_in_words(source)} has no document left to train on "
        f"({listed or 'its input holds none'}). Check its inputs, and the filters that reach it."
    )


def _divide(
    source: SourceSettings, pools: dict[Stratum, Pool], wanted: int, must_suffice: bool
) -> list[Portion]:
    """From the smallest stratum up, each gets its share of what is left, as far as it has room.

    With equal shares that is UniMax. It also lets the large strata make up for the small ones'
    whole documents. A source without a balance is one stratum.
    """
    sizes = {stratum: pool.tokens for stratum, pool in pools.items() if pool.tokens}
    most_epochs, has = source.max_epochs or MOST_EPOCHS, sum(sizes.values())
    rooms = {stratum: pools[stratum].room(most_epochs) for stratum in sizes}
    if wanted > sum(rooms.values()) and (must_suffice or not source.max_epochs):
        raise UsageError(
            f"{name_in_words(source)} has {has:,} tokens to train on, too few for {wanted:,}"
            f"{' more' if sum(rooms.values()) < most_epochs * has - 1 else ''} in "
            f"{most_epochs:g} epochs. Check its inputs, or ask for less of it."
        )
    power = 1 / source.temperature if source.temperature else 0
    shares = {stratum: (size / has) ** power for stratum, size in sizes.items()}
    order = sorted(sizes, key=lambda s: (rooms[s] / shares[s], sizes[s], s is None, s))
    portions = []
    for place, stratum in enumerate(order):
        fair = wanted * shares[stratum] / math.fsum(shares[later] for later in order[place:])
        if fair > rooms[stratum] + 1 and must_suffice and not source.max_epochs:
            raise UsageError(
                f"{name_in_words(source)} would read its {sizes[stratum]:,} tokens with "
                f"{source.balance} = {stratum!r} over {MOST_EPOCHS} times. Give it max_epochs, or "
                "lower its temperature."
            )
        portions.append(_portion(stratum, pools[stratum], round(max(min(fair, rooms[stratum]), 0))))
        wanted -= portions[-1].tokens
    return portions


def _portion(stratum: Stratum, pool: Pool, wanted: int) -> Portion:
    # Whole rounds, each of the documents that have not had it yet.
    rounds, missing, tokens_by_bin = 0, wanted, np.zeros(draws.BINS, np.int64)
    while missing >= (tokens_by_bin := tokens_by_bin + pool.by_rounds.get(rounds, 0)).sum():
        rounds, missing = rounds + 1, missing - int(tokens_by_bin.sum())

    is_taken = np.zeros(draws.BINS, np.bool_)
    filled = np.flatnonzero(tokens_by_bin)
    for index, tokens in zip(filled.tolist(), tokens_by_bin[filled].tolist(), strict=True):
        if tokens <= missing:  # a bin with a huge document is stepped over
            is_taken[index] = True
            missing -= tokens
    # The smallest bin that is left goes in too, if the total then comes closer.
    left = np.flatnonzero(~is_taken & (tokens_by_bin > 0))
    smallest = left[tokens_by_bin[left].argmin()]
    if tokens_by_bin[smallest] < 2 * missing:
        is_taken[smallest] = True
        missing -= int(tokens_by_bin[smallest])
    return Portion(Quota(stratum, rounds, np.packbits(is_taken).tobytes()), wanted - missing)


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
