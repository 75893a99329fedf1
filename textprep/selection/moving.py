"""Copies the documents that stay into new blocks: to reorder them, or to bring few together."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

import numpy as np
from msgspec import Struct

from textprep.arrays import Array
from textprep.engine.cache.blocks import Stored, write_blocks
from textprep.engine.cache.bundles import Bundle, blocks_in, write_bundles
from textprep.engine.cache.folder import Cache
from textprep.engine.cache.gathering import Chosen, Gatherer, all_rows
from textprep.engine.cache.sizes import Size
from textprep.engine.exchange import Scatter, even_edges, exchange, scatter
from textprep.engine.executor import Stage
from textprep.engine.workspace import Workspace
from textprep.selection import draws
from textprep.selection.corpus_blocks import BlockDocuments, CorpusBlock
from textprep.selection.validation import ranks_of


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


def kept_rows(cache: Cache, blocks: Iterable[CorpusBlock | MovedBlocks]) -> Iterator[Chosen]:
    for block in blocks:
        if isinstance(block, MovedBlocks):
            yield from (all_rows(cache, moved) for moved in blocks_in(cache, [block.bundle]))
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


Order: TypeAlias = RandomOrder | HoldoutOrder


class Reordering(Struct, frozen=True):
    cache: Cache
    order: Order


def in_buckets(
    space: Workspace, blocks: Sequence[CorpusBlock], order: Order, count: int
) -> list[list[MovedBlocks]]:
    """The documents by ranges of their keys. Within a bucket they are yet to be sorted."""
    buckets = exchange(
        space,
        Stage("Shuffling", scatter_documents),
        Reordering(space.cache, order),
        blocks,
        lambda block: block.size,
        even_edges(count, order.key_limit),
    )
    return [list(map(MovedBlocks, bucket)) for bucket in buckets]


def scatter_documents(work: Reordering, task: Scatter[CorpusBlock]) -> Stored:
    def with_keys(block: CorpusBlock) -> Chosen:
        documents = BlockDocuments(work.cache, block)
        rows, keys = documents.kept_rows(), work.order.keys(documents)[documents.is_kept]
        return rows._replace(table=rows.table.append_column("key", [keys]))

    return scatter(work.cache, map(with_keys, task.inputs), task.edges)


def copy_kept(cache: Cache, block: CorpusBlock) -> MovedBlocks:
    gathered = Gatherer(cache, kept_rows(cache, [block])).gather()
    copy = write_blocks(cache, cache.scratch, gathered.as_blocks([len(gathered.table)]))
    [bundle] = write_bundles(cache, [copy])
    return MovedBlocks(bundle)
