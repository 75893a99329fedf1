"""How much of a document its repeated runs of words make up. An n-gram is `n` words in a row.

Most n-grams occur once. Both kernels rule those out cheaply, and look only the others up.
"""

from typing import NamedTuple

import numpy as np

from textprep.arrays import Array
from textprep.curation.quality.characters import item, length
from textprep.curation.quality.repeats import (
    LOW_HALF,
    Stretches,
    empty_table,
    first_equal,
    mixed,
    place_among,
    slots_for,
)
from textprep.curation.quality.words import Words
from textprep.jit import inlined, kernel, load_word

TOP = range(2, 5)
REPEATED = range(5, 11)
OPENING = 16  # bytes


class Scratch(NamedTuple):
    """For any one document. `marks` and `occurrences` have an item for each word."""

    slots: Array
    marks: Array
    occurrences: Array


def ngram_characters(words: Words) -> dict[int, Array]:
    """By n, each document's characters in its commonest n-gram, or else in repeated ones."""
    most = int(np.diff(words.firsts).max(initial=0))
    scratch = Scratch(slots_for(most), np.empty(most, np.uint8), np.empty(most, np.uint32))
    characters = np.zeros((REPEATED.stop, len(words.firsts) - 1), np.int64)
    _count_top(words, TOP.stop, scratch, characters)
    _count_repeated(words, REPEATED.start, REPEATED.stop, scratch, characters)
    return {n: characters[n] for n in (*TOP, *REPEATED)}


@kernel
def _count_top(words: Words, stop: int, scratch: Scratch, characters: Array) -> None:
    for document in range(len(words.firsts) - 1):
        bounds = words.bounds[words.firsts[document] : words.firsts[document + 1] + 1]
        for word in range(len(bounds) - 1):
            scratch.marks[word] = 1
        for n in range(2, min(stop, len(bounds))):
            top, occurrences = _commonest(Stretches(words.text, bounds, bounds[n:]), n, scratch)
            with_spaces = length(words.text, item(bounds, top), item(bounds, top + n)) + n - 1
            characters[n, document] = occurrences * with_spaces


@inlined
def _commonest(ngrams: Stretches, n: int, scratch: Scratch) -> tuple[int, int]:
    """Its number and how often it occurs. Of several, it is the one that occurs first.

    A word's mark is the largest n so far whose n-gram from there may occur twice.
    """
    slots, marks, occurrences = scratch
    table = empty_table(slots, len(ngrams.ends))
    top, most = 0, 1
    for number in range(len(ngrams.ends)):
        if min(item(marks, number), item(marks, number + 1)) < n - 1:
            continue
        first = first_equal(slots, table, ngrams, number, n)
        if first == number:
            occurrences[number] = 1
            continue
        marks[np.uint64(first)] = marks[number] = n
        count = item(occurrences, first) + 1
        occurrences[np.uint64(first)] = count
        if count > most or (count == most and first < top):
            top, most = first, count
    return top, most


@kernel
def _count_repeated(
    words: Words, start: int, stop: int, scratch: Scratch, characters: Array
) -> None:
    for document in range(len(words.firsts) - 1):
        bounds = words.bounds[words.firsts[document] : words.firsts[document + 1] + 1]
        _mark_shared_openings(words.text, bounds[:-1], scratch)
        for n in range(start, min(stop, len(bounds))):
            ngrams = Stretches(words.text, bounds, bounds[n:])
            characters[n, document] = _in_repeats(ngrams, n, scratch)


@inlined
def _opening_hash(text: Array, at: int) -> int:
    return mixed(mixed(0, load_word(text, at)), load_word(text, at + 8))


@inlined
def _mark_shared_openings(text: Array, starts: Array, scratch: Scratch) -> None:
    """Marks each word from which the next `OPENING` bytes may be those from another word."""
    tallies = scratch.slots.view(np.uint8)
    places = min(4 * empty_table(scratch.slots, len(starts)).size, LOW_HALF)
    for word in range(len(starts)):
        place = place_among(places, _opening_hash(text, item(starts, word)))
        tallies[np.uint64(place)] = min(item(tallies, place) + 1, 2)
    for word in range(len(starts)):
        place = place_among(places, _opening_hash(text, item(starts, word)))
        scratch.marks[word] = item(tallies, place) == 2


@inlined
def _in_repeats(ngrams: Stretches, n: int, scratch: Scratch) -> int:
    """The scan jumps over each repeat. As in datatrove, it is blind to where the words part."""
    table = empty_table(scratch.slots, len(ngrams.ends))
    characters = number = 0
    while number < len(ngrams.ends):
        start, end = item(ngrams.starts, number), item(ngrams.ends, number)
        may_repeat = item(scratch.marks, number) | (end - start < OPENING)
        if may_repeat and first_equal(scratch.slots, table, ngrams, number, 1) != number:
            characters += length(ngrams.text, start, end)
            number += n
        else:
            number += 1
    return characters
