"""Adds up the mergers' reports and picks the merges, several a round.

A pair's rank only ever falls, so the heap may be lazy: an entry is checked when it reaches the top.

A batch is the best pairs in order, up to the first that can overlap an earlier one. That is exact.
Merging (a, b) lowers only pairs (x, a) and (b, y), and each pair that it makes ranks no higher than
the one that it replaces. Those can overlap (a, b), so the batch has ended before their turn. For
(a, a), the pair replaced may be (a, a) itself, so it ends its batch.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate, pairwise
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from msgspec import Struct

from textprep.arrays import Array, with_room
from textprep.bpe_training.counting import Counts
from textprep.bpe_training.merger import (
    COUNT,
    EMPTY,
    FIRST,
    LOOK_AHEAD,
    NOWHERE,
    Merger,
    Report,
    find_slot,
    new_table,
    pair_key,
    split_key,
)
from textprep.config.sections import BpeTraining
from textprep.jit import inlined, kernel, prefetch
from textprep.tokenizers.base import spell

# In text, the last merge's count is near bytes / (30 × merges), and nearly all pairs are far rarer.
# Those are not followed. If the followed ones run out, training starts over with a lower bar.
BYTES_PER_MERGE_AND_COUNT = 500

Result = TypeVar("Result")


class MergeRule(Struct, frozen=True):
    merges: int
    min_frequency: int = 1
    max_token_bytes: int | None = None
    tie_break: str = "first"


def merge_rule(settings: BpeTraining) -> MergeRule:
    merges = max(settings.vocab_size - len(settings.special_token) - 256, 0)
    return MergeRule(merges, settings.min_frequency, settings.max_token_bytes, settings.tie_break)


class LearnedMerges(Struct):
    merges: list[tuple[int, int]]
    tokens: int  # that the corpus is left with
    rounds: int


class Mergers(Protocol):
    """All of them, wherever they run."""

    def start(self, vocabulary: int, least_count: int) -> Sequence[Report]:
        """From the beginning."""

    def merge(self, verdicts: list[Array], total_pairs: int, batch: Array) -> Sequence[Report]: ...


class LocalMergers:
    """Mergers in this process. Kernels release the interpreter's lock, so each gets a core."""

    def __init__(self, loaders: Sequence[Callable[[], list[Counts]]]) -> None:
        self.loaders = loaders
        self.mergers: list[Merger] = []
        self.pool = ThreadPoolExecutor(len(loaders))

    def start(self, vocabulary: int, least_count: int) -> list[Report]:
        self.mergers.clear()
        least = least_count if len(self.loaders) == 1 else None
        self.mergers += self._each(lambda n: Merger(self.loaders[n](), vocabulary, least))
        return self._each(lambda n: self.mergers[n].start())

    def merge(self, verdicts: list[Array], total_pairs: int, batch: Array) -> list[Report]:
        return self._each(lambda n: self.mergers[n].merge(verdicts[n], total_pairs, batch))

    def _each(self, work: Callable[[int], Result]) -> list[Result]:
        """For each merger's number at once. This thread takes one, which spares it a sleep."""
        others = self.pool.map(work, range(1, len(self.loaders)))
        return [work(0), *others]


