"""Measures texts for the rule sets of `--quality`. Their thresholds are in `config/`.

Each counts exactly as datatrove does, given the words and the tidy line ends of `text.py`.
"""

from functools import cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from textprep.arrays import Array, offsets_of
from textprep.jit import inlined, kernel
from textprep.steps.quality import c4_lines, refinedweb_lines
from textprep.steps.quality.languages import ENGLISH
from textprep.steps.quality.repeats import (
    REPEATED,
    TOP,
    Spans,
    allocate_lines,
    count_ngram_characters,
    count_repeats,
)
from textprep.steps.quality.swar import first_bytes
from textprep.steps.quality.text import (
    DASH,
    DOT,
    LETTER,
    LF,
    NOT_PUNCTUATION,
    PADDING,
    SPACE,
    TERMINAL,
    PaddedTexts,
    Words,
    character_at,
    character_before,
    count_characters,
    ends_in_three_dots,
    ends_with,
    item,
    line_end,
    next_byte,
    run_end,
    strip,
)

Measures: TypeAlias = dict[str, Array]  # columns with a value for each text

STOP_KEY_BITS = 12
HASH, BULLET, ELLIPSIS = map(ord, "#•…")


class StopWords(NamedTuple):
    """Word `i` is `text[bounds[i]:bounds[i + 1]]`. The text is padded."""

    text: Array
    bounds: Array
    by_key: Array  # a bit for each of the words that have this key. There are fewer than 64


def measure(
    rule_set: str,
    texts: PaddedTexts,
    stop_words: tuple[str, ...] = ENGLISH.stop_words,
    **parameters: Any,
) -> tuple[list[bytes] | None, Measures]:
    """The edited texts, if the rule set edits, and the measures."""
    match rule_set:
        case "c4":
            return c4_lines.edit_lines(texts, **parameters)
        case "refinedweb":
            return refinedweb_lines.edit_lines(texts.tidied(), **parameters)
        case "gopher":
            return None, _measure_gopher(texts, _index_stop_words(stop_words))
        case "gopher-repetition":
            return None, _measure_repetition(texts)
    return None, _measure_fineweb(texts, **parameters)


def middle_letters(texts: PaddedTexts) -> Array:
    """The code point of the last letter that starts in the first half of each text, or 0."""
    return _middle_letters(texts.text, texts.offsets, texts.traits)


@kernel
def _middle_letters(text: Array, offsets: Array, traits: Array) -> Array:
    codes = np.zeros(len(offsets) - 1, np.uint32)
    for document in range(len(codes)):
        start, at = offsets[document], (offsets[document] + offsets[document + 1]) // 2
        while at > start and not codes[document]:
            code, at = character_before(text, at)
            codes[document] = code if traits[code] & LETTER else 0
    return codes


def _ratio(part: Array, whole: Array) -> Array:
    """The float that Python's `/` gives. With nothing to divide by it is NaN, which passes."""
    quotients: Array = np.divide(part, whole, out=np.full(len(part), np.nan), where=whole > 0)
    return quotients


# Gopher's quality rules: Rae et al. 2021, "Scaling Language Models", appendix A.1.1


def _measure_gopher(texts: PaddedTexts, stop_words: StopWords) -> Measures:
    words = texts.words
    all_words = np.diff(words.firsts)
    of_words = texts.counters("symbols", "length", "hashes", "ellipses", "alphabetic")
    _count_words(words, of_words)
    of_stop_words = texts.counters("distinct", "all")
    _count_stop_words(words, stop_words, of_stop_words)
    of_lines = texts.counters("all", "bullets", "ellipses")
    _count_lines(texts.text, texts.offsets, texts.traits, of_lines)
    real_words = all_words - of_words["symbols"]
    return {
        "words": real_words,
        "word_length": _ratio(of_words["length"], real_words),
        "hashes": _ratio(of_words["hashes"], all_words),
        "ellipses": _ratio(of_words["ellipses"], all_words),
        "bullet_lines": _ratio(of_lines["bullets"], of_lines["all"]),
        "ellipsis_lines": _ratio(of_lines["ellipses"], of_lines["all"]),
        "alphabetic_words": _ratio(of_words["alphabetic"], all_words),
        "stop_words": of_stop_words["distinct"],
        "stop_word_share": _ratio(of_stop_words["all"], real_words),
    }


