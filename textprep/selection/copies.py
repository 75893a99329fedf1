"""What exact and near dedup share: how a document is named on its way, and how copies come home."""

from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from textprep.arrays import Array, offsets_of
from textprep.cache.blocks import Block, StoredTable, read_table, write_tables
from textprep.cache.folder import Cache
from textprep.cache.gathering import without_unused_values
from textprep.execution.exchange import regrouped
from textprep.execution.executor import Stage
from textprep.execution.tasks import Context, Result
from textprep.execution.workspace import Workspace
from textprep.selection.corpus_blocks import BlockDocuments, CorpusBlock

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

    def __init__(self, blocks: list[CorpusBlock]) -> None:
        self.files = list(dict.fromkeys(name for block in blocks for name in block.origin.files))
        numbers = {name: number for number, name in enumerate(self.files)}
        self.blocks = [
            NumberedBlock(number, block, [numbers[name] for name in block.origin.files])
            for number, block in enumerate(blocks)
        ]
        self.documents_before = offsets_of([block.size.documents for block in blocks])
        self.bucket_starts = range(0, self.documents_before[-1], BUCKET_DOCUMENTS)

    def with_copies(
        self, space: Workspace, title: str, copies: list[Block], measure: str
    ) -> list[CorpusBlock]:
        """`copies` hold `copy_table`s. Each block gets its own rows of them, as that measure."""
        edges = np.unique(self.documents_before.searchsorted(self.bucket_starts))[1:].tolist()
        by_block = regrouped(space, title, copies, edges)
        blocks, naming = [one.block for one in self.blocks], Naming(space.cache, self.files)
        for tables in on_each_bucket(space, Stage(title, list_by_block), naming, by_block):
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
    stage: Stage[Context, list[Block], Result],
    context: Context,
    buckets: list[list[Block]],
) -> list[Result]:
    buckets = [bucket for bucket in buckets if bucket]
    sizes = [sum(block.bytes for block in bucket) for bucket in buckets]
    return space.executor.run(stage, context, buckets, sizes)


def joined(cache: Cache, bucket: list[Block]) -> pa.Table:
    return pa.concat_tables(read_table(cache, block.table) for block in bucket).combine_chunks()


def list_by_block(naming: Naming, bucket: list[Block]) -> dict[int, StoredTable]:
    cache = naming.cache
    rows = joined(cache, bucket).sort_by([("key", "ascending"), ("document", "ascending")])
    numbers, starts = np.unique(rows["key"].to_numpy(), return_index=True)
    files = pa.DictionaryArray.from_arrays(rows["file"].to_numpy(), naming.files)
    named = rows.drop_columns(["key", "file"]).append_column("file", files)
    tables = [
        without_unused_values(named.take(own)) for own in np.split(np.arange(len(rows)), starts[1:])
    ]
    return dict(zip(numbers.tolist(), write_tables(cache, cache.scratch, tables), strict=True))
