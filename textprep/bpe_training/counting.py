"""Counts distinct pieces, keeping them in order of first appearance.

A slot of the hash table is (tag, number of the piece). A piece of up to seven bytes is its own tag.
A longer one's tag is a hash, and its bytes are compared too.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from textprep.arrays import Array, Ragged, offsets_of, with_room
from textprep.jit import inlined, kernel, load_word, prefetch

WORD = 8
LOOK_AHEAD = 16
MIXER = -0x61C8864680B583EB  # 2^64 divided by the golden ratio
NONE = np.empty(0, np.int64)


class Counts(NamedTuple):
    pieces: Ragged
    counts: Array
    firsts: Array  # each piece's place in an order that follows the corpus, with room for its bytes

    @property
    def hashes(self) -> Array:
        """One for each piece, from its bytes alone."""
        return _tags(_padded(self.pieces), self.pieces.offsets)

    def take(self, order: Array) -> "Counts":
        offsets = offsets_of(self.pieces.lengths[order])
        values = np.empty(offsets[-1], np.uint8)
        _copy_pieces(_readonly(self.pieces.values), self.pieces.offsets[order], offsets, values)
        return Counts(Ragged(values, offsets), self.counts[order], self.firsts[order])

    def partitions(self, count: int) -> list["Counts"]:
        """By a hash of the bytes, each in the order that it had here."""
        numbers = (((self.hashes * MIXER) >> 56 & 0xFF) % count).astype(np.uint8)
        (values, offsets), counts, firsts = self.take(np.argsort(numbers, kind="stable"))
        edges = offsets_of(np.bincount(numbers, minlength=count))
        return [
            Counts(
                Ragged(values[offsets[a] : offsets[b]], offsets[a : b + 1] - offsets[a]),
                counts[a:b],
                firsts[a:b],
            )
            for a, b in pairwise(edges)
        ]


def _padded(pieces: Ragged) -> Array:
    """With room to read a word past its end."""
    return np.concatenate([pieces.values, np.zeros(WORD, np.uint8)])


class _Table(NamedTuple):
    slots: Array
    text: Array
    offsets: Array
    counts: Array
    firsts: Array


class PieceCounter:
    def __init__(self, expected: int = 1 << 10) -> None:
        self.size = 0
        self._table = _Table(
            NONE.reshape(0, 2), np.zeros(WORD, np.uint8), *np.zeros((3, 1), np.int64)
        )
        self._grow(1 << expected.bit_length())

    @property
    def text_bytes(self) -> int:
        return int(self._table.offsets[self.size])

    def add(self, pieces: Ragged, counts: Array = NONE, firsts: Array = NONE) -> None:
        """In corpus order. Without `counts` and `firsts`, each piece is one occurrence."""
        text, offsets, done = _padded(pieces), pieces.offsets, 0
        tags = _tags(text, offsets)
        self._table = self._table._replace(
            text=with_room(self._table.text, self.text_bytes + len(text))
        )
        counts, firsts = _readonly(counts), _readonly(firsts)
        while True:
            done, self.size = _add(
                self._table, self.size, text, offsets, tags, counts, firsts, done
            )
            if done == len(tags):
                return
            self._grow(4 * self.size)

    def result(self) -> Counts:
        _, text, offsets, counts, firsts = self._table
        pieces = Ragged(text[: self.text_bytes], offsets[: self.size + 1])
        return Counts(pieces, counts[: self.size], firsts[: self.size])

    def _grow(self, capacity: int) -> None:
        old, text, *columns = self._table
        self._table = _Table(
            np.zeros((2 * capacity, 2), np.int64),
            text,
            *(with_room(c, capacity + 1) for c in columns),
        )
        _move_slots(old, self._table.slots)


def _readonly(array: Array) -> Array:
    """So that Numba compiles one version."""
    view = array.view()
    view.flags.writeable = False
    return view


@inlined
def _home(tag: int, mask: int) -> int:
    mixed = (tag ^ tag >> 29) * MIXER
    return (mixed >> 24) & mask


@inlined
def _tail(text: Array, at: int, size: int) -> int:
    return load_word(text, at) & ((1 << 8 * size) - 1)


@kernel
def _tags(text: Array, offsets: Array) -> Array:
    tags = np.empty(len(offsets) - 1, np.int64)
    for piece in range(len(tags)):
        start, end = offsets[piece], offsets[piece + 1]
        if end - start < WORD:
            tags[piece] = _tail(text, start, end - start) | (end - start) << 56
            continue
        mixed = end - start
        while start < end - WORD:
            mixed = (mixed ^ mixed >> 32 ^ load_word(text, start)) * MIXER
            start += WORD
        mixed = (mixed ^ mixed >> 32 ^ load_word(text, end - WORD)) * MIXER
        tags[piece] = mixed | -(1 << 63)
    return tags


@kernel
def _add(
    table: _Table,
    size: int,
    text: Array,
    offsets: Array,
    tags: Array,
    counts: Array,
    firsts: Array,
    begin: int,
) -> tuple[int, int]:
    """Stops when the table is half full. Returns the next piece to add, and the table's size."""
    slots, own_text, own_offsets, own_counts, own_firsts = table
    mask = len(slots) - 1
    for piece in range(begin, len(tags)):
        if piece + LOOK_AHEAD < len(tags):
            prefetch(slots, 16 * _home(tags[piece + LOOK_AHEAD], mask))
        tag, start, length = tags[piece], offsets[piece], offsets[piece + 1] - offsets[piece]
        slot = _home(tag, mask)
        while slots[slot, 0] != 0:
            if slots[slot, 0] == tag:
                if tag > 0:
                    break
                own, same = own_offsets[slots[slot, 1]], 0
                if own_offsets[slots[slot, 1] + 1] - own == length:
                    while same < length:
                        at = min(same, length - WORD)
                        if load_word(text, start + at) != load_word(own_text, own + at):
                            break
                        same += WORD
                if same >= length:
                    break
            slot = (slot + 1) & mask
        if slots[slot, 0] == 0:
            if 2 * size == len(slots):
                return piece, size
            own = own_offsets[size]
            for at in range(length):
                own_text[own + at] = text[start + at]
            own_offsets[size + 1], own_firsts[size] = (
                own + length,
                firsts[piece] if len(firsts) else own,
            )
            slots[slot, 0], slots[slot, 1] = tag, size
            size += 1
        own_counts[slots[slot, 1]] += counts[piece] if len(counts) else 1
    return len(tags), size


@kernel
def _move_slots(old: Array, new: Array) -> None:
    for index in range(len(old)):
        if old[index, 0] != 0:
            slot = _home(old[index, 0], len(new) - 1)
            while new[slot, 0] != 0:
                slot = (slot + 1) & (len(new) - 1)
            new[slot, 0], new[slot, 1] = old[index, 0], old[index, 1]


@kernel
def _copy_pieces(text: Array, starts: Array, offsets: Array, out: Array) -> None:
    for piece in range(len(starts)):
        for at in range(offsets[piece + 1] - offsets[piece]):
            out[offsets[piece] + at] = text[starts[piece] + at]
