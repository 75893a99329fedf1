"""Notices a corpus whose words the default pattern cuts apart.

To that pattern a combining mark is no letter. Scripts such as Devanagari, Tamil and Thai write
most vowels with one, and no merge could join a word again.
"""

import unicodedata

import numpy as np

from textprep.bpe_training.counting import Counts
from textprep.config.sections import BpeTraining
from textprep.errors import UsageError

MOST_CUTS = 0.1  # of all pieces. Hindi has about 0.4, and English with a little Hindi next to none
FIRST_MARK = "\u0300".encode()


def count_cuts_at_marks(counts: Counts) -> int:
    """How often a piece starts with a combining mark."""
    text, starts = counts.pieces.values, counts.pieces.offsets[:-1]
    candidates = np.flatnonzero(text[starts] >= FIRST_MARK[0])
    heads = text.take(starts[candidates, None] + np.arange(4), mode="clip")
    heads[np.arange(4) >= 2 + (heads[:, :1] >= 0xE0) + (heads[:, :1] >= 0xF0)] = 0
    characters, which = np.unique(heads.view("S4").ravel(), return_inverse=True)
    is_mark = np.array([_is_mark(character) for character in characters], bool)
    return int(counts.counts[candidates[is_mark[which]]].sum())


def _is_mark(character: bytes) -> bool:
    return unicodedata.category(character.decode(errors="replace")[0]).startswith("M")


def check_pattern_suits(settings: BpeTraining, cuts_at_marks: int, pieces: int) -> None:
    if "pattern" not in settings.model_fields_set and cuts_at_marks > MOST_CUTS * pieces:
        raise UsageError(
            f"The default pattern cuts this corpus's words at their combining marks, such as vowel "
            f"signs: {cuts_at_marks / pieces:.0%} of its pieces start with one. The text would "
            "take far more tokens than it needs. Pass --pattern o200k, which keeps such words "
            "whole, or --pattern gpt2 to cut them all the same."
        )
