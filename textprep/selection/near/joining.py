"""Which things are joined, within one task."""

import numpy as np

from textprep.arrays import Array
from textprep.jit import inlined, kernel, prefetch

LOOK_AHEAD = 16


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
def least_joined(count: int, ones: Array, others: Array) -> Array:
    """For each of `count` nodes, the least one that these pairs lead to, directly or not."""
    parents = np.arange(count)
    for pair in range(len(ones)):
        one, other = _least(parents, ones[pair]), _least(parents, others[pair])
        parents[max(one, other)] = min(one, other)
    for node in range(count):
        parents[node] = parents[parents[node]]
    return parents


def as_stars(ones: Array, others: Array) -> tuple[Array, Array]:
    """Pairs that join the same nodes: each node in ascending order, with the least of its kind."""
    nodes, numbers = np.unique(np.concatenate([ones, others]), return_inverse=True)
    least = nodes[least_joined(len(nodes), numbers[: len(ones)], numbers[len(ones) :])]
    return nodes[nodes != least], least[nodes != least]
