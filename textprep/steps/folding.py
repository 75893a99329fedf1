"""Texts as the bare letters and digits by which they are compared.

Letter case, accents, width, punctuation and spacing go. What is left is no UTF-8: a letter of any
alphabet takes one byte and an ideograph three, so equal lengths say about as much in any script.

After a change here, raise the versions of the steps that use it: near-dedup and decontamination.
"""

import unicodedata
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from textprep.arrays import Array, Ragged
from textprep.jit import kernel, signed

SPACE = ord(" ")
PADDING = 16  # after the last text, so that kernels may read whole words there
GROWTH = 2  # no character folds to more than twice its bytes
IDEOGRAPHS = range(0x3400, 0x4DC0), range(0x4E00, 0xA000), range(0x20000, 0x34000)
VARIANT_IDEOGRAPHS = slice(0x2F800, 0x2FA20)
KANA = range(0x3040, 0x3100)
# Thai, Lao, Myanmar and Khmer have no spaces either. A third of their letters end a made-up word.
UNSPACED_ALPHABETS = range(0xE00, 0xF00), range(0x1000, 0x10A0), range(0x1780, 0x1800)
TABLE_END = IDEOGRAPHS[-1].stop  # later code points are tags, selectors or private


class Table(NamedTuple):
    """What each code point folds to."""

    folded: Array  # up to eight bytes, with the first in the lowest place
    lengths: Array


def _ideograph_bytes(points: Any) -> Any:
    return points & 0x7F | (points << 1) & 0x7F00 | (points << 2) & 0x7F0000 | 0x808080


def _is_ideograph(character: str) -> bool:
    """By its place, since Python may not know the newest ones."""
    return any(ord(character) in span for span in IDEOGRAPHS)


def _letter(character: str) -> bytes:
    """For a character that has no case and no parts left."""
    point, category = ord(character), unicodedata.category(character)
    if unicodedata.combining(character) or 0xFE00 <= point <= 0xFE0F:  # the latter pick a glyph
        return b""
    if _is_ideograph(character):
        return b" %b " % _ideograph_bytes(point).to_bytes(3, "little")
    if category[0] not in "LMN":
        return b" "
    letter = bytes([point if point < 0x80 else 0x80 | point & 0x7F])
    if point in KANA:
        return b" %b " % letter
    ends_word = point % 3 == 0 and any(point in span for span in UNSPACED_ALPHABETS)
    return letter + b" " if ends_word else letter


def folded_character(character: str) -> bytes:
    category = unicodedata.category(character)
    if category == "Cf":  # such as a soft hyphen, which stands inside a word
        return b""
    if category[0] not in "LMN" and not _is_ideograph(character):
        return b" "
    parts = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())
    return b"".join(map(_letter, parts))[: GROWTH * len(character.encode())]


@cache
def _table(with_spaces: bool) -> Table:
    table = Table(np.zeros(TABLE_END, np.uint64), np.zeros(TABLE_END, np.uint8))
    is_plain_ideograph = np.zeros(TABLE_END, np.bool_)
    for span in IDEOGRAPHS:
        is_plain_ideograph[span.start : span.stop] = True
    is_plain_ideograph[VARIANT_IDEOGRAPHS] = False

    # They are half of the table, and one by one they would take half a second.
    points = np.flatnonzero(is_plain_ideograph)
    three = _ideograph_bytes(points)
    table.folded[points] = SPACE | three << 8 | SPACE << 32 if with_spaces else three
    table.lengths[points] = 5 if with_spaces else 3

    points = np.flatnonzero(~is_plain_ideograph)
    folded = [folded_character(chr(point)) for point in points.tolist()]
    folded = folded if with_spaces else [letters.replace(b" ", b"") for letters in folded]
    table.folded[points] = [int.from_bytes(letters, "little") for letters in folded]
    table.lengths[points] = list(map(len, folded))
    return table


def fold(texts: Ragged, with_spaces: bool) -> Ragged:
    """`with_spaces` leaves one space or more between words. The values end in `PADDING`."""
    values = np.empty(GROWTH * len(texts.values) + PADDING, np.uint8)
    offsets = _fold(texts.values, texts.offsets, _table(with_spaces), values)
    values[offsets[-1] : offsets[-1] + PADDING] = 0
    return Ragged(values[: offsets[-1] + PADDING], offsets)


@kernel
def _fold(data: Array, offsets: Array, table: Table, out: Array) -> Array:
    folded, lengths = table
    out_offsets = np.zeros(len(offsets), np.int64)
    # Unsigned, so that Numba looks for no negative index.
    at, size, step = np.uint64(offsets[0]), np.uint64(0), np.uint64(1)
    for text in range(len(offsets) - 1):
        end = np.uint64(offsets[text + 1])
        while at < end:
            first = data[at]
            at += step
            if first < 0x80:
                out[size] = folded[first]
                size += lengths[first]
                continue
            following = 1 if first < 0xE0 else 2 if first < 0xF0 else 3
            point = signed(first) & 0x3F >> following
            for _ in range(following):
                point = point << 6 | signed(data[at]) & 0x3F
                at += step
            if point < TABLE_END:
                for place in range(signed(lengths[point])):
                    out[size] = signed(folded[point]) >> 8 * place
                    size += step
        out_offsets[text + 1] = size
    return out_offsets
