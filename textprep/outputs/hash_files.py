"""Keeps the hashes of the written documents in the dataset folder, for a later `--append`.

A task takes a run of neighbouring blocks, so a changed file rewrites only the hashes near it.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from textprep.dataset.hashes import SCHEMA, SIGNATURE, write_hash_file
from textprep.dataset.ledger import Ledger
from textprep.dataset.permit import Permit
from textprep.engine.cache import Cache
from textprep.engine.context import Context
from textprep.engine.gathering import without_unused_values
from textprep.hashing import key_of
from textprep.outputs.publishing import Written, confirm_files, publish
from textprep.runs import cut_runs
from textprep.selection.blocks import COMPARED, HASHES, BlockDocuments, CorpusBlock, read_measures
from textprep.sequences import LazyList

VERSION = 1  # raise it when the same blocks would give other files
MOST_HASHES, MOST_SIGNATURES = 1_000_000, 250_000  # documents in a file, which a task reads whole
HASH_BYTES, SIGNATURE_BYTES = 16, 256
RUN_FILES = 4
LEAST_BLOCK_WEIGHT = 1000  # opening a block's tables costs as much as this many documents


def store_hashes(
    ctx: Context, blocks: Sequence[CorpusBlock], step: str | None = None
) -> dict[str, Written]:
    """What each task wrote, by its key, in corpus order. `blocks` are as a dedup compares them."""
    tables = (table for block in blocks[:1] for table in block.measures.get(COMPARED, ()))
    has_signatures = any(table.string_bytes for table in tables)
    file_documents = MOST_SIGNATURES if has_signatures else MOST_HASHES
    names, weights = [], []
    for block in blocks:
        names.append(block.name)
        # By the blocks as they were tokenized, so that a few drops move no cut.
        weights.append(max(block.size.documents, LEAST_BLOCK_WEIGHT))
    cuts = cut_runs(names, weights, RUN_FILES * file_documents)
    rules = "hashes", VERSION, pa.__version__, step
    document_bytes = HASH_BYTES + has_signatures * SIGNATURE_BYTES
    return publish(
        ctx,
        "Keeping hashes",
        write_hashes,
        (ctx.cache, file_documents, step),
        LazyList(lambda cut: list(blocks[cut.start : cut.stop]), cuts),
        size=lambda run: document_bytes * sum(block.size.documents for block in run),
        key=lambda run: key_of(rules, [block.seen_by_filters for block in run]),
    )


def write_hashes(
    permitted: tuple[tuple[Cache, int, str | None], Permit], run: list[CorpusBlock]
) -> Written:
    (cache, file_documents, step), permit = permitted
    written, held = Written([], Ledger()), list[pa.Table]()

    def flush() -> None:
        if held:
            table = pa.concat_tables(held).unify_dictionaries().combine_chunks()
            written.hashes.append(write_hash_file(permit, without_unused_values(table), step))
        held.clear()

    for block in run:
        for table in _kept_hashes(BlockDocuments(cache, block), file_documents):
            if sum(map(len, held)) + len(table) > file_documents:
                flush()
            held.append(table)
    flush()
    return confirm_files(permit.output, written)


def _kept_hashes(documents: BlockDocuments, most: int) -> Iterator[pa.Table]:
    block, kept = documents.block, np.flatnonzero(documents.is_kept)
    files = pa.DictionaryArray.from_arrays(documents.column("file"), block.origin.files)
    for start in range(0, len(kept), most):
        numbers = kept[start : start + most]
        compared = documents.table.take(numbers)
        if stored := block.measures.get(COMPARED):
            compared = read_measures(documents.cache, stored, compared["ordinal"].to_numpy())
        places = {"file": files.take(numbers), "record": documents.records[numbers]}
        table = pa.table(places | {half: compared[half] for half in HASHES}, SCHEMA)
        if SIGNATURE in compared.column_names:
            table = table.append_column(SIGNATURE, compared[SIGNATURE])
        yield table
