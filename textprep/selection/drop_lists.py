"""Runs filters over blocks. Whatever a filter drops becomes a drop list."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from textprep.arrays import Array
from textprep.cache.blocks import write_tables
from textprep.cache.folder import KEPT, Cache
from textprep.execution.executor import Stage
from textprep.execution.workspace import Workspace
from textprep.hashing import key_of
from textprep.selection import VERSION
from textprep.selection.corpus_blocks import BlockDocuments, CorpusBlock, DropList

MEMO_PREFIX = "drop lists "


class Filter(Struct, frozen=True, tag=True):
    """A verdict on each document of a block. Its class and fields are its cache key."""

    reason: ClassVar[str]  # as the ledger names it

    def drops(self, documents: BlockDocuments) -> Array:
        """True for each document that goes."""
        raise NotImplementedError


class Filtering(Struct, frozen=True):
    cache: Cache
    filters: Sequence[Filter]


def filtered(
    space: Workspace, title: str, blocks: list[CorpusBlock], filters: Sequence[Filter]
) -> list[CorpusBlock]:
    """The blocks with their new drop lists. Only those that the memo does not know are read."""
    if not filters:
        return blocks
    keys = [MEMO_PREFIX + key_of(VERSION, filters, block.seen_by_filters) for block in blocks]
    found = [None if space.recheck else space.memo.get(key, list[DropList]) for key in keys]
    unknown = [index for index, drop_lists in enumerate(found) if drop_lists is None]
    items = [blocks[index] for index in unknown]
    sizes = [block.block.table.bytes for block in items]
    stage, context = Stage(title, apply_filters), Filtering(space.cache, filters)
    for done, drop_lists in space.executor.stream(stage, context, items, sizes):
        found[unknown[done]] = drop_lists
        space.memo.put(keys[unknown[done]], drop_lists)
    return [
        replace(block, drop_lists=(*block.drop_lists, *(drop_lists or ())))
        for block, drop_lists in zip(blocks, found, strict=True)
    ]


def apply_filters(work: Filtering, block: CorpusBlock) -> list[DropList]:
    """A document is listed under the first filter that drops it."""
    documents = BlockDocuments(work.cache, block)
    verdicts = []
    for rule in work.filters:
        numbers = np.flatnonzero(rule.drops(documents) & documents.is_kept).astype(np.int32)
        documents.is_kept[numbers] = False
        if len(numbers):
            verdicts.append((rule.reason, numbers))
    tables = [pa.table({"document": numbers}) for _, numbers in verdicts]
    stored = write_tables(work.cache, KEPT, tables)
    return [
        DropList(reason, table, documents.size_of(numbers))
        for (reason, numbers), table in zip(verdicts, stored, strict=True)
    ]
