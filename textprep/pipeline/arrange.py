"""Segments to groups, each of which one task packs.

In corpus order, groups are runs of blocks, and a changed file rewrites only its own. In any other
order, documents go through an exchange by their place in it.
"""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from textprep.config.sections import BuildJob
from textprep.pipeline.blocks import write_blocks
from textprep.pipeline.exchange import Share, even_edges, exchange, in_shares, run_shares
from textprep.pipeline.members import Group, Member, in_runs
from textprep.pipeline.routing import Routing, extract_validation, scatter_documents
from textprep.pipeline.selection import SelectionRule
from textprep.pipeline.workspace import Workspace
from textprep.shards.ledger import Ledger

HOLDOUT_SEED = 42
LEAST_BUCKET_BYTES = 32 << 20


class Arrangement(NamedTuple):
    groups: list[Group]
    rule: SelectionRule  # still to be applied to members that have an origin
    ledger: Ledger  # of what has been applied


def arrange(
    job: BuildJob, space: Workspace, splits: dict[str, list[Member]], rows: int, rule: SelectionRule
) -> Arrangement:
    """`rows` is the number of records that the train split was read from."""
    splits, ledger = dict(splits), Ledger()
    if job.holdout:
        rule = replace(rule, held_out_rows=math.ceil(job.holdout * rows))
        splits["train"] = _with_ranks(space, splits["train"], rows)
    routing = Routing(space.cache, space.scratch, rule)
    if job.holdout:
        splits["validation"] = _validation_members(space, routing, splits["train"])
    groups = []
    for split, members in splits.items():
        if job.holdout and split in ("train", "validation"):
            keys = rule.held_out_rows if split == "validation" else rows
            groups += _reordered(space, routing, split, members, keys, job.shard_size, ledger)
        else:
            groups += (
                Group(split, run[0].name, run) for run in in_runs(members, 2 * job.shard_size)
            )
    return Arrangement(groups, rule, ledger)


def _with_ranks(space: Workspace, members: list[Member], rows: int) -> list[Member]:
    """The one place where the driver holds something for each document: NumPy's order is global."""
    ranks = np.empty(rows, np.int64)
    ranks[np.random.default_rng(HOLDOUT_SEED).permutation(rows)] = np.arange(rows)
    firsts = sorted({member.origin.first_row for member in members if member.origin})
    units = [([own], pa.table({})) for own in np.split(ranks, firsts)[1:]]
    blocks = dict(
        zip(firsts, write_blocks(space.cache, space.scratch, units, "int64"), strict=True)
    )
    return [replace(m, ranks=blocks[m.origin.first_row]) for m in members if m.origin]


def _validation_members(space: Workspace, routing: Routing, members: list[Member]) -> list[Member]:
    shares = list(map(Share, in_shares(members)))
    results = run_shares(space, "Splitting", extract_validation, routing, shares)
    return [
        Member(share.members[index].name, block)
        for share, result in zip(shares, results, strict=True)
        for index, block in result.blocks.items()
    ]


def _reordered(
    space: Workspace,
    routing: Routing,
    split: str,
    members: list[Member],
    key_limit: int,
    shard_size: int,
    ledger: Ledger,
) -> list[Group]:
    count = round(sum(member.weight for member in members) / max(shard_size, LEAST_BUCKET_BYTES))
    edges = even_edges(max(count, 1), key_limit)
    buckets = exchange(space, "Shuffling", scatter_documents, routing, members, edges, ledger)
    return [Group(split, str(number), own, True) for number, own in enumerate(buckets) if own]
