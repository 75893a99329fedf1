"""Finds every document whose text an earlier one has. Only hashes and numbers move.

1. Each block sends out the hash of each distinct text that it keeps. Its further copies of a text
   need no exchange, so a text that occurs a billion times costs one row a block.
2. An exchange brings equal hashes together, and all but the first of them are copies.
3. A second exchange carries the copies' numbers back to their blocks, each with the place of its
   original, as a measure table.
"""

from typing import Any, ClassVar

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
from textprep.cache.gathering import Chosen, without_unused_values
from textprep.cache.sizes import Size
from textprep.execution.exchange import Scatter, even_edges, exchange, scatter, scatter_blocks
from textprep.execution.executor import Stage
from textprep.execution.tasks import Context, Result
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
        firsts = _firsts_among_kept(documents)
        is_copy: Array = firsts != np.arange(len(firsts))
        if seen := documents.measure(MEASURE):
            is_copy[seen["document"].to_numpy()] = True
        return is_copy

    def details(self, documents: BlockDocuments, numbers: Array) -> dict[str, Any]:
        # The original is the block's first such document, unless an earlier block has one too.
        names, files = list(documents.block.origin.files), documents.column("file").copy()
        records = documents.records.copy()
        if seen := documents.measure(MEASURE):
            copies, earlier = seen["document"].to_numpy(), seen["file"].combine_chunks()
            files[copies] = len(names) + earlier.indices.to_numpy()
            records[copies] = seen["record"].to_numpy()
            names += earlier.dictionary.to_pylist()
        firsts = _firsts_among_kept(documents)[numbers]
        return {
            "duplicate_file": pa.DictionaryArray.from_arrays(files[firsts], names),
            "duplicate_record": records[firsts],
        }


def _firsts_among_kept(documents: BlockDocuments) -> Array:
    firsts, kept = np.arange(len(documents.table)), np.flatnonzero(documents.is_kept)
    high, low = documents.column("hash_high"), documents.column("hash_low")
    firsts[kept] = kept[first_equal(high[kept], low[kept])]
    return firsts


def first_equal(high: Array, low: Array) -> Array:
    """For each 128-bit hash, the index of its first occurrence."""
    # A quick sort of one half rules out most. The slow, stable sort gets only the rest.
    order = np.argsort(high)
    ties = np.flatnonzero(high[order[1:]] == high[order[:-1]])
    is_suspect = np.zeros(len(high), np.bool_)
    is_suspect[order[ties]] = is_suspect[order[ties + 1]] = True
    suspects = np.flatnonzero(is_suspect)

    suspects = suspects[np.lexsort((low[suspects], high[suspects]))]
    earlier, later = suspects[:-1], suspects[1:]
    starts_run = np.ones(len(suspects), np.bool_)
    starts_run[1:] = (high[earlier] != high[later]) | (low[earlier] != low[later])
    firsts = np.arange(len(high))
    firsts[suspects] = suspects[starts_run][np.cumsum(starts_run) - 1]
    return firsts


class NumberedBlock(Struct, array_like=True):
    number: int  # in the corpus
    block: CorpusBlock
    files: list[int]  # the number of each of its files, among all of the corpus


class Naming(Struct, frozen=True):
    cache: Cache
    files: list[str]  # by number, since a name would be the most of what moves


