"""Benchmark texts, as a few flat arrays in which a gram is quick to look up."""

from typing import NamedTuple

import numpy as np

from textprep.arrays import Array, Ragged
from textprep.jit import inlined, kernel
from textprep.steps.decontamination.grams import (
    ANCHOR,
    GRAM,
    HASH_BITS,
    MOST_GRAMS,
    PLACE_BITS,
    SLOT_BITS,
    TEXT_BITS,
    covered_letters,
    gram_hash,
    high_bits,
)
from textprep.steps.decontamination.verbatim import anchors_of, hashes_of

MOST_TEXTS = 1 << TEXT_BITS
LEAST_LETTERS = 50  # about twelve words. Unrelated texts often share fewer
LEAST_STEP = 4  # between the starts of two grams
MOST_TEXTS_WITH_A_GRAM = 64  # a commoner one tells nothing, and would be slow to follow up
MOST_FILTER_WORDS = 1 << 23


class Index(NamedTuple):
    entries: Array  # sorted: see `grams.py`
    starts: Array  # where the entries with each value of the first bits start
    filter: Array  # each entry sets two bits, which rules out most grams with one load
    # The others have a row for each text.
    steps: Array  # flat; for each of its slots, the letters since the last one's start
    weights: Array  # the letters that its grams cover; 0 if it is too short to judge
    lengths: Array
    anchors: Array  # these two are of the texts that are looked for verbatim
    hashes: Array


def index_of(texts: Ragged, is_shared: Array, may_be_verbatim: Array) -> Index:
    """`texts` are folded, without spaces."""
    steps = np.zeros((len(texts.offsets) - 1, MOST_GRAMS), np.uint8)
    entries = _entries(texts.values, texts.offsets, is_shared, steps)
    entries.sort()
    entries, weights = _telling(entries, steps)

    is_verbatim = may_be_verbatim & (weights == 0)
    weights[is_verbatim] = texts.lengths[is_verbatim]
    anchors = anchors_of(texts.values, texts.offsets, is_verbatim)
    hashes = hashes_of(texts.values, texts.offsets, is_verbatim)
    of_anchors = _anchor_entries(texts.values, texts.offsets, anchors, np.flatnonzero(is_verbatim))
    of_anchors.sort()
    entries = np.insert(entries, entries.searchsorted(of_anchors), of_anchors)

    start_bits = (len(entries) // 4).bit_length()
    edges = np.arange(1 << start_bits) << HASH_BITS + PLACE_BITS - start_bits
    starts = np.append(entries.searchsorted(edges), len(entries)).astype(np.uint32)
    words = np.zeros(min(1 << len(entries).bit_length(), MOST_FILTER_WORDS), np.int64)
    _fill(words, entries)
    lengths = texts.lengths.astype(np.uint32)
    return Index(entries, starts, words, steps.reshape(-1), weights, lengths, anchors, hashes)


@inlined
def filter_word(words: Array, gram: int) -> int:
    return gram >> 12 & len(words) - 1


@inlined
def filter_bits(gram: int) -> int:
    return 1 << (gram & 63) | 1 << (gram >> 6 & 63)


@inlined
def text_of(entry: int) -> int:
    return entry >> SLOT_BITS & MOST_TEXTS - 1


@inlined
def slot_bit(entry: int) -> int:
    return 1 << (entry & (1 << SLOT_BITS) - 1)


@kernel
def _entries(letters: Array, offsets: Array, is_shared: Array, steps: Array) -> Array:
    entries, size = np.empty(steps.size, np.int64), 0
    for text in range(len(steps)):
        # Where a gram may start: all of its letters must be the text's own.
        starts, count, own = np.empty(offsets[text + 1] - offsets[text], np.int64), 0, 0
        for at in range(offsets[text], offsets[text + 1]):
            own = 0 if is_shared[at] else own + 1
            if own >= GRAM:
                starts[count] = at - GRAM + 1
                count += 1
        if not count:
            continue
        steps_between = (count - 1 + LEAST_STEP - 1) // LEAST_STEP
        slots = min(steps_between + 1, MOST_GRAMS)
        last = 0
        for slot in range(slots):
            at = starts[slot * (count - 1) // max(slots - 1, 1)]
            steps[text, slot], last = min(at - last, GRAM), at
            gram = high_bits(gram_hash(letters, at), HASH_BITS)
            entries[size] = gram << PLACE_BITS | text << SLOT_BITS | slot
            size += 1
    return entries[:size]


@kernel
def _anchor_entries(letters: Array, offsets: Array, anchors: Array, texts: Array) -> Array:
    entries = np.empty(len(texts), np.int64)
    for number, text in enumerate(texts):
        gram = high_bits(gram_hash(letters, offsets[text] + anchors[text]), HASH_BITS)
        entries[number] = gram << PLACE_BITS | text << SLOT_BITS | ANCHOR
    return entries


@kernel
def _telling(entries: Array, steps: Array) -> tuple[Array, Array]:
    """Removes common grams, a text's repeats of a gram, and then the texts that are too short."""
    slots, size, start = np.zeros(len(steps), np.int64), 0, 0
    while start < len(entries):
        end = start
        while end < len(entries) and entries[end] >> PLACE_BITS == entries[start] >> PLACE_BITS:
            end += 1
        first_kept, last_text = size, -1
        for entry in entries[start:end]:
            if text_of(entry) != last_text:
                entries[size], last_text = entry, text_of(entry)
                size += 1
        if size - first_kept > MOST_TEXTS_WITH_A_GRAM:
            size = first_kept
        start = end

    for entry in entries[:size]:
        slots[text_of(entry)] |= slot_bit(entry)
    weights = np.zeros(len(steps), np.int32)
    for text in range(len(steps)):
        letters = covered_letters(steps, text, slots[text])
        weights[text] = letters if letters >= LEAST_LETTERS else 0

    kept = 0
    for entry in entries[:size]:
        if weights[text_of(entry)]:
            entries[kept] = entry
            kept += 1
    return entries[:kept], weights


@kernel
def _fill(words: Array, entries: Array) -> None:
    for entry in entries:
        words[filter_word(words, entry >> PLACE_BITS)] |= filter_bits(entry >> PLACE_BITS)
