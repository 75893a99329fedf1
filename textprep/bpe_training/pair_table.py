"""A pair of ids as one integer, and a hash table from those to numbers."""

import numpy as np

from textprep.arrays import Array
from textprep.bpe_training.counting import MIXER
from textprep.jit import inlined, kernel, prefetch, signed, times

EMPTY = -1


@inlined
def key_of(left: int, right: int) -> int:
    return signed(left) << 32 | signed(right)


@inlined
def halves(key: int) -> tuple[int, int]:
    return key >> 32, key & 0xFFFFFFFF


@kernel
def new_table(entries: int) -> Array:
    """Rows of (key, number), at most half of them filled."""
    size = 16
    while size < 2 * entries:
        size *= 2
    return np.full((size, 2), EMPTY, np.int64)


@inlined
def _home(table: Array, key: int) -> int:
    return times(key ^ key >> 17, MIXER) >> 32 & (len(table) - 1)


@inlined
def prefetch_slot(table: Array, key: int) -> None:
    prefetch(table, table.strides[0] * _home(table, key))


@inlined
def slot_of(table: Array, key: int) -> int:
    """Where the key is, or belongs."""
    slot = _home(table, key)
    while table[slot, 0] != key and table[slot, 0] != EMPTY:
        slot = (slot + 1) & (len(table) - 1)
    return slot
