"""Looks for several phrases at once, as `phrase in line.lower()` would, in one step a byte."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from textprep.arrays import Array
from textprep.curation.quality.characters import item
from textprep.jit import inlined

# The only other character whose lower case is ASCII. (That of İ ends in a combining dot.)
KELVIN_SIGN = "\u212a"


class Phrases(NamedTuple):
    """A state stands for the longest start of a phrase that the bytes so far end in."""

    following: Array  # the next state, at `256 * state + byte`
    flags: Array  # of the phrases that end in each state


def phrases_of(flags: Mapping[str, int]) -> Phrases:
    """A phrase must be lower-case ASCII, have at most one k, and not end in i."""
    spellings = {
        spelling.encode(): flag
        for phrase, flag in flags.items()
        for spelling in (phrase, phrase.replace("k", KELVIN_SIGN))
    }
    starts = sorted({one[:size] for one in spellings for size in range(len(one) + 1)}, key=len)
    states = {start: state for state, start in enumerate(starts)}
    following = np.zeros((len(starts), 256), np.uint8)
    found = np.zeros(len(starts), np.uint8)
    for state, start in enumerate(starts[1:], 1):
        # Until now this step led to the next shorter start, from which the new state goes on.
        before, last = states[start[:-1]], start[-1:]
        shorter = following[before, last[0]]
        following[before, [last[0], last.upper()[0]]] = state
        following[state] = following[shorter]
        found[state] = found[shorter] | spellings.get(start, 0)
    return Phrases(following.ravel(), found)


@inlined
def flags_in(text: Array, start: int, end: int, phrases: Phrases) -> int:
    state = flags = 0
    for at in range(start, end):
        state = item(phrases.following, 256 * state + item(text, at))
        flags |= item(phrases.flags, state)
    return flags
