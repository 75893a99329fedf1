"""The public word tokenizer: build it from a text, encode, decode, cut windows, save and load."""

import operator
import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from http.client import HTTPException
from types import MappingProxyType
from typing import TYPE_CHECKING, Self, SupportsIndex
from urllib.error import HTTPError
from urllib.request import urlopen

import numpy as np

from textprep import storage
from textprep.arrays import Array, arrow_strings
from textprep.cleaning import squeeze
from textprep.errors import DataError, StorageError, TextprepError, UsageError, missing_extra
from textprep.tokenizers.base import encode_utf8
from textprep.tokenizers.word_vocabulary import (
    UnknownWord,
    WordVocabulary,
    format_words_file,
    split_runs,
    split_words,
)

if TYPE_CHECKING:
    import torch


class Windows:
    """A map-style dataset. Pair `i` is `ids[i : i + length]` and, as label, the same one later."""

    def __init__(self, ids: Array, length: int) -> None:
        if not isinstance(length, SupportsIndex) or length < 1:
            raise UsageError(f"The window length is {length!r}. Give a whole number from 1.")
        self.ids, self.length = ids, operator.index(length)

    def __len__(self) -> int:
        return max(len(self.ids) - self.length, 0)

    def __getitem__(self, index: SupportsIndex) -> tuple[Array, Array]:
        start = operator.index(index)
        if not -len(self) <= start < len(self):
            raise IndexError(f"There is no window {start} among {len(self)}.")
        start %= len(self)
        return self.ids[start : start + self.length], self.ids[start + 1 : start + self.length + 1]


class WordTokenizer:
    """Ids are a corpus's distinct tokens, in order of code point.

    >>> tokenizer = WordTokenizer("to be, or not to be")
    >>> tokenizer.encode("not to be")
    [0, 4, 1, 6, 1, 3, 0]
    """

    tokenize = staticmethod(split_words)

    def __init__(self, text: str, start: str | None = None, end: str | None = None) -> None:
        """The corpus is `text`, squeezed, and then cut to what lies between the markers."""
        corpus = self.excerpt(squeeze.clean([encode_utf8(text)])[0].decode(), start, end)
        runs = split_runs([corpus.encode()])
        tokens = [""] if runs.empty_first[0] or runs.empty_last[0] else []
        tokens += arrow_strings(runs.pieces).unique().to_pylist()
        self._adopt(WordVocabulary(format_words_file(sorted(tokens))), corpus)

    def _adopt(self, vocabulary: WordVocabulary, corpus: str | None) -> None:
        self._vocabulary, self.corpus = vocabulary, corpus
        self.model_max_length = vocabulary.model_max_length

    @staticmethod
    def excerpt(text: str, start: str | None = "THE SONNETS", end: str | None = "THE END") -> str:
        """What lies between the first `start` and the next `end`. None leaves a side open."""
        if "" in (start, end):
            raise UsageError("A marker is empty. Give some text, or None to leave that side open.")
        if start is not None:
            _, found, text = text.partition(start)
            if not found:
                raise DataError(f"The start marker {start!r} is not in the text. Check the marker.")
        if end is not None:
            text, found, _ = text.partition(end)
            if not found:
                where = "the text" if start is None else f"the text after {start!r}"
                raise DataError(f"The end marker {end!r} is not in {where}. Check the marker.")
        return text

    @classmethod
    def from_file(
        cls, path: str | os.PathLike[str], start: str | None = None, end: str | None = None
    ) -> Self:
        """A UTF-8 file, with CRLF and CR read as LF."""
        return cls(_read_file(path), start, end)

    @classmethod
    def from_url(
        cls, url: str, start: str | None = None, end: str | None = None, *, timeout: float = 60
    ) -> Self:
        """UTF-8 over HTTP, with its newlines untouched."""
        return cls(_read_url(url, timeout), start, end)

    @classmethod
    def load(cls, directory: str | os.PathLike[str]) -> Self:
        """What `save` or `textprep train-words` wrote. It has no corpus."""
        tokenizer = cls.__new__(cls)
        tokenizer._adopt(WordVocabulary.from_folder(storage.absolute(directory)), None)
        return tokenizer

    def save(self, directory: str | os.PathLike[str]) -> None:
        saved = self._vocabulary.saved
        files = format_words_file(saved.tokens, self.model_max_length, saved.unknown_token)
        storage.write_together(storage.absolute(directory), files)

    def __len__(self) -> int:
        return self._vocabulary.vocab_size

    @property
    def vocabulary(self) -> Mapping[str, int]:
        """Token to id, in id order."""
        return MappingProxyType(self._vocabulary.ids)

    def encode(self, text: str) -> list[int]:
        """Nothing is squeezed. Empty tokens are skipped if the vocabulary has none."""
        ids, unknown = self._vocabulary.ids, self._vocabulary.unknown_id
        tokens = [token for token in split_words(text) if token or token in ids]
        try:
            return [ids[token] if unknown is None else ids.get(token, unknown) for token in tokens]
        except KeyError as error:
            raise UnknownToken(*error.args) from None

    def encode_tensor(self, text: str, device: "str | torch.device" = "cpu") -> "torch.Tensor":
        try:
            import torch
        except ImportError:
            raise missing_extra("torch", "Encoding to a tensor") from None
        return torch.tensor(self.encode(text), dtype=torch.int64, device=device)

    def decode(self, ids: Iterable[int]) -> str:
        return self._vocabulary.decode(ids)

    def windows(self, length: int, text: str | None = None) -> Windows:
        """Next-token pairs over the corpus, or over `text`. Sets `model_max_length`."""
        windows = Windows(self._corpus_ids if text is None else self._encode_to_array(text), length)
        self.model_max_length = windows.length
        return windows

    @cached_property
    def _corpus_ids(self) -> Array:
        if self.corpus is None:
            raise UsageError("A loaded tokenizer has no corpus. Pass `text` to cut windows from.")
        return self._encode_to_array(self.corpus)

    def _encode_to_array(self, text: str) -> Array:
        try:
            ids = self._vocabulary.reference(False)([encode_utf8(text)])
        except UnknownWord as error:
            raise UnknownToken(error.token) from None
        return ids.values.astype(np.int64)


class UnknownToken(TextprepError, KeyError):
    """As with any `KeyError`, its one argument is the key."""

    def __str__(self) -> str:
        return f"The token {self.args[0]!r} is not in the vocabulary. Add it to the corpus."


def _read_file(path: str | os.PathLike[str]) -> str:
    file = storage.absolute(path)
    text = _decode(storage.read(file), storage.shown(file))
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _read_url(url: str, timeout: float) -> str:
    if not url.lower().startswith(("http://", "https://")):
        raise UsageError(f"{url} is not an http or https URL. For a file, use from_file.")
    try:
        with urlopen(url, timeout=timeout) as response:
            data = response.read()
    except HTTPError as error:
        error.close()
        raise StorageError(f"{url} answered {error.code} {error.reason}. Check the URL.") from None
    except (OSError, HTTPException, ValueError) as error:
        cause = getattr(error, "reason", error)
        raise StorageError(f"Cannot fetch {url}: {cause}. Check the URL and the network.") from None
    return _decode(data, url)


def _decode(data: bytes, shown: str) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        raise DataError(
            f"{shown} is not valid UTF-8 at byte {error.start}. Convert it to UTF-8."
        ) from None
