"""A tokenizer with an id for each distinct word, as a build runs it: its file, and its engine."""

import re
import sys
import unicodedata
from collections.abc import Mapping
from functools import cache, cached_property
from itertools import pairwise, repeat
from typing import Annotated, NamedTuple, Self

import msgspec
import numpy as np

from textprep import storage
from textprep.arrays import Array, Ragged, arrow_strings, offsets_of
from textprep.errors import DataError
from textprep.tokenizers.base import CannotEncode, Engine, Tokenizer

WORDS_FILE = "words.json"
FORMAT_VERSION = 1

WORD = re.compile(r"(\w+)")  # `\w` is `str.isalnum` or the underscore
ASCII_IN_WORD = bytes(WORD.match(chr(code)) is not None for code in range(0x80)).ljust(256, b"\0")

UNKNOWN = 0xFFFF_FFFF
SHOWN_CHARACTERS = 80


class WordVocabulary(Tokenizer):
    kind = "word"
    reference_name = "textprep"
    reference_rate = 30e6
    reference_needs_cuts = False
    defining_files = (WORDS_FILE,)

    def __init__(self, files: Mapping[str, bytes], shown: str = WORDS_FILE) -> None:
        super().__init__(files)
        self.saved = saved = parse_words_file(self.files[WORDS_FILE], shown)
        self.tokens, self.model_max_length = saved.tokens, saved.model_max_length
        if saved.unknown_token is not None and saved.unknown_token not in saved.tokens:
            self.tokens = [*saved.tokens, saved.unknown_token]

    @classmethod
    def from_folder(cls, folder: str) -> Self:
        path = f"{folder}/{WORDS_FILE}"
        if (data := storage.read_if_present(path)) is None:
            raise DataError(
                f"There is no {WORDS_FILE} in {storage.shown(folder)}. "
                "Name a folder that `textprep train-words` or `WordTokenizer.save` wrote."
            )
        return cls({WORDS_FILE: data}, storage.shown(path))

    @property
    def reference_release(self) -> object:
        return unicodedata.unidata_version

    @cached_property
    def ids(self) -> dict[str, int]:
        return {token: id_ for id_, token in enumerate(self.tokens)}

    @property
    def vocab_size(self) -> int:
        return len(self.tokens)

    @property
    def special_tokens(self) -> dict[str, int]:
        return {}

    @property
    def roles(self) -> dict[str, int]:
        return {}

    @property
    def unknown_id(self) -> int | None:
        return None if self.saved.unknown_token is None else self.ids[self.saved.unknown_token]

    def with_unknown_token(self, token: str) -> Tokenizer:
        if self.unknown_id is not None:
            return super().with_unknown_token(token)
        return type(self)(format_words_file(self.tokens, self.model_max_length, token))

    def token_id(self, token: str) -> int | None:
        return self.ids.get(token)

    def token_bytes(self, token_id: int) -> bytes | None:
        return self.tokens[token_id].encode() if 0 <= token_id < len(self.tokens) else None

    def reference(self, parse_special: bool) -> Engine:
        return WordEngine(self.ids, self.unknown_id)


class _Versioned(msgspec.Struct):
    format_version: Annotated[int, msgspec.Meta(ge=1)]


class SavedWords(_Versioned, omit_defaults=True):
    model_max_length: Annotated[int, msgspec.Meta(ge=1)] | None
    tokens: Annotated[list[str], msgspec.Meta(min_length=1)]  # in id order
    unknown_token: str | None = None  # it has the next id, unless it is among the tokens


def format_words_file(
    tokens: list[str], model_max_length: int | None = None, unknown_token: str | None = None
) -> dict[str, bytes]:
    saved = SavedWords(FORMAT_VERSION, model_max_length, tokens, unknown_token)
    return {WORDS_FILE: msgspec.json.format(msgspec.json.encode(saved), indent=1) + b"\n"}


