"""Looks for several phrases at once, as `phrase in line.lower()` would."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from textprep.arrays import Array, Ragged
from textprep.jit import inlined, load_word, uncompiled
from textprep.steps.quality.characters import item
from textprep.steps.quality.eights import LOWER_CASE

# The only other character whose lower case is ASCII. (That of İ ends in a combining dot.)
KELVIN_SIGN = "\u212a"
CAPITAL_A, CAPITAL_Z = b"AZ"
KEYS = 1 << 14


class Phrases(NamedTuple):
    spellings: Ragged
    flags: Array  # of each spelling
    may_start: Array  # by the key of four bytes, whether a spelling may start with them


@inlined
def _key(eight: int) -> int:
    """A hash of the first four bytes, which is the same for either case."""
    return ((eight | LOWER_CASE) & 0xFFFFFFFF) * 0x4F6CDD1D >> 24 & KEYS - 1


def phrases_of(flags: Mapping[str, int]) -> Phrases:
    """A phrase is four or more characters of lower-case ASCII, with at most one k and no last i."""
    spellings = {
        spelling.encode(): flag
        for phrase, flag in flags.items()
        for spelling in (phrase, phrase.replace("k", KELVIN_SIGN))
    }
    may_start = np.zeros(KEYS, np.uint8)
    for spelling in spellings:
        may_start[uncompiled(_key)(int.from_bytes(spelling[:4], "little"))] = 1
    return Phrases(Ragged.of_bytes(list(spellings)), np.array([*spellings.values()]), may_start)


@inlined
def _is_at(text: Array, at: int, end: int, spellings: Ragged, number: int) -> bool:
    for place in range(spellings.offsets[number], spellings.offsets[number + 1]):
        byte = item(text, at)
        lower = byte | 0x20 if CAPITAL_A <= byte <= CAPITAL_Z else byte
        if at == end or lower != spellings.values[place]:
            return False
        at += 1
    return True


@inlined
def flags_in(text: Array, start: int, end: int, phrases: Phrases) -> int:
    flags = 0
    for at in range(start, end):
        if item(phrases.may_start, _key(load_word(text, at))):
            for number in range(len(phrases.flags)):
                if _is_at(text, at, end, phrases.spellings, number):
                    flags |= phrases.flags[number]
    return flags
