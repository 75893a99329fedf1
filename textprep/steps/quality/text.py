"""A batch of texts as the kernels read it: its characters, lines and words.

Every text is valid UTF-8, and the array that holds it is padded, so a kernel may load eight bytes
anywhere.
"""

import sys
import unicodedata
from functools import cache
from typing import NamedTuple

import numpy as np

from textprep.arrays import Array, Ragged, offsets_of
from textprep.errors import DataError
from textprep.jit import inlined, kernel, load_word, signed, store_word
from textprep.steps.quality.swar import (
    before_first,
    below,
    continuations,
    copy_bytes,
    count_flags,
    equal_to,
    first_bytes,
    not_ascii_letters,
)

PADDING = 32  # kernels load eight bytes at a time, and may look past the last text
MOST_BYTES = 4_000_000_000  # so that a place in a batch takes 32 bits
CR, LF, BLANK, DOT, DASH = b"\r\n .-"
APOSTROPHE, CURLY_APOSTROPHE = map(ord, "'’")

# A character's traits are bits.
SPACE = 1  # `str.isspace`
LINE_BREAK = 2  # `str.splitlines` cuts here
LETTER = 4  # `str.isalpha`
DIGIT = 8  # `str.isdecimal`
IN_WORD = 16  # a letter, a combining mark, a number or `_`
TERMINAL = 32  # it ends a sentence
NOT_PUNCTUATION = 64
JOINS = 128  # a word goes on across a single one
OF_A_LETTER = LETTER | IN_WORD | NOT_PUNCTUATION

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
# For other languages than English, whose limits assume a splitter that knows their spelling.
OTHER_TRAITS = {
    IN_WORD: "AD F0B 200C-200D",  # the soft hyphen, Tibetan's syllable mark, zero-width joiners
    JOINS: "2D B7 5F3-5F4 2010-2011 2018",  # hyphens, and marks within words such as o‘zbek
    LETTER: "6FD-6FE",  # two words of Sindhi, which are symbols to Unicode
    # Ethiopic's mark between words, the zero-width space, and the marks of a text's direction.
    SPACE: "1361 200B 200E-200F 202A-202E 2066-2069",
}


class Words(NamedTuple):
    """A batch's words. Word `i` is `text[bounds[i]:bounds[i + 1]]`."""

    text: Array  # the words with nothing between them, and padding after the last
    bounds: Array
    traits: Array  # of each word: those that any of its characters has
    firsts: Array  # the number of each document's first word, and then of all words


class PaddedTexts:
    """The texts in one array, with tidy line ends. Rule sets that see the same texts share it."""

    def __init__(
        self, texts: list[bytes], is_english: bool = True, spaced: list[bytes] | None = None
    ) -> None:
        """`spaced` has the same texts with spaces between their words, if they lack those."""
        self.offsets = offsets_of(list(map(len, texts)))
        if self.offsets[-1] > MOST_BYTES:
            raise DataError("--quality cannot measure a document of 4 GB. Split it.")
        self.text = np.frombuffer(bytearray().join([*texts, bytes(PADDING)]), np.uint8)
        self.traits = character_traits() if is_english else _traits_beyond_english()
        _tidy_line_ends(self.text, self.offsets, self.traits)
        self._words = PaddedTexts(spaced, is_english).words if spaced else None

    @property
    def words(self) -> Words:
        # Not a `cached_property`: in Python 3.11 it has one lock for all threads.
        if self._words is None:
            size = self.offsets[-1]
            # There is room for a word in every byte. What is never written takes no memory.
            self._words = Words(
                text=np.empty(size + PADDING, np.uint8),
                bounds=np.empty(size + 1, np.uint32),
                traits=np.empty(size, np.uint8),
                firsts=np.empty(len(self.offsets), np.int64),
            )
            _split_words(self.text, self.offsets, self.traits, self._words)
        return self._words

    def tidied(self) -> list[bytes]:
        return Ragged(self.text[: self.offsets[-1]], self.offsets).to_bytes()

    def counters(self, *names: str) -> Array:
        """A record of zeros for each text, in which a kernel counts by name."""
        return np.zeros(len(self.offsets) - 1, [(name, np.int64) for name in names])


# Characters


@cache
def character_traits() -> Array:
    """The traits of every code point, as Python has them."""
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
    for code in b".,:/":
        traits[code] |= JOINS
    for code in _parse_ranges(TERMINALS):
        traits[code] |= TERMINAL
    for code in _parse_ranges(TERMINALS + OTHER_PUNCTUATION):
        traits[code] &= ~NOT_PUNCTUATION
    return np.frombuffer(traits, np.uint8)


@cache
def _traits_beyond_english() -> Array:
    traits = character_traits().copy()
    for trait, ranges in OTHER_TRAITS.items():
        traits[_parse_ranges(ranges)] |= trait
    return traits


def _parse_ranges(ranges: str) -> list[int]:
    ends = [[int(code, 16) for code in span.split("-")] for span in ranges.split()]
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
def strip(text: Array, start: int, end: int, traits: Array) -> tuple[int, int]:
    """As `str.strip`."""
    start = run_end(text, start, end, SPACE, traits)
    while ends_with(text, start, end, SPACE, traits):
        end = character_before(text, end)[1]
    return start, end


