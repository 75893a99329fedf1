"""Finds every document whose text an earlier one has. Only hashes and numbers move.

1. Each block sends out the hash of each distinct text that it keeps. Its further copies of a text
   need no exchange, so a text that occurs a billion times costs one row a block.
2. An exchange brings equal hashes together, and all but the first of them are copies.
3. A second exchange carries the copies' numbers back to their blocks, each with the place of its
   original. Near-dedup sends its copies home in the same way.
"""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from textprep.arrays import Array, offsets_of
from textprep.engine.cache import (
    Block,
    BlockData,
    Cache,
    Size,
    Stored,
    StoredTable,
    read_table,
    write_blocks,
    write_tables,
)
from textprep.engine.context import Context
from textprep.engine.exchange import (
    Bucket,
    Scatter,
    even_edges,
    exchange,
    map_buckets,
    read_bundles,
    regroup,
    scatter,
)
from textprep.engine.gathering import Chosen, without_unused_values
from textprep.selection.blocks import BlockDocuments, CorpusBlock
from textprep.selection.filters import Filter
from textprep.sequences import LazyList, SpilledList

TITLE = "Deduplicating"
COPIES = "seen in an earlier block"  # a block's finding
BUCKET_DOCUMENTS = 4 << 20


class NumberedBlock(Struct, array_like=True):
    number: int  # in the corpus
    block: CorpusBlock
    files: list[int]  # the number of each of its files, among all of the corpus


def find_copies(ctx: Context, blocks: Sequence[CorpusBlock]) -> Sequence[CorpusBlock]:
    """`blocks` are in corpus order, which decides which of two equal texts is the earlier."""
    numbering = Numbering(blocks)
    by_hash = exchange(
        ctx,
        TITLE,
        scatter_hashes,
        ctx.cache,
        numbering.blocks,
        lambda numbered: Size(documents=numbered.block.size.documents),
        even_edges(len(numbering.bucket_starts)),
    )
    found = map_buckets(ctx, TITLE, find_copies_in_bucket, ctx.cache, by_hash)
    return numbering.send_home(ctx, TITLE, list(chain(*found)), COPIES)


class Duplicate(Filter, frozen=True):
    """For the blocks that `find_copies` returns."""

    def drops(self, documents: BlockDocuments) -> Array:
        firsts = _firsts_among_kept(documents)
        is_copy: Array = firsts != np.arange(len(firsts))
        if seen := documents.finding(COPIES):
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
    if seen := documents.finding(COPIES):
        copies, earlier = seen["document"].to_numpy(), seen["file"].combine_chunks()
        files[copies] = len(names) + earlier.indices.to_numpy()
        records[copies] = seen["record"].to_numpy()
        names += earlier.dictionary.to_pylist()
    firsts = _firsts_among_kept(documents)
    return pa.DictionaryArray.from_arrays(files[firsts], names), records[firsts]


def _firsts_among_kept(documents: BlockDocuments) -> Array:
    firsts, kept = np.arange(len(documents.table)), np.flatnonzero(documents.is_kept)
    high, low = documents.hashes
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


def scatter_hashes(cache: Cache, task: Scatter[NumberedBlock]) -> Stored:
    return scatter(cache, (_distinct_hashes(cache, block) for block in task.inputs), task.edges)


def _distinct_hashes(cache: Cache, numbered: NumberedBlock) -> Chosen:
    documents = BlockDocuments(cache, numbered.block)
    is_first = _firsts_among_kept(documents) == np.arange(len(documents.table))
    firsts = np.flatnonzero(is_first & documents.is_kept)
    high, low = documents.hashes
    hashes = {"key": high[firsts], "hash_low": low[firsts]}
    return Chosen(pa.table(hashes | places_of(numbered, documents, firsts)))


def find_copies_in_bucket(cache: Cache, bucket: Bucket) -> list[Block]:
    """The bucket's rows are in corpus order. Returns one block keyed by block number, or none."""
    rows = read_bucket(cache, bucket)
    firsts = first_equal(rows["key"].to_numpy(), rows["hash_low"].to_numpy())
    copies = np.flatnonzero(firsts != np.arange(len(rows)))
    if not len(copies):
        return []
    original = {name: rows[name].to_numpy()[firsts[copies]] for name in ("file", "record")}
    return write_blocks(cache, cache.scratch, [BlockData(copy_table(rows, copies, **original), {})])


