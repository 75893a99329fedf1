"""Runs filters over blocks. Whatever a filter drops becomes a drop list."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from textprep.arrays import Array
from textprep.engine.cache.blocks import write_tables
from textprep.engine.cache.folder import KEPT, Cache
from textprep.engine.executor import Stage
from textprep.engine.workspace import Workspace
from textprep.hashing import key_of
from textprep.selection import VERSION
from textprep.selection.corpus_blocks import BlockDocuments, CorpusBlock, DropList
from textprep.sequences import SpilledList, picked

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
    space: Workspace, title: str, blocks: Sequence[CorpusBlock], filters: Sequence[Filter]
) -> Sequence[CorpusBlock]:
    sources = {block.origin.source for block in blocks} if filters else set()
    return filtered_by_source(space, title, blocks, dict.fromkeys(sources, filters))


def filtered_by_source(
    space: Workspace,
    title: str,
    blocks: Sequence[CorpusBlock],
    by_source: Mapping[int, Sequence[Filter]],
) -> Sequence[CorpusBlock]:
    """The blocks with their new drop lists. Only those that the memo does not know are read."""
    filter_keys = {source: key_of(VERSION, own) for source, own in by_source.items() if own}
    if not filter_keys:
        return blocks

    def key_for(block: CorpusBlock) -> str:
        return MEMO_PREFIX + key_of(filter_keys[block.origin.source], block.seen_by_filters)

    judged, unknown, sizes = SpilledList(CorpusBlock), [], []
    for index, block in enumerate(blocks):
        if block.origin.source not in filter_keys:
            judged[index] = block
        elif space.recheck or (known := space.memo.get(key_for(block), list[DropList])) is None:
            unknown.append(index)
            sizes.append(block.block.table.bytes)
        else:
            judged[index] = replace(block, drop_lists=(*block.drop_lists, *known))

    stage, context = Stage(title, apply_filters), Filtering(space.cache, by_source)
    for done, found in space.executor.stream(stage, context, picked(blocks, unknown), sizes):
        block = blocks[unknown[done]]
        space.memo.put(key_for(block), found)
        judged[unknown[done]] = replace(block, drop_lists=(*block.drop_lists, *found))
    return judged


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
