"""How much of a document its repeated runs of words make up. An n-gram is `n` words in a row.

Most n-grams occur once. Both kernels rule those out cheaply, and look only the others up.
"""

from typing import NamedTuple

import numpy as np

from textprep.arrays import Array
from textprep.curation.quality.characters import item, length
from textprep.curation.quality.eights import first_bytes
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
MOST_TALLIED = 255


class Scratch(NamedTuple):
    """For any one document."""

    slots: Array  # for a table, or as bytes for tallies
    tallies: Array  # for each word
    occurrences: Array  # of the n-gram that first occurs at each word


def ngram_characters(words: Words) -> dict[int, Array]:
    """By n, each document's characters in its commonest n-gram, or else in repeated ones."""
    most = int(np.diff(words.firsts).max(initial=0))
    scratch = Scratch(slots_for(most), np.empty(most, np.uint8), np.empty(most, np.uint32))
    characters = np.zeros((REPEATED.stop, len(words.firsts) - 1), np.int64)
    _count_top(words, TOP.start, TOP.stop, scratch, characters)
    _count_repeated(words, REPEATED.start, REPEATED.stop, scratch, characters)
    return {n: characters[n] for n in (*TOP, *REPEATED)}


@inlined
def _rough_hash(stretches: Stretches, number: int, of_opening: bool) -> int:
    """Of a stretch's length and its two ends, or else of the `OPENING` bytes from its start."""
    text, start = stretches.text, item(stretches.starts, number)
    if of_opening:
        return mixed(0, load_word(text, start)) ^ load_word(text, start + 8)
    end = item(stretches.ends, number)
    size = min(end - start, 8)
    return mixed(end - start, first_bytes(text, start, size)) ^ first_bytes(text, end - size, size)


@inlined
def _tally(stretches: Stretches, of_opening: bool, scratch: Scratch) -> int:
    """Sets each one's tally to how many have a like hash, and gives the highest.

    So no stretch occurs more often than its tally says, unless that is `MOST_TALLIED`.
    """
    count, by_hash = len(stretches.ends), scratch.slots.view(np.uint8)
    places = min(4 * empty_table(scratch.slots, count, count).size, LOW_HALF)
    for number in range(count):
        place = place_among(places, _rough_hash(stretches, number, of_opening))
        by_hash[np.uint64(place)] = min(item(by_hash, place) + 1, MOST_TALLIED)
    highest = 0
    for number in range(count):
        place = place_among(places, _rough_hash(stretches, number, of_opening))
        scratch.tallies[number] = item(by_hash, place)
        highest = max(highest, item(by_hash, place))
    return highest


@kernel
def _count_top(words: Words, start: int, stop: int, scratch: Scratch, characters: Array) -> None:
    for document in range(len(words.firsts) - 1):
        bounds = words.bounds[words.firsts[document] : words.firsts[document + 1] + 1]
        for n in range(start, min(stop, len(bounds))):
            ngrams = Stretches(words.text, bounds, bounds[n:])
            highest = max(_tally(ngrams, False, scratch), 2)
            top, occurrences = _commonest(ngrams, n, highest, scratch)
            if max(occurrences, 2) < highest:  # by chance, so the commonest may have a lower tally
                top, occurrences = _commonest(ngrams, n, max(occurrences, 2), scratch)
            with_spaces = length(words.text, item(bounds, top), item(bounds, top + n)) + n - 1
            characters[n, document] = occurrences * with_spaces


@kernel
def _commonest(ngrams: Stretches, n: int, least_tally: int, scratch: Scratch) -> tuple[int, int]:
    """Of those with such a tally: its number and how often it occurs. The first wins a tie."""
    slots, tallies, occurrences = scratch
    count = 0
    for number in range(len(ngrams.ends)):
        count += item(tallies, number) >= least_tally
    table = empty_table(slots, count, len(ngrams.ends))
    top, most = 0, 1
    for number in range(len(ngrams.ends)):
        if item(tallies, number) >= least_tally:
            first = first_equal(slots, table, ngrams, number, n)
            so_far = 1 if first == number else item(occurrences, first) + 1
            occurrences[np.uint64(first)] = so_far
            if so_far > most or (so_far == most and first < top):
                top, most = first, so_far
    return top, most


@kernel
def _count_repeated(
    words: Words, start: int, stop: int, scratch: Scratch, characters: Array
) -> None:
    for document in range(len(words.firsts) - 1):
        bounds = words.bounds[words.firsts[document] : words.firsts[document + 1] + 1]
        _tally(Stretches(words.text, bounds, bounds[1:]), True, scratch)
        for n in range(start, min(stop, len(bounds))):
            ngrams = Stretches(words.text, bounds, bounds[n:])
            characters[n, document] = _in_repeats(ngrams, n, scratch)


@inlined
def _may_repeat(ngrams: Stretches, number: int, tallies: Array) -> bool:
    """An n-gram occurs once if it holds all of an opening that no other has."""
    is_short = item(ngrams.ends, number) - item(ngrams.starts, number) < OPENING
    return is_short | (item(tallies, number) > 1)


@inlined
def _in_repeats(ngrams: Stretches, n: int, scratch: Scratch) -> int:
    """The scan jumps over each repeat. As in datatrove, it is blind to where the words part."""
    slots, tallies, _ = scratch
    suspects = 0
    for number in range(len(ngrams.ends)):
        suspects += _may_repeat(ngrams, number, tallies)
    table = empty_table(slots, suspects, len(ngrams.ends))

    characters = number = 0
    while number < len(ngrams.ends):
        may_repeat = _may_repeat(ngrams, number, tallies)
        if may_repeat and first_equal(slots, table, ngrams, number, 1) != number:
            start, end = item(ngrams.starts, number), item(ngrams.ends, number)
            characters += length(ngrams.text, start, end)
            number += n
        else:
            number += 1
    return characters
