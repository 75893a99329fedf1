"""Segments to groups, each of which one task packs.

In corpus order, groups are runs of blocks, and a changed file rewrites only its own. In any other
order, documents go through an exchange by their place in it.
"""

import math
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from textprep.cache.blocks import write_blocks
from textprep.config.jobs import BuildJob
from textprep.dataset.ledger import Ledger
from textprep.pipeline.building.dedup import with_duplicates
from textprep.pipeline.building.exchange import Share, even_edges, exchange, in_shares, run_shares
from textprep.pipeline.building.members import Group, Member, in_runs
from textprep.pipeline.building.mixing import portions_of, with_epochs
from textprep.pipeline.building.routing import (
    Routing,
    count_selected,
    extract_validation,
    scatter_documents,
)
from textprep.pipeline.building.selection import SelectionRule
from textprep.pipeline.building.shard_rule import ShardRule
from textprep.pipeline.workspace import Workspace

HOLDOUT_SEED = 42
LEAST_BUCKET_BYTES = 32 << 20


class Arrangement(NamedTuple):
    groups: list[Group]
    rule: SelectionRule  # still to be applied to members that have an origin
    ledger: Ledger  # of what has been applied
    amounts: list[tuple[int, int]]  # by source of a mix: the tokens that it has, and those wanted


def arrange(
    job: BuildJob, space: Workspace, splits: dict[str, list[Member]], rows: int, rule: ShardRule
) -> Arrangement:
    """`rows` is the number of records that the train split was read from."""
    selection = replace(rule.selection, held_out_rows=math.ceil(job.holdout * rows))
    routing = Routing(space.cache, space.scratch, selection, job.shuffle or bool(job.holdout))
    splits, ledger, amounts = dict(splits), Ledger(), []
    if job.dedup:
        everything = chain.from_iterable(splits.values())
        numbered = [replace(member, number=number) for number, member in enumerate(everything)]
        marked = iter(with_duplicates(space, routing, numbered))
        splits = {split: list(islice(marked, len(own))) for split, own in splits.items()}
    if job.holdout:
        splits["train"] = _with_ranks(space, splits["train"], rows)
    if job.draws_validation:
        splits["validation"] = _validation_members(space, routing, splits["train"])
    if job.sources:
        portions, available, wanted = portions_of(job, space, routing, splits["train"])
        routing = replace(routing, rule=replace(selection, portions=tuple(portions)))
        splits["train"] = with_epochs(splits["train"], portions)
        amounts = list(zip(available, wanted, strict=True))
    key_limits = {"train": rows, "validation": selection.held_out_rows} if job.holdout else {}
    groups = []
    for split, members in splits.items():
        if job.shuffle or split in key_limits:
            key_limit = key_limits.get(split, 1 << 64)
            own = _reordered(space, routing, split, members, key_limit, rule.shard_size, ledger)
        else:
            own = [
                Group(split, run[0].name, run) for run in in_runs(members, 3 * rule.shard_size // 2)
            ]
        groups += _joined(space, routing, own, rule.least_tokens) if rule.least_tokens else own
    return Arrangement(groups, routing.rule, ledger, amounts)


def _joined(space: Workspace, routing: Routing, groups: list[Group], least: int) -> list[Group]:
    """For trainers that fail on a small shard: groups are joined until each is large enough.

    And no further, or a long run of small ones would outgrow a task's memory.
    """
    shares = [Share([replace(m, table_only=True) for m in group.members]) for group in groups]
    results = run_shares(space, "Weighing", count_selected, routing, shares)
    joined: list[Group] = []
    size = 0
    for group, result in zip(groups, results, strict=True):
        if joined and size < least:
            joined[-1].members += group.members
        else:
            joined.append(group)
            size = 0
        size += sum(result.totals[0].values())
    if size < least and len(joined) > 1:
        last = joined.pop()
        joined[-1].members += last.members
    return joined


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
