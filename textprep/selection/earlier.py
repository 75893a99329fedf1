"""The documents that an append finds in the dataset, as blocks that have no tokens.

They go before the new blocks in the search for copies, and take no other part in selection.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from msgspec import Struct

from textprep.dataset.hashes import read_hash_file
from textprep.dataset.manifest import File
from textprep.engine.cache.blocks import Block, write_tables
from textprep.engine.cache.folder import Cache
from textprep.engine.cache.gathering import without_unused_values
from textprep.engine.executor import Stage
from textprep.engine.workspace import Workspace
from textprep.selection.corpus_blocks import CorpusBlock, Origin
from textprep.selection.sieve import Sieve, sieve_of
from textprep.sequences import SpilledList
from textprep.steps.signing import SIGNATURE


class Fetching(Struct, frozen=True):
    output: str
    cache: Cache
    sieve: Sieve | None


def earlier_blocks(
    space: Workspace, files: list[File], new: Sequence[CorpusBlock], threshold: float | None
) -> Sequence[CorpusBlock]:
    """They may lack any document that no `new` one resembles. `threshold` is near-dedup's."""
    if not files:
        return []
    work = Fetching(space.output, space.cache, sieve_of(space, new, threshold))
    stage = Stage("Reading hashes", fetch_hashes)
    blocks = SpilledList(CorpusBlock)
    for index, block in space.executor.stream(stage, work, files, [own.bytes for own in files]):
        blocks[index] = block
    return SpilledList(CorpusBlock, (block for block in blocks if block.size.documents))


def fetch_hashes(work: Fetching, file: File) -> CorpusBlock:
    stored = read_hash_file(work.output, file)
    if work.sieve:
        stored = without_unused_values(stored.take(work.sieve.passing(work.cache, stored)))
    files, ordinals = stored["file"].combine_chunks(), np.arange(len(stored))
    columns = {name: stored[name] for name in ("record", "hash_high", "hash_low")}
    tables = [pa.table(columns | {"file": files.indices, "ordinal": ordinals})]
    if SIGNATURE in stored.column_names:
        tables.append(pa.table({SIGNATURE: stored[SIGNATURE], "ordinal": ordinals}))
    table, *signatures = write_tables(work.cache, work.cache.scratch, tables)
    names = files.dictionary.to_pylist()
    return CorpusBlock(
        name=file.path,
        split="",
        block=Block(table, {}),
        origin=Origin(0, names, lines_before=[0] * len(names)),
        records_before=0,
        text_measures={SIGNATURE: signatures},
    )
