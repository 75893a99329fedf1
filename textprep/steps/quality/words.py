"""Words as the quality rules count them. They are close to spaCy's English tokens.

A word is the first of these that fits, and whitespace belongs to none:

- an apostrophe with the letters after it;
- a run of `IN_WORD` characters, which goes on across a single `.`, `,`, `:` or `/`;
- a run of `.`, or of `-`;
- any other character.
"""

from typing import NamedTuple

import numpy as np

from textprep.arrays import Array
from textprep.jit import inlined, kernel, load_word
from textprep.steps.quality.characters import (
    IN_WORD,
    LETTER,
    NOT_PUNCTUATION,
    SPACE,
    character_at,
    character_traits,
    item,
    run_end,
    starts_with,
)
from textprep.steps.quality.columns import PADDING, padded
from textprep.steps.quality.eights import before_first, copy_bytes, not_ascii_letters
from textprep.steps.steps import Texts

BLANK, DOT, COMMA, COLON, SLASH, DASH, APOSTROPHE, CURLY_APOSTROPHE = map(ord, " .,:/-'’")
OF_A_LETTER = LETTER | IN_WORD | NOT_PUNCTUATION


class Words(NamedTuple):
    """A batch's words. Word `i` is `text[bounds[i]:bounds[i + 1]]`."""

    text: Array  # the words with nothing between them, and padding after the last
    bounds: Array
    traits: Array  # of each word: those that any of its characters has
    firsts: Array  # the number of each document's first word, and then of all words


def words_of(texts: Texts) -> Words:
    if "words" not in texts.derived:
        text, offsets = padded(texts)
        # There is room for a word in every byte. What is never written takes no memory.
        words = Words(
            text=np.empty(offsets[-1] + PADDING, np.uint8),
            bounds=np.empty(offsets[-1] + 1, np.uint32),
            traits=np.empty(offsets[-1], np.uint8),
            firsts=np.empty(len(offsets), np.int64),
        )
        _split(text, offsets, character_traits(), words)
        texts.derived["words"] = words
    found: Words = texts.derived["words"]
    return found


@inlined
def _joined_run(text: Array, at: int, end: int, traits: Array) -> tuple[int, int]:
    """Where a run of `IN_WORD` characters ends, and their traits."""
    found = 0
    while at < end:
        code, following = character_at(text, at)
        if not item(traits, code) & IN_WORD:
            joins = (code == DOT) | (code == COMMA) | (code == COLON) | (code == SLASH)
            if not (joins and starts_with(text, following, end, IN_WORD, traits)):
                break
        found |= item(traits, code)
        at = following
    return at, found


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


@kernel
def _split(text: Array, offsets: Array, traits: Array, words: Words) -> None:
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
