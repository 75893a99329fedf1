"""Counts distinct pieces, keeping them in order of first appearance.

The hash table knows a piece by two words, its head and its tail. A short piece, of up to 15 bytes,
fits in them with its length, so counting it again touches nothing but its slot. A long piece's
head is a hash, its tail is minus its length, and its bytes are compared too. No tail is 0.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from textprep.arrays import Array, Ragged, offsets_of, with_room
from textprep.jit import inlined, kernel, load_word, prefetch, signed, store_word, times

WORD = 8
PADDING = bytes(2 * WORD)  # text that ends in it is counted without a copy
LONGEST_SHORT = 2 * WORD - 1
HEAD, TAIL, COUNT, NUMBER = range(4)  # of a slot; NUMBER is the piece's place among the distinct
SLOT_BYTES = 4 * WORD
LOW_BYTES = np.array([(1 << 8 * size) - 1 for size in range(WORD)] + [-1])  # masks, by size
LOOK_AHEAD = 32  # pieces whose slots are on their way from memory
MIXER = -0x61C8864680B583EB  # 2^64 divided by the golden ratio
NONE = np.empty(0, np.int64)


class Counts(NamedTuple):
    pieces: Ragged
    counts: Array
    firsts: Array  # each piece's place in an order that follows the corpus, with room for its bytes

    @property
    def hashes(self) -> Array:
        """One for each piece, from its bytes alone."""
        return _hash_all(_pad(self.pieces), self.pieces.offsets)

    def take(self, order: Array) -> "Counts":
        offsets = offsets_of(self.pieces.lengths[order])
        values = _gather(_pad(self.pieces), self.pieces.offsets[order], offsets)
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


def _pad(pieces: Ragged) -> Array:
    """Their bytes, with room to read past the last."""
    text = pieces.values
    if len(text) < pieces.offsets[-1] + len(PADDING):
        text = np.concatenate([text, np.frombuffer(PADDING, np.uint8)])
    return _readonly(text)


class _Table(NamedTuple):
    slots: Array  # a power of two of them, at most half of which are filled
    text: Array  # the distinct pieces, end to end
    offsets: Array
    firsts: Array


class PieceCounter:
    def __init__(self, expected: int = 1 << 10) -> None:
        self.size = 0
        self._table = _Table(NONE.reshape(0, 4), np.zeros(0, np.uint8), *np.zeros((2, 1), np.int64))
        self._grow(1 << expected.bit_length())

    @property
    def text_bytes(self) -> int:
        return int(self._table.offsets[self.size])

    def add(self, pieces: Ragged, counts: Array = NONE, firsts: Array = NONE) -> None:
        """In corpus order. Without `counts` and `firsts`, each piece is one occurrence."""
        text, offsets, done = _pad(pieces), pieces.offsets, 0
        self._table = self._table._replace(
            text=with_room(self._table.text, self.text_bytes + len(text))
        )
        counts, firsts = _readonly(counts), _readonly(firsts)
        while True:
            done, self.size = _add(self._table, self.size, text, offsets, counts, firsts, done)
            if done == len(offsets) - 1:
                return
            self._grow(2 * self.size)

    def result(self) -> Counts:
        slots, text, offsets, firsts = self._table
        pieces = Ragged(text[: self.text_bytes], offsets[: self.size + 1])
        return Counts(pieces, _read_counts(slots, self.size), firsts[: self.size])

    def _grow(self, capacity: int) -> None:
        old, text, offsets, firsts = self._table
        slots = _empty_slots(2 * capacity)
        _move_slots(old, slots)
        self._table = _Table(
            slots, text, with_room(offsets, capacity + 1), with_room(firsts, capacity)
        )


def _empty_slots(count: int) -> Array:
    """Aligned, so that no slot lies in two of the processor's cache lines."""
    memory = np.zeros((count + 1) * SLOT_BYTES, np.uint8)
    skipped = -memory.ctypes.data % SLOT_BYTES
    return memory[skipped : skipped + count * SLOT_BYTES].view(np.int64).reshape(count, 4)


def _readonly(array: Array) -> Array:
    """So that Numba compiles one version."""
    view = array.view()
    view.flags.writeable = False
    return view


@inlined
def _hash(text: Array, start: int, end: int) -> int:
    """It decides a piece's partition in the cache, and how a mix rounds its count."""
    if end - start < WORD:
        return load_word(text, start) & signed(LOW_BYTES[end - start]) | (end - start) << 56
    mixed = end - start
    while start < end - WORD:
        mixed = times(mixed ^ mixed >> 32 ^ load_word(text, start), MIXER)
        start += WORD
    return times(mixed ^ mixed >> 32 ^ load_word(text, end - WORD), MIXER) | -(1 << 63)


