"""Which bytes of a source to read, so that they lie all over it and each has the same chance."""

from bisect import bisect_right
from collections import defaultdict
from itertools import accumulate
from random import Random
from typing import NamedTuple

from textprep.readers.units import InputFile

STRETCHES = 100  # each costs a few requests in an object store


class Stretch(NamedTuple):
    """Of one file, as it is stored."""

    start: int
    size: int


def choose_stretches(
    files: list[InputFile], budget: int, draw: Random
) -> list[tuple[InputFile, list[Stretch]]]:
    """About `budget` bytes in all, or every file whole if that is no more."""
    edges = list(accumulate((file.size for file in files), initial=0))
    total = edges[-1]
    if total <= budget:
        return [(file, [Stretch(0, file.size)]) for file in files]

    # With the files laid end to end, one stretch lies at random in each of as many equal parts.
    size, by_file = budget // STRETCHES, defaultdict(list)
    for part in range(STRETCHES):
        first, last = total * part // STRETCHES, total * (part + 1) // STRETCHES
        start = draw.randint(first, last - size)
        end = start + size
        while start < end:  # it may run on through several files
            number = bisect_right(edges, start) - 1
            stop = min(end, edges[number + 1])
            by_file[number].append(Stretch(start - edges[number], stop - start))
            start = stop
    return [(files[number], stretches) for number, stretches in by_file.items()]
