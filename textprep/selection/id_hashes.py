"""Hashes of a document's ids, for a dataset that was built without hashes of its texts.

Its input may be gone, so the first append hashes its documents as the shards have them, and every
append hashes the new ones in the same way. Some ids are left out on both sides: the start and end
tokens, which only shards have, and a delimiter that shards lack where they were cut.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import xxhash
from msgspec.structs import replace

from textprep.arrays import Array, offsets_of
from textprep.engine.cache.blocks import IDS, StoredTable, read_column, write_tables
from textprep.engine.cache.folder import Cache
from textprep.engine.executor import Stage
from textprep.engine.workspace import Workspace
from textprep.selection.corpus_blocks import BlockDocuments, CorpusBlock
from textprep.sequences import LazyList


def hash_ids(documents: Iterable[Array], unhashed: Sequence[int]) -> dict[str, Array]:
    digests = bytearray()
    for ids in documents:
        for id_ in unhashed:
            ids = ids[ids != id_]
        digests += xxhash.xxh3_128_digest(ids.astype("<u4").data)
    high, low = np.frombuffer(digests, "<u8").reshape(-1, 2).T
    return {"hash_high": high, "hash_low": low}


def with_ids_hashed(
    space: Workspace, blocks: Sequence[CorpusBlock], unhashed: list[int]
) -> Sequence[CorpusBlock]:
    """The blocks, with these hashes in place of their texts'."""
    stage, sizes = Stage("Hashing", hash_block), [block.block.bytes for block in blocks]
    tables = space.executor.run(stage, (space.cache, unhashed), blocks, sizes)

    def rehashed(number: int) -> CorpusBlock:
        block = blocks[number]
        return replace(block, block=replace(block.block, table=tables[number]))

    return LazyList(rehashed, range(len(blocks)))


def hash_block(work: tuple[Cache, list[int]], block: CorpusBlock) -> StoredTable:
    cache, unhashed = work
    documents, ids = BlockDocuments(cache, block), read_column(cache, block.block.columns[IDS])
    edges = pairwise(offsets_of(documents.lengths).tolist())
    hashes = hash_ids((ids[start:end] for start, end in edges), unhashed)
    columns = {name: documents.table[name] for name in documents.table.column_names}
    return write_tables(cache, cache.scratch, [pa.table(columns | hashes)])[0]
