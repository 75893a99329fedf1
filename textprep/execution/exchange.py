"""Brings together all rows whose keys lie in one range, however many rows there are.

It works on any table with a uint64 column `key`, and a row's tokens move with it. The ranges of
keys are called buckets.

A task reads a bounded number of blocks, and writes one file with at most FAN_OUT blocks. With more
buckets than that, each of those blocks stands for several buckets and goes through another level.
So the files number levels × tasks, whatever the number of buckets.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any, Generic, TypeVar

import numpy as np
from msgspec import Struct

from textprep.cache.blocks import Block, write_blocks
from textprep.cache.folder import Cache
from textprep.cache.gathering import Chosen, Gatherer, all_rows
from textprep.cache.sizes import TASK_MEMORY, Size
from textprep.execution.executor import Stage
from textprep.execution.tasks import Context, Item
from textprep.execution.workspace import Workspace

Input = TypeVar("Input")

FAN_OUT = 64
TASK_BYTES = 128 << 20


class Scatter(Struct, Generic[Item]):
    """What one task reads, and where it cuts the keys."""

    inputs: list[Item]
    edges: list[int]  # the least key of each range after the first


def even_edges(buckets: int, key_limit: int = 1 << 64) -> list[int]:
    return [key_limit * bucket // buckets for bucket in range(1, buckets)]


def exchange(
    space: Workspace,
    stage: Stage[Context, Scatter[Input], dict[int, Block]],
    context: Context,
    inputs: Sequence[Input],
    size_of: Callable[[Input], Size],
    edges: list[int],
) -> list[list[Block]]:
    """Each bucket's blocks, whose rows are in the order of `inputs`. `edges` lie between buckets.

    The stage's task makes rows with keys out of its inputs, and returns what `scatter` does.
    """
    every_bucket = range(len(edges) + 1)
    sorted_so_far = _level(space, stage, context, {every_bucket: inputs}, size_of, edges)
    buckets: list[list[Block]] = [[] for _ in every_bucket]
    while sorted_so_far:
        waiting = {}
        for span, blocks in sorted_so_far.items():
            if len(span) == 1:
                buckets[span.start] = blocks
            else:
                waiting[span] = blocks
        further = Stage(stage.title, scatter_blocks)
        sorted_so_far = _level(space, further, space.cache, waiting, lambda b: b.size, edges)
    return buckets


def regrouped(
    space: Workspace, title: str, blocks: list[Block], edges: list[int]
) -> list[list[Block]]:
    """An exchange of blocks that have their keys already."""
    if not edges:
        return [blocks]
    stage = Stage(title, scatter_blocks)
    return exchange(space, stage, space.cache, blocks, lambda block: block.size, edges)


def _level(
    space: Workspace,
    stage: Stage[Context, Scatter[Any], dict[int, Block]],
    context: Context,
    waiting: dict[range, Any],
    size_of: Callable[[Any], Size],
    edges: list[int],
) -> dict[range, list[Block]]:
    """Cut each span of buckets into up to FAN_OUT smaller ones, and sort its rows into them."""
    tasks, sizes, spans_by_task = [], [], []
    for span, inputs in waiting.items():
        count = min(FAN_OUT, len(span))
        cuts = [span.start + len(span) * number // count for number in range(count + 1)]
        for together in in_tasks(inputs, size_of):
            tasks.append(Scatter(together, [edges[cut - 1] for cut in cuts[1:-1]]))
            sizes.append(sum(size_of(one).shard_bytes for one in together))
            spans_by_task.append([range(low, high) for low, high in pairwise(cuts)])
    smaller: dict[range, list[Block]] = {}
    results = space.executor.run(stage, context, tasks, sizes)
    for spans, blocks in zip(spans_by_task, results, strict=True):
        for number, block in blocks.items():
            smaller.setdefault(spans[number], []).append(block)
    return smaller


def in_tasks(inputs: Iterable[Input], size_of: Callable[[Input], Size]) -> list[list[Input]]:
    """Neighbours share a task while their tokens, and their tables, fit in it."""
    tasks: list[list[Input]] = []
    task_bytes = task_memory = 0
    for one in inputs:
        size = size_of(one)
        task_bytes += size.shard_bytes
        task_memory += size.table_memory
        if not tasks or task_bytes > TASK_BYTES or task_memory > TASK_MEMORY:
            tasks.append([])
            task_bytes, task_memory = size.shard_bytes, size.table_memory
        tasks[-1].append(one)
    return tasks


def scatter(cache: Cache, chosen: Iterable[Chosen], edges: list[int]) -> dict[int, Block]:
    """Write a block for each range of keys that has rows. Returns them by the range's number."""
    gatherer = Gatherer(cache, chosen)
    keys = gatherer.table["key"].to_numpy()
    ranges = np.searchsorted(np.array(edges, np.uint64), keys, "right").astype(np.uint16)
    gathered = gatherer.gather(np.argsort(ranges, kind="stable"))
    del gatherer, keys  # so that the rows exist twice at the most
    counts = np.bincount(ranges)
    numbers = np.flatnonzero(counts)
    blocks = write_blocks(cache, cache.scratch, gathered.as_blocks(counts[numbers].tolist()))
    return dict(zip(numbers.tolist(), blocks, strict=True))


def scatter_blocks(cache: Cache, task: Scatter[Block]) -> dict[int, Block]:
    """The task for blocks that have their keys already."""
    return scatter(cache, (all_rows(cache, block) for block in task.inputs), task.edges)