def learn_merges(
    mergers: Mergers, rule: MergeRule, corpus_bytes: int, advance: Callable[[int], None]
) -> LearnedMerges:
    wanted, shown = min(rule.merges, corpus_bytes), 0
    bar = max(corpus_bytes // (BYTES_PER_MERGE_AND_COUNT * max(wanted, 1)), rule.min_frequency)
    while True:
        coordinator, learned = _Coordinator(rule, wanted, bar), LearnedMerges([], corpus_bytes, 0)
        reports = mergers.start(256 + wanted, bar)
        while len(learned.merges) < wanted:
            verdicts = coordinator.absorb(reports)
            if not len(batch := coordinator.pick(wanted - len(learned.merges))):
                break
            reports = mergers.merge(verdicts, coordinator.pairs, batch)
            learned.merges += map(tuple, batch[:, 1:].tolist())
            learned.tokens -= sum(report.merged for report in reports)
            learned.rounds += 1
            if len(learned.merges) > shown:
                advance(len(learned.merges) - shown)
                shown = len(learned.merges)
        if len(learned.merges) == wanted or bar == rule.min_frequency:
            return learned
        bar = max(bar // 100, rule.min_frequency)


class _Ranking(NamedTuple):
    keys: Array  # by pair's number
    shares: Array  # by pair's number and merger: (count, first)
    heap: Array  # rows of (-count, tie, pair's number)
    lengths: Array  # by id
    tie_order: Array  # by id; empty where the first place decides
    blocked: Array  # by id: the last round in which it was a left, and a right, part


class _Coordinator:
    def __init__(self, rule: MergeRule, merges: int, bar: int) -> None:
        self.bar, self.longest = bar, rule.max_token_bytes or NOWHERE
        self.pairs = self.heap_size = 0
        self.next_id = 256
        tie_order = np.arange(256 + merges if rule.tie_break == "hf" else 0)
        if len(tie_order):  # BpeTrainer takes the least ids, and numbers bytes by their spelling
            tie_order[sorted(range(256), key=lambda byte: spell(bytes([byte])))] = np.arange(256)
        lengths, blocked = np.ones(256 + merges, np.int64), np.zeros((256 + merges, 2), np.int64)
        keys, shares, heap = (np.zeros(shape, np.int64) for shape in (0, (0, 0, 2), (0, 3)))
        self.ranking = _Ranking(keys, shares, heap, lengths, tie_order, blocked)

    def absorb(self, reports: Sequence[Report]) -> list[Array]:
        new = np.concatenate([report.new for report in reports])
        sizes = [len(report.new) for report in reports]
        keys, shares, heap, *rest = self.ranking
        shares = shares if len(shares) else shares.reshape(0, len(reports), 2)
        room = self.pairs + len(new)
        self.ranking = _Ranking(*(with_room(array, room) for array in (keys, shares, heap)), *rest)
        for merger, report in enumerate(reports):
            _update_shares(self.ranking.shares, merger, report.changed)
        reporters = np.repeat(np.arange(len(reports)), sizes)
        verdicts, self.pairs, self.heap_size = _admit(
            self.ranking, new, reporters, self.bar, self.longest, self.pairs, self.heap_size
        )
        return [verdicts[start:end] for start, end in pairwise(accumulate(sizes, initial=0))]

    def pick(self, most: int) -> Array:
        batch, self.heap_size = _pick(self.ranking, self.heap_size, self.bar, self.next_id, most)
        self.next_id += len(batch)
        return batch


@inlined
def _rank(ranking: _Ranking, number: int) -> tuple[int, int]:
    count, tie = 0, NOWHERE
    for merger in range(ranking.shares.shape[1]):
        if ranking.shares[number, merger, 0]:
            count += ranking.shares[number, merger, 0]
            tie = min(tie, ranking.shares[number, merger, 1])
    if len(ranking.tie_order):
        left, right = split_key(ranking.keys[number])
        tie = pair_key(ranking.tie_order[left], ranking.tie_order[right])
    return -count, tie


@inlined
def _entry(heap: Array, at: int) -> tuple[int, int, int]:
    return heap[at, 0], heap[at, 1], heap[at, 2]


@inlined
def _settle(heap: Array, size: int, at: int, entry: tuple[int, int, int]) -> None:
    """Put `entry` in the hole at `at`, moving it up or down."""
    while at > 0 and entry < _entry(heap, (at - 1) // 2):
        heap[at, 0], heap[at, 1], heap[at, 2] = _entry(heap, (at - 1) // 2)
        at = (at - 1) // 2
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and _entry(heap, child + 1) < _entry(heap, child):
            child += 1
        if entry < _entry(heap, child):
            break
        heap[at, 0], heap[at, 1], heap[at, 2] = _entry(heap, child)
        at = child
    heap[at, 0], heap[at, 1], heap[at, 2] = entry


@kernel
def _update_shares(shares: Array, merger: int, changed: Array) -> None:
    for row in range(len(changed)):
        prefetch(shares, shares.strides[0] * changed[min(row + LOOK_AHEAD, len(changed) - 1), 0])
        shares[changed[row, 0], merger, 0] = changed[row, COUNT]
        shares[changed[row, 0], merger, 1] = changed[row, FIRST]


@kernel
def _admit(
    ranking: _Ranking,
    new: Array,
    reporters: Array,
    bar: int,
    longest: int,
    pairs: int,
    heap_size: int,
) -> tuple[Array, int, int]:
    """Number the new pairs that could ever be merged."""
    table, totals = new_table(len(new)), np.zeros(len(new), np.int64)
    leaders, verdicts = np.empty(len(new), np.int64), np.full(len(new), -1, np.int64)
    for row in range(len(new)):
        slot = find_slot(table, new[row, 0])
        if table[slot, 0] == EMPTY:
            table[slot, 0], table[slot, 1] = new[row, 0], row
        leaders[row] = table[slot, 1]
        totals[leaders[row]] += new[row, COUNT]
    first_new = pairs
    for row in range(len(new)):
        left, right = split_key(new[row, 0])
        if totals[row] >= bar and ranking.lengths[left] + ranking.lengths[right] <= longest:
            verdicts[row], ranking.keys[pairs] = pairs, new[row, 0]
            pairs += 1
        verdicts[row] = number = verdicts[leaders[row]]
        if number >= 0:
            ranking.shares[number, reporters[row], 0] = new[row, COUNT]
            ranking.shares[number, reporters[row], 1] = new[row, FIRST]
    for number in range(first_new, pairs):
        count, tie = _rank(ranking, number)
        heap_size += 1
        _settle(ranking.heap, heap_size, heap_size - 1, (count, tie, number))
    return verdicts, pairs, heap_size


@kernel
def _pick(ranking: _Ranking, size: int, bar: int, first_id: int, most: int) -> tuple[Array, int]:
    heap, lengths, blocked = ranking.heap, ranking.lengths, ranking.blocked
    batch, taken = np.empty((min(most, 4096), 3), np.int64), 0
    while size and taken < len(batch):
        number = heap[0, 2]
        count, tie = _rank(ranking, number)
        left, right = split_key(ranking.keys[number])
        if -count >= bar:
            if (count, tie, number) != _entry(heap, 0):
                _settle(heap, size, 0, (count, tie, number))
                continue
            if blocked[left, 1] == first_id or blocked[right, 0] == first_id:
                break
            blocked[left, 0] = blocked[right, 1] = first_id
            batch[taken, 0], batch[taken, 1], batch[taken, 2] = number, left, right
            lengths[first_id + taken] = lengths[left] + lengths[right]
            taken += 1
        size -= 1
        _settle(heap, size, 0, _entry(heap, size))
        if -count >= bar and left == right:
            break
    return batch[:taken], size
