"""Finds where the best share of each stratum's tokens ends, exactly, and sorts nothing.

A document's rank is a pair of numbers: its value, and a draw that breaks ties. In each round, tasks
count the tokens in some thousands of ranges of rank, and the driver keeps only the range in which
the share ends. After a few rounds that range holds one document, the last that stays.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, TypeAlias

import numpy as np
from msgspec import Struct

from textprep.arrays import Array
from textprep.engine.cache import Cache
from textprep.engine.context import Context, Stage
from textprep.engine.exchange import shares_of
from textprep.selection import draws
from textprep.selection.blocks import BlockDocuments, CorpusBlock
from textprep.selection.filters import Filter
from textprep.selection.strata import Stratum, check_stratum_count, split_by_stratum
from textprep.sequences import LazyList

BY, WITHIN, LENGTH = "by", "within", "length"  # the columns of the blocks' `values`
RANGE_BITS = 12
SIGN, LAST = 1 << 63, (1 << 64) - 1

Rank: TypeAlias = tuple[int, int]  # the higher, the better
Window: TypeAlias = tuple[Rank, Rank]  # the least and the greatest of each of the two numbers
EVERY_RANK: Window = (0, 0), (LAST, LAST)


class Cut(Struct, frozen=True, array_like=True):
    stratum: Stratum
    rank: Rank  # of the last document that stays
    reached: int  # tokens
    kept: int

    @property
    def value(self) -> float:
        bits = self.rank[0] ^ (SIGN if self.rank[0] & SIGN else LAST)
        return float(np.uint64(bits).view(np.float64))


class BelowCut(Filter, frozen=True, kw_only=True):
    cuts: dict[str, list[Cut]]  # by split

    def drops(self, documents: BlockDocuments) -> Array:
        goes, cuts = (
            np.zeros(len(documents.table), np.bool_),
            {c.stratum: c for c in self.cuts[documents.block.split]},
        )
        values, ties = _ranks_of(documents).T
        for stratum, rows in split_by_stratum(documents, WITHIN, documents.is_kept):
            value, tie = map(np.uint64, cuts[stratum].rank)
            goes[rows] = (values[rows] < value) | ((values[rows] == value) & (ties[rows] < tie))
        return goes

    def details(self, documents: BlockDocuments, numbers: Array) -> dict[str, Any]:
        values = documents.values.take(numbers)
        note = {"note": values[WITHIN]} if WITHIN in values.column_names else {}
        return {"value": values[BY]} | note


def _ranks_of(documents: BlockDocuments) -> Array:
    """A float's bits sort as it does, once the sign is turned, and all bits of a negative one."""
    bits = (documents.values[BY].to_numpy() + 0.0).view(np.uint64)  # which makes -0.0 into 0.0
    values = bits ^ np.where(bits >> 63, np.uint64(LAST), np.uint64(SIGN))
    return np.column_stack([values, draws.by_occurrence(documents, "top")])


def find_cuts(ctx: Context, blocks: Sequence[CorpusBlock], share: float) -> list[Cut]:
    """Each stratum keeps the fewest of its best documents that have this share of its tokens."""
    tasks = LazyList(lambda some: list(blocks[some.inputs]), shares_of(blocks, lambda b: b.size))
    windows: dict[Stratum, Window] | None = None
    reached, above, cuts = dict[Stratum, int](), dict[Stratum, int](), list[Cut]()
    while windows != {}:
        stage = Stage("Ranking", count_ranges, (ctx.cache, windows), tasks, _table_bytes)
        counted: dict[Stratum, Array] = {}
        for of_task in ctx.map(stage):
            for stratum, data in of_task:
                ranges = np.frombuffer(data, np.uint64).reshape(-1, 6)
                counted[stratum] = _add_up(np.vstack([counted.get(stratum, ranges[:0]), ranges]))
            check_stratum_count(len(counted), "--within")
        windows = {}
        for stratum, ranges in counted.items():
            best_first = ranges[::-1]
            tokens = above.get(stratum, 0) + np.cumsum(best_first[:, 1].astype(np.int64))
            total = reached.setdefault(stratum, int(tokens[-1]))
            last = int(tokens.searchsorted(math.ceil(Fraction(str(share)) * total)))
            if share == 1:  # with any documents of no tokens at the end
                last = len(tokens) - 1
            _, in_range, *edges = best_first[last].tolist()
            least, greatest = (edges[0], edges[1]), (edges[2], edges[3])
            if least == greatest:
                cuts.append(Cut(stratum, least, total, int(tokens[last])))
            else:
                windows[stratum], above[stratum] = (least, greatest), int(tokens[last]) - in_range
    return sorted(cuts, key=lambda cut: (-cut.reached, cut.stratum is None, cut.stratum))


def _table_bytes(blocks: list[CorpusBlock]) -> int:
    return sum(block.block.table.bytes for block in blocks)


def count_ranges(
    shared: tuple[Cache, dict[Stratum, Window] | None], blocks: list[CorpusBlock]
) -> list[tuple[Stratum, bytes]]:
    """For each stratum with a window, what `_add_up` gives. In the first round all have one."""
    cache, windows = shared
    counted: dict[Stratum, Array] = {}
    for block in blocks:
        documents = BlockDocuments(cache, block)
        ranks, lengths = _ranks_of(documents), documents.values[LENGTH].to_numpy()
        for stratum, rows in split_by_stratum(documents, WITHIN, documents.is_kept):
            if not (window := EVERY_RANK if windows is None else windows.get(stratum)):
                continue
            least, greatest = np.array(window, np.uint64)
            rows = rows[((ranks[rows] >= least) & (ranks[rows] <= greatest)).all(axis=1)]
            side = int(least[0] == greatest[0])  # the draws count only among equal values
            shift = max(int(greatest[side] - least[side]).bit_length() - RANGE_BITS, 0)
            numbers = (ranks[rows, side] - least[side]) >> np.uint64(shift)
            of_each = [numbers, lengths[rows].astype(np.uint64), ranks[rows], ranks[rows]]
            if len(rows):
                ranges = np.column_stack(of_each)
                counted[stratum] = _add_up(np.vstack([counted.get(stratum, ranges[:0]), ranges]))
        check_stratum_count(len(counted), "--within")
    return [(stratum, ranges.tobytes()) for stratum, ranges in counted.items()]


def _add_up(rows: Array) -> Array:
    """One row for each range, ascending: its number, its tokens, and the `Window` of its ranks."""
    rows = rows[np.argsort(rows[:, 0].astype(np.uint16), kind="stable")]
    _, starts = np.unique(rows[:, 0], return_index=True)
    tokens = np.add.reduceat(rows[:, 1], starts)
    least, greatest = (
        np.minimum.reduceat(rows[:, 2:4], starts),
        np.maximum.reduceat(rows[:, 4:], starts),
    )
    return np.column_stack([rows[starts, 0], tokens, least, greatest])
