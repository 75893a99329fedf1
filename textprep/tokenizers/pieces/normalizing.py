"""Pieces to their normalized forms."""

import numpy as np

from textprep.arrays import Array, Ragged, offsets_of
from textprep.jit import kernel
from textprep.tokenizers.pieces.characters import STANDS_ALONE, Characters, CharacterTable
from textprep.tokenizers.pieces.utf8 import character_at, copy


def normalized(pieces: Ragged, characters: Characters) -> Ragged:
    """By the table. The reference's normalizer takes a piece that has marks, say."""
    sizes = _sizes(pieces, characters.table)
    is_joined = sizes < 0
    joined = np.flatnonzero(is_joined)
    forms = [
        characters.rules.normalized(text.decode()).encode() for text in texts_at(pieces, joined)
    ]
    sizes[joined] = list(map(len, forms))
    values = _forms(pieces, characters.table, is_joined, Ragged.of_bytes(forms), int(sizes.sum()))
    characters.learn_from(values)
    return Ragged(values, offsets_of(sizes))


def texts_at(pieces: Ragged, numbers: Array) -> list[bytes]:
    data = pieces.values.tobytes()
    edges = zip(pieces.offsets[numbers].tolist(), pieces.offsets[numbers + 1].tolist(), strict=True)
    return [data[start:end] for start, end in edges]


@kernel
def _sizes(pieces: Ragged, table: CharacterTable) -> Array:
    """-1 for a piece with a character that does not stand alone."""
    sizes = np.zeros(len(pieces.offsets) - 1, np.int64)
    for piece in range(len(sizes)):
        at = pieces.offsets[piece]
        while at < pieces.offsets[piece + 1]:
            code, size = character_at(pieces.values, at)
            if not table.flags[code] & STANDS_ALONE:
                sizes[piece] = -1
                break
            sizes[piece] += table.spans[code, 1] - table.spans[code, 0]
            at += size
    return sizes


@kernel
def _forms(
    pieces: Ragged, table: CharacterTable, is_joined: Array, of_joined: Ragged, total: int
) -> Array:
    values, written, taken = np.empty(total, np.uint8), 0, 0
    for piece in range(len(is_joined)):
        if is_joined[piece]:
            start, end = of_joined.offsets[taken], of_joined.offsets[taken + 1]
            written, taken = copy(of_joined.values, start, end, values, written), taken + 1
            continue
        at = pieces.offsets[piece]
        while at < pieces.offsets[piece + 1]:
            code, size = character_at(pieces.values, at)
            written = copy(table.forms, table.spans[code, 0], table.spans[code, 1], values, written)
            at += size
    return values
