"""Blocks to groups. One task packs a group, and writes its shards.

In corpus order a group is a run of neighbouring blocks, so a changed file rewrites only its own.
In any other order a group is a bucket of an exchange.

Groups are first sized by the blocks as they were tokenized. That way a few documents more or less
on a drop list move no boundary, and the other shards stay as they are. Two things then correct
that size: groups that lose most of their documents are sized by what stays, and groups whose
documents would not fit in a task's memory are cut smaller.
"""

import math
from collections.abc import Callable, Sequence
from itertools import chain, groupby

from msgspec import Struct
from msgspec.structs import replace

from textprep.cache.sizes import TASK_MEMORY, Size, total
from textprep.config.jobs import BuildJob
from textprep.config.records import SelectingJob
from textprep.execution.executor import Stage
from textprep.execution.workspace import Workspace
from textprep.runs import cut_runs
from textprep.selection.corpus_blocks import CorpusBlock
from textprep.selection.moving import (
    HoldoutOrder,
    MovedBlock,
    Order,
    RandomOrder,
    copy_kept,
    in_buckets,
)
from textprep.selection.validation import held_out_records

THIN = 0.25  # blocks that keep less than this share are sized by what stays
LEAST_FILL = 2 / 3  # of a shard, below which thin blocks change the number of buckets
LEAST_BUCKET_BYTES = 32 << 20  # smaller buckets would only multiply the exchange's files
MOST_SHARDS_READ = 6  # by the task of one group, counted in shard sizes


class Group(Struct, array_like=True):
    split: str
    name: str
    blocks: list[CorpusBlock | MovedBlock]
    is_keyed: bool = False  # whether its documents go in the order of their column `key`

    @property
    def size(self) -> Size:
        return total(block.size for block in self.blocks)

    @property
    def kept(self) -> Size:
        return total(block.kept for block in self.blocks)

    @property
    def identity(self) -> object:
        return self.split, self.name, [block.identity for block in self.blocks]


def groups_of(
    space: Workspace,
    job: SelectingJob,
    blocks: list[CorpusBlock],
    train_records: int,
    least_tokens: int,
) -> list[Group]:
    """`least_tokens` is for formats whose trainers fail on a small shard."""
    groups = []
    for split, neighbours in groupby(blocks, key=lambda block: block.split):
        of_split = list(neighbours)
        # A drawn split has no blocks of its own, so only what stays can size it.
        is_drawn = split == "validation" and job.draws_validation
        if order := _order_of(job, split, train_records):
            count = _bucket_count(job, of_split, order, is_drawn)
            found = [
                Group(split, str(number), list(bucket), is_keyed=True)
                for number, bucket in enumerate(in_buckets(space, of_split, order, count))
                if bucket
            ]
        else:
            found = [Group(split, run[0].name, list(run)) for run in _runs(job, of_split, is_drawn)]
        groups += _joined(found, least_tokens)
    return groups


def _order_of(job: SelectingJob, split: str, train_records: int) -> Order | None:
    """None for corpus order."""
    if job.holdout and split == "validation":
        return HoldoutOrder(0, held_out_records(job, train_records))
    if job.holdout and split == "train":
        return HoldoutOrder(held_out_records(job, train_records), train_records)
    return RandomOrder(job.seed) if job.shuffle else None


def _runs(job: SelectingJob, blocks: list[CorpusBlock], is_drawn: bool) -> list[list[CorpusBlock]]:
    # Runs are half their limit on average, and a group is cut into shards of equal size.
    most_bytes = 3 * job.shard_size // 2

    def by_what_stays(neighbours: list[CorpusBlock]) -> list[list[CorpusBlock]]:
        return _cut(neighbours, lambda block: block.kept.shard_bytes, most_bytes)

    runs = []
    if is_drawn:
        runs = by_what_stays(blocks)
    else:
        as_tokenized = _cut(blocks, lambda block: block.size.shard_bytes, most_bytes)
        for are_thin, stretch in groupby(as_tokenized, key=_is_thin):
            neighbours = list(stretch)
            runs += by_what_stays(list(chain(*neighbours))) if are_thin else neighbours
    return [
        fitting
        for run in runs
        for fitting in _cut(run, lambda block: _memory_for(job, block.kept), _most_memory(job))
    ]


