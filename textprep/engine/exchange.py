"""Brings together all rows whose keys lie in one range, however many rows there are.

It works on any table with a uint64 column `key`, and a row's tokens move with it. The ranges of
keys are called buckets.

A task reads a bounded number of blocks, and writes one file with at most FAN_OUT blocks. With more
buckets than that, each of those blocks stands for several buckets and goes through another level.
So the files number levels × tasks, whatever the number of buckets.

The driver never sees those blocks. A task stores the list of them, and other tasks collate such
lists into bundles, each of which has a task's worth of blocks for one range.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import msgspec
import numpy as np
from msgspec import Struct

from textprep.engine.cache import (
    TASK_MEMORY,
    Block,
    Cache,
    Size,
    Stored,
    read_bytes,
    total,
    write_blocks,
    write_together,
)
from textprep.engine.context import Context, Stage
from textprep.engine.gathering import Chosen, Gatherer, all_rows
from textprep.engine.tasks import Result, Shared
from textprep.hashing import key_of
from textprep.sequences import LazyList

T = TypeVar("T")
Input = TypeVar("Input")

FAN_OUT = 64
TASK_BYTES = 128 << 20
TASK_BLOCKS = 4096  # however small they are, each costs a request
COLLATED_LISTS = 1024  # by one task
FEW_LISTS = 32  # the driver collates these sooner than a stage could start
LISTS_PER_SECOND = 500


class Bundle(Struct, frozen=True, array_like=True):
    """A list of scratch blocks. It lies in the cache, so that the driver need not hold it."""

    listed: Stored
    count: int
    size: Size
    bytes: int
    identity: str  # equal for equal blocks, wherever they lie


Bucket: TypeAlias = list[Bundle]


class Scatter(Struct, Generic[Input]):
    """What one task reads, and where it cuts the keys."""

    inputs: list[Input]
    edges: list[int]  # the least key of each range after the first
    bytes: int = 0


class Share(NamedTuple):
    """The inputs that one task takes, by their numbers."""

    inputs: slice
    bytes: int


def even_edges(buckets: int, key_limit: int = 1 << 64) -> list[int]:
    return [key_limit * bucket // buckets for bucket in range(1, buckets)]


def exchange(
    ctx: Context,
    title: str,
    task: Callable[[Shared, Scatter[Input]], Stored],
    shared: Shared,
    inputs: Sequence[Input],
    size_of: Callable[[Input], Size],
    edges: list[int],
) -> list[Bucket]:
    """The rows of each bucket are in the order of `inputs`. `edges` lie between buckets.

    `task` makes rows with keys out of its inputs, and returns what `scatter` does.
    """
    every_bucket = range(len(edges) + 1)
    sorted_so_far = _level(ctx, title, task, shared, {every_bucket: inputs}, size_of, edges)
    buckets: list[Bucket] = [[] for _ in every_bucket]
    while sorted_so_far:
        waiting = {}
        for span, bundles in sorted_so_far.items():
            if len(span) == 1:
                buckets[span.start] = bundles
            else:
                waiting[span] = bundles
        sorted_so_far = _level(
            ctx, title, scatter_bundles, ctx.cache, waiting, lambda bundle: bundle.size, edges
        )
    return buckets


def regroup(ctx: Context, title: str, blocks: list[Block], edges: list[int]) -> list[Bucket]:
    """An exchange of blocks that have their keys already."""
    if not edges:
        return [write_bundles(ctx.cache, _in_lists(blocks))]
    return exchange(ctx, title, scatter_blocks, ctx.cache, blocks, lambda block: block.size, edges)


def map_buckets(
    ctx: Context,
    title: str,
    task: Callable[[Shared, Bucket], Result],
    shared: Shared,
    buckets: list[Bucket],
    bytes_per_second: float = Stage.bytes_per_second,
) -> Sequence[Result]:
    """A result for each bucket that is not empty."""

    def size(bucket: Bucket) -> int:
        return sum(bundle.bytes for bundle in bucket)

    filled = [bucket for bucket in buckets if bucket]
    return ctx.map(Stage(title, task, shared, filled, size, bytes_per_second=bytes_per_second))


class _Span(NamedTuple):
    """A span of buckets that is being cut into smaller ones."""

    inputs: Sequence[Any]
    smaller: list[range]
    edges: list[int]  # between those


def _level(
    ctx: Context,
    title: str,
    task: Callable[[Shared, Scatter[Any]], Stored],
    shared: Shared,
    waiting: dict[range, Any],
    size_of: Callable[[Any], Size],
    edges: list[int],
) -> dict[range, list[Bundle]]:
    """Cut each span of buckets into up to FAN_OUT smaller ones, and sort its rows into them."""
    planned: list[tuple[_Span, Share]] = []
    runs: list[tuple[_Span, slice]] = []  # of tasks whose lists are collated together
    for buckets, inputs in waiting.items():
        count = min(FAN_OUT, len(buckets))
        cuts = [buckets.start + len(buckets) * number // count for number in range(count + 1)]
        smaller = [range(low, high) for low, high in pairwise(cuts)]
        span = _Span(inputs, smaller, [edges[cut - 1] for cut in cuts[1:-1]])
        first = len(planned)
        planned += [(span, share) for share in shares_of(inputs, size_of)]
        starts = [*range(first, len(planned), COLLATED_LISTS), len(planned)]
        runs += [(span, slice(start, stop)) for start, stop in pairwise(starts)]

    def task_for(plan: tuple[_Span, Share]) -> Scatter[Any]:
        span, share = plan
        return Scatter(list(span.inputs[share.inputs]), span.edges, share.bytes)

    items = LazyList(task_for, planned)
    lists = ctx.map(Stage(title, task, shared, items, lambda scatter: scatter.bytes))
    by_span: dict[range, list[Bundle]] = {}
    collated = _collate_all(ctx, [list(lists[tasks]) for _, tasks in runs])
    for (span, _), by_range in zip(runs, collated, strict=True):
        for number, bundles in by_range.items():
            by_span.setdefault(span.smaller[number], []).extend(bundles)
    return by_span


def _collate_all(ctx: Context, runs: list[list[Stored]]) -> Sequence[dict[int, list[Bundle]]]:
    if sum(map(len, runs)) <= FEW_LISTS:
        return [collate(ctx.cache, lists) for lists in runs]
    return ctx.map(Stage("", collate, ctx.cache, runs, len, bytes_per_second=LISTS_PER_SECOND))


def shares_of(inputs: Iterable[Input], size_of: Callable[[Input], Size]) -> list[Share]:
    """Neighbours share a task while their tokens, and their tables, fit in it."""
    shares = []
    start = stop = task_bytes = task_memory = task_blocks = 0
    for item in inputs:
        size, blocks = size_of(item), item.count if isinstance(item, Bundle) else 1
        fits = (
            task_bytes + size.shard_bytes <= TASK_BYTES
            and task_memory + size.table_memory <= TASK_MEMORY
            and task_blocks + blocks <= TASK_BLOCKS
        )
        if not fits and start < stop:
            shares.append(Share(slice(start, stop), task_bytes))
            start, task_bytes, task_memory, task_blocks = stop, 0, 0, 0
        stop += 1
        task_bytes += size.shard_bytes
        task_memory += size.table_memory
        task_blocks += blocks
    return [*shares, Share(slice(start, stop), task_bytes)] if stop else []


def _in_lists(blocks: list[Block]) -> list[list[Block]]:
    return [blocks[share.inputs] for share in shares_of(blocks, lambda block: block.size)]


def scatter(cache: Cache, chosen: Iterable[Chosen], edges: list[int]) -> Stored:
    """Write a block for each range of keys that has rows, and a list of them by range."""
    gatherer = Gatherer(cache, chosen)
    keys = gatherer.table["key"].to_numpy()
    ranges = np.searchsorted(np.array(edges, np.uint64), keys, "right").astype(np.uint16)
    gathered = gatherer.gather(np.argsort(ranges, kind="stable"))
    del gatherer, keys  # so that the rows exist twice at the most
    counts = np.bincount(ranges)
    numbers = np.flatnonzero(counts)
    blocks = write_blocks(cache, cache.scratch, gathered.as_blocks(counts[numbers].tolist()))
    [listed] = write_values(cache, [dict(zip(numbers.tolist(), blocks, strict=True))])
    return listed


def scatter_blocks(cache: Cache, task: Scatter[Block]) -> Stored:
    """The task for blocks that have their keys already."""
    return scatter(cache, (all_rows(cache, block) for block in task.inputs), task.edges)


def scatter_bundles(cache: Cache, task: Scatter[Bundle]) -> Stored:
    return scatter_blocks(cache, Scatter(list(read_bundles(cache, task.inputs)), task.edges))


def collate(cache: Cache, lists: list[Stored]) -> dict[int, list[Bundle]]:
    """From what neighbouring calls of `scatter` returned to the bundles of each range."""
    by_range: dict[int, list[Block]] = {}
    for listed in lists:
        for number, block in read_value(cache, listed, dict[int, Block]).items():
            by_range.setdefault(number, []).append(block)
    cut = {number: _in_lists(blocks) for number, blocks in sorted(by_range.items())}
    bundles = iter(write_bundles(cache, [blocks for parts in cut.values() for blocks in parts]))
    return {number: [next(bundles) for _ in parts] for number, parts in cut.items()}


def write_values(cache: Cache, values: Sequence[object]) -> list[Stored]:
    return write_together(
        cache, cache.scratch, [[msgspec.msgpack.encode(value)] for value in values]
    )


def read_value(cache: Cache, stored: Stored, kind: type[T]) -> T:
    return msgspec.msgpack.decode(read_bytes(cache, stored), type=kind)


def write_bundles(cache: Cache, lists: Sequence[list[Block]]) -> list[Bundle]:
    if not lists:
        return []
    return [
        Bundle(
            stored,
            len(blocks),
            total(block.size for block in blocks),
            sum(block.bytes for block in blocks),
            key_of([block.identity for block in blocks]),
        )
        for blocks, stored in zip(lists, write_values(cache, lists), strict=True)
    ]


def read_bundles(cache: Cache, bundles: Iterable[Bundle]) -> Iterator[Block]:
    for bundle in bundles:
        yield from read_value(cache, bundle.listed, list[Block])
