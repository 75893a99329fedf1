"""A vocabulary as a tree of bytes, held in one hash table.

A slot holds an edge: in its high bits the parent node and the byte, and in its low bits one more
than the id of the token that ends there, or zero. The slot's own number is the child node.
"""

from collections.abc import Sequence

import numpy as np

from textprep.arrays import Array, Ragged
from textprep.jit import inlined, kernel, prefetch, signed, times

ID_BITS = 24
MOST_IDS = (1 << ID_BITS) - 1
ROOT, NOWHERE = (1 << 30), -1


def trie_of(tokens: Sequence[str], ids: Sequence[int]) -> Array:
    """Of equal tokens the last one counts, as in the reference."""
    spelled = Ragged.of_bytes([token.encode() for token in tokens])
    trie = np.zeros(1 << (len(spelled.values) * 3 // 2 + 1).bit_length(), np.int64)
    _add_all(trie, spelled, np.asarray(ids, np.int64))
    return trie


@inlined
def _edge(node: int, byte: int) -> int:
    return (node << 8 | signed(byte)) + 1


@inlined
def _home_of(trie: Array, edge: int) -> int:
    return times(edge, -0x61C8864680B583EB) >> 34 & len(trie) - 1


@inlined
def _slot_of(trie: Array, edge: int) -> int:
    """Where it is, or belongs."""
    slot = _home_of(trie, edge)
    while (trie[slot] != 0) & (trie[slot] >> ID_BITS != edge):  # one branch, and rarely taken
        slot = (slot + 1) & len(trie) - 1
    return slot


@inlined
def child_of(trie: Array, node: int, byte: int) -> int:
    slot = _slot_of(trie, _edge(node, byte))
    return slot if trie[slot] else NOWHERE


@inlined
def id_at(trie: Array, node: int) -> int:
    """-1 if no token ends there."""
    return signed(trie[node] & MOST_IDS) - 1


@inlined
def longest_token(trie: Array, node: int, text: Array, at: int, end: int) -> tuple[int, int]:
    """The id and the end of the longest one that goes on from `node` with the text at `at`."""
    found = -1, at
    while node != NOWHERE and at < end:
        node, at = child_of(trie, node, text[at]), at + 1
        if node != NOWHERE and id_at(trie, node) >= 0:
            found = id_at(trie, node), at
    return found


@kernel
def all_tokens(trie: Array, text: Array, starts: Array, limits: Array, matches: Array) -> Array:
    """Every token that begins at one of `starts`, and ends by that start's limit.

    Each gets a row of `matches`: its id, its end, and the row of the next shorter one or -1.
    Returns the row of each start's longest. A walk mostly waits for memory, so all go in step.
    """
    latest, nodes = np.full(len(starts), -1, np.int64), np.full(len(starts), ROOT, np.int64)
    walking, count, depth, rows = np.arange(len(starts)), len(starts), 0, 0
    while count:
        still = 0
        for walk in walking[:count]:
            end = starts[walk] + depth + 1
            node = nodes[walk] = _slot_of(trie, _edge(nodes[walk], text[end - 1]))
            token = id_at(trie, node)
            # Each is written in any case and kept by counting it, since branches here are costly.
            matches[rows, 0], matches[rows, 1], matches[rows, 2] = token, end, latest[walk]
            latest[walk] += (token >= 0) * (rows - latest[walk])
            rows += token >= 0
            walking[still] = walk
            still += (trie[node] != 0) & (end < limits[walk])
            prefetch(trie, 8 * _home_of(trie, _edge(node, text[min(end, len(text) - 1)])))
        count, depth = still, depth + 1
    return latest


@kernel
def _add_all(trie: Array, tokens: Ragged, ids: Array) -> None:
    for number in range(len(ids)):
        node = ROOT
        for at in range(tokens.offsets[number], tokens.offsets[number + 1]):
            edge = _edge(node, tokens.values[at])
            node = _slot_of(trie, edge)
            trie[node] |= edge << ID_BITS
        if node != ROOT:
            trie[node] = trie[node] & ~MOST_IDS | ids[number] + 1


@kernel
def have_tokens(trie: Array, texts: Ragged) -> Array:
    """For each text, whether any token is in it."""
    found = np.zeros(len(texts.offsets) - 1, np.bool_)
    for number in range(len(found)):
        end = texts.offsets[number + 1]
        for at in range(texts.offsets[number], end):
            found[number] |= longest_token(trie, ROOT, texts.values, at, end)[0] >= 0
    return found