@inlined
def count_characters(text: Array, start: int, end: int) -> int:
    """In code points, as `len` of a `str`."""
    count = end - start
    for at in range(start, end, 8):
        count -= count_flags(continuations(first_bytes(text, at, min(end - at, 8))))
    return count


# Lines. The rule sets differ in what a line is, since datatrove's do


@kernel
def _tidy_line_ends(text: Array, offsets: Array, traits: Array) -> None:
    """In place, every line loses the whitespace at its end, and CRLF and CR become LF.

    How a file was saved then decides no verdict.
    """
    at = size = 0
    for document in range(1, len(offsets)):
        end = offsets[document]
        while at < end:
            stop = last = _next_cr_or_lf(text, at, end)
            while ends_with(text, at, last, SPACE, traits):
                last = character_before(text, last)[1]
            if size < at:
                _move_down(text, at, last, size)
            size, at = size + last - at, stop
            while at < end and item(text, at) == CR:
                at += 1
            # CRs before an LF are part of it. Otherwise each ends a line.
            has_lf = at < end and item(text, at) == LF
            for _ in range(1 if has_lf else at - stop):
                text[size] = LF
                size += 1
            at += has_lf
        offsets[document] = size


@inlined
def _next_cr_or_lf(text: Array, at: int, end: int) -> int:
    while at < end:
        eight = load_word(text, at)
        found = equal_to(eight, LF) | equal_to(eight, CR)
        if found:
            return min(at + before_first(found), end)
        at += 8
    return end


@inlined
def _move_down(text: Array, at: int, end: int, target: int) -> None:
    """Unlike `copy_bytes`, it spoils nothing that is yet to be read."""
    while end - at >= 8:
        store_word(text, target, load_word(text, at))
        at, target = at + 8, target + 8
    for rest in range(end - at):
        text[target + rest] = text[at + rest]


@inlined
def next_byte(text: Array, at: int, end: int, byte: int) -> int:
    """Its place, or else `end`."""
    while at < end:
        found = equal_to(load_word(text, at), byte)
        if found:
            return min(at + before_first(found), end)
        at += 8
    return end


@inlined
def line_end(text: Array, at: int, end: int, traits: Array) -> tuple[int, int]:
    """Where a line of `str.splitlines` ends, and where the next one starts."""
    while at < end:
        eight = load_word(text, at)
        # Every line break is a control character, or starts with one of these two bytes.
        suspects = below(eight, 0x20) | equal_to(eight, 0xC2) | equal_to(eight, 0xE2)
        if not suspects:
            at += 8
            continue
        at += before_first(suspects)
        if at >= end:
            break
        code, following = character_at(text, at)
        if item(traits, code) & LINE_BREAK:
            is_pair = code == CR and following < end and item(text, following) == LF
            return at, following + is_pair
        at = following
    return end, end


@inlined
def ends_in_three_dots(text: Array, start: int, end: int) -> bool:
    return end - start >= 3 and text[end - 1] == text[end - 2] == text[end - 3] == DOT


# Words


@kernel
def _split_words(text: Array, offsets: Array, traits: Array, words: Words) -> None:
    """Words are close to spaCy's English tokens. Whitespace belongs to none.

    A word is the first of these that fits:

    - an apostrophe with the letters after it;
    - a run of `IN_WORD` characters, which goes on across a single one that `JOINS`;
    - a run of `.`, or of `-`;
    - any other character.
    """
    count = size = 0
    words.bounds[0] = words.firsts[0] = 0
    for document in range(len(offsets) - 1):
        at, end = offsets[document], offsets[document + 1]
        while at < end:
            stop, found = _word(text, at, end, traits)
            if not found & SPACE:
                size = copy_bytes(text, at, stop, words.text, size)
                words.traits[np.uint64(count)] = found
                count += 1
                words.bounds[np.uint64(count)] = size
            at = stop + (item(text, stop) == BLANK)
        words.firsts[document + 1] = count


@inlined
def _word(text: Array, start: int, end: int, traits: Array) -> tuple[int, int]:
    """Where the word or the whitespace at `start` ends, and its traits."""
    letters = min(before_first(not_ascii_letters(load_word(text, start))), end - start)
    if letters:  # most words are a few of them, with a blank after
        if item(text, start + letters) == BLANK:
            return start + letters, OF_A_LETTER
        at, found = _joined_run(text, start + letters, end, traits)
        return at, found | OF_A_LETTER

    code, at = character_at(text, start)
    found = item(traits, code)
    if found & SPACE:
        return run_end(text, at, end, SPACE, traits), found
    if found & IN_WORD:
        return _joined_run(text, start, end, traits)
    if code in (APOSTROPHE, CURLY_APOSTROPHE) and starts_with(text, at, end, LETTER, traits):
        return run_end(text, at, end, LETTER, traits), found | OF_A_LETTER
    while code in (DOT, DASH) and at < end and item(text, at) == code:
        at += 1
    return at, found


@inlined
def _joined_run(text: Array, at: int, end: int, traits: Array) -> tuple[int, int]:
    """Where a run of `IN_WORD` characters ends, and their traits."""
    found = 0
    while at < end:
        code, following = character_at(text, at)
        if not item(traits, code) & IN_WORD:
            joins = item(traits, code) & JOINS
            if not (joins and starts_with(text, following, end, IN_WORD, traits)):
                break
        found |= item(traits, code)
        at = following
    return at, found
