"""Finds the benchmark texts that documents hold."""

from typing import NamedTuple

import numpy as np

from textprep.arrays import Array, Ragged
from textprep.jit import inlined, kernel, signed
from textprep.steps.decontamination.grams import (
    ANCHOR,
    GRAM,
    HASH_BITS,
    MOST_GRAMS,
    PLACE_BITS,
    covered_letters,
    gram_hash,
    high_bits,
)
from textprep.steps.decontamination.index import Index, filter_bits, filter_word, slot_bit, text_of
from textprep.steps.decontamination.verbatim import whole_hash
from textprep.steps.folding import fold

LEAST_COVERAGE = 0.7
# A text's grams count together unless more than its own length and this lies between two of them.
# So phrases that are scattered over a book do not add up, and markup within a text does no harm.
SPARE_LETTERS = 200


class Finds(NamedTuple):
    """A row for each document and each text that it holds, in the order of the documents."""

    documents: Array
    texts: Array
    coverages: Array


def finds_in(documents: Ragged, index: Index) -> Finds:
    letters, offsets = fold(documents, with_spaces=False)
    start_bits = (len(index.starts) - 1).bit_length() - 1
    rows = _scan(letters, offsets, index, index.steps.reshape(-1, MOST_GRAMS), start_bits)
    return Finds(rows[:, 0], rows[:, 1], rows[:, 2] / index.weights[rows[:, 1]])


@inlined
def _next_known(letters: Array, at: int, end: int, words: Array) -> int:
    """The next letter whose gram passes the filter, or else `end`."""
    while at < end:
        gram = high_bits(gram_hash(letters, at), HASH_BITS)
        if words[np.uint64(filter_word(words, gram))] & filter_bits(gram) == filter_bits(gram):
            break
        at += 1
    return at


@kernel
def _scan(letters: Array, offsets: Array, index: Index, steps: Array, start_bits: int) -> Array:
    """Returns rows of a document, a text, and the most letters of it that were covered."""
    rows, size = np.empty((64, 3), np.int64), 0
    # For each text: its slots that were seen of late, the end of the last, and the end of its row.
    seen = np.zeros((len(index.weights), 3), np.int64)
    for document in range(len(offsets) - 1):
        start, end, first_row = offsets[document], offsets[document + 1] - GRAM + 1, size
        at = _next_known(letters, start, end, index.filter)
        while at < end:
            gram = high_bits(gram_hash(letters, at), HASH_BITS)
            section = gram >> HASH_BITS - start_bits
            for number in range(signed(index.starts[section]), signed(index.starts[section + 1])):
                entry = index.entries[number]
                if entry >> PLACE_BITS != gram:
                    continue
                text = text_of(entry)
                slots, last_end, row_end = seen[text, 0], seen[text, 1], seen[text, 2]
                if slot_bit(entry) == 1 << ANCHOR:
                    first, covered = at - index.anchors[text], signed(index.lengths[text])
                    if first < start or first + covered > offsets[document + 1]:
                        continue
                    if whole_hash(letters, first, first + covered) != index.hashes[text]:
                        continue
                else:
                    if last_end <= start or at - last_end > index.lengths[text] + SPARE_LETTERS:
                        slots = 0
                    seen[text, 0], seen[text, 1] = slots | slot_bit(entry), at + GRAM
                    if slots & slot_bit(entry):
                        continue
                    covered = covered_letters(steps, text, seen[text, 0])
                if row_end > first_row:
                    rows[row_end - 1, 2] = max(rows[row_end - 1, 2], covered)
                elif covered >= LEAST_COVERAGE * index.weights[text]:
                    if size == len(rows):
                        rows = np.concatenate((rows, rows))
                    rows[size, 0], rows[size, 1], rows[size, 2] = document, text, covered
                    size += 1
                    seen[text, 2] = size
            at = _next_known(letters, at + 1, end, index.filter)
    return rows[:size]