@kernel
def _hash_all(text: Array, offsets: Array) -> Array:
    hashes = np.empty(len(offsets) - 1, np.int64)
    for piece in range(len(hashes)):
        hashes[piece] = _hash(text, offsets[piece], offsets[piece + 1])
    return hashes


@inlined
def _head_and_tail(text: Array, start: int, end: int) -> tuple[int, int]:
    length = end - start
    if length > LONGEST_SHORT:
        return _hash(text, start, end), -length
    in_head = min(length, WORD)
    head = load_word(text, start) & LOW_BYTES[np.uint64(in_head)]
    tail = load_word(text, start + WORD) & LOW_BYTES[np.uint64(length - in_head)]
    return head, tail | length << 56


@inlined
def _home(slots: Array, head: int, tail: int) -> int:
    """The first slot to try."""
    mixed = times(head, MIXER) ^ tail
    return times(mixed ^ mixed >> 32, MIXER) >> 32 & (len(slots) - 1)


@inlined
def _are_equal(text: Array, start: int, other: Array, other_start: int, length: int) -> bool:
    """Of two stretches of at least a word."""
    for step in range(0, length, WORD):
        at = min(step, length - WORD)
        if load_word(text, start + at) != load_word(other, other_start + at):
            return False
    return True


@inlined
def _copy(text: Array, start: int, target: Array, target_start: int, length: int) -> None:
    """In whole words, so both arrays need room after the piece."""
    for at in range(0, length, WORD):
        store_word(target, target_start + at, load_word(text, start + at))


@kernel
def _add(
    table: _Table, size: int, text: Array, offsets: Array, counts: Array, firsts: Array, begin: int
) -> tuple[int, int]:
    """Stops when the table is half full. Returns the next piece to add, and the table's size."""
    slots, kept_text, kept_offsets, kept_firsts = table
    pieces, ahead = len(offsets) - 1, np.empty((LOOK_AHEAD, 3), np.int64)
    for group in range(begin, pieces, LOOK_AHEAD):
        starts = offsets[group : group + LOOK_AHEAD + 1]
        for index in range(len(starts) - 1):
            head, tail = _head_and_tail(text, starts[index], starts[index + 1])
            slot = _home(slots, head, tail)
            prefetch(slots, SLOT_BYTES * slot)
            ahead[index, 0], ahead[index, 1], ahead[index, 2] = head, tail, slot

        for index in range(len(starts) - 1):
            head, tail, slot = ahead[index, 0], ahead[index, 1], ahead[index, 2] & (len(slots) - 1)
            piece, start = group + index, starts[index]
            while slots[slot, TAIL] != 0:
                if slots[slot, HEAD] == head and slots[slot, TAIL] == tail:
                    if tail > 0:
                        break
                    if _are_equal(text, start, kept_text, kept_offsets[slots[slot, NUMBER]], -tail):
                        break
                slot = (slot + 1) & (len(slots) - 1)
            if slots[slot, TAIL] == 0:
                if 2 * size == len(slots):
                    return piece, size
                kept_start, length = kept_offsets[size], starts[index + 1] - start
                _copy(text, start, kept_text, kept_start, length)
                kept_offsets[size + 1] = kept_start + length
                kept_firsts[size] = firsts[piece] if len(firsts) else kept_start
                slots[slot, HEAD], slots[slot, TAIL], slots[slot, NUMBER] = head, tail, size
                size += 1
            slots[slot, COUNT] += counts[piece] if len(counts) else 1
    return pieces, size


@kernel
def _move_slots(old: Array, new: Array) -> None:
    for index in range(len(old)):
        if old[index, TAIL] != 0:
            slot = _home(new, old[index, HEAD], old[index, TAIL])
            while new[slot, TAIL] != 0:
                slot = (slot + 1) & (len(new) - 1)
            for column in range(4):
                new[slot, column] = old[index, column]


@kernel
def _read_counts(slots: Array, size: int) -> Array:
    counts = np.zeros(max(size, 1), np.int64)
    for slot in range(len(slots)):
        counts[slots[slot, NUMBER]] += slots[slot, COUNT]  # an empty slot adds 0 to the first
    return counts[:size]


@kernel
def _gather(text: Array, starts: Array, offsets: Array) -> Array:
    """The pieces that begin at `starts`, laid end to end at `offsets`."""
    values = np.empty(offsets[-1] + WORD, np.uint8)
    for piece in range(len(starts)):
        prefetch(text, starts[min(piece + LOOK_AHEAD, len(starts) - 1)])
        _copy(text, starts[piece], values, offsets[piece], offsets[piece + 1] - offsets[piece])
    return values[: offsets[-1]]
