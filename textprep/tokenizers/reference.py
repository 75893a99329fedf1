"""The reference encoder in bounded memory: it needs 330 bytes for each that it sees at once."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np

from textprep.arrays import Ragged, offsets_of
from textprep.config.quantities import format_size
from textprep.tokenizers.base import CannotEncode, Engine, Tokenizer

PIECE_BYTES = 1 << 15
BYTES_AT_ONCE = 1 << 19


class WholeDocumentEngine(ABC):
    """A reference that needs so little memory that no document is cut for it, or refused."""

    @abstractmethod
    def __call__(self, texts: list[bytes]) -> Ragged: ...


def bounded_reference(tokenizer: Tokenizer, parse_special: bool, max_uncut_size: int) -> Engine:
    encode = tokenizer.reference(parse_special)
    if isinstance(encode, WholeDocumentEngine):
        return encode

    def encode_in_pieces(texts: list[bytes]) -> Ragged:
        lengths = np.zeros(len(texts), np.int64)
        values = [np.empty(0, np.uint32)]
        for owners, pieces in _groups(texts, tokenizer.safe_cut, max_uncut_size):
            try:
                ids = encode(pieces)
            except CannotEncode as error:
                raise CannotEncode(owners[error.document], error.cause, error.fix) from None
            np.add.at(lengths, owners, ids.lengths)
            values.append(ids.values)
        return Ragged(np.concatenate(values), offsets_of(lengths))

    return encode_in_pieces


def _groups(
    texts: list[bytes], safe_cut: re.Pattern[bytes] | None, max_uncut_size: int
) -> Iterator[tuple[list[int], list[bytes]]]:
    owners, pieces, size = [], [], 0
    for index, text in enumerate(texts):
        start = 0
        while start < len(text):
            cut = safe_cut and safe_cut.search(text, start + min(PIECE_BYTES, max_uncut_size // 2))
            end = cut.end() if cut else len(text)
            if end - start > max_uncut_size:
                raise CannotEncode(
                    index,
                    f"{format_size(end - start)} of it has no place to cut without changing ids",
                    "Raise --max-uncut-size; the reference needs up to 330 times that in memory.",
                )
            owners.append(index)
            pieces.append(text[start:end])
            size, start = size + end - start, end
            if size >= BYTES_AT_ONCE:
                yield owners, pieces
                owners, pieces, size = [], [], 0
    if pieces:
        yield owners, pieces
