"""Finds the spans of a text that equal an earlier one: lines, paragraphs and n-grams of words.

A table is open-addressed, and its slots name spans by their number. Bytes are compared whenever
hashes agree, so no count depends on the hash.
"""

from typing import NamedTuple

import numpy as np

from textprep.arrays import Array
from textprep.jit import inlined, kernel, load_word, times
from textprep.steps.quality.swar import first_bytes
from textprep.steps.quality.text import PaddedTexts, Words, count_characters, item

TOP = range(2, 5)  # the lengths of the n-grams of which the commonest counts
REPEATED = range(5, 11)  # and of those of which every repeat counts
OPENING = 16  # bytes
MOST_TALLIED = 255
MULTIPLIER = 0x2545F4914F6CDD1D
LOW_HALF = 0xFFFFFFFF


class Spans(NamedTuple):
    """Span `i` is `text[starts[i]:ends[i]]`. The text is padded."""

    text: Array
    starts: Array
    ends: Array


class Table(NamedTuple):
    """A slot is 0, or a span's number plus 1 with bits of its hash above that."""

    size: int  # how many of the slots are in use
    number_mask: int


# Lines and paragraphs


def allocate_lines(texts: PaddedTexts) -> tuple[Spans, Array]:
    """For those of any one document. An empty line counts only at its start or end."""
    most = int(np.diff(texts.offsets).max(initial=0)) // 2 + 2
    lines = Spans(texts.text, np.empty(most, np.uint32), np.empty(most, np.uint32))
    return lines, _allocate_slots(most)


@inlined
def count_repeats(spans: Spans, count: int, slots: Array) -> tuple[int, int]:
    """How many of the first `count` spans equal an earlier one, and their characters."""
    table = _clear_table(slots, count, count)
    repeats = characters = 0
    for number in range(count):
        if _first_equal(slots, table, spans, number, 1) != number:
            repeats += 1
            start, end = item(spans.starts, number), item(spans.ends, number)
            characters += count_characters(spans.text, start, end)
    return repeats, characters


# N-grams. Most occur once, so both kernels rule those out cheaply, and look only the others up


class Scratch(NamedTuple):
    """For any one document."""

    slots: Array  # for a table, or as bytes for tallies
    tallies: Array  # for each word
    numbers: Array  # for each word. Each function that needs them fills them anew


def count_ngram_characters(words: Words) -> dict[int, Array]:
    """By n, each document's characters in its commonest n-gram, or else in repeated ones."""
    most = int(np.diff(words.firsts).max(initial=0))
    scratch = Scratch(_allocate_slots(most), np.empty(most, np.uint8), np.empty(most, np.uint32))
    characters = np.zeros((REPEATED.stop, len(words.firsts) - 1), np.int64)
    _count_top(words, TOP.start, TOP.stop, scratch, characters)
    _count_repeated(words, REPEATED.start, REPEATED.stop, scratch, characters)
    return {n: characters[n] for n in (*TOP, *REPEATED)}


@kernel
def _count_top(words: Words, start: int, stop: int, scratch: Scratch, characters: Array) -> None:
    for document in range(len(words.firsts) - 1):
        bounds = words.bounds[words.firsts[document] : words.firsts[document + 1] + 1]
        for n in range(start, min(stop, len(bounds))):
            ngrams = Spans(words.text, bounds, bounds[n:])
            highest = max(_tally(ngrams, False, scratch), 2)
            top, occurrences = _commonest(ngrams, n, highest, scratch)
            if max(occurrences, 2) < highest:  # by chance, so the commonest may have a lower tally
                top, occurrences = _commonest(ngrams, n, max(occurrences, 2), scratch)
            with_spaces = (
                count_characters(words.text, item(bounds, top), item(bounds, top + n)) + n - 1
            )
            characters[n, document] = occurrences * with_spaces


@inlined
def _commonest(ngrams: Spans, n: int, least_tally: int, scratch: Scratch) -> tuple[int, int]:
    """Of those with such a tally: its number and how often it occurs. The first wins a tie."""
    slots, tallies, occurrences = scratch  # the last, of the n-gram that first occurs at each word
    count = 0
    for number in range(len(ngrams.ends)):
        count += item(tallies, number) >= least_tally
    table = _clear_table(slots, count, len(ngrams.ends))
    top, most = 0, 1
    for number in range(len(ngrams.ends)):
        if item(tallies, number) >= least_tally:
            first = _first_equal(slots, table, ngrams, number, n)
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
        _tally(Spans(words.text, bounds, bounds[1:]), True, scratch)
        suspects = len(bounds) - 1
        for number in range(suspects):
            scratch.numbers[number] = number
        for n in range(start, min(stop, len(bounds))):
            ngrams = Spans(words.text, bounds, bounds[n:])
            suspects = _narrow(ngrams, suspects, scratch)
            characters[n, document] = _in_repeats(ngrams, n, suspects, scratch)


