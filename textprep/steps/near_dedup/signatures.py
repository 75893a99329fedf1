"""A MinHash signature for each text: 256 bytes, of which similar texts share many.

A text's shingles are its runs of five words. Each place of the signature chooses one shingle by a
hash, and holds a byte of that hash. So two signatures agree in a place about as often as the texts
share a shingle, which is their Jaccard similarity.

Hashing every shingle for every place would be slow. In each round a shingle is hashed once, which
sends it to one place, and rounds go on only until no place is empty. A long text needs one.
"""

import math
from typing import Self

import numpy as np
import pyarrow as pa
from msgspec import Struct

from textprep.arrays import Array, Ragged
from textprep.jit import inlined, kernel, load_word, mixed, plus, signed, times
from textprep.steps.folding import SPACE, fold

PLACES = 256
SHINGLE_WORDS = 5
# So many distinct shingles fill all places in the first round, but for one text in 30,000.
MOST_HELD = 4096
RECENT_SLOTS = 1 << 12
RANK_BITS = 40  # of a hash. The round stands above them, so that an earlier round wins
EMPTY = 1 << 62
GOLDEN = -0x61C8864680B583EB  # 2^64 divided by the golden ratio

# For a pair that lies just at the threshold: how often one band is equal, and any of them.
BAND_CHANCE, PAIR_CHANCE = 0.17, 0.95
# Narrower bands would be equal by chance in a large corpus.
LEAST_WIDTH, MOST_WIDTH = 4, 16
CHANCE_AGREEMENT = 1 / 256  # a place holds only a byte of its shingle's hash


def as_column(signatures: Array) -> pa.Array:
    buffers = [None, pa.py_buffer(signatures)]
    return pa.Array.from_buffers(pa.binary(PLACES), len(signatures), buffers)


def signatures_of(texts: Ragged) -> Array:
    """A row for each text."""
    folded = fold(texts, with_spaces=True)
    return _sign(folded.values, folded.offsets, texts.values, texts.offsets)


def as_rows(column: pa.ChunkedArray) -> Array:
    """The reverse of `as_column`."""
    whole = column.combine_chunks()
    values = np.frombuffer(whole.buffers()[1], np.uint8, len(whole) * PLACES, whole.offset * PLACES)
    return values.reshape(-1, PLACES)


@inlined
def _word_hash(letters: Array, start: int, end: int) -> int:
    value = 0
    while end - start >= 8:
        value = mixed(value ^ load_word(letters, start))
        start += 8
    return mixed(value ^ load_word(letters, start) & (1 << 8 * (end - start)) - 1)


@inlined
def _then(words: int, word: int) -> int:
    return plus(times(words, GOLDEN), word)


@inlined
def _offer(least: Array, shingle: int, round: int) -> None:
    draw = mixed(plus(shingle, times(round, GOLDEN)))
    place = draw >> 56 & 0xFF
    least[place] = min(least[place], round << RANK_BITS | draw & (1 << RANK_BITS) - 1)


@inlined
def _first_round(
    letters: Array, at: int, end: int, least: Array, held: Array, recent: Array
) -> int:
    """Returns how many shingles it has put in `held` for later rounds. `recent` is scratch."""
    salt = mixed(at)  # so that `recent` needs no clearing between texts
    last1 = last2 = last3 = last4 = 0  # the hashes of so many of the latest words
    words = count = 0
    while True:
        while at < end and letters[at] == SPACE:
            at += 1
        if at == end:
            return count
        start = at
        while at < end and letters[at] != SPACE:
            at += 1
        word = _word_hash(letters, start, at)
        shingle = _then(last4, word)
        last1, last2, last3, last4 = (
            word,
            _then(last1, word),
            _then(last2, word),
            _then(last3, word),
        )
        words += 1
        if words < SHINGLE_WORDS:
            continue
        _offer(least, shingle, 0)
        # Repeats would change nothing, but could crowd the others out.
        slot = shingle & RECENT_SLOTS - 1
        if count < MOST_HELD and recent[slot] != shingle ^ salt:
            recent[slot], held[count] = shingle ^ salt, shingle
            count += 1


@kernel
def _sign(letters: Array, offsets: Array, raw: Array, raw_offsets: Array) -> Array:
    signatures = np.empty((len(offsets) - 1, PLACES), np.uint8)
    least, held = np.empty(PLACES, np.int64), np.empty(MOST_HELD, np.int64)
    recent = np.zeros(RECENT_SLOTS, np.int64)
    for text in range(len(signatures)):
        least[:] = EMPTY
        count = _first_round(letters, offsets[text], offsets[text + 1], least, held, recent)
        if not count:  # too short for a shingle. Its own bytes are one, so it matches its equals
            held[0], count = 1, 1
            for at in range(raw_offsets[text], raw_offsets[text + 1]):
                held[0] = mixed(plus(held[0], signed(raw[at]) + 1))
        round = 0
        for place in range(PLACES):
            while least[place] == EMPTY:
                round += 1
                for shingle in range(count):
                    _offer(least, held[shingle], round)
            signatures[text, place] = least[place] & 0xFF
    return signatures


class Banding(Struct, frozen=True):
    """A band is a few neighbouring places. Two documents are compared if one band is equal."""

    width: int
    bands: int
    least_agreement: int  # the places in which a near-copy agrees with its original

    @classmethod
    def at(cls, threshold: float) -> Self:
        if threshold == 1:
            return cls(MOST_WIDTH, 0, PLACES)
        width = round(math.log(BAND_CHANCE) / math.log(threshold))
        width = min(max(width, LEAST_WIDTH), MOST_WIDTH)
        bands = math.ceil(math.log(1 - PAIR_CHANCE) / math.log(1 - threshold**width))
        agreement = threshold + (1 - threshold) * CHANCE_AGREEMENT
        return cls(width, min(bands, PLACES // width), math.ceil(agreement * PLACES))

    @property
    def keys_per_document(self) -> int:
        return self.bands + 1

    def keys(self, signatures: Array) -> Array:
        """A row of hashes for each document: one of its whole signature, and one of each band."""
        return _keys(signatures.reshape(-1), self.width, self.bands)


def similarity(agreement: Array) -> Array:
    """The Jaccard similarity that so many equal places point to."""
    return (agreement / PLACES - CHANCE_AGREEMENT) / (1 - CHANCE_AGREEMENT)


@inlined
def _hash(values: Array, start: int, size: int, seed: int) -> int:
    value = mixed(seed + 1)
    while size >= 8:
        value = mixed(value ^ load_word(values, start))
        start, size = start + 8, size - 8
    rest = 0
    for at in range(start, start + size):
        rest = rest << 8 | signed(values[at])
    return mixed(value ^ rest)


@kernel
def _keys(values: Array, width: int, bands: int) -> Array:
    keys = np.empty((len(values) // PLACES, bands + 1), np.int64)
    for document in range(len(keys)):
        start = document * PLACES
        keys[document, 0] = _hash(values, start, PLACES, 0)
        for band in range(bands):
            keys[document, band + 1] = _hash(values, start + band * width, width, band + 1)
    return keys
