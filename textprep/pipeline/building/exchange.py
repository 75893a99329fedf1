"""Brings together all rows whose keys lie in one range, however many there are.

A task reads a bounded share and writes one file, with a section for each of at most FAN_OUT ranges.
While a range is still more than one bucket, its sections go through another level. So files number
levels × tasks, and reads FAN_OUT times that, whatever the number of buckets.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from msgspec import Struct, field

from textprep.arrays import Array
from textprep.cache.blocks import Block, Damaged, damaged_files
from textprep.dataset.ledger import Ledger
from textprep.pipeline.building.members import Member
from textprep.pipeline.workspace import Workspace

Context = TypeVar("Context")

FAN_OUT = 64
TASK_BYTES = 128 << 20
RATE = 400e6


class Share(Struct):
    members: list[Member]
    edges: list[int] = []  # the least key of each section after the first


class Sections(Struct):
    """What a task between tokenizing and writing returns."""

    blocks: dict[int, Block] = {}
    ledger: Ledger = field(default_factory=Ledger)
    totals: dict[int, dict[int, int]] = {}
    damaged: list[str] = []


def reports_damage(task: Callable[[Any, Share], Sections]) -> Callable[[Any, Share], Sections]:
    """All of a share's damage at once, so that one repair is enough. The context has `cache`."""

    @wraps(task)
    def guarded(context: Any, share: Share) -> Sections:
        try:
            return task(context, share)
        except Damaged as first:
            blocks = [member.block for member in share.members]
            return Sections(damaged=first.files + damaged_files(context.cache, blocks))

    return guarded


def run_shares(
    space: Workspace,
    title: str,
    task: Callable[[Context, Share], Sections],
    context: Context,
    shares: Sequence[Share],
) -> list[Sections]:
    sizes = [sum(member.weight for member in share.members) for share in shares]
    results = dict(space.run(title, task, context, shares, sizes, RATE))
    if damaged := [file for result in results.values() for file in result.damaged]:
        raise Damaged(*damaged)
    return [results[index] for index in range(len(shares))]


def in_shares(members: Sequence[Member]) -> list[list[Member]]:
    shares: list[list[Member]] = []
    size = TASK_BYTES
    for member in members:
        if size + member.weight > TASK_BYTES:
            shares.append([])
            size = 0
        shares[-1].append(member)
        size += member.weight
    return shares


def by_section(keys: Array, edges: Sequence[int]) -> tuple[Array, Array]:
    """The stable order that groups rows by section, and each section's size."""
    sections = np.searchsorted(np.array(edges, np.uint64), keys, "right").astype(np.uint16)
    return np.argsort(sections, kind="stable"), np.bincount(sections, minlength=len(edges) + 1)


def numbered(counts: Array, blocks: list[Block]) -> dict[int, Block]:
    return dict(zip(np.flatnonzero(counts).tolist(), blocks, strict=True))


def even_edges(buckets: int, key_limit: int = 1 << 64) -> list[int]:
    return [key_limit * bucket // buckets for bucket in range(1, buckets)]


def exchange(
    space: Workspace,
    title: str,
    scatter: Callable[[Context, Share], Sections],
    context: Context,
    members: list[Member],
    edges: list[int],
    ledger: Ledger,
) -> list[list[Member]]:
    """Each bucket's sections, with rows in the order of `members`. `edges` lie between buckets."""
    buckets: list[list[Member]] = [[] for _ in range(len(edges) + 1)]
    waiting = {(0, len(buckets)): members}
    while waiting:
        shares, targets = [], []
        for (low, high), own in waiting.items():
            count = min(FAN_OUT, high - low)
            cuts = [low + (high - low) * number // count for number in range(count + 1)]
            for share in in_shares(own):
                shares.append(Share(share, [edges[cut - 1] for cut in cuts[1:-1]]))
                targets.append(list(pairwise(cuts)))
        waiting = {}
        results = run_shares(space, title, scatter, context, shares)
        for ranges, result in zip(targets, results, strict=True):
            ledger.add(result.ledger)
            for section, block in result.blocks.items():
                low, high = ranges[section]
                target = buckets[low] if high - low == 1 else waiting.setdefault((low, high), [])
                target.append(Member("", block))
    return buckets
