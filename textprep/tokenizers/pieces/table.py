"""The pieces that have been seen, with their ids. Its size is bounded: when full, it is emptied.

Pieces are numbered as they are first seen. A slot of the hash table holds the high bits of a
piece's hash, and in the low bits its number plus one. Zero is an empty slot.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from textprep.arrays import Array, Ragged, with_room
from textprep.jit import inlined, kernel, load_word, mixed, prefetch, signed, times
from textprep.tokenizers.pieces.utf8 import copy

MOST_PIECES = 1 << 22
MOST_BYTES = 56 << 20  # of their text. Their ids may take a few times that
NUMBER_BITS = 0xFFFFFF
WORD = 8  # bytes are read eight at a time, so this many must follow any piece
LOOK_AHEAD = 16


class _Stored(NamedTuple):
    slots: Array
    text: Array
    ids: Array
    starts: Array  # of each piece in `text` and in `ids`. The next row has its ends


class PieceTable:
    def __init__(self, encode_new: Callable[[Ragged], Ragged]) -> None:
        self._encode_new = encode_new
        self._empty()

    def _empty(self) -> None:
        self.count = 0
        self._stored = _Stored(
            slots=np.zeros(2 * MOST_PIECES, np.int64),
            text=np.zeros(0, np.uint8),
            ids=np.zeros(0, np.uint32),
            starts=np.zeros((MOST_PIECES + 1, 2), np.uint32),
        )

    def ids_of(self, pieces: Ragged) -> Ragged:
        """For fewer than `MOST_PIECES`, which `WORD` more bytes follow."""
        text_bytes = int(self._stored.starts[self.count, 0])
        if self.count + len(pieces.offsets) > MOST_PIECES or text_bytes > MOST_BYTES:
            self._empty()
            text_bytes = 0
        most_bytes = text_bytes + int(pieces.offsets[-1] - pieces.offsets[0]) + WORD
        self._stored = self._stored._replace(text=with_room(self._stored.text, most_bytes))
        numbers, count = _numbered(pieces, self._stored, self.count)
        try:
            if count > self.count:
                self._add_ids(count)
        except BaseException:
            self._empty()  # or it would hold pieces without ids
            raise
        return Ragged(*_gathered(numbers, self._stored))

    def _add_ids(self, count: int) -> None:
        starts = self._stored.starts[self.count : count + 1]
        offsets = starts[:, 0].astype(np.int64)
        new = Ragged(self._stored.text[offsets[0] : offsets[-1]], offsets - offsets[0])
        ids, first = self._encode_new(new), int(starts[0, 1])
        self._stored = self._stored._replace(
            ids=with_room(self._stored.ids, first + len(ids.values))
        )
        self._stored.ids[first : first + len(ids.values)] = ids.values
        starts[:, 1] = first + ids.offsets
        self.count = count


@inlined
def _last_word(text: Array, at: int, size: int) -> int:
    """The one to eight bytes at `at`, without those that follow."""
    return load_word(text, at) << 8 * (WORD - size)


@inlined
def _hash_of(text: Array, start: int, end: int) -> int:
    value = end - start
    while end - start > WORD:
        value = times(value ^ value >> 32 ^ load_word(text, start), -0x61C8864680B583EB)
        start += WORD
    return mixed(mixed(value) ^ _last_word(text, start, end - start))


@inlined
def _is_piece(text: Array, start: int, end: int, stored: _Stored, number: int) -> bool:
    at = signed(stored.starts[number, 0])
    if signed(stored.starts[number + 1, 0]) - at != end - start:
        return False
    while end - start > WORD:
        if load_word(text, start) != load_word(stored.text, at):
            return False
        start, at = start + WORD, at + WORD
    return _last_word(text, start, end - start) == _last_word(stored.text, at, end - start)


@kernel
def _numbered(pieces: Ragged, stored: _Stored, count: int) -> tuple[Array, int]:
    """Adds the new ones. Returns the number of each, and how many the table then has."""
    text, offsets = pieces
    slots, last_slot = stored.slots, len(stored.slots) - 1
    hashes = np.empty(len(offsets) - 1, np.int64)
    for piece in range(len(hashes)):
        hashes[piece] = _hash_of(text, offsets[piece], offsets[piece + 1])

    numbers = np.empty(len(hashes), np.int32)
    for piece in range(len(hashes)):
        if piece + LOOK_AHEAD < len(hashes):
            prefetch(slots, WORD * (hashes[piece + LOOK_AHEAD] & last_slot))
        start, end = offsets[piece], offsets[piece + 1]
        slot, tag = hashes[piece] & last_slot, hashes[piece] & ~NUMBER_BITS
        while slots[slot] and not (
            slots[slot] & ~NUMBER_BITS == tag
            and _is_piece(text, start, end, stored, (slots[slot] & NUMBER_BITS) - 1)
        ):
            slot = (slot + 1) & last_slot
        if not slots[slot]:
            at = signed(stored.starts[count, 0])
            count += 1
            stored.starts[count, 0] = copy(text, start, end, stored.text, at)
            slots[slot] = tag | count
        numbers[piece] = (slots[slot] & NUMBER_BITS) - 1
    return numbers, count


@kernel
def _gathered(numbers: Array, stored: _Stored) -> tuple[Array, Array]:
    starts = np.empty(len(numbers), np.int64)
    offsets = np.zeros(len(numbers) + 1, np.int64)
    for piece, number in enumerate(numbers):
        starts[piece] = stored.starts[number, 1]
        offsets[piece + 1] = offsets[piece] + signed(stored.starts[number + 1, 1]) - starts[piece]
    ids = np.empty(offsets[-1], np.uint32)
    for piece in range(len(numbers)):
        if piece + LOOK_AHEAD < len(numbers):
            prefetch(stored.ids, 4 * starts[piece + LOOK_AHEAD])
        end = starts[piece] + offsets[piece + 1] - offsets[piece]
        copy(stored.ids, starts[piece], end, ids, offsets[piece])
    return ids, offsets
