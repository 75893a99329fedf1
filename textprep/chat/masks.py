"""From spans of characters to a mask of tokens, where the tokens spell their text byte for byte.

The fast engine gives no offsets. So each token's bytes are laid against the text, and must match.
"""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from textprep.arrays import Array, Ragged, offsets_of
from textprep.chat.template import Span
from textprep.jit import inlined, kernel
from textprep.tokenization.base import Tokenizer


def spellings_of(tokenizer: Tokenizer) -> Ragged:
    """The bytes of each id."""
    return Ragged.of_bytes([tokenizer.token_bytes(n) or b"" for n in range(tokenizer.vocab_size)])


def masks_of(
    ids: Ragged, texts: list[bytes], spans: Sequence[Sequence[Span]], spellings: Ragged
) -> tuple[Array, list[int]]:
    """Also returns the texts that their tokens do not spell, whose masks mean nothing."""
    edges = np.fromiter(chain.from_iterable(chain.from_iterable(spans)), np.int64)
    of_texts = Ragged(edges, 2 * offsets_of(list(map(len, spans))))
    mask, is_spelled = np.zeros(len(ids.values), np.uint8), np.zeros(len(texts), np.bool_)
    all_ids = Ragged(ids.values.astype(np.uint32), ids.offsets.copy())  # of one type for Numba
    _mask_all(all_ids, Ragged.of_bytes(texts), of_texts, spellings, mask, is_spelled)
    return mask, np.flatnonzero(~is_spelled).tolist()


@inlined
def _starts_character(byte: int) -> bool:
    return byte & 0xC0 != 0x80


@inlined
def _mask_one(ids: Array, text: Array, edges: Array, spellings: Ragged, mask: Array) -> bool:
    """`edges` has the start and the end of each span, ascending."""
    position = characters = span = 0
    for number in range(len(ids)):
        start, end = spellings.offsets[ids[number]], spellings.offsets[ids[number] + 1]
        if start == end or position + end - start > len(text):
            return False
        # A token may start in the middle of a character, which has then been counted already.
        first = characters if _starts_character(text[position]) else characters - 1
        for at in range(start, end):
            if text[position] != spellings.values[at]:
                return False
            characters += _starts_character(text[position])
            position += 1
        while span < len(edges) and edges[span + 1] <= max(first, edges[span]):
            span += 2
        mask[number] = span < len(edges) and edges[span] < characters
    return position == len(text)


@kernel
def _mask_all(
    ids: Ragged, texts: Ragged, edges: Ragged, spellings: Ragged, mask: Array, is_spelled: Array
) -> None:
    for n in range(len(is_spelled)):
        is_spelled[n] = _mask_one(
            ids.values[ids.offsets[n] : ids.offsets[n + 1]],
            texts.values[texts.offsets[n] : texts.offsets[n + 1]],
            edges.values[edges.offsets[n] : edges.offsets[n + 1]],
            spellings,
            mask[ids.offsets[n] : ids.offsets[n + 1]],
        )
