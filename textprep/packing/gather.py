"""Copies runs of ids from one flat array to another."""

from collections.abc import Callable
from functools import cache

from textprep.arrays import Array

# Loading Numba takes as long as this many copies take without it.
FEW_RUNS = 200_000


def copy_runs(source: Array, starts: Array, lengths: Array, out: Array, positions: Array) -> None:
    (_copy if len(starts) < FEW_RUNS else _compiled())(source, starts, lengths, out, positions)


def _copy(source: Array, starts: Array, lengths: Array, out: Array, positions: Array) -> None:
    for start, length, position in zip(starts, lengths, positions):  # noqa: B905 (not in Numba)
        out[position : position + length] = source[start : start + length]


@cache
def _compiled() -> Callable[[Array, Array, Array, Array, Array], None]:
    from textprep.jit import kernel

    return kernel(_copy)
