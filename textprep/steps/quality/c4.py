"""C4's rules: Raffel et al. 2020, "Exploring the Limits of Transfer Learning", section 2.2.

datatrove drops a page at its first line with "lorem ipsum" or a brace. Here such lines are counted
and the edit goes on, as it does there with those rules off. So no threshold changes the edit.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from textprep.arrays import Array
from textprep.jit import inlined, kernel, load_word
from textprep.steps.quality.characters import (
    DIGIT,
    IN_WORD,
    SPACE,
    TERMINAL,
    character_at,
    character_traits,
    ends_with,
    item,
    run_end,
    starts_with,
    stripped,
)
from textprep.steps.quality.columns import PADDING, counters, padded
from textprep.steps.quality.eights import before_first, copy_bytes, equal_to, not_ascii
from textprep.steps.quality.lines import DOT, LF, ends_in_three_dots, line_end, next_byte
from textprep.steps.quality.phrases import Phrases, flags_in, phrases_of
from textprep.steps.steps import Result, Texts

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


class LineRules(NamedTuple):
    max_word_length: int
    remove_citations: bool
    terminal_punctuation: bool
    min_line_words: int
    remove_javascript: bool
    remove_policies: bool


@cache
def _phrases() -> Phrases:
    flags = {"lorem ipsum": LOREM_IPSUM, "javascript": JAVASCRIPT}
    return phrases_of(flags | dict.fromkeys(POLICIES, POLICY))


def measure(texts: Texts, **parameters: bool) -> Result:
    text, offsets = padded(texts)
    edited = np.empty(offsets[-1] + len(offsets) + PADDING, np.uint8)  # last lines gain a newline
    counts = counters(texts, "start", "end", "lorem_ipsum_lines", "brace_lines", "sentences")
    _edit(text, offsets, character_traits(), _phrases(), LineRules(**parameters), edited, counts)
    spans = zip(counts["start"].tolist(), counts["end"].tolist(), strict=True)
    return Result(
        Texts([edited[start:end].tobytes() for start, end in spans]),
        {name: counts[name] for name in ("lorem_ipsum_lines", "brace_lines", "sentences")},
    )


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
        own, at, end = counts[document], offsets[document], offsets[document + 1]
        first = size
        while at < end:
            stop, following = line_end(text, at, end, traits)
            start, stop = stripped(text, at, stop, traits)
            at = following
            if not _has_fitting_words(text, start, stop, traits, rules):
                continue
            written = _copy(text, start, stop, traits, rules.remove_citations, edited, size)
            if rules.terminal_punctuation and not _is_terminated(edited, size, written):
                continue

            found = flags_in(edited, size, written, phrases)
            own["lorem_ipsum_lines"] += found & LOREM_IPSUM != 0
            if rules.remove_javascript and found & JAVASCRIPT:
                continue
            own["brace_lines"] += next_byte(edited, size, written, BRACE) < written
            if rules.remove_policies and found & POLICY:
                continue
            own["sentences"] += _sentences(edited, size, written, traits)
            edited[written] = LF
            size = written + 1
        own["start"], own["end"] = stripped(edited, first, size, traits)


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
def _is_at(text: Array, at: int, end: int, mark: Array) -> bool:
    matched = 0
    while matched < min(len(mark), end - at) and text[at + matched] == mark[matched]:
        matched += 1
    return matched == len(mark)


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
def _is_terminated(text: Array, start: int, end: int) -> bool:
    if start == end or ends_in_three_dots(text, start, end):
        return False
    return item(text, end - 1) in LINE_ENDINGS


@inlined
def _ends_sentence(text: Array, start: int, dot: int, end: int, traits: Array) -> bool:
    """A dot does, unless it is beside another or inside a word, as in 3.14."""
    if (dot > start and text[dot - 1] == DOT) or (dot + 1 < end and text[dot + 1] == DOT):
        return False
    follows_word = ends_with(text, start, dot, IN_WORD, traits)
    return not (follows_word and starts_with(text, dot + 1, end, IN_WORD, traits))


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
