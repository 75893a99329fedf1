"""Puts spaces between the words of scripts that have none, so that the kernels can count them.

Only the measures of words see the result. The text that is written stays as it was.
"""

import re
from collections.abc import Callable

from textprep.steps.models import import_library, split_long_text

LIBRARY, FLAG = "icu4py", "--quality with --language"
# Thai and Lao, Burmese, Khmer, kana and Han: ICU has a dictionary for each.
IN_A_DICTIONARY = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff"
    "\uf900-\ufaff\uff66-\uff9f\U00020000-\U000323af"
)
RUN = re.compile(f"([{IN_A_DICTIONARY}]+)")
TSHEG = "\u0f0b"  # it ends each Tibetan syllable
# Korean's stop words are particles and endings, which are written as part of the word before.
KOREAN_ENDING = re.compile(r"(?<=[가-힣])(?=(?:에서|으로|(?<!으)로|[의다이는에을한은를고가인])\b)")


def _by_dictionary(text: str) -> str:
    breakers = import_library(f"{LIBRARY}.breakers", FLAG)
    parts = RUN.split(text)
    if runs := parts[1::2]:  # in one call, which is much faster than a call for each
        spaced = " ".join(breakers.WordBreaker("\n".join(runs), "und"))
        parts[1::2] = spaced.split("\n")
    return " ".join(parts)


def _by_syllable(text: str) -> str:
    return text.replace(TSHEG, f"{TSHEG} ")


def _before_endings(text: str) -> str:
    return KOREAN_ENDING.sub(" ", text)


DICTIONARY_SCRIPTS = ("Hani", "Jpan", "Thai", "Laoo", "Khmr", "Mymr")
SPACERS: dict[str, Callable[[str], str]] = {
    **dict.fromkeys(DICTIONARY_SCRIPTS, _by_dictionary),
    "Tibt": _by_syllable,
    "Hang": _before_endings,
}


def with_spaces(texts: list[bytes], script: str) -> list[bytes] | None:
    """None for a script that needs no more of them."""
    if not (spacer := SPACERS.get(script)):
        return None
    # In parts, since a list of a huge text's words would not fit in memory.
    return [
        b"".join(spacer(part.decode()).encode() for part in split_long_text(text)) for text in texts
    ]
