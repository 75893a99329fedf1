"""Cuts a sequence into runs so that a change in one place moves only the cuts near it."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from textprep.arrays import offsets_of
from textprep.hashing import number_of


def cut_runs(names: Sequence[str], weights: Sequence[int], limit: int) -> list[range]:
    """Runs of at most `limit`, half of it on average, unless one item is heavier.

    A stretch above the limit is cut before its item with the least name hash, and so on. Whether
    there is a cut before an item thus depends only on the items within `limit` of it.
    """
    hashes, offsets = np.array(list(map(number_of, names)), np.uint64), offsets_of(weights)
    cuts, waiting = [], [(0, len(names))] if names else []
    while waiting:
        start, end = waiting.pop()
        if end - start == 1 or offsets[end] - offsets[start] <= limit:
            cuts.append(start)
        else:
            middle = start + 1 + int(hashes[start + 1 : end].argmin())
            waiting += [(middle, end), (start, middle)]
    return [range(start, end) for start, end in pairwise([*cuts, len(names)])]
