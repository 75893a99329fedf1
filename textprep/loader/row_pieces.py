"""The pieces in each row, stashed so that a row's can be read without its shard's index.

A shard's entry has two numbers for each row, the first of its pieces and the one after its last.
Two numbers for each piece follow: the slots at which it starts and ends.
"""

import struct

import numpy as np

from textprep.arrays import Array, bytes_of
from textprep.loader.stash import Stash

Pairs = tuple[Array, Array]
PAIR = struct.Struct("<II")
MOST_SLOTS = 1 << 31  # of a shard whose numbers are sure to fit


def stash_pieces(stash: Stash, shard: int, rows: Pairs, pieces: Pairs) -> None:
    row_count = len(rows[0])
    pairs = np.empty((row_count + len(pieces[0]), 2), "<u4")
    pairs[:row_count, 0], pairs[:row_count, 1] = rows
    pairs[row_count:, 0], pairs[row_count:, 1] = pieces
    pairs[:row_count] += row_count  # so a row's numbers count pairs from the entry's start
    stash.put(shard, bytes_of(pairs))


def stashed_pieces(stash: Stash, shard: int, row: int) -> list[tuple[int, int]] | None:
    """Where each piece of a row starts and ends in the shard, or None if it is not stashed."""
    if (entry := stash.read(shard, row * PAIR.size, (row + 1) * PAIR.size)) is None:
        return None
    first, last = PAIR.unpack(entry)
    pairs = stash.read(shard, first * PAIR.size, last * PAIR.size)
    return None if pairs is None else list(PAIR.iter_unpack(pairs))
