"""The hot loops of packing: where to split a long document, and which row a piece goes to.

Importing this loads Numba, which the default packing does without.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from textprep.arrays import Array, Ragged
from textprep.errors import UsageError
from textprep.jit import inlined, kernel

# More than a mix has epochs. With no limit, a text that occurs a million times would open a million
# rows that nothing else fills.
MOST_KEPT_APART = 128
HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)


class Chunks(NamedTuple):
    document: Array
    start: Array  # in the flat ids
    length: Array
    delimiter_cuts: int
    hard_cuts: int


class CutMarks(NamedTuple):
    """What shows a place to cut."""

    delimiter: Array
    is_kept: bool
    is_break: Array  # by id, whether a cut may follow it. Empty where there is a delimiter


def split_documents(
    documents: Ragged,
    max_length: int,
    delimiter: Sequence[int] | None,
    cut_after: Sequence[int] = (),
    keep_delimiter: bool = False,
) -> Chunks:
    """Cuts at the delimiter nearest the middle, again and again, until every chunk fits.

    A cut discards its `delimiter`, or with `keep_delimiter` follows it. Without a delimiter,
    cuts follow an id of `cut_after`, which is always kept.
    """
    if max_length < 1:
        raise UsageError(f"The maximum length is {max_length}. It must be at least 1.")
    is_break = np.zeros(0 if delimiter is not None else max(cut_after, default=0) + 1, np.bool_)
    is_break[list(cut_after if delimiter is None else ())] = True
    ids = documents.values.view()
    ids.flags.writeable = False  # one compiled version for both kinds of array
    marks = CutMarks(np.array(delimiter or (), np.int64), keep_delimiter, is_break)
    chunks, delimiter_cuts, hard_cuts = _split(ids, documents.offsets, max_length, marks)
    return Chunks(chunks[:, 0], chunks[:, 1], chunks[:, 2], delimiter_cuts, hard_cuts)


@kernel
def _split(ids: Array, offsets: Array, max_length: int, marks: CutMarks) -> tuple[Array, int, int]:
    discarded_by_cut = 0 if marks.is_kept else len(marks.delimiter)
    chunks = []
    delimiter_cuts = hard_cuts = 0
    waiting = [(0, 0)]
    for document in range(len(offsets) - 1):
        waiting.append((offsets[document], offsets[document + 1]))
        while len(waiting) > 1:
            start, end = waiting.pop()
            fits = end - start <= max_length
            cut = -1 if fits else _nearest_cut(ids, start, end, marks)
            if cut >= 0:
                delimiter_cuts += 1
                waiting.append((cut + discarded_by_cut, end))
                waiting.append((start, cut))
                continue
            for first in range(start, end, max_length):
                hard_cuts += first > start
                chunks.append((document, first, min(max_length, end - first)))
    table = np.empty((len(chunks), 3), np.int64)
    for row, chunk in enumerate(chunks):
        table[row, 0], table[row, 1], table[row, 2] = chunk
    return table, delimiter_cuts, hard_cuts


@inlined
def _nearest_cut(ids: Array, start: int, end: int, marks: CutMarks) -> int:
    """Searching outward costs no more than the stretch that the cut then sets apart."""
    middle = start + (end - start) // 2
    for distance in range(end - middle + 1):
        if _is_cut(ids, middle - distance, start, end, marks):
            return middle - distance
        if _is_cut(ids, middle + distance, start, end, marks):
            return middle + distance
    return -1


@inlined
def _is_cut(ids: Array, at: int, start: int, end: int, marks: CutMarks) -> bool:
    """Whether a chunk may end at `at`. Each side of a cut is shorter than the whole."""
    delimiter, is_kept, is_break = marks
    if len(is_break):
        return bool(start < at < end and ids[at - 1] < len(is_break) and is_break[ids[at - 1]])
    first = at - len(delimiter) if is_kept else at
    if first < start or first + len(delimiter) > end or at == end:
        return False
    matched = 0
    while matched < len(delimiter) and ids[first + matched] == delimiter[matched]:
        matched += 1
    return matched == len(delimiter)


def best_fit(lengths: Array, seq_len: int, originals: Array | None = None) -> tuple[Array, int]:
    """Best-fit decreasing: each piece, longest first, goes to the fullest row that still has room.

    Returns each piece's position in the flat rows, and the number of rows. Pieces with the same
    number in `originals` are copies, which go to different rows.
    """
    everyone = np.arange(len(lengths))
    positions, rows = _pack(lengths, np.argsort(-lengths, kind="stable"), everyone, seq_len)
    if originals is not None and _share_a_row(originals, positions // seq_len):
        # Copies are equally long, so in this order they come one after another.
        return _pack(lengths, np.lexsort((originals, -lengths)), originals, seq_len)
    return positions, rows


def _share_a_row(originals: Array, rows: Array) -> bool:
    pairs = np.sort(rows * len(originals) + originals)
    return bool((pairs[1:] == pairs[:-1]).any())


def _pack(lengths: Array, order: Array, originals: Array, seq_len: int) -> tuple[Array, int]:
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
    """Rows with equal room form a stack, and the binary tree `occupied` says which stacks have one.

    A row that takes a piece is off its stack until all copies of that piece have been placed.
    """
    rows = first_copy = 0
    for turn, piece in enumerate(order):
        room = _least_room(occupied, lengths[piece])
        if room < 0:
            row, room, rows = rows, seq_len, rows + 1
        else:
            row = top[room]
            top[room] = below[row]
            _mark_room(occupied, room, top[room] >= 0)
        positions[piece] = (row + 1) * seq_len - room

        is_copy_next = turn + 1 < len(order) and originals[order[turn + 1]] == originals[piece]
        if is_copy_next and turn + 1 - first_copy < MOST_KEPT_APART:
            continue
        for held in range(first_copy, turn + 1):
            copy = order[held]
            row = positions[copy] // seq_len
            room = (row + 1) * seq_len - positions[copy] - lengths[copy]
            below[row], top[room] = top[room], row
            _mark_room(occupied, room, room > 0)
        first_copy = turn + 1
    return rows


@inlined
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


@inlined
def _mark_room(occupied: Array, room: int, has_row: bool) -> None:
    node = len(occupied) // 2 + room
    occupied[node] = has_row
    while node > 1:
        node >>= 1
        occupied[node] = occupied[2 * node] or occupied[2 * node + 1]


def find_originals(ids: Array, starts: Array, lengths: Array) -> Array:
    """For each piece, the first one with the same ids, going by a 64-bit hash."""
    hashes = _hash_pieces(ids, np.ascontiguousarray(starts), np.ascontiguousarray(lengths))
    _, firsts, numbers = np.unique(hashes, return_index=True, return_inverse=True)
    return firsts[numbers]


@kernel
def _hash_pieces(ids: Array, starts: Array, lengths: Array) -> Array:
    hashes = np.empty(len(starts), np.uint64)
    for piece in range(len(starts)):
        value = np.uint64(lengths[piece]) * HASH_FACTOR
        for token in ids[starts[piece] : starts[piece] + lengths[piece]]:
            value = (value ^ (value >> np.uint64(32)) ^ np.uint64(token)) * HASH_FACTOR
        hashes[piece] = value
    return hashes


@kernel
def copy_many_runs(
    source: Array, starts: Array, lengths: Array, out: Array, positions: Array
) -> None:
    """Numba makes vector code of this loop, and slow code of a slice assignment."""
    for run in range(len(starts)):
        read, written = source[starts[run] :], out[positions[run] :]
        for index in range(lengths[run]):
            written[index] = read[index]
