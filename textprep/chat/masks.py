"""From spans of characters to a mask of tokens, where the tokens spell their text byte for byte.

The fast engine gives no offsets. So each token's bytes are laid against the text, and must match.
"""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from textprep.arrays import Array, Ragged, offsets_of
from textprep.chat.template import Span
from textprep.jit import inlined, kernel, load_word, signed
from textprep.tokenizers.base import Tokenizer

SLACK = bytes(8)  # lets eight bytes be read at once, anywhere


class Spellings(NamedTuple):
    """For each id."""

    values: Array  # the bytes of all, end to end
    rows: Array  # where its bytes start and end, and how many characters start in them


def spellings_of(tokenizer: Tokenizer) -> Spellings:
    tokens = [tokenizer.token_bytes(number) or b"" for number in range(tokenizer.vocab_size)]
    values, offsets = Ragged.of_bytes([*tokens, SLACK])
    characters = np.diff(offsets_of(values & 0xC0 != 0x80)[offsets[:-1]])
    rows = np.stack([offsets[:-2], offsets[1:-1], characters], axis=1)
    return Spellings(values, rows.astype(np.uint32))


def masks_of(
    ids: Ragged, texts: list[bytes], spans: Sequence[Sequence[Span]], spellings: Spellings
) -> tuple[Array, list[int]]:
    """Also returns the texts that their tokens do not spell, whose masks mean nothing."""
    edges = np.fromiter(chain.from_iterable(chain.from_iterable(spans)), np.int64)
    of_texts = Ragged(edges, 2 * offsets_of(list(map(len, spans))))
    mask, is_spelled = np.zeros(len(ids.values), np.uint8), np.zeros(len(texts), np.bool_)
    all_ids = Ragged(ids.values.astype(np.uint32), ids.offsets.copy())  # of one type for Numba
    _mask_all(all_ids, Ragged.of_bytes([*texts, SLACK]), of_texts, spellings, mask, is_spelled)
    return mask, np.flatnonzero(~is_spelled).tolist()


@inlined
def _starts_character(byte: int) -> bool:
    return byte & 0xC0 != 0x80


@inlined
def _are_equal(one: Array, in_one: int, other: Array, in_other: int, size: int) -> bool:
    while size > 8:
        if load_word(one, in_one) != load_word(other, in_other):
            return False
        in_one, in_other, size = in_one + 8, in_other + 8, size - 8
    return (load_word(one, in_one) ^ load_word(other, in_other)) << (64 - 8 * size) == 0


@inlined
def _mask_one(ids: Array, text: Array, edges: Array, spellings: Spellings, mask: Array) -> bool:
    """`edges` has the start and the end of each span, ascending."""
    position = characters = span = 0
    for number in range(len(ids)):
        start, end = signed(spellings.rows[ids[number], 0]), signed(spellings.rows[ids[number], 1])
        if start == end or position + end - start > len(text):
            return False
        # A token may start in the middle of a character, which has then been counted already.
        first = characters if _starts_character(text[position]) else characters - 1
        if not _are_equal(text, position, spellings.values, start, end - start):
            return False
        characters += signed(spellings.rows[ids[number], 2])
        position += end - start
        while span < len(edges) and edges[span + 1] <= max(first, edges[span]):
            span += 2
        mask[number] = span < len(edges) and edges[span] < characters
    return position == len(text)


@kernel
def _mask_all(
    ids: Ragged, texts: Ragged, edges: Ragged, spellings: Spellings, mask: Array, is_spelled: Array
) -> None:
    for n in range(len(is_spelled)):
        is_spelled[n] = _mask_one(
            ids.values[ids.offsets[n] : ids.offsets[n + 1]],
            texts.values[texts.offsets[n] : texts.offsets[n + 1]],
            edges.values[edges.offsets[n] : edges.offsets[n + 1]],
            spellings,
            mask[ids.offsets[n] : ids.offsets[n + 1]],
        )
