"""Copies runs of ids from one flat array to another."""

import sys
from collections.abc import Callable
from functools import cache

from textprep.arrays import Array

# Loading Numba takes as long as this many copies take without it.
FEW_RUNS = 200_000


def copy_runs(source: Array, starts: Array, lengths: Array, out: Array, positions: Array) -> None:
    few = FEW_RUNS // 100 if "numba" in sys.modules else FEW_RUNS
    (_copy if len(starts) < few else _compiled())(source, starts, lengths, out, positions)


def _copy(source: Array, starts: Array, lengths: Array, out: Array, positions: Array) -> None:
    for start, length, position in zip(starts, lengths, positions, strict=True):
        out[position : position + length] = source[start : start + length]


def _copy_each(source: Array, starts: Array, lengths: Array, out: Array, positions: Array) -> None:
    """Numba makes vector code of this loop, and slow code of a slice assignment."""
    for run in range(len(starts)):
        read, written = source[starts[run] :], out[positions[run] :]
        for index in range(lengths[run]):
            written[index] = read[index]


@cache
def _compiled() -> Callable[[Array, Array, Array, Array, Array], None]:
    from textprep.jit import kernel

    return kernel(_copy_each)
