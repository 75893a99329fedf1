"""Gopher's quality rules: Rae et al. 2021, "Scaling Language Models", appendix A.1.1."""

import numpy as np

from textprep.arrays import Array
from textprep.jit import kernel, signed
from textprep.steps.quality.characters import (
    LETTER,
    NOT_PUNCTUATION,
    character_at,
    character_before,
    character_traits,
    item,
    length,
    stripped,
)
from textprep.steps.quality.columns import counters, padded, ratio
from textprep.steps.quality.eights import first_bytes
from textprep.steps.quality.lines import ends_in_three_dots, line_end
from textprep.steps.quality.words import Words, words_of
from textprep.steps.steps import Result, Texts

STOP_WORDS = (b"the", b"be", b"to", b"of", b"and", b"that", b"have", b"with")
STOP_NUMBERS = np.array([int.from_bytes(word, "little") for word in STOP_WORDS])
# The smallest table in which each has a place of its own. No word's number is -1.
STOP_PLACES = next(n for n in range(8, 64) if len(set(STOP_NUMBERS % n)) == len(STOP_WORDS))
STOP_TABLE = np.full(STOP_PLACES, -1)
STOP_TABLE[STOP_NUMBERS % STOP_PLACES] = STOP_NUMBERS
HASH, DOT, DASH, BULLET, ELLIPSIS = map(ord, "#.-•…")


def measure(texts: Texts) -> Result:
    words = words_of(texts)
    all_words = np.diff(words.firsts)
    of_words = counters(texts, "symbols", "length", "hashes", "ellipses", "alphabetic", "stop")
    _count_words(words, of_words)
    of_lines = counters(texts, "all", "bullets", "ellipses")
    _count_lines(*padded(texts), character_traits(), of_lines)
    real_words = all_words - of_words["symbols"]
    measures = {
        "words": real_words,
        "word_length": ratio(of_words["length"], real_words),
        "hashes": ratio(of_words["hashes"], all_words),
        "ellipses": ratio(of_words["ellipses"], all_words),
        "bullet_lines": ratio(of_lines["bullets"], of_lines["all"]),
        "ellipsis_lines": ratio(of_lines["ellipses"], of_lines["all"]),
        "alphabetic_words": ratio(of_words["alphabetic"], all_words),
        "stop_words": of_words["stop"],
    }
    return Result(texts, measures)


@kernel
def _count_words(words: Words, counts: Array) -> None:
    """A symbol is a word of punctuation alone, and `length` is that of all other words."""
    text, bounds, traits, firsts = words
    for document in range(len(counts)):
        own, first, last = counts[document], firsts[document], firsts[document + 1]
        own["length"] = length(text, item(bounds, first), item(bounds, last))
        alphabetic = stop_bits = 0
        for word in range(first, last):
            start, end = item(bounds, word), item(bounds, word + 1)
            alphabetic += item(traits, word) & LETTER != 0
            number = first_bytes(text, start, min(end - start, 8))
            place = np.uint64(number) % np.uint64(STOP_PLACES)
            stop_bits |= (number == STOP_TABLE[place]) << signed(place)
            if not item(traits, word) & NOT_PUNCTUATION:
                code, following = character_at(text, start)
                own["symbols"] += 1
                own["length"] -= 1 if following == end else length(text, start, end)
                own["hashes"] += code == HASH
                own["ellipses"] += (end - start) // 3 if code == DOT else code == ELLIPSIS
        own["alphabetic"] = alphabetic
        for bit in range(STOP_PLACES):
            own["stop"] += stop_bits >> bit & 1


@kernel
def _count_lines(text: Array, offsets: Array, traits: Array, counts: Array) -> None:
    for document in range(len(counts)):
        own, at, end = counts[document], offsets[document], offsets[document + 1]
        while at < end:
            stop, following = line_end(text, at, end, traits)
            start, stop = stripped(text, at, stop, traits)
            own["all"] += 1
            if start < stop:
                first, last = character_at(text, start)[0], character_before(text, stop)[0]
                own["bullets"] += first in (BULLET, DASH)
                own["ellipses"] += last == ELLIPSIS or ends_in_three_dots(text, start, stop)
            at = following
