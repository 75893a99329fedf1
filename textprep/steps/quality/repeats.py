"""Finds the stretches of a text that equal an earlier one.

A table is open-addressed, and its slots name stretches by their number. Bytes are compared
whenever hashes agree, so no count depends on the hash.
"""

from typing import NamedTuple

import numpy as np

from textprep.arrays import Array
from textprep.jit import inlined, kernel, load_word, times, uncompiled
from textprep.steps.quality.characters import item, length
from textprep.steps.quality.eights import first_bytes

MULTIPLIER = 0x2545F4914F6CDD1D
LOW_HALF = 0xFFFFFFFF


class Stretches(NamedTuple):
    """Stretch `i` is `text[starts[i]:ends[i]]`. The text is padded."""

    text: Array
    starts: Array
    ends: Array


class Table(NamedTuple):
    """A slot is 0, or a stretch's number plus 1 with bits of its hash above that."""

    size: int  # how many of the slots are in use
    number_mask: int


@inlined
def _size_for(count: int) -> int:
    """A sparse table is faster, but a huge document must fit in memory."""
    return min(4 * count, count + count // 3 + (1 << 20)) + 1


def slots_for(count: int) -> Array:
    """For the tables of up to this many stretches."""
    return np.empty(uncompiled(_size_for)(count), np.uint32)


@inlined
def empty_table(slots: Array, count: int, among: int) -> Table:
    """For `count` stretches whose numbers are under `among`."""
    size = _size_for(count)
    for slot in range(size):
        slots[slot] = 0
    number_mask = 1
    while number_mask < among:
        number_mask = 2 * number_mask + 1
    return Table(size, number_mask)


@inlined
def mixed(hashed: int, eight: int) -> int:
    product = times(hashed ^ eight, MULTIPLIER)
    return product ^ product >> 32 & LOW_HALF


@inlined
def place_among(places: int, hashed: int) -> int:
    fraction = times(hashed, MULTIPLIER) >> 32 & LOW_HALF
    return times(fraction, places) >> 32 & LOW_HALF


@inlined
def _hash(text: Array, at: int, end: int) -> int:
    hashed = times(end - at, MULTIPLIER)
    while end - at > 8:
        hashed = mixed(hashed, load_word(text, at))
        at += 8
    return mixed(hashed, first_bytes(text, at, end - at))


@inlined
def _are_equal(stretches: Stretches, one: int, other: int, parts: int) -> bool:
    text, starts, ends = stretches
    at, end = item(starts, one), item(ends, one)
    distance = item(starts, other) - at
    if item(ends, other) != end + distance:
        return False
    for part in range(1, parts):
        if item(starts, other + part) != item(starts, one + part) + distance:
            return False
    while end - at > 8:
        if load_word(text, at) != load_word(text, at + distance):
            return False
        at += 8
    return first_bytes(text, at, end - at) == first_bytes(text, at + distance, end - at)


@inlined
def first_equal(slots: Array, table: Table, stretches: Stretches, number: int, parts: int) -> int:
    """The number of the table's stretch that equals this one. If it has none, this one is added.

    A stretch may consist of `parts` that begin at successive `starts`. These must be equal too.
    """
    size, number_mask = table
    text, starts, ends = stretches
    start = item(starts, number)
    hashed = _hash(text, start, item(ends, number))
    for part in range(1, parts):
        hashed = mixed(hashed, item(starts, number + part) - start)
    tag = hashed & LOW_HALF & ~number_mask
    slot = place_among(size, hashed)
    while item(slots, slot):
        other = (item(slots, slot) & number_mask) - 1
        if item(slots, slot) & ~number_mask == tag and _are_equal(stretches, number, other, parts):
            return other
        slot = slot + 1 if slot + 1 < size else 0
    slots[np.uint64(slot)] = tag | number + 1
    return number


@kernel
def count_repeats(stretches: Stretches, count: int, slots: Array) -> tuple[int, int]:
    """How many of the first `count` stretches equal an earlier one, and their characters."""
    table = empty_table(slots, count, count)
    repeats = characters = 0
    for number in range(count):
        if first_equal(slots, table, stretches, number, 1) != number:
            repeats += 1
            start, end = item(stretches.starts, number), item(stretches.ends, number)
            characters += length(stretches.text, start, end)
    return repeats, characters


def room_for_lines(text: Array, offsets: Array) -> tuple[Stretches, Array]:
    """For those of any one document. An empty line counts only at its start or end."""
    most = int(np.diff(offsets).max(initial=0)) // 2 + 2
    return Stretches(text, np.empty(most, np.uint32), np.empty(most, np.uint32)), slots_for(most)