def with_copies_measured(space: Workspace, blocks: list[CorpusBlock]) -> list[CorpusBlock]:
    """`blocks` are in corpus order, which decides which of two equal texts is the earlier."""
    if not blocks:
        return []
    names = list(dict.fromkeys(name for block in blocks for name in block.origin.files))
    file_numbers = {name: number for number, name in enumerate(names)}
    numbered = [
        NumberedBlock(number, block, [file_numbers[name] for name in block.origin.files])
        for number, block in enumerate(blocks)
    ]
    documents_before = offsets_of([block.size.documents for block in blocks])
    bucket_starts = range(0, documents_before[-1], BUCKET_DOCUMENTS)

    by_hash = exchange(
        space,
        Stage(TITLE, scatter_hashes),
        space.cache,
        numbered,
        lambda one: Size(documents=one.block.size.documents),
        even_edges(len(bucket_starts)),
    )
    found = _on_each_bucket(space, Stage(TITLE, find_copies), space.cache, by_hash)
    copies = [block for blocks_found in found for block in blocks_found]

    by_block = [copies]
    if edges := np.unique(documents_before.searchsorted(bucket_starts))[1:].tolist():
        stage = Stage(TITLE, scatter_blocks)
        by_block = exchange(space, stage, space.cache, copies, lambda block: block.size, edges)

    measured, naming = list(blocks), Naming(space.cache, names)
    for tables_by_number in _on_each_bucket(space, Stage(TITLE, list_by_block), naming, by_block):
        for number, table in tables_by_number.items():
            block = blocks[number]
            measured[number] = replace(block, measures=block.measures | {MEASURE: table})
    return measured


def _on_each_bucket(
    space: Workspace,
    stage: Stage[Context, list[Block], Result],
    context: Context,
    buckets: list[list[Block]],
) -> list[Result]:
    buckets = [bucket for bucket in buckets if bucket]
    sizes = [sum(block.bytes for block in bucket) for bucket in buckets]
    return space.executor.run(stage, context, buckets, sizes)


def scatter_hashes(cache: Cache, task: Scatter[NumberedBlock]) -> dict[int, Block]:
    return scatter(cache, (_distinct_hashes(cache, one) for one in task.inputs), task.edges)


def _distinct_hashes(cache: Cache, numbered: NumberedBlock) -> Chosen:
    documents = BlockDocuments(cache, numbered.block)
    is_first = _firsts_among_kept(documents) == np.arange(len(documents.table))
    firsts = np.flatnonzero(is_first & documents.is_kept)
    columns = {
        "key": documents.column("hash_high")[firsts],
        "hash_low": documents.column("hash_low")[firsts],
        "block": np.full(len(firsts), numbered.number, np.uint32),
        "document": firsts.astype(np.int32),
        "file": np.array(numbered.files, np.int32)[documents.column("file")[firsts]],
        "record": documents.records[firsts],
    }
    return Chosen(pa.table(columns))


def _joined(cache: Cache, bucket: list[Block]) -> pa.Table:
    return pa.concat_tables(read_table(cache, block.table) for block in bucket).combine_chunks()


def find_copies(cache: Cache, bucket: list[Block]) -> list[Block]:
    """The bucket's rows are in corpus order. Returns one block keyed by block number, or none."""
    rows = _joined(cache, bucket)
    firsts = first_equal(rows["key"].to_numpy(), rows["hash_low"].to_numpy())
    copies = np.flatnonzero(firsts != np.arange(len(rows)))
    if not len(copies):
        return []
    columns = {
        "key": rows["block"].to_numpy()[copies].astype(np.uint64),
        "document": rows["document"].to_numpy()[copies],
        "file": rows["file"].to_numpy()[firsts[copies]],
        "record": rows["record"].to_numpy()[firsts[copies]],
    }
    return write_blocks(cache, cache.scratch, [BlockData(pa.table(columns), {})])


def list_by_block(naming: Naming, bucket: list[Block]) -> dict[int, StoredTable]:
    cache = naming.cache
    rows = _joined(cache, bucket).sort_by([("key", "ascending"), ("document", "ascending")])
    numbers, starts = np.unique(rows["key"].to_numpy(), return_index=True)
    files = pa.DictionaryArray.from_arrays(rows["file"].to_numpy(), naming.files)
    named = pa.table({"document": rows["document"], "file": files, "record": rows["record"]})
    tables = [
        without_unused_values(named.take(own)) for own in np.split(np.arange(len(rows)), starts[1:])
    ]
    return dict(zip(numbers.tolist(), write_tables(cache, cache.scratch, tables), strict=True))
