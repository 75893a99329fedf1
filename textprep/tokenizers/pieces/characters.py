"""Texts to pieces, and pieces to normalized words: the work before a model's.

It follows a table of what the reference does to each character, learned when that is first seen.
All text here is valid UTF-8.
"""

from typing import NamedTuple

import numpy as np
import regex

from textprep.arrays import Array, Ragged, offsets_of, with_room
from textprep.jit import inlined, kernel, signed
from textprep.tokenizers.cutting import KernelRules

CODE_POINTS = 0x110000
ASCII_SPACES = " \t\n\r"

# A character's flags.
KNOWN = 1
STANDS_ALONE = 2  # its neighbours cannot change what the normalizer makes of it, nor it of them
MAY_END_PIECE = 4
MAY_START_PIECE = 8

# A normalized character's kind. A word is a run of letters, or a run of symbols.
LETTER, DROPPED, SYMBOL, LONE_SYMBOL, MARKER, JOINING_SPACE = range(6)
KIND_BY_WORD_COUNT = {1: LETTER, 2: DROPPED, 3: SYMBOL, 4: LONE_SYMBOL}  # in a trial of "aXXa"

# Normalizers reorder and compose marks and Hangul's letters. SentencePiece's works on graphemes.
# `regex` knows a newer Unicode than the reference, so it has all that the reference has of these.
JOINING = regex.compile(
    r"[\p{M}\p{Cn}\p{GCB=CR}\p{GCB=Extend}\p{GCB=ZWJ}\p{GCB=SpacingMark}\p{GCB=Prepend}"
    r"\p{GCB=V}\p{GCB=T}\p{GCB=Regional_Indicator}]"
)
JOINS_THE_NEXT = regex.compile(r"[\p{GCB=Prepend}\p{Cn}\r]")  # even if that is white space

SPACE = ord(" ")


class CharacterTable(NamedTuple):
    """By code point."""

    flags: Array
    kinds: Array
    spans: Array  # where its normalized form starts and ends in `forms`
    forms: Array


class Characters:
    def __init__(self, rules: KernelRules) -> None:
        self.rules = rules
        flags, kinds = np.zeros((2, CODE_POINTS), np.uint8)
        spans = np.zeros((CODE_POINTS, 2), np.int32)
        self.table = CharacterTable(flags, kinds, spans, np.zeros(0, np.uint8))
        self._form_bytes = 0
        self._learn(list(range(0x80)))

    def learn_from(self, text: Array) -> None:
        self._learn(_find_unknown_codes(text, self.table.flags).tolist())

    def _learn(self, codes: list[int]) -> None:
        forms = bytearray()
        for code in codes:
            character = chr(code)
            form = self.rules.normalize(character)
            start = self._form_bytes + len(forms)
            forms += form.encode()
            self.table.spans[code] = start, self._form_bytes + len(forms)
            self.table.flags[code] = self._find_flags(character, form)
            self.table.kinds[code] = self._classify(character)
        start, self._form_bytes = self._form_bytes, self._form_bytes + len(forms)
        self.table = self.table._replace(forms=with_room(self.table.forms, self._form_bytes))
        self.table.forms[start : self._form_bytes] = np.frombuffer(forms, np.uint8)

    def _find_flags(self, character: str, form: str) -> int:
        # The form counts too, since an earlier step may make a mark that a later one acts on.
        stands_alone = not JOINING.match(character) and not JOINING.match(form)
        is_space = character.isspace()
        if self.rules.splitter:
            may_end = not is_space and not JOINS_THE_NEXT.match(character)
        else:  # here white space counts, so a piece must have all of the run before its word
            may_end = stands_alone and not is_space and form[-1:].strip() != ""
        breaks_words = len(form) == 1 and self._classify(form) in (DROPPED, MARKER, JOINING_SPACE)
        may_start = character in ASCII_SPACES and breaks_words
        return (
            KNOWN
            | STANDS_ALONE * (stands_alone or not self.rules.normalizer)
            | MAY_END_PIECE * may_end
            | MAY_START_PIECE * may_start
        )

    def _classify(self, character: str) -> int:
        if character == self.rules.marker:
            return MARKER
        if self.rules.splitter:
            words = self.rules.splitter.pre_tokenize_str(f"a{character}{character}a")
            return KIND_BY_WORD_COUNT[len(words)]
        if character == " ":
            return JOINING_SPACE if self.rules.joins_spaces else MARKER
        return LETTER


def flags_of_any_tokenizer() -> Array:
    """They cut where `cutting.BEFORE_SPACE` does, which is safe where a `safe_cut` exists."""
    flags = np.zeros(CODE_POINTS, np.uint8)
    flags[ord("!") : ord("~") + 1] = MAY_END_PIECE
    flags[ord(" ")] = MAY_START_PIECE
    return flags


@kernel
def _find_unknown_codes(text: Array, flags: Array) -> Array:
    """It marks them as known, so that each is listed once."""
    codes, count = np.empty(min(len(text), CODE_POINTS), np.int64), 0
    for at in range(len(text)):
        if text[at] >= 0xC0:
            code, _ = character_at(text, at)
            if not flags[code]:
                flags[code] = KNOWN
                codes[count] = code
                count += 1
    return codes[:count]


