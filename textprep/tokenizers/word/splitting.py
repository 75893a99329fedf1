"""Cuts text into runs of word characters and runs of all others."""

import re
import sys
from functools import cache
from typing import NamedTuple

import numpy as np

from textprep.arrays import Array, Ragged, offsets_of

WORD = re.compile(r"(\w+)")  # `\w` is `str.isalnum` or the underscore
ASCII_IN_WORD = bytes(WORD.match(chr(code)) is not None for code in range(0x80)).ljust(256, b"\0")


def split_words(text: str) -> list[str]:
    """The definition. A word at either end has an empty token beside it."""
    return WORD.split(text)


class Runs(NamedTuple):
    """The tokens of many documents. The empty ones are flags."""

    pieces: Ragged
    offsets: Array  # of each document's pieces
    empty_first: Array
    empty_last: Array


def runs_of(texts: list[bytes]) -> Runs:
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
