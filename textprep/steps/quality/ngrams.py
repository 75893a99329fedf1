"""How much of a document its repeated runs of words make up. An n-gram is `n` words in a row.

Most n-grams occur once. Both kernels rule those out cheaply, and look only the others up.
"""

from typing import NamedTuple

import numpy as np

from textprep.arrays import Array
from textprep.jit import inlined, kernel, load_word
from textprep.steps.quality.characters import item, length
from textprep.steps.quality.eights import first_bytes
from textprep.steps.quality.repeats import (
    LOW_HALF,
    Stretches,
    empty_table,
    first_equal,
    mixed,
    place_among,
    slots_for,
)
from textprep.steps.quality.words import Words

TOP = range(2, 5)
REPEATED = range(5, 11)
OPENING = 16  # bytes
MOST_TALLIED = 255


class Scratch(NamedTuple):
    """For any one document."""

    slots: Array  # for a table, or as bytes for tallies
    tallies: Array  # for each word
    numbers: Array  # for each word. Each function that needs them fills them anew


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
    own_places = scratch.numbers
    for number in range(count):
        place = place_among(places, _rough_hash(stretches, number, of_opening))
        by_hash[np.uint64(place)] = min(item(by_hash, place) + 1, MOST_TALLIED)
        own_places[np.uint64(number)] = place
    highest = 0
    for number in range(count):
        tally = item(by_hash, item(own_places, number))
        scratch.tallies[np.uint64(number)] = tally
        highest = max(highest, tally)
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
    slots, tallies, occurrences = scratch  # the last, of the n-gram that first occurs at each word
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
        suspects = len(bounds) - 1
        for number in range(suspects):
            scratch.numbers[number] = number
        for n in range(start, min(stop, len(bounds))):
            ngrams = Stretches(words.text, bounds, bounds[n:])
            suspects = _narrow(ngrams, suspects, scratch)
            characters[n, document] = _in_repeats(ngrams, n, suspects, scratch)


@inlined
def _narrow(ngrams: Stretches, suspects: int, scratch: Scratch) -> int:
    """Keeps those of `scratch.numbers` at which an n-gram may repeat, and returns how many.

    An n-gram occurs once if it holds all of an opening that no other has. So does a longer one.
    """
    _, tallies, numbers = scratch
    while suspects and item(numbers, suspects - 1) >= len(ngrams.ends):
        suspects -= 1
    left = 0
    for suspect in range(suspects):
        number = item(numbers, suspect)
        is_short = item(ngrams.ends, number) - item(ngrams.starts, number) < OPENING
        numbers[np.uint64(left)] = number
        left += is_short | (item(tallies, number) > 1)
    return left


@inlined
def _in_repeats(ngrams: Stretches, n: int, suspects: int, scratch: Scratch) -> int:
    """The scan jumps over each repeat. As in datatrove, it is blind to where the words part."""
    table = empty_table(scratch.slots, suspects, len(ngrams.ends))
    characters = after_repeat = 0
    for suspect in range(suspects):
        number = item(scratch.numbers, suspect)
        if (
            number >= after_repeat
            and first_equal(scratch.slots, table, ngrams, number, 1) != number
        ):
            start, end = item(ngrams.starts, number), item(ngrams.ends, number)
            characters += length(ngrams.text, start, end)
            after_repeat = number + n
    return characters
