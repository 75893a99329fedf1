"""Seeded orders that are computed position by position, and so take no memory."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from textprep.arrays import Array
from textprep.hashing import number_of

ORDER_VERSION = 1  # part of a saved state: change it when the order changes
ROUNDS = 8


def _scrambled(values: Array) -> Array:
    """Plain arithmetic, since NumPy's generators are not promised to stay as they are."""
    for _ in range(2):
        values = (values ^ values >> 32) * np.uint64(0xD6E8FEB86659FD93)
    scrambled: Array = values ^ values >> 32
    return scrambled


def permuted(positions: Array, count: int, keys: Array) -> Array:
    """Where a permutation of `range(count)` sends each position. Each key picks a permutation.

    A Feistel network permutes a range of 4^n. What lands past `count` goes through it again.
    """
    half = max(((count - 1).bit_length() + 1) // 2, 2)
    mask = np.uint64((1 << half) - 1)
    values: Array = positions.astype(np.uint64)
    waiting = np.arange(len(positions))
    while len(waiting):
        left: Array = values[waiting] >> half
        right: Array = values[waiting] & mask
        key = keys[waiting]
        for step in range(ROUNDS):
            key = _scrambled(key + np.uint64(step + 1))
            left, right = right, (left + _scrambled(right ^ key)) & mask
        values[waiting] = left << half | right
        waiting = waiting[values[waiting] >= count]
    return values.astype(np.int64)


def shuffled(positions: Array, count: int, seed: int, block: int | None) -> Array:
    """The samples at these positions, where epoch after epoch is laid end to end."""
    epochs, places = np.divmod(positions, count)
    keys = _scrambled(epochs.astype(np.uint64) + np.uint64(number_of(f"order {seed}")))
    if block is None or block >= count:
        return permuted(places, count, keys)
    whole_blocks, rest = divmod(count, block)
    blocks, places = np.divmod(places, block)
    own_keys, whole = _scrambled(keys ^ blocks.astype(np.uint64)), blocks < whole_blocks
    blocks[whole] = permuted(blocks[whole], whole_blocks, keys[whole])
    places[whole] = permuted(places[whole], block, own_keys[whole])
    places[~whole] = permuted(places[~whole], rest, own_keys[~whole])
    # The short block comes last. The turn gives it, and all others, other samples in each epoch.
    turn = (keys % np.uint64(count)).astype(np.int64)
    samples: Array = (blocks * block + places + turn) % count
    return samples


class Growth(NamedTuple):
    """An append that a sampler met within an epoch."""

    samples: int  # before it
    used: int  # of that epoch's, by then


def with_growth(
    places: Array, count: int, growths: Sequence[Growth], epoch: int, seed: int, block: int | None
) -> Array:
    """The samples at these places of an epoch in which the dataset has grown to `count`.

    The old samples that were left keep their order, and the new ones are spread evenly among them.
    So each place is traced back, from the latest growth on, until it is a new sample's.
    """
    samples, waiting = np.empty_like(places), np.arange(len(places))
    for growth in reversed(growths):
        added, since = count - growth.samples, places - growth.used
        left, run = growth.samples - growth.used, block or 1
        new_before = _new_among_first(since, left, added, run)
        is_new = _new_among_first(since + 1, left, added, run) > new_before
        new = shuffled(epoch * added + new_before[is_new], added, seed + growth.samples, block)
        samples[waiting[is_new]] = growth.samples + new
        places, waiting, count = (places - new_before)[~is_new], waiting[~is_new], growth.samples
    samples[waiting] = shuffled(epoch * count + places, count, seed, block)
    return samples


def _new_among_first(places: Array, old: int, new: int, run: int) -> Array:
    """Whole runs of old and of new samples are mixed. The rest of the old and new ones follow."""
    new_runs, runs = new // run, new // run + old // run
    passed, in_run = np.divmod(np.minimum(places, runs * run), run)

    def new_among(first_runs: Array) -> Array:
        exact = first_runs.astype(object)  # the products may not fit in 64 bits
        return np.array(exact * new_runs // max(runs, 1), np.int64)

    before, after = new_among(passed), new_among(passed + 1)
    in_rest = np.maximum(places - runs * run - old % run, 0)
    total: Array = before * run + (after - before) * in_run + in_rest
    return total
