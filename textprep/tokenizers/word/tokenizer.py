"""The word tokenizer as one object: build, encode, decode, cut windows, save, load."""

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Self

import numpy as np

from textprep import storage
from textprep.arrays import Array
from textprep.errors import TextprepError, UsageError, missing_extra
from textprep.tokenizers.base import utf8
from textprep.tokenizers.word import corpus as word_corpus
from textprep.tokenizers.word import file as word_file
from textprep.tokenizers.word.engine import UnknownWord, arrow_strings
from textprep.tokenizers.word.splitting import runs_of, split_words
from textprep.tokenizers.word.vocabulary import WordVocabulary
from textprep.tokenizers.word.windows import Windows

if TYPE_CHECKING:
    import torch


class UnknownToken(TextprepError, KeyError):
    """As with any `KeyError`, its one argument is the key."""

    def __str__(self) -> str:
        return f"The token {self.args[0]!r} is not in the vocabulary. Add it to the corpus."


class WordTokenizer:
    """Ids are a corpus's distinct tokens, in order of code point.

    >>> tokenizer = WordTokenizer("to be, or not to be")
    >>> tokenizer.encode("not to be")
    [0, 4, 1, 6, 1, 3, 0]
    """

    tokenize = staticmethod(split_words)
    excerpt = staticmethod(word_corpus.excerpt)

    def __init__(self, text: str, start: str | None = None, end: str | None = None) -> None:
        """The corpus is `text`, squeezed, and then cut to what lies between the markers."""
        corpus = word_corpus.excerpt(word_corpus.squeezed(text), start, end)
        runs = runs_of([corpus.encode()])
        tokens = [""] if runs.empty_first[0] or runs.empty_last[0] else []
        tokens += arrow_strings(runs.pieces).unique().to_pylist()
        self._adopt(WordVocabulary(word_file.files_of(sorted(tokens))), corpus)

    def _adopt(self, vocabulary: WordVocabulary, corpus: str | None) -> None:
        self._vocabulary, self.corpus = vocabulary, corpus
        self.model_max_length = vocabulary.model_max_length

    @classmethod
    def from_file(
        cls, path: str | os.PathLike[str], start: str | None = None, end: str | None = None
    ) -> Self:
        """A UTF-8 file, with CRLF and CR read as LF."""
        return cls(word_corpus.read_file(path), start, end)

    @classmethod
    def from_url(
        cls, url: str, start: str | None = None, end: str | None = None, *, timeout: float = 60
    ) -> Self:
        """UTF-8 over HTTP, with its newlines untouched."""
        return cls(word_corpus.read_url(url, timeout), start, end)

    @classmethod
    def load(cls, directory: str | os.PathLike[str]) -> Self:
        """What `save` or `textprep train-words` wrote. It has no corpus."""
        tokenizer = cls.__new__(cls)
        tokenizer._adopt(WordVocabulary.from_folder(storage.absolute(directory)), None)
        return tokenizer

    def save(self, directory: str | os.PathLike[str]) -> None:
        saved = self._vocabulary.saved
        files = word_file.files_of(saved.tokens, self.model_max_length, saved.unknown_token)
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
        windows = Windows(self._corpus_ids if text is None else self._array_of(text), length)
        self.model_max_length = windows.length
        return windows

    @cached_property
    def _corpus_ids(self) -> Array:
        if self.corpus is None:
            raise UsageError("A loaded tokenizer has no corpus. Pass `text` to cut windows from.")
        return self._array_of(self.corpus)

    def _array_of(self, text: str) -> Array:
        try:
            ids = self._vocabulary.reference(False)([utf8(text)])
        except UnknownWord as error:
            raise UnknownToken(error.token) from None
        return ids.values.astype(np.int64)
