"""Best-fit decreasing: each piece, longest first, goes to the fullest row that still has room.

Rows with equal room form a stack. A binary tree over the amounts of room says which have a row.
A row that takes a piece is off its stack until all copies of that piece have been placed.
"""

import numpy as np

from textprep.arrays import Array
from textprep.jit import kernel

# More than a mix has epochs. With no limit, a text that occurs a million times would open a million
# rows that nothing else fills.
MOST_KEPT_APART = 128
HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)


def originals_of(ids: Array, starts: Array, lengths: Array) -> Array:
    """For each piece, the first one with the same ids, going by a 64-bit hash."""
    hashes = _hashes(ids, np.ascontiguousarray(starts), np.ascontiguousarray(lengths))
    _, firsts, numbers = np.unique(hashes, return_index=True, return_inverse=True)
    return firsts[numbers]


@kernel
def _hashes(ids: Array, starts: Array, lengths: Array) -> Array:
    hashes = np.empty(len(starts), np.uint64)
    for piece in range(len(starts)):
        value = np.uint64(lengths[piece]) * HASH_FACTOR
        for token in ids[starts[piece] : starts[piece] + lengths[piece]]:
            value = (value ^ (value >> np.uint64(32)) ^ np.uint64(token)) * HASH_FACTOR
        hashes[piece] = value
    return hashes


def best_fit(lengths: Array, seq_len: int, originals: Array | None = None) -> tuple[Array, int]:
    """Each piece's position in the flat rows, and the number of rows.

    Pieces with the same number in `originals` are copies, which go to different rows.
    """
    everyone = np.arange(len(lengths))
    positions, rows = _packed(lengths, np.argsort(-lengths, kind="stable"), everyone, seq_len)
    if originals is not None and _share_a_row(originals, positions // seq_len):
        # Copies are equally long, so in this order they come one after another.
        return _packed(lengths, np.lexsort((originals, -lengths)), originals, seq_len)
    return positions, rows


def _share_a_row(originals: Array, rows: Array) -> bool:
    pairs = np.sort(rows * len(originals) + originals)
    return bool((pairs[1:] == pairs[:-1]).any())


def _packed(lengths: Array, order: Array, originals: Array, seq_len: int) -> tuple[Array, int]:
    leaves = 1 << seq_len.bit_length()
    positions = np.empty(len(lengths), np.int64)
    rows = _place(
        np.ascontiguousarray(lengths),
        order,
        originals,
        seq_len,
        np.zeros(2 * leaves, np.bool_),
        np.full(leaves, -1, np.int64),
        np.empty(len(lengths), np.int64),
        positions,
    )
    return positions, rows


@kernel
def _least_room(occupied: Array, needed: int) -> int:
    leaves = len(occupied) // 2
    node = leaves + needed
    while not occupied[node]:
        while node & 1:
            node >>= 1
        if node == 0:
            return -1
        node += 1
    while node < leaves:
        node = 2 * node + (not occupied[2 * node])
    return node - leaves


@kernel
def _mark(occupied: Array, room: int, has_row: bool) -> None:
    node = len(occupied) // 2 + room
    occupied[node] = has_row
    while node > 1:
        node >>= 1
        occupied[node] = occupied[2 * node] or occupied[2 * node + 1]


@kernel
def _place(
    lengths: Array,
    order: Array,
    originals: Array,
    seq_len: int,
    occupied: Array,
    top: Array,  # by room: the row on top of that stack
    below: Array,  # by row: the next one in its stack
    positions: Array,
) -> int:
    rows = first_copy = 0
    for turn, piece in enumerate(order):
        room = _least_room(occupied, lengths[piece])
        if room < 0:
            row, room, rows = rows, seq_len, rows + 1
        else:
            row = top[room]
            top[room] = below[row]
            _mark(occupied, room, top[room] >= 0)
        positions[piece] = (row + 1) * seq_len - room

        is_copy_next = turn + 1 < len(order) and originals[order[turn + 1]] == originals[piece]
        if is_copy_next and turn + 1 - first_copy < MOST_KEPT_APART:
            continue
        for held in range(first_copy, turn + 1):
            copy = order[held]
            row = positions[copy] // seq_len
            room = (row + 1) * seq_len - positions[copy] - lengths[copy]
            below[row], top[room] = top[room], row
            _mark(occupied, room, room > 0)
        first_copy = turn + 1
    return rows
