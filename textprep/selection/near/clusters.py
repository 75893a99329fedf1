"""Finds the clusters that reach across spans, and names each by its first document.

Within a span, a leader stands for all the documents that it is joined to. So a million copies of
a page are a few leaders here. Every table has two columns of document numbers: `key`, by which a
row goes to that document's span, and `other`.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct

from textprep.arrays import Array
from textprep.engine.cache.blocks import Block, BlockData, Stored, read_table, write_blocks
from textprep.engine.cache.bundles import blocks_in
from textprep.engine.cache.folder import Cache
from textprep.engine.cache.gathering import Chosen
from textprep.engine.cache.sizes import Size
from textprep.engine.exchange import (
    Bucket,
    Scatter,
    even_edges,
    exchange,
    regrouped,
    scatter,
    shares_of,
)
from textprep.engine.executor import Stage
from textprep.engine.workspace import Workspace
from textprep.selection.copies import on_each_bucket
from textprep.selection.near.bands import Banding
from textprep.selection.near.joining import as_stars, first_with_key
from textprep.selection.near.spans import Span, open_span

TITLE = "Clustering"


class Banded(Struct, frozen=True):
    cache: Cache
    banding: Banding


class Arrivals(Struct, array_like=True):
    """Rows that have come to a span."""

    first: int  # the number of the span's first document
    parents: list[Block]  # for some of its leaders, one earlier leader of their cluster
    rows: Bucket

    @property
    def bytes(self) -> int:
        return sum(block.bytes for block in self.parents) + sum(own.bytes for own in self.rows)


class Sorted(NamedTuple):
    settled: list[Block]
    moving: list[Block]  # on to an earlier span, so that the rounds come to an end


def clusters_of(space: Workspace, spans: Sequence[Span], banding: Banding) -> list[Bucket]:
    """For each span, its leaders whose cluster has other leaders, each with the cluster's name."""
    if len(spans) == 1:
        return [[]]
    by_key = exchange(
        space,
        Stage(TITLE, scatter_keys),
        Banded(space.cache, banding),
        spans,
        lambda span: Size(documents=span.documents * banding.keys_per_document),
        even_edges(len(spans)),
    )
    links = on_each_bucket(space, Stage(TITLE, link_leaders), space.cache, by_key)
    del by_key
    firsts = [span.first for span in spans]
    parents = _parents(space, firsts, links)
    return regrouped(space, TITLE, _named(space, firsts, parents), firsts[1:])


def _parents(space: Workspace, firsts: list[int], links: list[Block]) -> list[list[Block]]:
    """Turns the links into trees, in which a leader has one parent at most. By span."""
    parents: list[list[Block]] = [[] for _ in firsts]
    while links:
        by_span = regrouped(space, TITLE, links, firsts[1:])
        busy = [number for number, rows in enumerate(by_span) if rows]
        tasks = [Arrivals(firsts[number], parents[number], by_span[number]) for number in busy]
        links = []
        for number, result in zip(busy, _run(space, Stage(TITLE, adopt), tasks), strict=True):
            parents[number] = result.settled
            links += result.moving
    return parents


def _named(space: Workspace, firsts: list[int], parents: list[list[Block]]) -> list[Block]:
    """Each leader climbs its tree, a span in a round, to the root that names the cluster."""
    tasks = [Arrivals(first, own, []) for first, own in zip(firsts, parents, strict=True) if own]
    named: list[Block] = []
    while tasks:
        results = _run(space, Stage(TITLE, climb), tasks)
        named += [block for result in results for block in result.settled]
        climbing = [block for result in results for block in result.moving]
        tasks = [
            Arrivals(firsts[number], parents[number], rows[share.inputs])
            for number, rows in enumerate(regrouped(space, TITLE, climbing, firsts[1:]))
            for share in shares_of(rows, lambda own: own.size)  # any number may share a root
        ]
    return named


def _run(
    space: Workspace, stage: Stage[Cache, Arrivals, Sorted], tasks: list[Arrivals]
) -> list[Sorted]:
    return space.executor.run(stage, space.cache, tasks, [task.bytes for task in tasks])


def _table(keys: Array, others: Array) -> pa.Table:
    return pa.table({"key": keys.view(np.uint64), "other": others})


def _written(cache: Cache, keys: Array, others: Array) -> list[Block]:
    blocks = [BlockData(_table(keys, others), {})] if len(keys) else []
    return write_blocks(cache, cache.scratch, blocks)


def read_pairs(cache: Cache, blocks: Iterable[Block]) -> tuple[Array, Array]:
    none = np.empty(0, np.int64)
    table = pa.concat_tables([_table(none, none), *(read_table(cache, b.table) for b in blocks)])
    return table["key"].to_numpy().view(np.int64), table["other"].to_numpy()


def looked_up(numbers: Array, keys: Array, others: Array) -> tuple[Array, Array]:
    """Each number's `other`, or else itself; and whether it is among the keys."""
    if not len(keys):
        return numbers, np.zeros(len(numbers), np.bool_)
    order = np.argsort(keys)
    rows = order[np.minimum(keys[order].searchsorted(numbers), len(keys) - 1)]
    is_found = keys[rows] == numbers
    return np.where(is_found, others[rows], numbers), is_found


def scatter_keys(work: Banded, task: Scatter[Span]) -> Stored:
    """Here alone `key` is a band's. A span sends each of its keys once."""

    def rows_of(span: Span) -> Chosen:
        _, keys, is_first, leaders = open_span(work.cache, span, work.banding)
        return Chosen(_table(keys[is_first], np.repeat(leaders, is_first.sum(axis=1))))

    return scatter(work.cache, map(rows_of, task.inputs), task.edges)


def link_leaders(cache: Cache, bucket: Bucket) -> list[Block]:
    keys, leaders = read_pairs(cache, blocks_in(cache, bucket))
    earlier = leaders[first_with_key(keys)]
    return _written(cache, *as_stars(leaders[leaders != earlier], earlier[leaders != earlier]))


def adopt(cache: Cache, task: Arrivals) -> Sorted:
    """A leader with several parents keeps the first. The others get a link to that one."""
    leaders, parents = as_stars(*read_pairs(cache, [*task.parents, *blocks_in(cache, task.rows)]))
    is_here = leaders >= task.first
    return Sorted(
        _written(cache, leaders[is_here], parents[is_here]),
        _written(cache, leaders[~is_here], parents[~is_here]),
    )


def climb(cache: Cache, task: Arrivals) -> Sorted:
    """A row has the leader that was reached, and the one that climbs. With none, they set out."""
    children, parents = read_pairs(cache, task.parents)
    reached = climbers = children
    if task.rows:
        reached, climbers = read_pairs(cache, blocks_in(cache, task.rows))
    reached, _ = looked_up(reached, children, parents)
    is_root = reached >= task.first  # `adopt` has left no parent in this span that has one itself
    roots = np.unique(reached[is_root])
    return Sorted(
        _written(cache, np.append(climbers[is_root], roots), np.append(reached[is_root], roots)),
        _written(cache, reached[~is_root], climbers[~is_root]),
    )
