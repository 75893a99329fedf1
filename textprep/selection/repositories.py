"""`--group-by`: the keys by which the shuffle's exchange brings each repository's files together.

No task could hold the largest repositories. So a first exchange finds those, and each is dealt
into portions, which become documents of their own and lie evenly over the buckets.
"""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from msgspec import Struct
from xxhash import xxh3_64_intdigest

from textprep.arrays import Array, numpy_column
from textprep.engine.cache import Cache, Size, Stored
from textprep.engine.context import Context
from textprep.engine.exchange import Bucket, Scatter, even_edges, exchange, map_buckets, scatter
from textprep.engine.gathering import Chosen
from textprep.packing.joining import GROUP
from textprep.selection import draws
from textprep.selection.blocks import BlockDocuments, CorpusBlock
from textprep.selection.copies import BUCKET_DOCUMENTS, read_bucket
from textprep.sequences import SpilledList

PORTION_TOKENS = 16_000_000
TITLE = "Sizing repositories"


class RepositoryOrder(Struct, frozen=True):
    """Like `RandomOrder`, but a repository's files have one key, and a `place` each."""

    seed: int
    portions: dict[int, int]  # of each that has several, by its `_names`
    first_key: int = 0
    key_limit: int = 1 << 64

    def places(self, documents: BlockDocuments) -> Array:
        return draws.by_occurrence(documents, f"order {self.seed} {documents.block.epoch}")

    def keys(self, documents: BlockDocuments) -> Array:
        if GROUP not in documents.table.column_names:
            return self.places(documents)
        names, salt = _names(documents), f"groups {self.seed} {documents.block.epoch}"
        counts = np.array([self.portions.get(name, 1) for name in names.tolist()], np.uint64)
        portion = draws.scrambled(self.places(documents), "portion") % counts
        keys: Array = draws.scrambled(names, salt) + portion * (np.uint64(2**64 - 1) // counts)
        return keys


def _names(documents: BlockDocuments) -> Array:
    """Two sources may have repositories of one name."""
    groups = documents.table[GROUP].combine_chunks().dictionary_encode()
    names = groups.dictionary.to_pylist()
    hashes = [xxh3_64_intdigest(name.encode(), documents.block.origin.source) for name in names]
    return np.array(hashes, np.uint64)[numpy_column(groups.indices)]


def order_repositories(ctx: Context, blocks: Sequence[CorpusBlock], seed: int) -> RepositoryOrder:
    once, portions = SpilledList(CorpusBlock, (b for b in blocks if not b.epoch)), dict[int, int]()
    if sum(block.kept.tokens for block in once) > PORTION_TOKENS:
        edges = even_edges(sum(block.kept.documents for block in once) // BUCKET_DOCUMENTS + 1)
        buckets = exchange(
            ctx, TITLE, scatter_sizes, ctx.cache, once, lambda b: Size(b.size.documents), edges
        )
        for found in map_buckets(ctx, TITLE, find_large, (ctx.cache, PORTION_TOKENS), buckets):
            portions |= found
    return RepositoryOrder(seed, portions)


def scatter_sizes(cache: Cache, task: Scatter[CorpusBlock]) -> Stored:
    def sizes_of(block: CorpusBlock) -> Chosen:
        documents = BlockDocuments(cache, block)
        if GROUP not in documents.table.column_names:
            return Chosen(_add_up(np.empty(0, np.uint64), np.empty(0, np.int64)))
        return Chosen(_add_up(_names(documents), documents.lengths * documents.is_kept))

    return scatter(cache, map(sizes_of, task.inputs), task.edges)


def _add_up(names: Array, tokens: Array) -> pa.Table:
    distinct, numbers = np.unique(names, return_inverse=True)
    return pa.table({"key": distinct, "tokens": np.bincount(numbers, tokens).astype(np.int64)})


def find_large(shared: tuple[Cache, int], bucket: Bucket) -> dict[int, int]:
    cache, most_tokens = shared
    rows = read_bucket(cache, bucket)
    sums = _add_up(rows["key"].to_numpy(), rows["tokens"].to_numpy())
    large = sums.filter(sums["tokens"].to_numpy() > most_tokens).to_pylist()
    return {row["key"]: math.ceil(row["tokens"] / most_tokens) for row in large}
