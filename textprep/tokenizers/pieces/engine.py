"""Texts to ids, a piece at a time. Nothing here is guarded: use it through `Encoder`."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from textprep.arrays import Array, Ragged, offsets_of
from textprep.tokenizers.base import Engine, OwnEngine
from textprep.tokenizers.pieces import table
from textprep.tokenizers.pieces.characters import Characters, flags_of_any_tokenizer
from textprep.tokenizers.pieces.cutting import cut
from textprep.tokenizers.pieces.new_pieces import KernelEncoder, Model, with_replaced
from textprep.tokenizers.pieces.rules import Rules
from textprep.tokenizers.reference import BYTES_AT_ONCE

# The reference may need to see a piece whole, and takes 330 bytes of memory for each of its bytes.
LONGEST_PIECE = 1 << 20
KERNEL_RATE, REFERENCE_RATE = 25e6, 5e6


class PieceEngine(OwnEngine):
    def __init__(
        self,
        rules: Rules | None,
        model: Model | None,
        added: list[str],
        reference: Engine,
        vocab_size: int,
    ) -> None:
        """Without `rules` or a `model`, the reference encodes every new piece."""
        self._vocab_size = vocab_size
        self._characters = Characters(rules) if rules else None
        self._flags = self._characters.table.flags if self._characters else flags_of_any_tokenizer()
        self._encode: Callable[[Ragged], Ragged] = lambda new: reference(new.to_bytes())
        self.bytes_per_second = REFERENCE_RATE
        if self._characters and model:
            self._encode = KernelEncoder(self._characters, model, added, reference)
            self.bytes_per_second = KERNEL_RATE
        self._table = table.PieceTable(self._encode_new)

    def __call__(self, texts: list[bytes]) -> Ragged:
        data = np.frombuffer(bytearray().join([*texts, bytes(table.WORD)]), np.uint8)
        if self._characters:
            self._characters.learn_from(data)
        offsets, first_pieces = cut(Ragged(data, offsets_of(list(map(len, texts)))), self._flags)

        values, id_offsets, count = [np.empty(0, np.uint32)], np.zeros_like(offsets), 0
        for some in _portions(offsets):
            ids = self._table.ids_of(Ragged(data, offsets[some]))
            values.append(ids.values)
            id_offsets[some] = count + ids.offsets
            count += len(ids.values)
        return Ragged(np.concatenate(values), id_offsets[first_pieces])

    def _encode_new(self, pieces: Ragged) -> Ragged:
        """A piece that is too long gets an id past the vocabulary: see `Encoder._given_up`."""
        too_long = np.flatnonzero(pieces.lengths > LONGEST_PIECE)
        if not len(too_long):
            return self._encode(pieces)
        texts = [own if len(own) <= LONGEST_PIECE else b" " for own in pieces.to_bytes()]
        values, offsets = Ragged.of_bytes(texts)
        marks: Array = np.full(len(too_long), self._vocab_size, np.uint32)
        given_up = Ragged(marks, np.arange(len(marks) + 1))
        return with_replaced(self._encode(Ragged(values.copy(), offsets)), too_long, given_up)


def _portions(offsets: Array) -> Iterator[slice]:
    """Of the offsets: about `BYTES_AT_ONCE` each, which bounds the memory for new pieces."""
    cuts = offsets.searchsorted(np.arange(0, offsets[-1], BYTES_AT_ONCE))
    for first, last in pairwise(np.unique([*cuts, len(offsets) - 1]).tolist()):
        yield slice(first, last + 1)
