"""A band is a few neighbouring places of a signature. Documents are compared if one is equal."""

import math
from typing import Self

import numpy as np
from msgspec import Struct

from textprep.arrays import Array
from textprep.jit import inlined, kernel, load_word, mixed, signed
from textprep.steps.signatures import PLACES

# For a pair that lies just at the threshold: how often one band is equal, and any of them.
BAND_CHANCE, PAIR_CHANCE = 0.17, 0.95
# Narrower bands would be equal by chance in a large corpus.
LEAST_WIDTH, MOST_WIDTH = 4, 16
CHANCE_AGREEMENT = 1 / 256  # a place holds only a byte of its shingle's hash


class Banding(Struct, frozen=True):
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
