"""Normalized pieces to the words that a model encodes: the work of the pre-tokenizer."""

import numpy as np

from textprep.arrays import Array, Ragged
from textprep.jit import kernel
from textprep.tokenizers.pieces.characters import (
    DROPPED,
    JOINING_SPACE,
    LETTER,
    MARKER,
    WORD_OF_ITS_OWN,
    Characters,
)
from textprep.tokenizers.pieces.utf8 import character_at, copy


def words_of(pieces: Ragged, characters: Characters) -> tuple[Ragged, Array]:
    """Also returns the number of each piece's first word."""
    marker = np.frombuffer(characters.rules.marker.encode(), np.uint8)
    values, offsets, firsts = _words(pieces, characters.table.kinds, marker)
    return Ragged(values, offsets), firsts


@kernel
def _words(pieces: Ragged, kinds: Array, marker: Array) -> tuple[Array, Array, Array]:
    """Each word starts with `marker`, which takes the place of a space or of itself."""
    text = pieces.values
    values, written = np.empty(len(text) * (1 + len(marker)), np.uint8), 0
    offsets, count = np.empty(len(text) + 1, np.int64), 0
    firsts = np.empty(len(pieces.offsets), np.int64)
    for piece in range(len(firsts) - 1):
        firsts[piece] = count
        at, before = pieces.offsets[piece], DROPPED
        while at < pieces.offsets[piece + 1]:
            code, size = character_at(text, at)
            kind = kinds[code]
            is_marker = kind in (MARKER, JOINING_SPACE)
            goes_on = (kind == before and kind not in (MARKER, WORD_OF_ITS_OWN)) or (
                kind == LETTER and before in (MARKER, JOINING_SPACE)
            )
            if kind != DROPPED and not goes_on:
                offsets[count], count = written, count + 1
                written = copy(marker, 0, len(marker), values, written)
            if kind != DROPPED and not is_marker:
                written = copy(text, at, at + size, values, written)
            at, before = at + size, kind
    firsts[-1], offsets[count] = count, written
    return values[:written], offsets[: count + 1], firsts
