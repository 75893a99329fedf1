"""Copies the documents that stay into new blocks: to reorder them, or to bring few together."""

from typing import TypeAlias

import numpy as np
from msgspec import Struct

from textprep.arrays import Array
from textprep.cache.blocks import Block, write_blocks
from textprep.cache.folder import Cache
from textprep.cache.gathering import Chosen, Gatherer, all_rows
from textprep.cache.sizes import Size
from textprep.execution.exchange import Scatter, even_edges, exchange, scatter
from textprep.execution.executor import Stage
from textprep.execution.workspace import Workspace
from textprep.selection import draws
from textprep.selection.corpus_blocks import BlockDocuments, CorpusBlock
from textprep.selection.validation import ranks_of


class MovedBlock(Struct, frozen=True, array_like=True, tag=True):
    """Documents that stay, in the scratch folder. Its table has the columns of `SELECTED`."""

    block: Block

    @property
    def size(self) -> Size:
        return self.block.size

    kept = size

    @property
    def identity(self) -> object:
        return self.block.identity


def kept_rows(cache: Cache, block: CorpusBlock | MovedBlock) -> Chosen:
    if isinstance(block, MovedBlock):
        return all_rows(cache, block.block)
    return BlockDocuments(cache, block).kept_rows()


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
    space: Workspace, blocks: list[CorpusBlock], order: Order, count: int
) -> list[list[MovedBlock]]:
    """The documents by ranges of their keys. Within a bucket they are yet to be sorted."""
    buckets = exchange(
        space,
        Stage("Shuffling", scatter_documents),
        Reordering(space.cache, order),
        blocks,
        lambda block: block.size,
        even_edges(count, order.key_limit),
    )
    return [list(map(MovedBlock, bucket)) for bucket in buckets]


def scatter_documents(work: Reordering, task: Scatter[CorpusBlock]) -> dict[int, Block]:
    def with_keys(block: CorpusBlock) -> Chosen:
        documents = BlockDocuments(work.cache, block)
        rows, keys = documents.kept_rows(), work.order.keys(documents)[documents.is_kept]
        return rows._replace(table=rows.table.append_column("key", [keys]))

    return scatter(work.cache, map(with_keys, task.inputs), task.edges)


def copy_kept(cache: Cache, block: CorpusBlock) -> MovedBlock:
    gathered = Gatherer(cache, [kept_rows(cache, block)]).gather()
    [copy] = write_blocks(cache, cache.scratch, gathered.as_blocks([len(gathered.table)]))
    return MovedBlock(copy)