def parse_words_file(data: bytes, shown: str = WORDS_FILE) -> SavedWords:
    def damaged(cause: object) -> DataError:
        return DataError(f"{shown} is damaged: {cause}. Save or train the tokenizer again.")

    try:
        newer = msgspec.json.decode(data, type=_Versioned).format_version > FORMAT_VERSION
        saved = None if newer else msgspec.json.decode(data, type=SavedWords)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise damaged(error) from None
    if saved is None:
        raise DataError(f"{shown} is from a newer textprep. Upgrade.")
    for id_, (before, token) in enumerate(pairwise(saved.tokens), 1):
        if token <= before:
            raise damaged(f"token {id_}, {token[:40]!r}, is repeated or out of order")
    return saved


def split_words(text: str) -> list[str]:
    """The definition. A word at either end has an empty token beside it."""
    return WORD.split(text)


class Runs(NamedTuple):
    """The tokens of many documents. The empty ones are flags."""

    pieces: Ragged
    offsets: Array  # of each document's pieces
    empty_first: Array
    empty_last: Array


def split_runs(texts: list[bytes]) -> Runs:
    """`split_words` for valid UTF-8, with no Python object for a token."""
    text = b"".join(texts)
    values, edges = np.frombuffer(text, np.uint8), offsets_of(list(map(len, texts)))
    in_word = _in_word(text)
    is_edge = np.empty(len(text) + 1, np.bool_)
    np.not_equal(in_word[1:], in_word[:-1], out=is_edge[1:-1])
    is_edge[edges] = True
    pieces = Ragged(values, np.flatnonzero(is_edge))
    filled = edges[1:] > edges[:-1]
    empty_first, empty_last = ~filled, np.zeros_like(filled)
    empty_first[filled] = in_word[edges[:-1][filled]]
    empty_last[filled] = in_word[edges[1:][filled] - 1]
    return Runs(pieces, np.searchsorted(pieces.offsets, edges), empty_first, empty_last)


def _in_word(text: bytes) -> Array:
    """For each byte, whether it is part of a word character."""
    in_word = np.frombuffer(bytearray(text).translate(ASCII_IN_WORD), np.bool_)
    if not text.isascii():
        values = np.frombuffer(text, np.uint8)
        beyond_ascii = values >= 0x80
        codes = np.frombuffer(values[beyond_ascii].tobytes().decode().encode("utf-32-le"), "<u4")
        widths = 2 + (codes >= 0x800) + (codes >= 0x10000)
        in_word[beyond_ascii] = np.repeat(_word_characters()[codes], widths)
    return in_word


@cache
def _word_characters() -> Array:
    codes = np.arange(sys.maxunicode + 1, dtype="<u4")
    table = np.zeros(len(codes), np.bool_)
    for run in WORD.finditer(codes.tobytes().decode("utf-32-le", "surrogatepass")):
        table[run.start() : run.end()] = True
    return table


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


class WordEngine:
    """Encodes batches of documents. Python sees only their distinct tokens."""

    def __init__(self, ids: Mapping[str, int], unknown_id: int | None = None) -> None:
        self._ids, self._unknown = ids, UNKNOWN if unknown_id is None else unknown_id

    def __call__(self, texts: list[bytes]) -> Ragged:
        runs = split_runs(texts)
        ids = self._look_up(runs.pieces)
        if len(unknown := np.flatnonzero(ids == UNKNOWN)):
            raise _unknown_word_error(runs, unknown)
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


def _unknown_word_error(runs: Runs, unknown: Array) -> UnknownWord:
    indexes = np.searchsorted(runs.offsets, unknown, side="right") - 1
    documents, firsts = np.unique(indexes, return_index=True)
    first, *later = (
        UnknownWord(document, runs.pieces.at(piece).tobytes().decode())
        for document, piece in zip(documents.tolist(), unknown[firsts], strict=True)
    )
    first.later = later
    return first
