"""The ids of pieces that the table lacks."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from textprep.arrays import Array, Ragged, offsets_of
from textprep.jit import kernel
from textprep.tokenizers.base import Engine
from textprep.tokenizers.pieces.characters import MAY_END_PIECE, Characters
from textprep.tokenizers.pieces.normalizing import normalized, texts_at
from textprep.tokenizers.pieces.trie import MOST_IDS, have_tokens, trie_of
from textprep.tokenizers.pieces.unigram import Unigram
from textprep.tokenizers.pieces.utf8 import character_before
from textprep.tokenizers.pieces.wordpiece import WordPiece
from textprep.tokenizers.pieces.words import words_of


class Model(NamedTuple):
    """It never changes, so engines share it."""

    encode_words: Callable[[Ragged], Ragged]
    doubtful_id: int  # the unknown token, where the reference spells bytes in its place. Else -1

    @classmethod
    def of(cls, model: dict[str, Any], vocab_size: int) -> Self | None:
        """For one that has an unknown token. None if no kernel can follow it."""
        if vocab_size > MOST_IDS:
            return None
        if model["type"] == "WordPiece":
            return cls(WordPiece(model), doubtful_id=-1)
        if model["type"] == "Unigram" and Unigram.can_follow(model):
            return cls(Unigram(model), model["unk_id"] if model["byte_fallback"] else -1)
        return None


class KernelEncoder:
    def __init__(
        self, characters: Characters, model: Model, added: list[str], reference: Engine
    ) -> None:
        """`added` has the added tokens that the reference looks for."""
        self.characters, self.model, self.reference = characters, model, reference
        sought = [*added, *map(characters.rules.normalized, added)]
        self._added = trie_of(sought, [0] * len(sought)) if sought else None

    def __call__(self, pieces: Ragged) -> Ragged:
        forms = normalized(pieces, self.characters)
        words, first_words = words_of(forms, self.characters)
        of_words = self.model.encode_words(words)
        ids = Ragged(of_words.values, of_words.offsets[first_words])
        doubted = np.flatnonzero(self._are_doubted(pieces, forms, ids))
        if not len(doubted):
            return ids
        return with_replaced(ids, doubted, self.reference(texts_at(pieces, doubted)))

    def _are_doubted(self, pieces: Ragged, forms: Ragged, ids: Ragged) -> Array:
        doubted = np.zeros(len(pieces.lengths), np.bool_)
        if self._added is not None:
            doubted |= have_tokens(self._added, pieces) | have_tokens(self._added, forms)
        if not self.characters.rules.splitter:  # a normalizer may strip the end of a text
            doubted |= ~_end_visibly(pieces, self.characters.table.flags)
        if self.model.doubtful_id >= 0:
            doubted |= np.diff(offsets_of(ids.values == self.model.doubtful_id)[ids.offsets]) > 0
        return doubted


def with_replaced(ids: Ragged, numbers: Array, others: Ragged) -> Ragged:
    """`numbers` ascend."""
    lengths, is_other = ids.lengths, np.zeros(len(ids.lengths), np.bool_)
    is_other[numbers] = True
    kept = ids.values[np.repeat(~is_other, lengths)]
    lengths[numbers] = others.lengths
    from_others = np.repeat(is_other, lengths)
    values = np.empty(len(from_others), np.uint32)
    values[from_others], values[~from_others] = others.values, kept
    return Ragged(values, offsets_of(lengths))


@kernel
def _end_visibly(pieces: Ragged, flags: Array) -> Array:
    verdicts = np.empty(len(pieces.offsets) - 1, np.bool_)
    for piece in range(len(verdicts)):
        last = character_before(pieces.values, pieces.offsets[piece + 1])
        verdicts[piece] = flags[last] & MAY_END_PIECE != 0
    return verdicts