def _cut(
    blocks: list[CorpusBlock], weigh: Callable[[CorpusBlock], int], limit: int
) -> list[list[CorpusBlock]]:
    runs = cut_runs([block.name for block in blocks], list(map(weigh, blocks)), limit)
    return [blocks[run.start : run.stop] for run in runs]


def _is_thin(run: list[CorpusBlock]) -> bool:
    kept = sum(block.kept.shard_bytes for block in run)
    return kept < THIN * sum(block.size.shard_bytes for block in run)


def _bucket_count(
    job: SelectingJob, blocks: list[CorpusBlock], order: Order, is_drawn: bool
) -> int:
    kept = total(block.kept for block in blocks)
    if not kept.documents:
        return 1
    # Buckets divide all keys evenly, but the train split of a holdout has only the upper ones.
    crowding = order.key_limit / (order.key_limit - order.first_key)
    bucket_bytes = max(job.shard_size, LEAST_BUCKET_BYTES)

    # Count by the blocks as they were tokenized, unless that would leave the shards too small.
    count = round(sum(block.size.shard_bytes for block in blocks) / bucket_bytes)
    discounted = total(block.kept if _is_thin([block]) else block.size for block in blocks)
    if is_drawn or crowding * discounted.shard_bytes < LEAST_FILL * count * job.shard_size:
        count = round(crowding * kept.shard_bytes / bucket_bytes)
    fewest_that_fit = math.ceil(crowding * _memory_for(job, kept) / _most_memory(job))
    return max(count, fewest_that_fit)


def _memory_for(job: SelectingJob, size: Size) -> int:
    """What packing needs besides the tokens. Each piece of a cut document counts as a document."""
    if not isinstance(job, BuildJob):
        # Records are far larger than their shards. In corpus order they pass a block at a time.
        return size.table_memory + (size.token_bytes if job.shuffle or job.holdout else 0)
    if not (job.keeps_documents_in_a_row and size.documents):
        return size.table_memory
    pieces = size.documents + size.tokens // job.seq_len
    return size.table_memory * pieces // size.documents


def _most_memory(job: SelectingJob) -> int:
    """Whoever asks for larger shards has larger workers."""
    return max(TASK_MEMORY, 3 * job.shard_size)


def _joined(groups: list[Group], least_tokens: int) -> list[Group]:
    """Join neighbours until each is large enough, and no further, so that they fit in memory."""
    joined: list[Group] = []
    tokens = 0
    for group in groups:
        if joined and tokens < least_tokens:
            joined[-1].blocks += group.blocks
        else:
            joined.append(group)
            tokens = 0
        tokens += group.kept.tokens
    if tokens < least_tokens and len(joined) > 1:
        last = joined.pop()
        joined[-1].blocks += last.blocks
    return joined


def compacted(space: Workspace, groups: Sequence[Group], shard_size: int) -> list[Group]:
    """Where a group's few documents lie in many blocks, copy them out first.

    Many tasks share that reading. The group's own task would have to do all of it alone.
    """

    def is_sparse(group: Group) -> bool:
        most_bytes = MOST_SHARDS_READ * shard_size
        return len(group.blocks) > 1 and group.size.shard_bytes > most_bytes

    def worth_copying(group: Group) -> list[CorpusBlock]:
        blocks = [block for block in group.blocks if isinstance(block, CorpusBlock)]
        return [block for block in blocks if block.kept.documents] if is_sparse(group) else []

    by_group = list(map(worth_copying, groups))
    blocks = [block for of_group in by_group for block in of_group]
    sizes = [block.block.bytes for block in blocks]
    copies = iter(space.executor.run(Stage("Gathering", copy_kept), space.cache, blocks, sizes))
    return [
        replace(group, blocks=[next(copies) for _ in of_group]) if of_group else group
        for group, of_group in zip(groups, by_group, strict=True)
    ]
