"""Finds every document whose text an earlier one has. Only hashes and numbers move.

1. Each block sends out the hash of each distinct text that it keeps. Its further copies of a text
   need no exchange, so a text that occurs a billion times costs one row a block.
2. An exchange brings equal hashes together, and all but the first of them are copies.
3. A second exchange carries the copies' numbers back to their blocks, each with the place of its
   original, as a measure table.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from textprep.arrays import Array
from textprep.engine.cache.blocks import Block, BlockData, Stored, write_blocks
from textprep.engine.cache.folder import Cache
from textprep.engine.cache.gathering import Chosen
from textprep.engine.cache.sizes import Size
from textprep.engine.exchange import Bucket, Scatter, even_edges, exchange, scatter
from textprep.engine.executor import Stage
from textprep.engine.workspace import Workspace
from textprep.selection.copies import (
    NumberedBlock,
    Numbering,
    copy_table,
    joined,
    on_each_bucket,
    places_of,
)
from textprep.selection.corpus_blocks import BlockDocuments, CorpusBlock
from textprep.selection.drop_lists import Filter

TITLE = "Deduplicating"
MEASURE = "seen in an earlier block"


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
        files, records = originals_of(documents)
        return {"duplicate_file": files.take(numbers), "duplicate_record": records[numbers]}


def originals_of(documents: BlockDocuments) -> tuple[pa.DictionaryArray, Array]:
    """The file and the record in which each document's text stood first, which may be its own."""
    # The original is the block's first such document, unless an earlier block has one too.
    names, files = list(documents.block.origin.files), documents.column("file").copy()
    records = documents.records.copy()
    if seen := documents.measure(MEASURE):
        copies, earlier = seen["document"].to_numpy(), seen["file"].combine_chunks()
        files[copies] = len(names) + earlier.indices.to_numpy()
        records[copies] = seen["record"].to_numpy()
        names += earlier.dictionary.to_pylist()
    firsts = _firsts_among_kept(documents)
    return pa.DictionaryArray.from_arrays(files[firsts], names), records[firsts]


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


def with_copies_measured(space: Workspace, blocks: Sequence[CorpusBlock]) -> Sequence[CorpusBlock]:
    """`blocks` are in corpus order, which decides which of two equal texts is the earlier."""
    numbering = Numbering(blocks)
    by_hash = exchange(
        space,
        Stage(TITLE, scatter_hashes),
        space.cache,
        numbering.blocks,
        lambda one: Size(documents=one.block.size.documents),
        even_edges(len(numbering.bucket_starts)),
    )
    found = on_each_bucket(space, Stage(TITLE, find_copies), space.cache, by_hash)
    return numbering.with_copies(space, TITLE, found, MEASURE)


def scatter_hashes(cache: Cache, task: Scatter[NumberedBlock]) -> Stored:
    return scatter(cache, (_distinct_hashes(cache, one) for one in task.inputs), task.edges)


def _distinct_hashes(cache: Cache, numbered: NumberedBlock) -> Chosen:
    documents = BlockDocuments(cache, numbered.block)
    is_first = _firsts_among_kept(documents) == np.arange(len(documents.table))
    firsts = np.flatnonzero(is_first & documents.is_kept)
    hashes = {
        "key": documents.column("hash_high")[firsts],
        "hash_low": documents.column("hash_low")[firsts],
    }
    return Chosen(pa.table(hashes | places_of(numbered, documents, firsts)))


def find_copies(cache: Cache, bucket: Bucket) -> list[Block]:
    """The bucket's rows are in corpus order. Returns one block keyed by block number, or none."""
    rows = joined(cache, bucket)
    firsts = first_equal(rows["key"].to_numpy(), rows["hash_low"].to_numpy())
    copies = np.flatnonzero(firsts != np.arange(len(rows)))
    if not len(copies):
        return []
    original = {name: rows[name].to_numpy()[firsts[copies]] for name in ("file", "record")}
    return write_blocks(cache, cache.scratch, [BlockData(copy_table(rows, copies, **original), {})])
