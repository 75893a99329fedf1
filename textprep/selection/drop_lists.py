"""Runs filters over blocks. Whatever a filter drops becomes a drop list."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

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

    def details(self, documents: BlockDocuments, numbers: Array) -> dict[str, Any]:
        """What explains the drop of these documents, as columns of `dataset.dropped.SCHEMA`."""
        return {}


class Filtering(Struct, frozen=True):
    cache: Cache
    by_source: Mapping[int, Sequence[Filter]]


def filtered(
    space: Workspace, title: str, blocks: list[CorpusBlock], filters: Sequence[Filter]
) -> list[CorpusBlock]:
    by_source = {block.origin.source: filters for block in blocks}
    return filtered_by_source(space, title, blocks, by_source)


def filtered_by_source(
    space: Workspace,
    title: str,
    blocks: list[CorpusBlock],
    by_source: Mapping[int, Sequence[Filter]],
) -> list[CorpusBlock]:
    """The blocks with their new drop lists. Only those that the memo does not know are read."""
    filter_keys = {source: key_of(VERSION, own) for source, own in by_source.items() if own}
    keys = {
        index: MEMO_PREFIX + key_of(filter_keys[block.origin.source], block.seen_by_filters)
        for index, block in enumerate(blocks)
        if block.origin.source in filter_keys
    }
    found = {
        index: None if space.recheck else space.memo.get(key, list[DropList])
        for index, key in keys.items()
    }
    unknown = [index for index, drop_lists in found.items() if drop_lists is None]
    items = [blocks[index] for index in unknown]
    sizes = [block.block.table.bytes for block in items]
    stage, context = Stage(title, apply_filters), Filtering(space.cache, by_source)
    for done, drop_lists in space.executor.stream(stage, context, items, sizes):
        found[unknown[done]] = drop_lists
        space.memo.put(keys[unknown[done]], drop_lists)
    return [
        replace(block, drop_lists=(*block.drop_lists, *(found.get(index) or ())))
        for index, block in enumerate(blocks)
    ]


def apply_filters(work: Filtering, block: CorpusBlock) -> list[DropList]:
    """A document is listed under the first filter that drops it."""
    documents = BlockDocuments(work.cache, block)
    verdicts, tables = [], []
    for rule in work.by_source[block.origin.source]:
        numbers = np.flatnonzero(rule.drops(documents) & documents.is_kept).astype(np.int32)
        if len(numbers):
            # The details stand apart, so that a change in them alone rewrites no shard.
            details = rule.details(documents, numbers)
            tables += [pa.table({"document": numbers}), *([pa.table(details)] if details else [])]
            verdicts.append((rule.reason, documents.size_of(numbers), bool(details)))
            documents.is_kept[numbers] = False
    stored = iter(write_tables(work.cache, KEPT, tables))
    return [
        DropList(reason, next(stored), size, next(stored) if has_details else None)
        for reason, size, has_details in verdicts
    ]
