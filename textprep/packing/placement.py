"""Where every piece of a group's documents lies in its rows, and the copying of their ids there."""

import sys
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from textprep.arrays import Array, Ragged, offsets_of

# Loading Numba takes as long as this many copies take without it.
FEW_RUNS = 200_000


class PackingRule(Struct, frozen=True):
    """The settings with every default resolved."""

    pack: str
    seq_len: int | None  # None where there are no rows of fixed length
    overflow: str | None
    delimiter: tuple[int, ...] | None
    cut_after: tuple[int, ...]
    keep_delimiter: bool = False


class Pieces(NamedTuple):
    """A piece is a run of one document's ids. They are sorted by `position`."""

    document: Array
    number: Array  # 0 for a document's first piece
    start: Array  # in the documents' flat ids
    length: Array
    position: Array  # in the flat rows

    def between(self, first: int, last: int) -> "Pieces":
        """What lies in slots `[first, last)`, with positions counted from `first`."""
        within = slice(
            np.searchsorted(self.position + self.length, first, side="right"),
            np.searchsorted(self.position, last),
        )
        document, number, start, length, position = (column[within] for column in self)
        skipped = np.maximum(first - position, 0)
        length = np.minimum(position + length, last) - position - skipped
        return Pieces(
            document, number + (skipped > 0), start + skipped, length, position + skipped - first
        )


class Placement(NamedTuple):
    pieces: Pieces
    slots: int
    delimiter_cuts: int = 0
    hard_cuts: int = 0
    discarded: int = 0  # ids of delimiters


def warm_up(rule: PackingRule, dtype: str) -> None:
    place_documents(Ragged(np.zeros(1, dtype), np.arange(2)), rule)


def place_documents(documents: Ragged, rule: PackingRule, has_copies: bool = False) -> Placement:
    """If the documents include copies, `best-fit` keeps equal pieces out of one row."""
    starts, lengths = documents.offsets[:-1], documents.lengths
    if rule.pack in ("concat", "none"):
        row = rule.seq_len or 1
        whole = Pieces(np.arange(len(starts)), np.zeros_like(starts), starts, lengths, starts)
        return Placement(whole, -(-int(documents.offsets[-1]) // row) * row)
    assert rule.seq_len
    if rule.overflow == "split":
        from textprep.packing.kernels import split_documents

        chunks = split_documents(
            documents, rule.seq_len, rule.delimiter, rule.cut_after, rule.keep_delimiter
        )
        document, start, length, delimiter_cuts, hard_cuts = chunks
        number = np.arange(len(document)) - np.searchsorted(document, document)
    else:
        counts = -(-lengths // rule.seq_len)
        document = np.repeat(np.arange(len(starts)), counts)
        number = np.arange(len(document)) - offsets_of(counts)[document]
        start = starts[document] + number * rule.seq_len
        length = np.minimum(lengths[document] - number * rule.seq_len, rule.seq_len)
        delimiter_cuts, hard_cuts = 0, int(np.count_nonzero(number))
    if rule.pack == "pad":
        position, rows = np.arange(len(length)) * rule.seq_len, len(length)
    else:
        from textprep.packing.kernels import best_fit, find_originals

        originals = find_originals(documents.values, start, length) if has_copies else None
        position, rows = best_fit(length, rule.seq_len, originals)
    order = np.argsort(position)
    pieces = Pieces(*(column[order] for column in (document, number, start, length, position)))
    discarded = 0 if rule.keep_delimiter else delimiter_cuts * len(rule.delimiter or ())
    return Placement(pieces, rows * rule.seq_len, delimiter_cuts, hard_cuts, discarded)


def move_rows(placement: Placement, new_rows: Array, seq_len: int) -> Placement:
    """Row r becomes row `new_rows[r]`. No piece may cross rows."""
    row, column = np.divmod(placement.pieces.position, seq_len)
    moved = placement.pieces._replace(position=new_rows[row] * seq_len + column)
    order = np.argsort(moved.position)
    return placement._replace(pieces=Pieces(*(values[order] for values in moved)))


def fill_rows(ids: Array, pieces: Pieces, slots: int, pad_id: int | None) -> Array:
    """The flat rows that hold `pieces`: a view, where `ids` has them as they are."""
    shift, filled = pieces.start - pieces.position, pieces.length.sum()
    if (shift == shift[0]).all() and pieces.position[-1] + pieces.length[-1] == filled:
        rows = ids[shift[0] : shift[0] + slots]
        if len(rows) == slots and (rows[filled:] == pad_id).all():
            return rows
    rows = np.empty(slots, ids.dtype)
    ends = np.append(0, pieces.position + pieces.length)
    gaps = np.append(pieces.position, slots) - ends
    ends, gaps = ends[gaps > 0], gaps[gaps > 0]
    padding = np.full(gaps.max(initial=0), pad_id or 0, ids.dtype)
    copy_runs(padding, np.zeros_like(gaps), gaps, rows, ends)
    copy_runs(ids, pieces.start, pieces.length, rows, pieces.position)
    return rows


def copy_runs(source: Array, starts: Array, lengths: Array, out: Array, positions: Array) -> None:
    """Copies runs of ids from one flat array to another."""
    if len(starts) >= (FEW_RUNS // 100 if "numba" in sys.modules else FEW_RUNS):
        from textprep.packing.kernels import copy_many_runs

        copy_many_runs(source, starts, lengths, out, positions)
        return
    for start, length, position in zip(starts, lengths, positions, strict=True):
        out[position : position + length] = source[start : start + length]
