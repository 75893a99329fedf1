"""Best-fit decreasing: each piece, longest first, goes to the fullest row that still has room.

Rows with equal room form a stack. A binary tree over the amounts of room says which have a row.
"""

import numpy as np

from textprep.arrays import Array
from textprep.jit import kernel


def best_fit(lengths: Array, seq_len: int) -> tuple[Array, int]:
    """Each piece's position in the flat rows, and the number of rows."""
    leaves = 1 << seq_len.bit_length()
    positions = np.empty(len(lengths), np.int64)
    rows = _place(
        np.ascontiguousarray(lengths),
        np.argsort(-lengths, kind="stable"),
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
    seq_len: int,
    occupied: Array,
    top: Array,
    below: Array,
    out: Array,
) -> int:
    rows = 0
    for piece in order:
        room = _least_room(occupied, lengths[piece])
        if room < 0:
            row, room, rows = rows, seq_len, rows + 1
        else:
            row = top[room]
            top[room] = below[row]
            _mark(occupied, room, top[room] >= 0)
        out[piece] = (row + 1) * seq_len - room
        room -= lengths[piece]
        below[row], top[room] = top[room], row
        _mark(occupied, room, room > 0)
    return rows
