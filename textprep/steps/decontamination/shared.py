"""Finds the wording that many items of a benchmark share, such as an instruction."""

import numpy as np

from textprep.arrays import Array, Ragged
from textprep.jit import inlined, kernel, mixed
from textprep.steps.decontamination.grams import GRAM, TEXT_BITS, gram_hash

MANY_ITEMS = 10
LEAST_OF_FEW = 3  # in a tiny benchmark, so many are many if they are over half of it
# In a large benchmark, ten items share most short phrases by chance. Those need this share too.
SHORT_PHRASE_SHARE = 0.01
MOST_COUNTED = 16_000_000  # beyond so many letters, only phrases with certain hashes are counted
HASH_MASK = (1 << 63) - (1 << TEXT_BITS)


def shared_letters(texts: Ragged, items: Array) -> Array:
    """True for each letter of `texts` in such wording. `items` has a number for each text."""
    count = len(np.unique(items))
    many = min(MANY_ITEMS, max(LEAST_OF_FEW, count // 2 + 1))
    is_shared = np.zeros(len(texts.values), np.bool_)
    letters = int(texts.offsets[-1] - texts.offsets[0])
    passed_over = (1 << (letters // MOST_COUNTED).bit_length()) - 1
    for grams, least in (2, many), (1, max(many, round(SHORT_PHRASE_SHARE * count))):
        phrases = _phrases(texts.values, texts.offsets, items, grams, passed_over)
        phrases.sort()
        common = _common(phrases, least)
        del phrases
        _mark(texts.values, texts.offsets, grams, passed_over, common, is_shared)
    return is_shared


@inlined
def _phrase_hash(letters: Array, at: int, grams: int) -> int:
    return mixed(mixed(gram_hash(letters, at)) ^ gram_hash(letters, at + GRAM * (grams - 1)))


@kernel
def _phrases(letters: Array, offsets: Array, items: Array, grams: int, passed_over: int) -> Array:
    """A phrase's hash with its item's number, wherever the hash has no bit of `passed_over`."""
    found, size = np.empty(offsets[-1] - offsets[0], np.int64), 0  # untouched pages cost nothing
    for text in range(len(items)):
        for at in range(offsets[text], offsets[text + 1] - grams * GRAM + 1):
            phrase = _phrase_hash(letters, at, grams)
            if not phrase & passed_over:
                found[size] = phrase & HASH_MASK | items[text]
                size += 1
    return found[:size]


@kernel
def _common(phrases: Array, least: int) -> Array:
    """The hashes that at least so many items have. `phrases` are sorted."""
    common, size, items = np.empty(len(phrases) // least, np.int64), 0, 0
    for index in range(len(phrases)):
        if index and phrases[index] == phrases[index - 1]:
            continue
        is_same = index > 0 and phrases[index] & HASH_MASK == phrases[index - 1] & HASH_MASK
        items = items + 1 if is_same else 1
        if items == least:
            common[size] = phrases[index] & HASH_MASK
            size += 1
    return common[:size]


@kernel
def _mark(
    letters: Array, offsets: Array, grams: int, passed_over: int, common: Array, is_shared: Array
) -> None:
    for text in range(len(offsets) - 1):
        for at in range(offsets[text], offsets[text + 1] - grams * GRAM + 1):
            phrase = _phrase_hash(letters, at, grams)
            if not phrase & passed_over:
                index = np.searchsorted(common, phrase & HASH_MASK)
                if index < len(common) and common[index] == phrase & HASH_MASK:
                    is_shared[at : at + grams * GRAM] = True
