"""Drops the training documents that hold a benchmark's item, and counts what was found."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from msgspec import Struct

from textprep.arrays import Array, offsets_of
from textprep.engine.cache.blocks import StoredTable, read_table
from textprep.engine.cache.folder import Cache
from textprep.engine.executor import Stage
from textprep.engine.workspace import Workspace
from textprep.selection.corpus_blocks import BlockDocuments, CorpusBlock
from textprep.selection.drop_lists import Filter
from textprep.sequences import SpilledList

# The step. Its measures are the `items` that a document holds, the fullest first, and how much it
# holds of that one, its `coverage`. Items are numbered through all benchmarks.
LEAKS = "leaks"


class Contaminated(Filter, frozen=True):
    reason: ClassVar[str] = "contaminated"
    files: list[str]  # of all benchmarks
    places: StoredTable  # each item's `file`, by number, and `record`

    def drops(self, documents: BlockDocuments) -> Array:
        is_train = documents.block.split == "train"
        holds_item: Array = documents.text_measures(LEAKS)["coverage"].to_numpy() > 0
        return holds_item & is_train

    def details(self, documents: BlockDocuments, numbers: Array) -> dict[str, Any]:
        measures = documents.text_measures(LEAKS).take(numbers)
        items = measures["items"].combine_chunks()
        fullest = items.values.take(items.offsets[:-1])
        places = read_table(documents.cache, self.places).take(fullest)
        return {
            "value": measures["coverage"],
            "benchmark_file": pa.DictionaryArray.from_arrays(places["file"].to_numpy(), self.files),
            "benchmark_record": places["record"],
            "items": items,  # for `count_leaks` alone
        }


class Leaks(Struct, array_like=True):
    """Of one benchmark. A document that holds items of two benchmarks counts for both."""

    items: list[int]  # those that were found, by their numbers in it
    documents: int


class Counting(Struct, frozen=True):
    cache: Cache
    first_items: list[int]  # of each benchmark


class BlockLeaks(Struct, array_like=True):
    items: list[int]
    documents: list[int]  # for each benchmark


def count_leaks(
    space: Workspace, blocks: Sequence[CorpusBlock], sizes: Sequence[int]
) -> list[Leaks]:
    """`sizes` has each benchmark's number of items. The driver holds a flag for each item."""
    lists = (
        own for block in blocks for own in block.drop_lists if own.reason == Contaminated.reason
    )
    tables = SpilledList(StoredTable, (own.details for own in lists if own.details))
    edges = offsets_of(sizes)
    is_found, documents = np.zeros(edges[-1], np.bool_), np.zeros(len(sizes), np.int64)
    stage = Stage("Counting leaks", leaks_of_block)
    work = Counting(space.cache, first_items=edges[:-1].tolist())
    for _, leaks in space.executor.stream(stage, work, tables, [own.bytes for own in tables]):
        is_found[leaks.items] = True
        documents += leaks.documents
    found = [np.flatnonzero(own).tolist() for own in np.split(is_found, edges[1:-1])]
    return list(map(Leaks, found, documents.tolist()))


def leaks_of_block(work: Counting, details: StoredTable) -> BlockLeaks:
    lists = read_table(work.cache, details)["items"].combine_chunks()
    items, holders = lists.flatten().to_numpy(), lists.value_parent_indices().to_numpy()
    benchmarks = np.searchsorted(work.first_items, items, "right") - 1
    documents = [len(np.unique(holders[benchmarks == n])) for n in range(len(work.first_items))]
    return BlockLeaks(np.unique(items).tolist(), documents)
