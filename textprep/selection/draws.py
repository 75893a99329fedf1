"""Seeded pseudo-random numbers that depend on a document and never on its neighbours."""

import numpy as np

from textprep.arrays import Array
from textprep.hashing import number_of
from textprep.selection.blocks import BlockDocuments

OCTAVES, BINS_PER_OCTAVE = 40, 256
BINS = OCTAVES * BINS_PER_OCTAVE


def scrambled(values: Array, salt: str = "") -> Array:
    """SplitMix64's finalizer. NumPy's generators are not promised to stay as they are."""
    values = values.astype(np.uint64) + np.uint64(number_of(salt))
    values = (values ^ values >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> 27) * np.uint64(0x94D049BB133111EB)
    values ^= values >> 31
    return np.asarray(values)


def by_text(documents: BlockDocuments, salt: str) -> Array:
    """Equal texts draw the same number, wherever they are."""
    return scrambled(scrambled(documents.column("hash_high"), salt) ^ documents.column("hash_low"))


def by_occurrence(documents: BlockDocuments, salt: str) -> Array:
    """Equal texts in different places draw different numbers."""
    file_hashes = np.array(list(map(number_of, documents.block.origin.files)), np.uint64)
    places = scrambled(file_hashes[documents.column("file")] ^ scrambled(documents.records))
    return scrambled(by_text(documents, salt) ^ places)


def bins_of(draws: Array) -> Array:
    """Ascending with the draw, and ever finer toward zero, so that tiny samples are exact too."""
    fraction, exponent = np.frexp((draws >> 11).astype(np.float64))  # below 2^53, so exact
    step = ((2 * fraction - 1) * BINS_PER_OCTAVE).astype(np.int64)
    bins: Array = np.maximum((exponent - 54 + OCTAVES) * BINS_PER_OCTAVE + step, 0)
    return bins
