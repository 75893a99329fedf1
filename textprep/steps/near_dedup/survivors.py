"""The kernels of one task: which documents are joined, and which of them stay.

`Survivors` reads signatures in corpus order, and holds each against those that have stayed before
it. Its table has a slot for each key of each survivor. Slots with one key follow one another in
corpus order, though other keys may lie between them.
"""

from typing import NamedTuple

import numpy as np

from textprep.arrays import Array
from textprep.jit import inlined, kernel, prefetch, signed
from textprep.steps.near_dedup.signatures import PLACES, Banding

STAYS, UNDECIDED = -1, -2
# Pages with one long footer share some keys without being alike. Comparing them all would take
# quadratic time, so a key holds only its first survivors. True copies share rarer keys too.
MOST_WITH_A_KEY = 32
LOOK_AHEAD = 16
FREE = 0  # so that a new table needs no filling


class _Held(NamedTuple):
    slots: Array  # a key, and the number of a survivor plus one
    signatures: Array


class Survivors:
    def __init__(self, banding: Banding, room: int) -> None:
        self.banding, self.count = banding, 0
        # A power of two, of which the keys fill under two thirds.
        capacity = 1 << (3 * room * banding.keys_per_document // 2).bit_length()
        slots = np.zeros((capacity, 2), np.int64)
        self._held = _Held(slots, np.empty((room, PLACES), np.uint8))

    def judge(self, signatures: Array) -> tuple[Array, Array]:
        """For each, the number of the first survivor that it resembles, and their equal places.

        One that resembles none becomes the next survivor and `STAYS`. Once the room is used up it
        is `UNDECIDED`, since it may resemble another such document.
        """
        keys, least = self.banding.keys(signatures), self.banding.least_agreement
        originals, agreements, self.count = _judge(self._held, self.count, signatures, keys, least)
        return originals, agreements


@inlined
def _agreement(held: Array, survivor: int, signatures: Array, document: int) -> int:
    differing = np.uint16(0)
    for place in range(PLACES):
        differing = np.uint16(differing + (held[survivor, place] != signatures[document, place]))
    return PLACES - signed(differing)


@inlined
def _add(slots: Array, key: int, survivor: int) -> None:
    mask = len(slots) - 1
    slot, with_this_key = key & mask, 0
    while slots[slot, 1] != FREE:
        with_this_key += slots[slot, 0] == key
        slot = slot + 1 & mask
    if with_this_key < MOST_WITH_A_KEY:
        slots[slot, 0], slots[slot, 1] = key, survivor + 1


@kernel
def _judge(
    held: _Held, count: int, signatures: Array, keys: Array, least_agreement: int
) -> tuple[Array, Array, int]:
    slots, mask = held.slots, len(held.slots) - 1
    originals, agreements = np.empty(len(keys), np.int64), np.zeros(len(keys), np.int64)
    for document in range(len(keys)):
        for key in keys[min(document + 1, len(keys) - 1)]:
            prefetch(slots, 16 * (key & mask))
        original = count
        for key in keys[document]:
            slot = key & mask
            while slots[slot, 1] != FREE:
                survivor = slots[slot, 1] - 1
                if slots[slot, 0] == key and survivor < original:
                    agreement = _agreement(held.signatures, survivor, signatures, document)
                    if agreement >= least_agreement:
                        original, agreements[document] = survivor, agreement
                slot = slot + 1 & mask
        if original < count:
            originals[document] = original
        elif count == len(held.signatures):
            originals[document] = UNDECIDED
        else:
            originals[document] = STAYS
            for place in range(PLACES):
                held.signatures[count, place] = signatures[document, place]
            for key in keys[document]:
                _add(slots, key, count)
            count += 1
    return originals, agreements, count


@kernel
def first_with_key(keys: Array) -> Array:
    """For each key, the index of its first occurrence. The keys are hashes."""
    capacity = 1
    while capacity < 2 * len(keys):
        capacity *= 2
    slots, firsts = np.full(capacity, -1, np.int32), np.empty(len(keys), np.int64)
    for index in range(len(keys)):
        if index + LOOK_AHEAD < len(keys):
            prefetch(slots, 4 * (keys[index + LOOK_AHEAD] & capacity - 1))
        slot = keys[index] & capacity - 1
        while slots[slot] >= 0 and keys[slots[slot]] != keys[index]:
            slot = slot + 1 & capacity - 1
        if slots[slot] < 0:
            slots[slot] = index
        firsts[index] = slots[slot]
    return firsts


@inlined
def _least(parents: Array, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]  # which halves the way for the next time
        node = parents[node]
    return node


@kernel
def least_joined(count: int, lefts: Array, rights: Array) -> Array:
    """For each of `count` nodes, the least one that these pairs lead to, directly or not."""
    parents = np.arange(count)
    for pair in range(len(lefts)):
        left, right = _least(parents, lefts[pair]), _least(parents, rights[pair])
        parents[max(left, right)] = min(left, right)
    for node in range(count):
        parents[node] = parents[parents[node]]
    return parents


def as_stars(lefts: Array, rights: Array) -> tuple[Array, Array]:
    """Pairs that join the same nodes: each node in ascending order, with the least of its kind."""
    nodes, numbers = np.unique(np.concatenate([lefts, rights]), return_inverse=True)
    least = nodes[least_joined(len(nodes), numbers[: len(lefts)], numbers[len(lefts) :])]
    return nodes[nodes != least], least[nodes != least]