@kernel
def cut_pieces(texts: Ragged, flags: Array) -> tuple[Array, Array]:
    """Returns the pieces' offsets in the texts' bytes, and the number of each text's first piece.

    Only white space starts a piece, and none ends one, so at most every second byte does.
    """
    text, count = texts.values, 0
    offsets = np.empty(len(text) // 2 + len(texts.offsets) + 1, np.int64)
    firsts = np.empty(len(texts.offsets), np.int64)
    for number in range(len(texts.offsets) - 1):
        start, end = texts.offsets[number], texts.offsets[number + 1]
        firsts[number], offsets[count] = count, start
        count += start < end
        for at in range(start + 1, end):
            if text[at] <= SPACE and flags[text[at]] & MAY_START_PIECE:
                offsets[count] = at
                count += flags[character_before(text, at)] & MAY_END_PIECE != 0
    firsts[-1], offsets[count] = count, texts.offsets[-1]
    return offsets[: count + 1], firsts


def normalize_pieces(pieces: Ragged, characters: Characters) -> Ragged:
    """By the table. The reference's normalizer takes a piece that has marks, say."""
    sizes = _measure_forms(pieces, characters.table)
    is_joined = sizes < 0
    joined = np.flatnonzero(is_joined)
    forms = [
        characters.rules.normalize(text.decode()).encode() for text in texts_at(pieces, joined)
    ]
    sizes[joined] = list(map(len, forms))
    values = _write_forms(
        pieces, characters.table, is_joined, Ragged.of_bytes(forms), int(sizes.sum())
    )
    characters.learn_from(values)
    return Ragged(values, offsets_of(sizes))


def texts_at(pieces: Ragged, numbers: Array) -> list[bytes]:
    data = pieces.values.tobytes()
    edges = zip(pieces.offsets[numbers].tolist(), pieces.offsets[numbers + 1].tolist(), strict=True)
    return [data[start:end] for start, end in edges]


@kernel
def _measure_forms(pieces: Ragged, table: CharacterTable) -> Array:
    """-1 for a piece with a character that does not stand alone."""
    sizes = np.zeros(len(pieces.offsets) - 1, np.int64)
    for piece in range(len(sizes)):
        at = pieces.offsets[piece]
        while at < pieces.offsets[piece + 1]:
            code, size = character_at(pieces.values, at)
            if not table.flags[code] & STANDS_ALONE:
                sizes[piece] = -1
                break
            sizes[piece] += table.spans[code, 1] - table.spans[code, 0]
            at += size
    return sizes


@kernel
def _write_forms(
    pieces: Ragged, table: CharacterTable, is_joined: Array, of_joined: Ragged, total: int
) -> Array:
    values, written, taken = np.empty(total, np.uint8), 0, 0
    for piece in range(len(is_joined)):
        if is_joined[piece]:
            start, end = of_joined.offsets[taken], of_joined.offsets[taken + 1]
            written, taken = copy_span(of_joined.values, start, end, values, written), taken + 1
            continue
        at = pieces.offsets[piece]
        while at < pieces.offsets[piece + 1]:
            code, size = character_at(pieces.values, at)
            written = copy_span(
                table.forms, table.spans[code, 0], table.spans[code, 1], values, written
            )
            at += size
    return values


def split_into_words(pieces: Ragged, characters: Characters) -> tuple[Ragged, Array]:
    """Also returns the number of each piece's first word."""
    marker = np.frombuffer(characters.rules.marker.encode(), np.uint8)
    values, offsets, firsts = _split_into_words(pieces, characters.table.kinds, marker)
    return Ragged(values, offsets), firsts


@kernel
def _split_into_words(pieces: Ragged, kinds: Array, marker: Array) -> tuple[Array, Array, Array]:
    """Each word starts with `marker`, which takes the place of a space or of itself."""
    text = pieces.values
    values, written = np.empty(len(text) * (1 + len(marker)), np.uint8), 0
    offsets, count = np.empty(len(text) + 1, np.int64), 0
    firsts = np.empty(len(pieces.offsets), np.int64)
    for piece in range(len(firsts) - 1):
        firsts[piece] = count
        at, before = pieces.offsets[piece], DROPPED
        while at < pieces.offsets[piece + 1]:
            code, size = character_at(text, at)
            kind = kinds[code]
            is_marker = kind in (MARKER, JOINING_SPACE)
            goes_on = (kind == before and kind not in (MARKER, LONE_SYMBOL)) or (
                kind == LETTER and before in (MARKER, JOINING_SPACE)
            )
            if kind != DROPPED and not goes_on:
                offsets[count], count = written, count + 1
                written = copy_span(marker, 0, len(marker), values, written)
            if kind != DROPPED and not is_marker:
                written = copy_span(text, at, at + size, values, written)
            at, before = at + size, kind
    firsts[-1], offsets[count] = count, written
    return values[:written], offsets[: count + 1], firsts


@kernel
def end_visibly(pieces: Ragged, flags: Array) -> Array:
    """For each piece, whether its last character may end one."""
    verdicts = np.empty(len(pieces.offsets) - 1, np.bool_)
    for piece in range(len(verdicts)):
        last = character_before(pieces.values, pieces.offsets[piece + 1])
        verdicts[piece] = flags[last] & MAY_END_PIECE != 0
    return verdicts


@inlined
def is_continuation(byte: int) -> bool:
    return byte & 0xC0 == 0x80


@inlined
def character_at(text: Array, at: int) -> tuple[int, int]:
    """Its code point, and its number of bytes."""
    first = signed(text[at])
    if first < 0x80:
        return first, 1
    size = 2 if first < 0xE0 else 3 if first < 0xF0 else 4
    code = first & (0x7F >> size)
    for following in range(at + 1, at + size):
        code = code << 6 | signed(text[following]) & 0x3F
    return code, size


@inlined
def character_before(text: Array, end: int) -> int:
    at = end - 1
    while is_continuation(text[at]):
        at -= 1
    return character_at(text, at)[0]


@inlined
def copy_span(source: Array, start: int, end: int, target: Array, at: int) -> int:
    """Returns where the copy ends. For a few values this is quicker than a slice."""
    for index in range(start, end):
        target[at] = source[index]
        at += 1
    return at