@inlined
def _narrow(ngrams: Spans, suspects: int, scratch: Scratch) -> int:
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
def _in_repeats(ngrams: Spans, n: int, suspects: int, scratch: Scratch) -> int:
    """The scan jumps over each repeat. As in datatrove, it is blind to where the words part."""
    table = _clear_table(scratch.slots, suspects, len(ngrams.ends))
    characters = after_repeat = 0
    for suspect in range(suspects):
        number = item(scratch.numbers, suspect)
        if (
            number >= after_repeat
            and _first_equal(scratch.slots, table, ngrams, number, 1) != number
        ):
            start, end = item(ngrams.starts, number), item(ngrams.ends, number)
            characters += count_characters(ngrams.text, start, end)
            after_repeat = number + n
    return characters


@inlined
def _tally(spans: Spans, of_opening: bool, scratch: Scratch) -> int:
    """Sets each one's tally to how many have a like hash, and gives the highest.

    So no span occurs more often than its tally says, unless that is `MOST_TALLIED`.
    """
    count, by_hash = len(spans.ends), scratch.slots.view(np.uint8)
    places = min(4 * _clear_table(scratch.slots, count, count).size, LOW_HALF)
    span_places = scratch.numbers
    for number in range(count):
        place = _place_among(places, _rough_hash(spans, number, of_opening))
        by_hash[np.uint64(place)] = min(item(by_hash, place) + 1, MOST_TALLIED)
        span_places[np.uint64(number)] = place
    highest = 0
    for number in range(count):
        tally = item(by_hash, item(span_places, number))
        scratch.tallies[np.uint64(number)] = tally
        highest = max(highest, tally)
    return highest


@inlined
def _rough_hash(spans: Spans, number: int, of_opening: bool) -> int:
    """Of a span's length and its two ends, or else of the `OPENING` bytes from its start."""
    text, start = spans.text, item(spans.starts, number)
    if of_opening:
        return _mix(0, load_word(text, start)) ^ load_word(text, start + 8)
    end = item(spans.ends, number)
    size = min(end - start, 8)
    return _mix(end - start, first_bytes(text, start, size)) ^ first_bytes(text, end - size, size)


# The table


def _allocate_slots(count: int) -> Array:
    """For the tables of up to this many spans."""
    return np.empty(_size_for(count), np.uint32)


@inlined
def _size_for(count: int) -> int:
    """A sparse table is faster, but a huge document must fit in memory."""
    return min(4 * count, count + count // 3 + (1 << 20)) + 1


@inlined
def _clear_table(slots: Array, count: int, among: int) -> Table:
    """For `count` spans whose numbers are under `among`."""
    size = _size_for(count)
    for slot in range(size):
        slots[slot] = 0
    number_mask = 1
    while number_mask < among:
        number_mask = 2 * number_mask + 1
    return Table(size, number_mask)


@inlined
def _first_equal(slots: Array, table: Table, spans: Spans, number: int, parts: int) -> int:
    """The number of the table's span that equals this one. If it has none, this one is added.

    A span may consist of `parts` that begin at successive `starts`. These must be equal too.
    """
    size, number_mask = table
    text, starts, ends = spans
    start = item(starts, number)
    hashed = _hash(text, start, item(ends, number))
    for part in range(1, parts):
        hashed = _mix(hashed, item(starts, number + part) - start)
    tag = hashed & LOW_HALF & ~number_mask
    slot = _place_among(size, hashed)
    while item(slots, slot):
        other = (item(slots, slot) & number_mask) - 1
        if item(slots, slot) & ~number_mask == tag and _are_equal(spans, number, other, parts):
            return other
        slot = slot + 1 if slot + 1 < size else 0
    slots[np.uint64(slot)] = tag | number + 1
    return number


@inlined
def _are_equal(spans: Spans, number: int, other: int, parts: int) -> bool:
    text, starts, ends = spans
    at, end = item(starts, number), item(ends, number)
    distance = item(starts, other) - at
    if item(ends, other) != end + distance:
        return False
    for part in range(1, parts):
        if item(starts, other + part) != item(starts, number + part) + distance:
            return False
    while end - at > 8:
        if load_word(text, at) != load_word(text, at + distance):
            return False
        at += 8
    return first_bytes(text, at, end - at) == first_bytes(text, at + distance, end - at)


@inlined
def _hash(text: Array, at: int, end: int) -> int:
    hashed = times(end - at, MULTIPLIER)
    while end - at > 8:
        hashed = _mix(hashed, load_word(text, at))
        at += 8
    return _mix(hashed, first_bytes(text, at, end - at))


@inlined
def _mix(hashed: int, eight: int) -> int:
    product = times(hashed ^ eight, MULTIPLIER)
    return product ^ product >> 32 & LOW_HALF


@inlined
def _place_among(places: int, hashed: int) -> int:
    fraction = times(hashed, MULTIPLIER) >> 32 & LOW_HALF
    return times(fraction, places) >> 32 & LOW_HALF
