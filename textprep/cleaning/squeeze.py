"""Each run of spaces becomes one space, and each run of newlines one newline."""

import numpy as np

from textprep.arrays import Ragged


def clean(texts: list[bytes]) -> list[bytes]:
    text, offsets = Ragged.of_bytes(texts)
    repeated = np.zeros(len(text) + 1, np.bool_)
    repeated[1:-1] = (text[1:] == text[:-1]) & ((text[1:] == ord(" ")) | (text[1:] == ord("\n")))
    repeated[offsets] = False
    removed_before = np.searchsorted(np.flatnonzero(repeated), offsets)
    return Ragged(text[~repeated[:-1]], offsets - removed_before).to_bytes()
