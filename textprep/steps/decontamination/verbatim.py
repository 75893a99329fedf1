"""Texts that count only where a document has every letter of them, in one piece.

The index has one gram of such a text, its anchor. Where that occurs, a hash decides.
"""

import numpy as np

from textprep.arrays import Array, Ragged
from textprep.jit import inlined, kernel, mixed
from textprep.steps.decontamination.grams import GRAM, gram_hash, high_bits
from textprep.steps.decontamination.shared import LEAST_OF_FEW

LEAST_VERBATIM = 32  # letters, or about eight words. Fewer are an everyday phrase
COUNTER_BITS = 20


def verbatim_texts(texts: Ragged, items: Array, is_question: Array) -> Array:
    """True for each question that is long enough, and that is not what several items have."""
    is_verbatim: Array = is_question & (texts.lengths >= LEAST_VERBATIM)
    hashes = hashes_of(texts.values, texts.offsets, is_verbatim)[is_verbatim]
    of_items = np.unique(np.column_stack([hashes, items[is_verbatim]]), axis=0)[:, 0]
    distinct, counts = np.unique(of_items, return_counts=True)
    is_verbatim[is_verbatim] = ~np.isin(hashes, distinct[counts >= LEAST_OF_FEW])
    return is_verbatim


@inlined
def whole_hash(letters: Array, start: int, end: int) -> int:
    value = gram_hash(letters, end - GRAM)
    for at in range(start, end - GRAM, GRAM):
        value = mixed(value) ^ gram_hash(letters, at)
    return value


@kernel
def hashes_of(letters: Array, offsets: Array, is_wanted: Array) -> Array:
    hashes = np.zeros(len(is_wanted), np.int64)
    for text in np.flatnonzero(is_wanted):
        hashes[text] = whole_hash(letters, offsets[text], offsets[text + 1])
    return hashes


@kernel
def anchors_of(letters: Array, offsets: Array, is_wanted: Array) -> Array:
    """Where each text's rarest gram starts, so that a shared instruction sets off few checks."""
    counts = np.zeros(1 << COUNTER_BITS, np.int64)
    for text in np.flatnonzero(is_wanted):
        for at in range(offsets[text], offsets[text + 1] - GRAM + 1):
            counts[high_bits(gram_hash(letters, at), COUNTER_BITS)] += 1
    anchors = np.zeros(len(is_wanted), np.uint32)
    for text in np.flatnonzero(is_wanted):
        least = len(letters)
        for at in range(offsets[text], offsets[text + 1] - GRAM + 1):
            count = counts[high_bits(gram_hash(letters, at), COUNTER_BITS)]
            if count < least:
                least, anchors[text] = count, at - offsets[text]
    return anchors