@kernel
def _count_words(words: Words, counts: Array) -> None:
    """A symbol is a word of punctuation alone, and `length` is that of all other words."""
    text, bounds, traits, firsts = words
    for document in range(len(counts)):
        count, first, last = counts[document], firsts[document], firsts[document + 1]
        count["length"] = count_characters(text, item(bounds, first), item(bounds, last))
        alphabetic = 0
        for word in range(first, last):
            start, end = item(bounds, word), item(bounds, word + 1)
            alphabetic += item(traits, word) & LETTER != 0
            if not item(traits, word) & NOT_PUNCTUATION:
                code, following = character_at(text, start)
                count["symbols"] += 1
                count["length"] -= 1 if following == end else count_characters(text, start, end)
                count["hashes"] += code == HASH
                count["ellipses"] += (end - start) // 3 if code == DOT else code == ELLIPSIS
        count["alphabetic"] = alphabetic


@cache
def _index_stop_words(stop_words: tuple[str, ...]) -> StopWords:
    words = [word.encode() for word in stop_words]
    by_key = np.zeros(1 << STOP_KEY_BITS, np.int64)
    for number, word in enumerate(words):
        opening = int.from_bytes(word[:7], "little")
        by_key[_stop_key(opening, len(word))] |= 1 << number
    text = np.frombuffer(bytearray().join([*words, bytes(PADDING)]), np.uint8)
    return StopWords(text, offsets_of(list(map(len, words))), by_key)


@inlined
def _stop_key(opening: int, size: int) -> int:
    """A hash of a word's first seven bytes and its size, in which nothing overflows."""
    folded = (opening ^ opening >> 28) + size & 0xFFFFFFFF
    return folded * 0x4F6CDD1D >> 24 & (1 << STOP_KEY_BITS) - 1


@kernel
def _count_stop_words(words: Words, stop_words: StopWords, counts: Array) -> None:
    for document in range(len(counts)):
        count, seen = counts[document], 0
        for word in range(words.firsts[document], words.firsts[document + 1]):
            start = item(words.bounds, word)
            size = item(words.bounds, word + 1) - start
            key = _stop_key(first_bytes(words.text, start, min(size, 7)), size)
            suspects = item(stop_words.by_key, key)
            while suspects:
                number = trailing_zeros(suspects)
                suspects &= suspects - 1
                if _is_stop_word(words.text, start, size, stop_words, number):
                    count["all"] += 1
                    count["distinct"] += not seen >> number & 1
                    seen |= 1 << number


@inlined
def _is_stop_word(text: Array, start: int, size: int, stop_words: StopWords, number: int) -> bool:
    other = item(stop_words.bounds, number)
    if item(stop_words.bounds, number + 1) - other != size:
        return False
    for at in range(0, size, 8):
        count = min(size - at, 8)
        if first_bytes(text, start + at, count) != first_bytes(stop_words.text, other + at, count):
            return False
    return True


@kernel
def _count_lines(text: Array, offsets: Array, traits: Array, counts: Array) -> None:
    for document in range(len(counts)):
        count, at, end = counts[document], offsets[document], offsets[document + 1]
        while at < end:
            stop, following = line_end(text, at, end, traits)
            start, stop = strip(text, at, stop, traits)
            count["all"] += 1
            if start < stop:
                first, last = character_at(text, start)[0], character_before(text, stop)[0]
                count["bullets"] += first in (BULLET, DASH)
                count["ellipses"] += last == ELLIPSIS or ends_in_three_dots(text, start, stop)
            at = following


# Gopher's repetition rules: the same paper, table A1


