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
from textprep.curation.quality.characters import (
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
from textprep.curation.quality.columns import PADDING, padded
from textprep.curation.steps import Texts
from textprep.jit import inlined, kernel, load_word, store_word

DOT, COMMA, COLON, SLASH, DASH, APOSTROPHE, CURLY_APOSTROPHE = map(ord, ".,:/-'’")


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
def _joined_run_end(text: Array, at: int, end: int, traits: Array) -> tuple[int, int]:
    """Where the word ends, and the traits that were found in it."""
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


@kernel
def _split(text: Array, offsets: Array, traits: Array, words: Words) -> None:
    count = size = 0
    words.bounds[0] = words.firsts[0] = 0
    for document in range(len(offsets) - 1):
        at, end = offsets[document], offsets[document + 1]
        while at < end:
            start = at
            code, at = character_at(text, at)
            found = item(traits, code)
            if found & SPACE:
                continue
            if found & IN_WORD:
                at, in_the_rest = _joined_run_end(text, at, end, traits)
                found |= in_the_rest
            elif code in (DOT, DASH):
                while at < end and item(text, at) == code:
                    at += 1
            elif code in (APOSTROPHE, CURLY_APOSTROPHE):
                if starts_with(text, at, end, LETTER, traits):
                    at = run_end(text, at, end, LETTER, traits)
                    found |= LETTER | NOT_PUNCTUATION

            for copied in range(0, at - start, 8):
                store_word(words.text, size + copied, load_word(text, start + copied))
            size += at - start
            words.traits[np.uint64(count)] = found
            count += 1
            words.bounds[np.uint64(count)] = size
        words.firsts[document + 1] = count
