"""Finds every document whose text an earlier one has. Only hashes and numbers move.

1. Each block sends out the hash of each distinct text that it has. Its further copies of a text
   need no exchange, so a text that occurs a billion times costs one row a block.
2. An exchange brings equal hashes together, and all but the first of them are copies.
3. A second exchange carries the copies' numbers back to their blocks, as a measure table.
"""

from typing import ClassVar

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from textprep.arrays import Array, offsets_of
from textprep.cache.blocks import (
    Block,
    BlockData,
    StoredTable,
    read_table,
    write_blocks,
    write_tables,
)
from textprep.cache.folder import Cache
from textprep.cache.gathering import Chosen
from textprep.cache.sizes import Size
from textprep.execution.exchange import Scatter, even_edges, exchange, scatter, scatter_blocks
from textprep.execution.executor import Stage
from textprep.execution.tasks import Result
from textprep.execution.workspace import Workspace
from textprep.selection.corpus_blocks import BlockDocuments, CorpusBlock
from textprep.selection.drop_lists import Filter

TITLE = "Deduplicating"
MEASURE = "seen in an earlier block"
BUCKET_DOCUMENTS = 4 << 20


class Duplicate(Filter, frozen=True):
    """Needs the measure that `with_copies_measured` adds."""

    reason: ClassVar[str] = "duplicate"

    def drops(self, documents: BlockDocuments) -> Array:
        is_copy = repeats_earlier(documents.column("hash_high"), documents.column("hash_low"))
        if seen := documents.measure(MEASURE):
            is_copy[seen["document"].to_numpy()] = True
        return is_copy


def repeats_earlier(high: Array, low: Array) -> Array:
    """True for each 128-bit hash that also occurs before it."""
    # A quick sort of one half rules out most. The slow, stable sort gets only the rest.
    order = np.argsort(high)
    ties = np.flatnonzero(high[order[1:]] == high[order[:-1]])
    is_suspect = np.zeros(len(high), np.bool_)
    is_suspect[order[ties]] = is_suspect[order[ties + 1]] = True
    suspects = np.flatnonzero(is_suspect)

    suspects = suspects[np.lexsort((low[suspects], high[suspects]))]
    earlier, later = suspects[:-1], suspects[1:]
    repeats = np.zeros(len(high), np.bool_)
    repeats[later] = (high[earlier] == high[later]) & (low[earlier] == low[later])
    return repeats


class NumberedTable(Struct, array_like=True):
    number: int  # its block's, in the corpus
    table: StoredTable


def with_copies_measured(space: Workspace, blocks: list[CorpusBlock]) -> list[CorpusBlock]:
    """`blocks` are in corpus order, which decides which of two equal texts is the earlier."""
    if not blocks:
        return []
    tables = [NumberedTable(number, block.block.table) for number, block in enumerate(blocks)]
    documents_before = offsets_of([block.size.documents for block in blocks])
    bucket_starts = range(0, documents_before[-1], BUCKET_DOCUMENTS)

    by_hash = exchange(
        space,
        Stage(TITLE, scatter_hashes),
        space.cache,
        tables,
        lambda numbered: Size(documents=numbered.table.rows),
        even_edges(len(bucket_starts)),
    )
    found = _on_each_bucket(space, Stage(TITLE, find_copies), by_hash)
    copies = [block for blocks_found in found for block in blocks_found]

    by_block = [copies]
    if edges := np.unique(documents_before.searchsorted(bucket_starts))[1:].tolist():
        stage = Stage(TITLE, scatter_blocks)
        by_block = exchange(space, stage, space.cache, copies, lambda block: block.size, edges)

    measured = list(blocks)
    for tables_by_number in _on_each_bucket(space, Stage(TITLE, list_by_block), by_block):
        for number, table in tables_by_number.items():
            block = blocks[number]
            measured[number] = replace(block, measures=block.measures | {MEASURE: table})
    return measured


def _on_each_bucket(
    space: Workspace, stage: Stage[Cache, list[Block], Result], buckets: list[list[Block]]
) -> list[Result]:
    buckets = [bucket for bucket in buckets if bucket]
    sizes = [sum(block.bytes for block in bucket) for bucket in buckets]
    return space.executor.run(stage, space.cache, buckets, sizes)


def scatter_hashes(cache: Cache, task: Scatter[NumberedTable]) -> dict[int, Block]:
    return scatter(cache, (_distinct_hashes(cache, one) for one in task.inputs), task.edges)


def _distinct_hashes(cache: Cache, numbered: NumberedTable) -> Chosen:
    table = read_table(cache, numbered.table)
    high, low = table["hash_high"].to_numpy(), table["hash_low"].to_numpy()
    firsts = np.flatnonzero(~repeats_earlier(high, low))
    columns = {
        "key": high[firsts],
        "hash_low": low[firsts],
        "block": np.full(len(firsts), numbered.number, np.uint64),
        "document": firsts.astype(np.int32),
    }
    return Chosen(pa.table(columns))


def _joined(cache: Cache, bucket: list[Block]) -> pa.Table:
    return pa.concat_tables(read_table(cache, block.table) for block in bucket).combine_chunks()


def find_copies(cache: Cache, bucket: list[Block]) -> list[Block]:
    """The bucket's rows are in corpus order. Returns one block keyed by block number, or none."""
    rows = _joined(cache, bucket)
    copies = rows.filter(repeats_earlier(rows["key"].to_numpy(), rows["hash_low"].to_numpy()))
    if not len(copies):
        return []
    table = pa.table({"key": copies["block"], "document": copies["document"]})
    return write_blocks(cache, cache.scratch, [BlockData(table, {})])


def list_by_block(cache: Cache, bucket: list[Block]) -> dict[int, StoredTable]:
    rows = _joined(cache, bucket).sort_by([("key", "ascending"), ("document", "ascending")])
    numbers, firsts = np.unique(rows["key"].to_numpy(), return_index=True)
    lists = np.split(rows["document"].to_numpy(), firsts[1:])
    tables = [pa.table({"document": documents}) for documents in lists]
    return dict(zip(numbers.tolist(), write_tables(cache, cache.scratch, tables), strict=True))