class Numbering:
    """The corpus's blocks and files by number, since a name would be the most of what moves."""

    def __init__(
        self,
        blocks: Sequence[CorpusBlock],
        count_rows: Callable[[CorpusBlock], int] = lambda block: block.block.table.rows,
    ) -> None:
        """`count_rows` gives the most that a block sends out, if that is not one a document."""
        self._corpus, self._file_numbers, documents = blocks, dict[str, int](), []
        for block in blocks:
            documents.append(count_rows(block))
            for name in block.origin.files:
                self._file_numbers.setdefault(name, len(self._file_numbers))
        self.documents_before = offsets_of(documents)
        self.bucket_starts = range(0, self.documents_before[-1], BUCKET_DOCUMENTS)

    @property
    def blocks(self) -> Sequence[NumberedBlock]:
        return LazyList(self._numbered, range(len(self._corpus)))

    def _numbered(self, number: int) -> NumberedBlock:
        block = self._corpus[number]
        files = [self._file_numbers[name] for name in block.origin.files]
        return NumberedBlock(number, block, files)

    def send_home(
        self,
        ctx: Context,
        title: str,
        copies: list[Block],
        finding: str,
        blocks: Sequence[CorpusBlock] | None = None,
        folder: str | None = None,
    ) -> Sequence[CorpusBlock]:
        """`copies` hold `copy_table`s, or the like. Each block gets its rows, as that finding.

        `blocks` are what an earlier call has returned. By default the findings are scratch files.
        """
        edges = np.unique(self.documents_before.searchsorted(self.bucket_starts))[1:].tolist()
        by_block = regroup(ctx, title, copies, edges)
        blocks = SpilledList(CorpusBlock, blocks or self._corpus)
        shared = ctx.cache, list(self._file_numbers), folder or ctx.cache.scratch
        for tables in map_buckets(ctx, title, list_by_block, shared, by_block):
            for number, table in tables.items():
                block = blocks[number]
                blocks[number] = replace(block, findings=block.findings | {finding: table})
        return blocks


def places_of(numbered: NumberedBlock, documents: BlockDocuments, numbers: Array) -> dict[str, Any]:
    """Columns that lead back to these documents, and name them as originals."""
    return {
        "block": np.full(len(numbers), numbered.number, np.uint32),
        "document": numbers.astype(np.int32),
        "file": np.array(numbered.files, np.int32)[documents.column("file")[numbers]],
        "record": documents.records[numbers],
    }


def copy_table(
    rows: pa.Table, copies: Array, file: Array, record: Array, **more: Array
) -> pa.Table:
    """For these of the rows, which have `places_of`. `file` and `record` are their originals'."""
    key = rows["block"].to_numpy()[copies].astype(np.uint64)
    document = rows["document"].to_numpy()[copies]
    return pa.table({"key": key, "document": document, "file": file, "record": record, **more})


def read_bucket(cache: Cache, bucket: Bucket) -> pa.Table:
    tables = (read_table(cache, block.table) for block in read_bundles(cache, bucket))
    return pa.concat_tables(tables).combine_chunks()


def list_by_block(shared: tuple[Cache, list[str], str], bucket: Bucket) -> dict[int, StoredTable]:
    cache, names, folder = shared
    rows = read_bucket(cache, bucket)
    rows = rows.sort_by([(name, "ascending") for name in rows.column_names[:2]])
    numbers, starts = np.unique(rows["key"].to_numpy(), return_index=True)
    named = rows.drop_columns("key")
    if "file" in rows.column_names:
        files = pa.DictionaryArray.from_arrays(rows["file"].to_numpy(), names)
        named = named.drop_columns("file").append_column("file", files)
    tables = [
        without_unused_values(named.take(part))
        for part in np.split(np.arange(len(rows)), starts[1:])
    ]
    return dict(zip(numbers.tolist(), write_tables(cache, folder, tables), strict=True))
