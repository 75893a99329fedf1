"""What exact and near dedup share: how a document is named on its way, and how copies come home."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from textprep.arrays import Array, offsets_of
from textprep.engine.cache.blocks import Block, StoredTable, read_table, write_tables
from textprep.engine.cache.bundles import blocks_in
from textprep.engine.cache.folder import Cache
from textprep.engine.cache.gathering import without_unused_values
from textprep.engine.exchange import Bucket, regrouped
from textprep.engine.executor import Stage
from textprep.engine.tasks import Context, Result
from textprep.engine.workspace import Workspace
from textprep.selection.corpus_blocks import BlockDocuments, CorpusBlock
from textprep.sequences import LazyList, SpilledList

BUCKET_DOCUMENTS = 4 << 20


class NumberedBlock(Struct, array_like=True):
    number: int  # in the corpus
    block: CorpusBlock
    files: list[int]  # the number of each of its files, among all of the corpus


class Naming(Struct, frozen=True):
    cache: Cache
    files: list[str]  # by number, since a name would be the most of what moves


class Numbering:
    """The corpus's blocks and files, by number."""

    def __init__(self, blocks: Sequence[CorpusBlock]) -> None:
        self._corpus, self._file_numbers, documents = blocks, dict[str, int](), []
        for block in blocks:
            documents.append(block.block.table.rows)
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

    def with_copies(
        self, space: Workspace, title: str, copies: list[Block], measure: str
    ) -> Sequence[CorpusBlock]:
        """`copies` hold `copy_table`s. Each block gets its own rows of them, as that measure."""
        edges = np.unique(self.documents_before.searchsorted(self.bucket_starts))[1:].tolist()
        by_block = regrouped(space, title, copies, edges)
        blocks = SpilledList(CorpusBlock, self._corpus)
        naming = Naming(space.cache, list(self._file_numbers))
        for _, tables in _each_result(space, Stage(title, list_by_block), naming, by_block):
            for number, table in tables.items():
                block = blocks[number]
                blocks[number] = replace(block, measures=block.measures | {measure: table})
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


def on_each_bucket(
    space: Workspace,
    stage: Stage[Context, Bucket, list[Block]],
    context: Context,
    buckets: list[Bucket],
) -> list[Block]:
    """The blocks that the tasks return, in the order of their buckets."""
    results = dict(_each_result(space, stage, context, buckets))
    return [block for number in sorted(results) for block in results[number]]


def _each_result(
    space: Workspace, stage: Stage[Context, Bucket, Result], context: Context, buckets: list[Bucket]
) -> Iterator[tuple[int, Result]]:
    buckets = [bucket for bucket in buckets if bucket]
    sizes = [sum(bundle.bytes for bundle in bucket) for bucket in buckets]
    return space.executor.stream(stage, context, buckets, sizes)


def joined(cache: Cache, bucket: Bucket) -> pa.Table:
    tables = (read_table(cache, block.table) for block in blocks_in(cache, bucket))
    return pa.concat_tables(tables).combine_chunks()


def list_by_block(naming: Naming, bucket: Bucket) -> dict[int, StoredTable]:
    cache = naming.cache
    rows = joined(cache, bucket).sort_by([("key", "ascending"), ("document", "ascending")])
    numbers, starts = np.unique(rows["key"].to_numpy(), return_index=True)
    files = pa.DictionaryArray.from_arrays(rows["file"].to_numpy(), naming.files)
    named = rows.drop_columns(["key", "file"]).append_column("file", files)
    tables = [
        without_unused_values(named.take(own)) for own in np.split(np.arange(len(rows)), starts[1:])
    ]
    return dict(zip(numbers.tolist(), write_tables(cache, cache.scratch, tables), strict=True))
