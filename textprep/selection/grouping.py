"""Blocks to groups. One task packs a group, and writes its shards.

In corpus order a group is a run of neighbouring blocks, so a changed file rewrites only its own.
In any other order a group is a bucket of an exchange.

Groups are first sized by the blocks as they were tokenized. That way a few documents more or less
on a drop list move no boundary, and the other shards stay as they are. Two things then correct
that size: groups that lose most of their documents are sized by what stays, and groups whose
documents would not fit in a task's memory are cut smaller.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby, islice
from typing import NamedTuple, TypeAlias

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from textprep.arrays import Array
from textprep.config.jobs import BuildJob, SelectingJob
from textprep.engine.cache import TASK_MEMORY, Cache, Size, Stored, total, write_blocks
from textprep.engine.context import Context, Stage
from textprep.engine.exchange import (
    Bundle,
    Scatter,
    even_edges,
    exchange,
    read_bundles,
    scatter,
    write_bundles,
)
from textprep.engine.gathering import Chosen, Gatherer, all_rows
from textprep.runs import cut_runs
from textprep.selection import draws
from textprep.selection.blocks import BlockDocuments, CorpusBlock
from textprep.selection.repositories import RepositoryOrder, order_repositories
from textprep.selection.validation import held_out_records, ranks_of
from textprep.sequences import SpilledList

THIN = 0.25  # blocks that keep less than this share are sized by what stays
LEAST_FILL = 2 / 3  # of a shard, below which thin blocks change the number of buckets
LEAST_BUCKET_BYTES = 32 << 20  # smaller buckets would only multiply the exchange's files
MOST_SHARDS_READ = 6  # by the task of one group, counted in shard sizes


class MovedBlocks(Struct, frozen=True, array_like=True, tag=True):
    """Documents that stay, in the scratch folder. The tables have the columns of `SELECTED`."""

    bundle: Bundle

    @property
    def size(self) -> Size:
        return self.bundle.size

    kept = size

    @property
    def identity(self) -> object:
        return self.bundle.identity


class Group(Struct, array_like=True):
    split: str
    name: str
    blocks: list[CorpusBlock | MovedBlocks]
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


def kept_rows(cache: Cache, blocks: Iterable[CorpusBlock | MovedBlocks]) -> Iterator[Chosen]:
    for block in blocks:
        if isinstance(block, MovedBlocks):
            yield from (all_rows(cache, moved) for moved in read_bundles(cache, [block.bundle]))
        else:
            yield BlockDocuments(cache, block).kept_rows()


class RandomOrder(Struct, frozen=True):
    """For `--shuffle`. Each epoch of a document gets a place of its own."""

    seed: int
    first_key: int = 0
    key_limit: int = 1 << 64

    def keys(self, documents: BlockDocuments) -> Array:
        return draws.by_occurrence(documents, f"order {self.seed} {documents.block.epoch}")


class HoldoutOrder(Struct, frozen=True):
    """For `--holdout`, whose permutation also orders both of its splits."""

    first_key: int
    key_limit: int

    def keys(self, documents: BlockDocuments) -> Array:
        return ranks_of(documents).astype(np.uint64)


Order: TypeAlias = RandomOrder | HoldoutOrder | RepositoryOrder


class _Weights(NamedTuple):
    """All that the cuts between groups depend on, of one block."""

    name: str
    all_bytes: int  # as shards
    kept_bytes: int
    memory: int


def make_groups(
    ctx: Context,
    job: SelectingJob,
    splits: Mapping[str, Sequence[CorpusBlock]],
    train_records: int,
    least_tokens: int,
) -> Sequence[Group]:
    """`least_tokens` is for formats whose trainers fail on a small shard."""
    groups = SpilledList(Group)
    for split, blocks in splits.items():
        found = _groups_of_split(ctx, job, split, blocks, train_records)
        groups.extend(_join_small(found, least_tokens))
    return groups


def _groups_of_split(
    ctx: Context,
    job: SelectingJob,
    split: str,
    blocks: Sequence[CorpusBlock],
    train_records: int,
) -> Iterator[Group]:
    # A drawn split has no blocks of its own, so only what stays can size it.
    is_drawn = split == "validation" and job.draws_validation
    if order := _order_of(ctx, job, split, blocks, train_records):
        count = _bucket_count(job, blocks, order, is_drawn)
        for number, bucket in enumerate(shuffle_into_buckets(ctx, blocks, order, count)):
            if bucket:
                yield Group(split, str(number), list(bucket), is_keyed=True)
    else:
        in_order = iter(blocks)
        for run in _runs(job, [_weights_of(job, block) for block in blocks], is_drawn):
            yield Group(split, run[0].name, list(islice(in_order, len(run))))


def _order_of(
    ctx: Context, job: SelectingJob, split: str, blocks: Sequence[CorpusBlock], train_records: int
) -> Order | None:
    """None for corpus order."""
    if job.holdout and split == "validation":
        return HoldoutOrder(0, held_out_records(job, train_records))
    if job.holdout and split == "train":
        return HoldoutOrder(held_out_records(job, train_records), train_records)
    # What a later phase repeats of an earlier one comes in another order.
    earlier_phases = len(job.phases[1:]) if isinstance(job, BuildJob) and split == "train" else 0
    if isinstance(job, BuildJob) and job.has_groups:
        return order_repositories(ctx, blocks, job.seed + earlier_phases)
    return RandomOrder(job.seed + earlier_phases) if job.shuffle else None


def _weights_of(job: SelectingJob, block: CorpusBlock) -> _Weights:
    kept = block.kept
    return _Weights(block.name, block.size.shard_bytes, kept.shard_bytes, _memory_for(job, kept))


def _runs(job: SelectingJob, blocks: list[_Weights], is_drawn: bool) -> list[list[_Weights]]:
    # Runs are half their limit on average, and a group is cut into shards of equal size.
    most_bytes = 3 * job.shard_size // 2

    def by_what_stays(neighbours: list[_Weights]) -> list[list[_Weights]]:
        return _cut(neighbours, lambda block: block.kept_bytes, most_bytes)

    runs = []
    if is_drawn:
        runs = by_what_stays(blocks)
    else:
        as_tokenized = _cut(blocks, lambda block: block.all_bytes, most_bytes)
        for are_thin, stretch in groupby(as_tokenized, key=_is_thin):
            neighbours = list(stretch)
            runs += by_what_stays(list(chain(*neighbours))) if are_thin else neighbours
    return [
        fitting
        for run in runs
        for fitting in _cut(run, lambda block: block.memory, _most_memory(job))
    ]


def _cut(
    blocks: list[_Weights], weigh: Callable[[_Weights], int], limit: int
) -> list[list[_Weights]]:
    runs = cut_runs([block.name for block in blocks], list(map(weigh, blocks)), limit)
    return [blocks[run.start : run.stop] for run in runs]


def _is_thin(run: list[_Weights]) -> bool:
    return sum(block.kept_bytes for block in run) < THIN * sum(block.all_bytes for block in run)


def _bucket_count(
    job: SelectingJob, blocks: Sequence[CorpusBlock], order: Order, is_drawn: bool
) -> int:
    kept, all_bytes, discounted_bytes = Size(), 0, 0
    for block in blocks:
        kept += block.kept
        weights = _weights_of(job, block)
        all_bytes += weights.all_bytes
        discounted_bytes += weights.kept_bytes if _is_thin([weights]) else weights.all_bytes
    if not kept.documents:
        return 1
    # Buckets divide all keys evenly, but the train split of a holdout has only the upper ones.
    crowding = order.key_limit / (order.key_limit - order.first_key)
    bucket_bytes = max(job.shard_size, LEAST_BUCKET_BYTES)

    # Count by the blocks as they were tokenized, unless that would leave the shards too small.
    count = round(all_bytes / bucket_bytes)
    if is_drawn or crowding * discounted_bytes < LEAST_FILL * count * job.shard_size:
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


def _join_small(groups: Iterable[Group], least_tokens: int) -> Iterator[Group]:
    """Join neighbours until each is large enough, and no further, so that they fit in memory."""
    last_two: list[Group] = []
    tokens = 0
    for group in groups:
        if last_two and tokens < least_tokens:
            last_two[-1].blocks += group.blocks
        else:
            if len(last_two) == 2:
                yield last_two.pop(0)
            last_two.append(group)
            tokens = 0
        tokens += group.kept.tokens
    if tokens < least_tokens and len(last_two) == 2:
        last = last_two.pop()
        last_two[0].blocks += last.blocks
    yield from last_two


def compact_groups(ctx: Context, groups: Sequence[Group], shard_size: int) -> Sequence[Group]:
    """Where a group's few documents lie in many blocks, copy them out first.

    Many tasks share that reading. The group's own task would have to do all of it alone.
    """

    def is_sparse(group: Group) -> bool:
        most_bytes = MOST_SHARDS_READ * shard_size
        return len(group.blocks) > 1 and group.size.shard_bytes > most_bytes

    def worth_copying(group: Group) -> list[CorpusBlock]:
        blocks = [block for block in group.blocks if isinstance(block, CorpusBlock)]
        return [block for block in blocks if block.kept.documents] if is_sparse(group) else []

    blocks = SpilledList(CorpusBlock, chain.from_iterable(map(worth_copying, groups)))
    if not blocks:
        return groups
    stage = Stage("Gathering", copy_kept, ctx.cache, blocks, lambda block: block.block.bytes)
    in_order, prepared = iter(ctx.map(stage)), SpilledList(Group)
    for group in groups:
        copies = list(islice(in_order, len(worth_copying(group))))
        prepared.append(replace(group, blocks=copies) if copies else group)
    return prepared


def copy_kept(cache: Cache, block: CorpusBlock) -> MovedBlocks:
    gathered = Gatherer(cache, kept_rows(cache, [block])).gather()
    copy = write_blocks(cache, cache.scratch, gathered.as_blocks([len(gathered.table)]))
    [bundle] = write_bundles(cache, [copy])
    return MovedBlocks(bundle)


class ReorderRule(Struct, frozen=True):
    cache: Cache
    order: Order


def shuffle_into_buckets(
    ctx: Context, blocks: Sequence[CorpusBlock], order: Order, count: int
) -> list[list[MovedBlocks]]:
    """The documents by ranges of their keys. Within a bucket they are yet to be sorted."""
    buckets = exchange(
        ctx,
        "Shuffling",
        scatter_documents,
        ReorderRule(ctx.cache, order),
        blocks,
        lambda block: block.size,
        even_edges(count, order.key_limit),
    )
    return [list(map(MovedBlocks, bucket)) for bucket in buckets]


def scatter_documents(shared: ReorderRule, task: Scatter[CorpusBlock]) -> Stored:
    def with_keys(block: CorpusBlock) -> Chosen:
        documents = BlockDocuments(shared.cache, block)
        rows, keys = documents.kept_rows(), shared.order.keys(documents)[documents.is_kept]
        table = rows.table.append_column("key", [keys])
        if isinstance(shared.order, RepositoryOrder):
            table = table.append_column(
                "place", [shared.order.places(documents)[documents.is_kept]]
            )
        return rows._replace(table=table)

    return scatter(shared.cache, map(with_keys, task.inputs), task.edges)
