"""Texts to pieces."""

import numpy as np

from textprep.arrays import Array, Ragged
from textprep.jit import kernel
from textprep.tokenizers.pieces.characters import MAY_END_PIECE, MAY_START_PIECE
from textprep.tokenizers.pieces.utf8 import character_before

SPACE = ord(" ")


@kernel
def cut(texts: Ragged, flags: Array) -> tuple[Array, Array]:
    """Returns the pieces' offsets in the texts' bytes, and the number of each text's first piece.

    Only white space starts a piece, and none ends one, so at most every second byte does.
    """
    text, count = texts.values, 0
    offsets = np.empty(len(text) // 2 + len(texts.offsets) + 1, np.int64)
    firsts = np.empty(len(texts.offsets), np.int64)
    for number in range(len(texts.offsets) - 1):
        start, end = texts.offsets[number], texts.offsets[number + 1]
        firsts[number], offsets[count] = count, start
        count += start < end
        for at in range(start + 1, end):
            if text[at] <= SPACE and flags[text[at]] & MAY_START_PIECE:
                offsets[count] = at
                count += flags[character_before(text, at)] & MAY_END_PIECE != 0
    firsts[-1], offsets[count] = count, texts.offsets[-1]
    return offsets[: count + 1], firsts
