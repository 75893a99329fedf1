"""Encodes batches of documents with a word vocabulary. Python sees only their distinct tokens."""

from collections.abc import Mapping
from itertools import repeat

import numpy as np
import pyarrow as pa

from textprep.arrays import Array, Ragged, offsets_of
from textprep.tokenizers.base import CannotEncode
from textprep.tokenizers.reference import WholeDocumentEngine
from textprep.tokenizers.word.splitting import Runs, runs_of

UNKNOWN = 0xFFFF_FFFF
SHOWN_CHARACTERS = 80


class UnknownWord(CannotEncode):
    def __init__(self, document: int, token: str) -> None:
        shown = repr(token[:SHOWN_CHARACTERS]) + ("..." if token[SHOWN_CHARACTERS:] else "")
        super().__init__(
            document,
            f"the token {shown} is not in the vocabulary, which has no --unknown-token",
            "Pass --unknown-token '<unk>' to give all such words one id, or run `textprep "
            "train-words` on this text too, with the same cleaners.",
        )
        self.token = token


def arrow_strings(pieces: Ragged) -> pa.Array:
    """Without a copy."""
    buffers = pa.py_buffer(pieces.offsets), pa.py_buffer(pieces.values)
    return pa.LargeStringArray.from_buffers(len(pieces.offsets) - 1, *buffers)


class WordEngine(WholeDocumentEngine):
    def __init__(self, ids: Mapping[str, int], unknown_id: int | None = None) -> None:
        self._ids, self._unknown = ids, UNKNOWN if unknown_id is None else unknown_id

    def __call__(self, texts: list[bytes]) -> Ragged:
        runs = runs_of(texts)
        ids = self._look_up(runs.pieces)
        if len(unknown := np.flatnonzero(ids == UNKNOWN)):
            raise _refusal(runs, unknown)
        if (empty := self._ids.get("")) is None:
            return Ragged(ids, runs.offsets)
        places = [runs.offsets[:-1][runs.empty_first], runs.offsets[1:][runs.empty_last]]
        lengths = np.diff(runs.offsets) + runs.empty_first + runs.empty_last
        return Ragged(np.insert(ids, np.concatenate(places), empty), offsets_of(lengths))

    def _look_up(self, pieces: Ragged) -> Array:
        coded = arrow_strings(pieces).dictionary_encode()
        found = map(self._ids.get, coded.dictionary.to_pylist(), repeat(self._unknown))
        ids: Array = np.fromiter(found, np.uint32)[coded.indices.to_numpy()]
        return ids


def _refusal(runs: Runs, unknown: Array) -> UnknownWord:
    owners = np.searchsorted(runs.offsets, unknown, side="right") - 1
    documents, firsts = np.unique(owners, return_index=True)
    first, *later = (
        UnknownWord(document, runs.pieces.at(piece).tobytes().decode())
        for document, piece in zip(documents.tolist(), unknown[firsts], strict=True)
    )
    first.later = later
    return first
