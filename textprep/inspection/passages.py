"""Where to start quoting a long text, so that the part which matters shows."""

import re
from difflib import SequenceMatcher
from itertools import islice

WORD = re.compile(r"[^\W_]+")
MOST_WORDS, MOST_OTHER_WORDS = 200_000, 2000
WORDS_BEFORE = 6


def start_of_match(text: str, other: str) -> int:
    """A few words before the longest run of words that the two share."""
    words = list(islice(WORD.finditer(text), MOST_WORDS))
    others = [word[0].casefold() for word in islice(WORD.finditer(other), MOST_OTHER_WORDS)]
    matcher = SequenceMatcher(None, [word[0].casefold() for word in words], others)
    first = matcher.find_longest_match().a - WORDS_BEFORE
    return words[first].start() if first > 0 else 0
