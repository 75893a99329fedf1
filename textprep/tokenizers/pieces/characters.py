"""What the reference does to each character, learned when it is first seen."""

from typing import NamedTuple

import numpy as np
import regex

from textprep.arrays import Array, with_room
from textprep.jit import kernel
from textprep.tokenizers.pieces.rules import Rules
from textprep.tokenizers.pieces.utf8 import character_at

CODE_POINTS = 0x110000
ASCII_SPACES = " \t\n\r"

# A character's flags.
KNOWN = 1
STANDS_ALONE = 2  # its neighbours cannot change what the normalizer makes of it, nor it of them
MAY_END_PIECE = 4
MAY_START_PIECE = 8

# A normalized character's kind. A word is a run of letters, or a run of symbols.
LETTER, DROPPED, SYMBOL, WORD_OF_ITS_OWN, MARKER, JOINING_SPACE = range(6)
KIND_BY_WORD_COUNT = {1: LETTER, 2: DROPPED, 3: SYMBOL, 4: WORD_OF_ITS_OWN}  # in a trial of "aXXa"

# Normalizers reorder and compose marks and Hangul's letters. SentencePiece's works on graphemes.
# `regex` knows a newer Unicode than the reference, so it has all that the reference has of these.
JOINING = regex.compile(
    r"[\p{M}\p{Cn}\p{GCB=CR}\p{GCB=Extend}\p{GCB=ZWJ}\p{GCB=SpacingMark}\p{GCB=Prepend}"
    r"\p{GCB=V}\p{GCB=T}\p{GCB=Regional_Indicator}]"
)
JOINS_THE_NEXT = regex.compile(r"[\p{GCB=Prepend}\p{Cn}\r]")  # even if that is white space


class CharacterTable(NamedTuple):
    """By code point."""

    flags: Array
    kinds: Array
    spans: Array  # where its normalized form starts and ends in `forms`
    forms: Array


class Characters:
    def __init__(self, rules: Rules) -> None:
        self.rules = rules
        flags, kinds = np.zeros((2, CODE_POINTS), np.uint8)
        spans = np.zeros((CODE_POINTS, 2), np.int32)
        self.table = CharacterTable(flags, kinds, spans, np.zeros(0, np.uint8))
        self._form_bytes = 0
        self._learn(list(range(0x80)))

    def learn_from(self, text: Array) -> None:
        self._learn(_unknown_codes(text, self.table.flags).tolist())

    def _learn(self, codes: list[int]) -> None:
        forms = bytearray()
        for code in codes:
            character = chr(code)
            form = self.rules.normalized(character)
            start = self._form_bytes + len(forms)
            forms += form.encode()
            self.table.spans[code] = start, self._form_bytes + len(forms)
            self.table.flags[code] = self._flags_of(character, form)
            self.table.kinds[code] = self._kind_of(character)
        start, self._form_bytes = self._form_bytes, self._form_bytes + len(forms)
        self.table = self.table._replace(forms=with_room(self.table.forms, self._form_bytes))
        self.table.forms[start : self._form_bytes] = np.frombuffer(forms, np.uint8)

    def _flags_of(self, character: str, form: str) -> int:
        # The form counts too, since an earlier step may make a mark that a later one acts on.
        stands_alone = not JOINING.match(character) and not JOINING.match(form)
        is_space = character.isspace()
        if self.rules.splitter:
            may_end = not is_space and not JOINS_THE_NEXT.match(character)
        else:  # here white space counts, so a piece must have all of the run before its word
            may_end = stands_alone and not is_space and form[-1:].strip() != ""
        breaks_words = len(form) == 1 and self._kind_of(form) in (DROPPED, MARKER, JOINING_SPACE)
        may_start = character in ASCII_SPACES and breaks_words
        return (
            KNOWN
            | STANDS_ALONE * (stands_alone or not self.rules.normalizer)
            | MAY_END_PIECE * may_end
            | MAY_START_PIECE * may_start
        )

    def _kind_of(self, character: str) -> int:
        if character == self.rules.marker:
            return MARKER
        if self.rules.splitter:
            words = self.rules.splitter.pre_tokenize_str(f"a{character}{character}a")
            return KIND_BY_WORD_COUNT[len(words)]
        if character == " ":
            return JOINING_SPACE if self.rules.joins_spaces else MARKER
        return LETTER


def flags_of_any_tokenizer() -> Array:
    """They cut where `patterns.BEFORE_SPACE` does, which is safe where a `safe_cut` exists."""
    flags = np.zeros(CODE_POINTS, np.uint8)
    flags[ord("!") : ord("~") + 1] = MAY_END_PIECE
    flags[ord(" ")] = MAY_START_PIECE
    return flags


@kernel
def _unknown_codes(text: Array, flags: Array) -> Array:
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
