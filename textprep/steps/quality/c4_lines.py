"""C4's rules: Raffel et al. 2020, "Exploring the Limits of Transfer Learning", section 2.2.

datatrove drops a page at its first line with "lorem ipsum" or a brace. Here such lines are counted
and the edit goes on, as it does there with those rules off. So no threshold changes the edit.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from textprep.arrays import Array, Ragged
from textprep.jit import inlined, kernel, load_word
from textprep.steps.quality.swar import LOWER_CASE, before_first, copy_bytes, equal_to, not_ascii
from textprep.steps.quality.text import (
    DIGIT,
    DOT,
    IN_WORD,
    LF,
    PADDING,
    SPACE,
    TERMINAL,
    PaddedTexts,
    character_at,
    ends_in_three_dots,
    ends_with,
    item,
    line_end,
    next_byte,
    run_end,
    starts_with,
    strip,
)

LOREM_IPSUM, JAVASCRIPT, POLICY = 1, 2, 4
POLICIES = (
    *("terms of use", "privacy policy", "cookie policy"),
    *("uses cookies", "use of cookies", "use cookies"),
)
LINE_ENDINGS = tuple(b".?!\"'")
OPEN, CLOSE, BRACE, EXCLAMATION, QUESTION = b"[]{!?"
EDIT, CITATION_NEEDED = (
    np.frombuffer(mark, np.uint8) for mark in (b"[edit]", b"[citation needed]")
)
# The only other character whose lower case is ASCII. (That of İ ends in a combining dot.)
KELVIN_SIGN = "\u212a"
CAPITAL_A, CAPITAL_Z = b"AZ"
KEYS = 1 << 14


class LineRules(NamedTuple):
    max_word_length: int
    remove_citations: bool
    terminal_punctuation: bool
    min_line_words: int
    remove_javascript: bool
    remove_policies: bool


class Phrases(NamedTuple):
    """To look for several at once, as `phrase in line.lower()` would."""

    spellings: Ragged
    flags: Array  # of each spelling
    may_start: Array  # by the key of four bytes, whether a spelling may start with them


def edit_lines(texts: PaddedTexts, **parameters: bool) -> tuple[list[bytes], dict[str, Array]]:
    """The texts without the lines that the rules remove, and their measures."""
    text, offsets = texts.text, texts.offsets
    edited = np.empty(offsets[-1] + len(offsets) + PADDING, np.uint8)  # last lines gain a newline
    counts = texts.counters("start", "end", "lorem_ipsum_lines", "brace_lines", "sentences")
    _edit(text, offsets, texts.traits, _phrases(), LineRules(**parameters), edited, counts)
    spans = zip(counts["start"].tolist(), counts["end"].tolist(), strict=True)
    measures = {name: counts[name] for name in ("lorem_ipsum_lines", "brace_lines", "sentences")}
    return [edited[start:end].tobytes() for start, end in spans], measures


@kernel
def _edit(
    text: Array,
    offsets: Array,
    traits: Array,
    phrases: Phrases,
    rules: LineRules,
    edited: Array,
    counts: Array,
) -> None:
    """A line is written at `edited[size:]`, and kept by moving `size` past it."""
    size = 0
    for document in range(len(counts)):
        count, at, end = counts[document], offsets[document], offsets[document + 1]
        first = size
        while at < end:
            stop, following = line_end(text, at, end, traits)
            start, stop = strip(text, at, stop, traits)
            at = following
            if not _has_fitting_words(text, start, stop, traits, rules):
                continue
            written = _copy(text, start, stop, traits, rules.remove_citations, edited, size)
            if rules.terminal_punctuation and not _is_terminated(edited, size, written):
                continue

            found = _find_phrases(edited, size, written, phrases)
            count["lorem_ipsum_lines"] += found & LOREM_IPSUM != 0
            if rules.remove_javascript and found & JAVASCRIPT:
                continue
            count["brace_lines"] += next_byte(edited, size, written, BRACE) < written
            if rules.remove_policies and found & POLICY:
                continue
            count["sentences"] += _sentences(edited, size, written, traits)
            edited[written] = LF
            size = written + 1
        count["start"], count["end"] = strip(edited, first, size, traits)


@inlined
def _has_fitting_words(text: Array, at: int, end: int, traits: Array, rules: LineRules) -> bool:
    """Enough of them, and none too long. Here words are what `str.split` gives."""
    words = word_length = 0
    while at < end:
        if words >= rules.min_line_words and word_length + end - at <= rules.max_word_length:
            return True
        code, at = character_at(text, at)
        word_length = 0 if item(traits, code) & SPACE else word_length + 1
        words += word_length == 1
        if word_length > rules.max_word_length:
            return False
    return words >= rules.min_line_words


@inlined
def _copy(
    text: Array, at: int, end: int, traits: Array, remove_citations: bool, edited: Array, size: int
) -> int:
    searched = at if remove_citations else end
    while searched < end:
        bracket = next_byte(text, searched, end, OPEN)
        following = _citation_end(text, bracket, end, traits)
        if following > bracket:
            size, at = copy_bytes(text, at, bracket, edited, size), following
        searched = max(following, bracket + 1)
    return copy_bytes(text, at, end, edited, size)


@inlined
def _citation_end(text: Array, at: int, end: int, traits: Array) -> int:
    """After the mark that the bracket at `at` opens; `at` itself if there is none."""
    if _is_at(text, at, end, EDIT):
        return at + len(EDIT)
    if _is_at(text, at, end, CITATION_NEEDED):
        return at + len(CITATION_NEEDED)
    digits_end = run_end(text, at + 1, end, DIGIT, traits)
    return digits_end + 1 if digits_end < end and text[digits_end] == CLOSE else at


@inlined
def _is_at(text: Array, at: int, end: int, mark: Array) -> bool:
    matched = 0
    while matched < min(len(mark), end - at) and text[at + matched] == mark[matched]:
        matched += 1
    return matched == len(mark)


@inlined
def _is_terminated(text: Array, start: int, end: int) -> bool:
    if start == end or ends_in_three_dots(text, start, end):
        return False
    return item(text, end - 1) in LINE_ENDINGS


@inlined
def _sentences(text: Array, start: int, end: int, traits: Array) -> int:
    """One, and one more wherever a word follows the end of a sentence."""
    sentences, has_ended, at = 1, False, start
    while at < end:
        if not has_ended:  # skip to what may be terminal
            eight = load_word(text, at)
            marks = equal_to(eight, DOT) | equal_to(eight, EXCLAMATION) | equal_to(eight, QUESTION)
            suspects = marks | not_ascii(eight)
            if not suspects:
                at += 8
                continue
            at += before_first(suspects)
            if at >= end:
                break
        code, following = character_at(text, at)
        if item(traits, code) & TERMINAL:
            has_ended |= code != DOT or _ends_sentence(text, start, at, end, traits)
        elif has_ended and item(traits, code) & IN_WORD:
            sentences, has_ended = sentences + 1, False
        at = following
    return sentences


@inlined
def _ends_sentence(text: Array, start: int, dot: int, end: int, traits: Array) -> bool:
    """A dot does, unless it is beside another or inside a word, as in 3.14."""
    if (dot > start and text[dot - 1] == DOT) or (dot + 1 < end and text[dot + 1] == DOT):
        return False
    follows_word = ends_with(text, start, dot, IN_WORD, traits)
    return not (follows_word and starts_with(text, dot + 1, end, IN_WORD, traits))


# Phrases


@cache
def _phrases() -> Phrases:
    """A phrase is four or more characters of lower-case ASCII, with at most one k and no last i."""
    flags = {"lorem ipsum": LOREM_IPSUM, "javascript": JAVASCRIPT} | dict.fromkeys(POLICIES, POLICY)
    spellings = {
        spelling.encode(): flag
        for phrase, flag in flags.items()
        for spelling in (phrase, phrase.replace("k", KELVIN_SIGN))
    }
    may_start = np.zeros(KEYS, np.uint8)
    for spelling in spellings:
        may_start[_key(int.from_bytes(spelling[:4], "little"))] = 1
    return Phrases(Ragged.of_bytes(list(spellings)), np.array([*spellings.values()]), may_start)


@inlined
def _find_phrases(text: Array, start: int, end: int, phrases: Phrases) -> int:
    flags = 0
    for at in range(start, end):
        if item(phrases.may_start, _key(load_word(text, at))):
            for number in range(len(phrases.flags)):
                if _is_spelled_at(text, at, end, phrases.spellings, number):
                    flags |= phrases.flags[number]
    return flags


@inlined
def _key(eight: int) -> int:
    """A hash of the first four bytes, which is the same for either case."""
    return ((eight | LOWER_CASE) & 0xFFFFFFFF) * 0x4F6CDD1D >> 24 & KEYS - 1


@inlined
def _is_spelled_at(text: Array, at: int, end: int, spellings: Ragged, number: int) -> bool:
    for place in range(spellings.offsets[number], spellings.offsets[number + 1]):
        byte = item(text, at)
        lower = byte | 0x20 if CAPITAL_A <= byte <= CAPITAL_Z else byte
        if at == end or lower != spellings.values[place]:
            return False
        at += 1
    return True
