"""Keeps the hashes of the written documents in the dataset folder, for a later `--append`.

A task takes a run of neighbouring blocks, so a changed file rewrites only the hashes near it.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from msgspec import Struct

from textprep.dataset.hashes import SCHEMA, write_hash_file
from textprep.dataset.ledger import Ledger
from textprep.dataset.permit import Permit
from textprep.engine.cache.folder import Cache
from textprep.engine.cache.gathering import without_unused_values
from textprep.engine.cache.measures import read_measures
from textprep.engine.workspace import Workspace
from textprep.hashing import key_of
from textprep.pipeline.publishing import Publisher, Written, confirmed
from textprep.runs import cut_runs
from textprep.selection.corpus_blocks import BlockDocuments, CorpusBlock
from textprep.sequences import LazyList
from textprep.steps.signing import SIGNATURE

VERSION = 1  # raise it when the same blocks would give other files
MOST_HASHES, MOST_SIGNATURES = 1_000_000, 250_000  # documents in a file, which a task reads whole
HASH_BYTES, SIGNATURE_BYTES = 16, 256
RUN_FILES = 4
LEAST_BLOCK_WEIGHT = 1000  # opening a block's tables costs as much as this many documents


class HashWork(Struct, frozen=True):
    output: str
    cache: Cache
    has_signatures: bool

    @property
    def file_documents(self) -> int:
        return MOST_SIGNATURES if self.has_signatures else MOST_HASHES


def store_hashes(
    space: Workspace, publisher: Publisher, blocks: Sequence[CorpusBlock], has_signatures: bool
) -> dict[str, Written]:
    """What each task wrote, by its key, in corpus order. `blocks` have their drop lists."""
    work = HashWork(space.output, space.cache, has_signatures)
    names = [block.name for block in blocks]
    # By the blocks as they were tokenized, so that a few drops move no cut.
    weights = [max(block.size.documents, LEAST_BLOCK_WEIGHT) for block in blocks]
    cuts = cut_runs(names, weights, RUN_FILES * work.file_documents)
    runs = LazyList(lambda cut: list(blocks[cut.start : cut.stop]), cuts)
    rules = "hashes", VERSION, pa.__version__, has_signatures
    keys = [key_of(rules, [block.seen_by_filters for block in run]) for run in runs]

    def bytes_of(run: list[CorpusBlock]) -> int:
        documents = sum(block.size.documents for block in run)
        return documents * (HASH_BYTES + has_signatures * SIGNATURE_BYTES)

    written = publisher.publish(write_hashes, work, keys, runs, bytes_of, title="Keeping hashes")
    return {key: written[key] for key in keys}


def write_hashes(permitted: tuple[HashWork, Permit], run: list[CorpusBlock]) -> Written:
    work, permit = permitted
    written, held = Written([], Ledger()), list[pa.Table]()

    def flush() -> None:
        if held:
            table = pa.concat_tables(held).unify_dictionaries().combine_chunks()
            written.hashes.append(write_hash_file(permit, without_unused_values(table)))
        held.clear()

    for block in run:
        for table in _kept_hashes(work, block):
            if sum(map(len, held)) + len(table) > work.file_documents:
                flush()
            held.append(table)
    flush()
    return confirmed(work.output, written)


def _kept_hashes(work: HashWork, block: CorpusBlock) -> Iterator[pa.Table]:
    documents = BlockDocuments(work.cache, block)
    columns = {
        "file": pa.DictionaryArray.from_arrays(documents.column("file"), block.origin.files),
        "record": documents.records,
        "hash_high": documents.table["hash_high"],
        "hash_low": documents.table["hash_low"],
    }
    whole, kept = pa.table(columns, SCHEMA), np.flatnonzero(documents.is_kept)
    for start in range(0, len(kept), work.file_documents):
        numbers = kept[start : start + work.file_documents]
        table = whole.take(numbers)
        if work.has_signatures:
            ordinals = documents.column("ordinal")[numbers]
            measures = read_measures(work.cache, block.text_measures[SIGNATURE], ordinals)
            table = table.append_column(SIGNATURE, measures[SIGNATURE])
        yield table
