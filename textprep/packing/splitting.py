"""The recursive split: cut at the delimiter nearest the middle, until every chunk fits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from textprep.arrays import Array, Ragged
from textprep.errors import UsageError
from textprep.jit import inlined, kernel


class Chunks(NamedTuple):
    document: Array
    start: Array  # in the flat ids
    length: Array
    delimiter_cuts: int
    hard_cuts: int


class Marks(NamedTuple):
    """What shows a place to cut."""

    delimiter: Array
    is_kept: bool
    is_break: Array  # by id, whether a cut may follow it. Empty where there is a delimiter


def split_documents(
    documents: Ragged,
    max_length: int,
    delimiter: Sequence[int] | None,
    cut_after: Sequence[int] = (),
    keep_delimiter: bool = False,
) -> Chunks:
    """A cut discards its `delimiter`, or with `keep_delimiter` follows it.

    Without a delimiter, cuts follow an id of `cut_after`, which is always kept.
    """
    if max_length < 1:
        raise UsageError(f"The maximum length is {max_length}. It must be at least 1.")
    is_break = np.zeros(0 if delimiter is not None else max(cut_after, default=0) + 1, np.bool_)
    is_break[list(cut_after if delimiter is None else ())] = True
    ids = documents.values.view()
    ids.flags.writeable = False  # one compiled version for both kinds of array
    marks = Marks(np.array(delimiter or (), np.int64), keep_delimiter, is_break)
    chunks, delimiter_cuts, hard_cuts = _split(ids, documents.offsets, max_length, marks)
    return Chunks(chunks[:, 0], chunks[:, 1], chunks[:, 2], delimiter_cuts, hard_cuts)


@inlined
def _is_cut(ids: Array, at: int, start: int, end: int, marks: Marks) -> bool:
    """Whether a chunk may end at `at`. Each side of a cut is shorter than the whole."""
    delimiter, is_kept, is_break = marks
    if len(is_break):
        return bool(start < at < end and ids[at - 1] < len(is_break) and is_break[ids[at - 1]])
    first = at - len(delimiter) if is_kept else at
    if first < start or first + len(delimiter) > end or at == end:
        return False
    matched = 0
    while matched < len(delimiter) and ids[first + matched] == delimiter[matched]:
        matched += 1
    return matched == len(delimiter)


@inlined
def _nearest_cut(ids: Array, start: int, end: int, marks: Marks) -> int:
    """Searching outward costs no more than the stretch that the cut then sets apart."""
    middle = start + (end - start) // 2
    for distance in range(end - middle + 1):
        if _is_cut(ids, middle - distance, start, end, marks):
            return middle - distance
        if _is_cut(ids, middle + distance, start, end, marks):
            return middle + distance
    return -1


@kernel
def _split(ids: Array, offsets: Array, max_length: int, marks: Marks) -> tuple[Array, int, int]:
    discarded_by_cut = 0 if marks.is_kept else len(marks.delimiter)
    chunks = []
    delimiter_cuts = hard_cuts = 0
    waiting = [(0, 0)]
    for document in range(len(offsets) - 1):
        waiting.append((offsets[document], offsets[document + 1]))
        while len(waiting) > 1:
            start, end = waiting.pop()
            fits = end - start <= max_length
            cut = -1 if fits else _nearest_cut(ids, start, end, marks)
            if cut >= 0:
                delimiter_cuts += 1
                waiting.append((cut + discarded_by_cut, end))
                waiting.append((start, cut))
                continue
            for first in range(start, end, max_length):
                hard_cuts += first > start
                chunks.append((document, first, min(max_length, end - first)))
    table = np.empty((len(chunks), 3), np.int64)
    for row, chunk in enumerate(chunks):
        table[row, 0], table[row, 1], table[row, 2] = chunk
    return table, delimiter_cuts, hard_cuts
