"""What Python says of each character, as a table for kernels that read valid UTF-8."""

import sys
import unicodedata
from functools import cache

import numpy as np

from textprep.arrays import Array
from textprep.jit import inlined, signed
from textprep.steps.quality.eights import continuations, first_bytes, how_many

# A character's traits are bits.
SPACE = 1  # `str.isspace`
LINE_BREAK = 2  # `str.splitlines` cuts here
LETTER = 4  # `str.isalpha`
DIGIT = 8  # `str.isdecimal`
IN_WORD = 16  # a letter, a combining mark, a number or `_`
TERMINAL = 32  # it ends a sentence
NOT_PUNCTUATION = 64

# The two sets that FineWeb was made with, as code points. The first is close to Unicode's
# Sentence_Terminal, but must not grow with it.
TERMINALS = """
    21 2E 3F 589 61D-61F 6D4 700-702 7F9 837 839 83D-83E 964-965 104A-104B 1362 1367-1368 166E
    1735-1736 17D4-17D6 17D9-17DA 1803 1809 1944-1945 1AA8-1AAB 1B5A-1B5B 1B5E-1B5F 1B7D-1B7E
    1C3B-1C3C 1C7E-1C7F 203C-203D 2047-2049 2E2E 2E3C 2E53-2E54 3002 A4FF A60E-A60F A6F3 A6F7
    A876-A877 A8CE-A8CF A92F A9C8-A9C9 AA5D-AA5F AAF0-AAF1 ABEB FE52 FE56-FE57 FF01 FF0E FF1F FF61
    10A56-10A57 10F55-10F59 10F86-10F89 11047-11048 110BE-110C1 11141-11143 111C5-111C6 111CD
    111DE-111DF 11238-11239 1123B-1123C 112A9 1144B-1144C 115C2-115C3 115C9-115D7 11641-11642
    1173C-1173E 11944 11946 11A42-11A43 11A9B-11A9C 11C41-11C42 11EF7-11EF8 11F43-11F44
    16A6E-16A6F 16AF5 16B37-16B38 16B44 16E98 1BC9F 1DA88
"""
OTHER_PUNCTUATION = """
    0-8 B-1F 22-2D 2F 3A-3E 40 5B-60 7B-9F AB B4 BB 2013-2014 2019 201C-201E 2026 2236 2501 25BA
    3001 3008-300D 3010-3011 FF05 FF08-FF09 FF0C FF11 FF1A-FF1B FF5E
"""


@cache
def character_traits() -> Array:
    """The traits of every code point."""
    codes = np.arange(sys.maxunicode + 1, dtype="<u4")
    everything = codes.tobytes().decode("utf-32-le", "surrogatepass")
    of_category = {"L": LETTER | IN_WORD, "M": IN_WORD, "N": IN_WORD}
    traits = bytearray([NOT_PUNCTUATION]) * len(everything)
    for character in filter(str.isprintable, everything):
        traits[ord(character)] |= of_category.get(unicodedata.category(character)[0], 0)
        traits[ord(character)] |= DIGIT if character.isdecimal() else 0
    for character in filter(str.isspace, everything):
        traits[ord(character)] |= SPACE if character.splitlines()[0] else SPACE | LINE_BREAK
    traits[ord("_")] |= IN_WORD
    for code in _listed(TERMINALS):
        traits[code] |= TERMINAL
    for code in _listed(TERMINALS + OTHER_PUNCTUATION):
        traits[code] &= ~NOT_PUNCTUATION
    return np.frombuffer(traits, np.uint8)


def _listed(ranges: str) -> list[int]:
    ends = [[int(code, 16) for code in one.split("-")] for one in ranges.split()]
    return [code for pair in ends for code in range(pair[0], pair[-1] + 1)]


@inlined
def item(array: Array, at: int) -> int:
    """An unsigned index spares the test for a negative one."""
    return signed(array[np.uint64(at)])


@inlined
def character_at(text: Array, at: int) -> tuple[int, int]:
    """Its code point, and where the next one starts."""
    code = item(text, at)
    if code < 0x80:
        return code, at + 1
    width = 2 + (code >= 0xE0) + (code >= 0xF0)
    code &= 0x7F >> width
    for following in range(at + 1, at + width):
        code = code << 6 | item(text, following) & 0x3F
    return code, at + width


@inlined
def character_before(text: Array, end: int) -> tuple[int, int]:
    """Its code point, and where it starts."""
    start = end - 1
    while item(text, start) & 0xC0 == 0x80:
        start -= 1
    return character_at(text, start)[0], start


@inlined
def starts_with(text: Array, start: int, end: int, trait: int, traits: Array) -> bool:
    return start < end and item(traits, character_at(text, start)[0]) & trait != 0


@inlined
def ends_with(text: Array, start: int, end: int, trait: int, traits: Array) -> bool:
    return start < end and item(traits, character_before(text, end)[0]) & trait != 0


@inlined
def run_end(text: Array, at: int, end: int, trait: int, traits: Array) -> int:
    """Where the characters from `at` on stop having this trait."""
    while at < end:
        code, following = character_at(text, at)
        if not item(traits, code) & trait:
            break
        at = following
    return at


@inlined
def stripped(text: Array, start: int, end: int, traits: Array) -> tuple[int, int]:
    """As `str.strip`."""
    start = run_end(text, start, end, SPACE, traits)
    while ends_with(text, start, end, SPACE, traits):
        end = character_before(text, end)[1]
    return start, end


@inlined
def length(text: Array, start: int, end: int) -> int:
    """In code points, as `len` of a `str`."""
    count = end - start
    for at in range(start, end, 8):
        count -= how_many(continuations(first_bytes(text, at, min(end - at, 8))))
    return count
