"""RefinedWeb's line edits: Penedo et al. 2023, "The RefinedWeb Dataset", with DCLM's details.

Words stand between spaces. In a script that has none, each character counts as a word, or else
every paragraph would be a line of one word.
"""

import re
from typing import Any, NamedTuple

import numpy as np

from textprep.arrays import Array
from textprep.steps.quality.spacing import IN_A_DICTIONARY

# Besides those: Tibetan, Ethiopic's mark between words, the Tai scripts, Balinese, Yi and Javanese.
UNSPACED = re.compile(
    f"[{IN_A_DICTIONARY}\u0f00-\u0fff\u1361\u1950-\u1b7f\ua000-\ua4cf\ua980-\uaadf]"
)
CHEROKEE = re.compile("[\u13a0-\u13f5]")  # its ordinary letters are capitals to Unicode
NOT_CAPITALS = bytes(set(range(256)) - set(range(ord("A"), ord("Z") + 1)))
COUNTED = (
    *("likes", "shares", "comments", "retweets", "reposts", "quotes", "bookmarks"),
    *("upvotes", "downvotes", "downloads", "views", "followers"),
)
COUNTER = re.compile(rf"\W*+\d[\d,.]*+[kmb]?\s++(?:{'|'.join(COUNTED)})\W*", re.IGNORECASE)
STOCK_PHRASE = re.compile(r"^sign-in\s?|\s?items in cart|\s?read more(?:\.\.\.|…)$", re.IGNORECASE)


class LineRules(NamedTuple):
    max_uppercase: float
    remove_numbers: bool
    remove_counters: bool
    min_line_words: int
    max_phrase_line_words: int


def edit_lines(texts: list[bytes], **parameters: Any) -> tuple[list[bytes], dict[str, Array]]:
    """The edited texts, whose line ends must be tidy, and their measures."""
    rules, edited = LineRules(**parameters), []
    words, removed = np.zeros(len(texts), np.int64), np.full(len(texts), np.nan)
    for number, text in enumerate(texts):
        kept, before, gone = [], 0, 0
        for line in text.decode().split("\n"):
            parts = _split(line)
            before += (count := _count_words(parts))
            left = _edit(line, len(parts), rules) if line else line
            if left != line:
                gone += count - _count_words(_split(left))
            if left or not line:  # a blank line stays, since it parts paragraphs
                kept.append(left)
        edited.append("\n".join(kept).strip().encode())
        words[number], removed[number] = before - gone, gone / before if before else np.nan
    return edited, {"words": words, "removed_words": removed}


def _edit(line: str, parts: int, rules: LineRules) -> str:
    """Empty if the whole line goes."""
    if (
        parts < rules.min_line_words
        or (rules.remove_numbers and line.isdigit())
        or (rules.remove_counters and COUNTER.fullmatch(line))
        or _count_capitals(line) / len(line) > rules.max_uppercase
    ):
        return ""
    return STOCK_PHRASE.sub("", line).rstrip() if parts <= rules.max_phrase_line_words else line


def _split(line: str) -> list[str]:
    return (line if line.isascii() else UNSPACED.sub(" x ", line)).split()


def _count_words(parts: list[str]) -> int:
    """Punctuation between spaces is no word."""
    return sum([part[0].isalnum() for part in parts])


def _count_capitals(line: str) -> int:
    if line.isascii():
        return len(line.encode().translate(None, NOT_CAPITALS))
    return sum(map(str.isupper, CHEROKEE.sub("", line)))