def _measure_repetition(texts: PaddedTexts) -> Measures:
    characters, measures = _measure_repeated_lines(texts)
    in_ngrams = count_ngram_characters(texts.words)
    measures |= {f"top_{n}grams": _ratio(in_ngrams[n], characters) for n in TOP}
    measures |= {f"repeated_{n}grams": _ratio(in_ngrams[n], characters) for n in REPEATED}
    return {"characters": characters, **measures}


def _measure_repeated_lines(texts: PaddedTexts) -> tuple[Array, Measures]:
    whole = texts.counters("characters")
    paragraphs = texts.counters("all", "repeats", "characters")
    lines = texts.counters("all", "repeats", "characters")
    _count_repeated_lines(
        texts.offsets, texts.traits, *allocate_lines(texts), whole, paragraphs, lines
    )
    return whole["characters"], {
        "paragraphs": _ratio(paragraphs["repeats"], paragraphs["all"]),
        "paragraph_characters": _ratio(paragraphs["characters"], whole["characters"]),
        "lines": _ratio(lines["repeats"], lines["all"]),
        "line_characters": _ratio(lines["characters"], whole["characters"]),
    }


@kernel
def _count_repeated_lines(
    offsets: Array,
    traits: Array,
    parts: Spans,
    slots: Array,
    whole: Array,
    paragraphs: Array,
    lines: Array,
) -> None:
    for document in range(len(whole)):
        start, end = offsets[document], offsets[document + 1]
        whole[document]["characters"] = count_characters(parts.text, start, end)

        count = lines[document]
        count["all"] = _cut(parts, start, end, 1)
        count["repeats"], count["characters"] = count_repeats(parts, count["all"], slots)

        count = paragraphs[document]
        start, end = strip(parts.text, start, end, traits)
        count["all"] = _cut(parts, start, end, 2)
        count["repeats"], count["characters"] = count_repeats(parts, count["all"], slots)


@inlined
def _cut(parts: Spans, start: int, end: int, least_newlines: int) -> int:
    """Fills `parts` with what lies between runs of so many newlines, and returns their number."""
    count = 0
    parts.starts[0] = at = start
    while at < end:
        at = run_start = next_byte(parts.text, at, end, LF)
        while at < end and item(parts.text, at) == LF:
            at += 1
        if at - run_start >= least_newlines:
            parts.ends[count] = run_start
            count += 1
            parts.starts[count] = at
    parts.ends[count] = end
    return count + 1


# FineWeb's rules: Penedo et al. 2024, "The FineWeb Datasets"


def _measure_fineweb(texts: PaddedTexts, *, short_line_length: int) -> Measures:
    counts = texts.counters("lines", "punctuated", "short", "characters", "repeated", "newlines")
    _count_fineweb_lines(
        texts.offsets, texts.traits, short_line_length, *allocate_lines(texts), counts
    )
    return {
        "lines": counts["lines"],
        "punctuated_lines": _ratio(counts["punctuated"], counts["lines"]),
        "short_lines": _ratio(counts["short"], counts["lines"]),
        "line_characters": _ratio(counts["repeated"], counts["characters"]),
        "newlines": _ratio(counts["newlines"], np.diff(texts.words.firsts)),
    }


@kernel
def _count_fineweb_lines(
    offsets: Array, traits: Array, short: int, lines: Spans, slots: Array, counts: Array
) -> None:
    """`lines` counts those that are not blank. `characters` is all but the newlines."""
    text = lines.text
    for document in range(len(counts)):
        count, at, end = counts[document], offsets[document], offsets[document + 1]
        while at < end:
            stop = next_byte(text, at, end, LF)
            characters = count_characters(text, at, stop)
            count["characters"] += characters
            count["newlines"] += stop < end
            if run_end(text, at, stop, SPACE, traits) < stop:
                lines.starts[count["lines"]], lines.ends[count["lines"]] = at, stop
                count["lines"] += 1
                count["punctuated"] += ends_with(text, at, stop, TERMINAL, traits)
                count["short"] += characters <= short
            at = stop + 1
        count["repeated"] = count_repeats(lines, count["lines"], slots)[1]
