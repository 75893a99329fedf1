"""Texts to ids, a piece at a time. Use it only through `GuardedEngine`."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from textprep.arrays import Array, Ragged, offsets_of, with_room
from textprep.jit import inlined, kernel, load_word, mixed, prefetch, signed, times
from textprep.tokenizers.base import BuiltinEngine, Engine
from textprep.tokenizers.cutting import KernelRules
from textprep.tokenizers.encoder import BYTES_AT_ONCE
from textprep.tokenizers.pieces.characters import (
    Characters,
    copy_span,
    cut_pieces,
    end_visibly,
    flags_of_any_tokenizer,
    normalize_pieces,
    split_into_words,
    texts_at,
)
from textprep.tokenizers.pieces.models import KernelModel, build_trie, contain_tokens

# The reference may need to see a piece whole, and takes 330 bytes of memory for each of its bytes.
LONGEST_PIECE = 1 << 20
KERNEL_RATE, REFERENCE_RATE = 25e6, 5e6

# Of the table.
MOST_PIECES = 1 << 22
MOST_BYTES = 56 << 20  # of their text. Their ids may take a few times that
NUMBER_BITS = 0xFFFFFF
WORD = 8  # bytes are read eight at a time, so this many must follow any piece
LOOK_AHEAD = 16


class PieceEngine(BuiltinEngine):
    def __init__(
        self,
        rules: KernelRules | None,
        model: KernelModel | None,
        added: list[str],
        reference: Engine,
        vocab_size: int,
    ) -> None:
        """Without `rules` or a `model`, the reference encodes every new piece."""
        self._vocab_size = vocab_size
        self._characters = Characters(rules) if rules else None
        self._flags = self._characters.table.flags if self._characters else flags_of_any_tokenizer()
        self._encode: Callable[[Ragged], Ragged] = lambda new: reference(new.to_bytes())
        self.bytes_per_second = REFERENCE_RATE
        if self._characters and model:
            self._encode = KernelEncoder(self._characters, model, added, reference)
            self.bytes_per_second = KERNEL_RATE
        self._table = PieceTable(self._encode_new)

    def __call__(self, texts: list[bytes]) -> Ragged:
        data = np.frombuffer(bytearray().join([*texts, bytes(WORD)]), np.uint8)
        if self._characters:
            self._characters.learn_from(data)
        offsets, first_pieces = cut_pieces(
            Ragged(data, offsets_of(list(map(len, texts)))), self._flags
        )

        values, id_offsets, count = [np.empty(0, np.uint32)], np.zeros_like(offsets), 0
        for some in _cut_into_portions(offsets):
            ids = self._table.encode(Ragged(data, offsets[some]))
            values.append(ids.values)
            id_offsets[some] = count + ids.offsets
            count += len(ids.values)
        return Ragged(np.concatenate(values), id_offsets[first_pieces])

    def _encode_new(self, pieces: Ragged) -> Ragged:
        """A piece that is too long gets an id past the vocabulary: see `Encoder._given_up`."""
        too_long = np.flatnonzero(pieces.lengths > LONGEST_PIECE)
        if not len(too_long):
            return self._encode(pieces)
        texts = [text if len(text) <= LONGEST_PIECE else b" " for text in pieces.to_bytes()]
        values, offsets = Ragged.of_bytes(texts)
        marks: Array = np.full(len(too_long), self._vocab_size, np.uint32)
        given_up = Ragged(marks, np.arange(len(marks) + 1))
        return _replace_ids(self._encode(Ragged(values.copy(), offsets)), too_long, given_up)


def _cut_into_portions(offsets: Array) -> Iterator[slice]:
    """Of the offsets: about `BYTES_AT_ONCE` each, which bounds the memory for new pieces."""
    cuts = offsets.searchsorted(np.arange(0, offsets[-1], BYTES_AT_ONCE))
    for first, last in pairwise(np.unique([*cuts, len(offsets) - 1]).tolist()):
        yield slice(first, last + 1)


class KernelEncoder:
    """Encodes the pieces that the table lacks. The reference takes those that leave doubt."""

    def __init__(
        self, characters: Characters, model: KernelModel, added: list[str], reference: Engine
    ) -> None:
        """`added` has the added tokens that the reference looks for."""
        self.characters, self.model, self.reference = characters, model, reference
        sought = [*added, *map(characters.rules.normalize, added)]
        self._added = build_trie(sought, [0] * len(sought)) if sought else None

    def __call__(self, pieces: Ragged) -> Ragged:
        forms = normalize_pieces(pieces, self.characters)
        words, first_words = split_into_words(forms, self.characters)
        of_words = self.model.encode_words(words)
        ids = Ragged(of_words.values, of_words.offsets[first_words])
        doubted = np.flatnonzero(self._are_doubted(pieces, forms, ids))
        if not len(doubted):
            return ids
        return _replace_ids(ids, doubted, self.reference(texts_at(pieces, doubted)))

    def _are_doubted(self, pieces: Ragged, forms: Ragged, ids: Ragged) -> Array:
        doubted = np.zeros(len(pieces.lengths), np.bool_)
        if self._added is not None:
            doubted |= contain_tokens(self._added, pieces) | contain_tokens(self._added, forms)
        if not self.characters.rules.splitter:  # a normalizer may strip the end of a text
            doubted |= ~end_visibly(pieces, self.characters.table.flags)
        if self.model.doubtful_id >= 0:
            doubted |= np.diff(offsets_of(ids.values == self.model.doubtful_id)[ids.offsets]) > 0
        return doubted


def _replace_ids(ids: Ragged, numbers: Array, others: Ragged) -> Ragged:
    """The sequences at `numbers`, which ascend, become `others`."""
    lengths, is_other = ids.lengths, np.zeros(len(ids.lengths), np.bool_)
    is_other[numbers] = True
    kept = ids.values[np.repeat(~is_other, lengths)]
    lengths[numbers] = others.lengths
    from_others = np.repeat(is_other, lengths)
    values = np.empty(len(from_others), np.uint32)
    values[from_others], values[~from_others] = others.values, kept
    return Ragged(values, offsets_of(lengths))


class _TableArrays(NamedTuple):
    slots: Array
    text: Array
    ids: Array
    starts: Array  # of each piece in `text` and in `ids`. The next row has its ends


class PieceTable:
    """The pieces that have been seen, with their ids. When it is full, it is emptied.

    Pieces are numbered as they are first seen. A slot of the hash table holds the high bits of a
    piece's hash, and in the low bits its number plus one. Zero is an empty slot.
    """

    def __init__(self, encode_new: Callable[[Ragged], Ragged]) -> None:
        self._encode_new = encode_new
        self._empty()

    def _empty(self) -> None:
        self.count = 0
        self._stored = _TableArrays(
            slots=np.zeros(2 * MOST_PIECES, np.int64),
            text=np.zeros(0, np.uint8),
            ids=np.zeros(0, np.uint32),
            starts=np.zeros((MOST_PIECES + 1, 2), np.uint32),
        )

    def encode(self, pieces: Ragged) -> Ragged:
        """For fewer than `MOST_PIECES`, which `WORD` more bytes follow."""
        text_bytes = int(self._stored.starts[self.count, 0])
        if self.count + len(pieces.offsets) > MOST_PIECES or text_bytes > MOST_BYTES:
            self._empty()
            text_bytes = 0
        most_bytes = text_bytes + int(pieces.offsets[-1] - pieces.offsets[0]) + WORD
        self._stored = self._stored._replace(text=with_room(self._stored.text, most_bytes))
        numbers, count = _number_pieces(pieces, self._stored, self.count)
        try:
            if count > self.count:
                self._add_ids(count)
        except BaseException:
            self._empty()  # or it would hold pieces without ids
            raise
        return Ragged(*_gather_ids(numbers, self._stored))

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
def _hash_piece(text: Array, start: int, end: int) -> int:
    value = end - start
    while end - start > WORD:
        value = times(value ^ value >> 32 ^ load_word(text, start), -0x61C8864680B583EB)
        start += WORD
    return mixed(mixed(value) ^ _last_word(text, start, end - start))


@inlined
def _is_piece(text: Array, start: int, end: int, stored: _TableArrays, number: int) -> bool:
    at = signed(stored.starts[number, 0])
    if signed(stored.starts[number + 1, 0]) - at != end - start:
        return False
    while end - start > WORD:
        if load_word(text, start) != load_word(stored.text, at):
            return False
        start, at = start + WORD, at + WORD
    return _last_word(text, start, end - start) == _last_word(stored.text, at, end - start)


@kernel
def _number_pieces(pieces: Ragged, stored: _TableArrays, count: int) -> tuple[Array, int]:
    """Adds the new ones. Returns the number of each, and how many the table then has."""
    text, offsets = pieces
    slots, last_slot = stored.slots, len(stored.slots) - 1
    hashes = np.empty(len(offsets) - 1, np.int64)
    for piece in range(len(hashes)):
        hashes[piece] = _hash_piece(text, offsets[piece], offsets[piece + 1])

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
            stored.starts[count, 0] = copy_span(text, start, end, stored.text, at)
            slots[slot] = tag | count
        numbers[piece] = (slots[slot] & NUMBER_BITS) - 1
    return numbers, count


@kernel
def _gather_ids(numbers: Array, stored: _TableArrays) -> tuple[Array, Array]:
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
        copy_span(stored.ids, starts[piece], end, ids, offsets[piece])
    return ids, offsets
