"""A Bloom filter of the new documents' keys, so that an append moves only the old ones that matter.

Two documents are compared only if they share a key: their text's hash, or a band of their
signatures. An old document of whose keys the sieve has none can be no new one's original.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from msgspec import Struct

from textprep.arrays import Array, bytes_of
from textprep.engine.cache.blocks import Stored, read_bytes, write_together
from textprep.engine.cache.folder import Cache
from textprep.engine.executor import Stage
from textprep.engine.workspace import Workspace
from textprep.selection.corpus_blocks import BlockDocuments, CorpusBlock
from textprep.steps.signing import SIGNATURE

BITS_PER_KEY = 128  # one old key in 4,000 then passes by chance
LEAST_BITS_PER_KEY = 16  # with fewer, too much would pass to be worth it
MOST_BITS = 1 << 29


class Sieve(Struct, frozen=True):
    bits: Stored
    threshold: float | None  # of near-dedup

    def passing(self, cache: Cache, documents: pa.Table) -> Array:
        """The numbers of those that may share a key with a new document."""
        bits = np.frombuffer(read_bytes(cache, self.bits), np.uint8)
        keys = _keys_of(documents, self.threshold)
        flat = keys.reshape(-1)
        suspects = np.flatnonzero(_is_set(bits, flat))
        found = suspects[_is_set(bits, flat[suspects] >> 32)]
        return np.unique(found // keys.shape[1])


class Filling(Struct, frozen=True):
    cache: Cache
    threshold: float | None
    bytes: int


def sieve_of(
    space: Workspace, blocks: Sequence[CorpusBlock], threshold: float | None
) -> Sieve | None:
    """None if the new documents are too many for one."""
    keys = sum(block.size.documents for block in blocks) * _keys_per_document(threshold)
    if keys * LEAST_BITS_PER_KEY > MOST_BITS:
        return None
    work = Filling(space.cache, threshold, min(keys * BITS_PER_KEY, MOST_BITS) // 8)
    stage = Stage("Noting new hashes", fill_sieve)
    [bits] = space.executor.run(stage, work, [list(blocks)], [work.bytes])
    return Sieve(bits, threshold)


def fill_sieve(work: Filling, blocks: list[CorpusBlock]) -> Stored:
    bits = np.zeros(work.bytes, np.uint8)
    for block in blocks:
        documents = BlockDocuments(work.cache, block)
        table = documents.text_measures(SIGNATURE) if work.threshold else documents.table
        keys = _keys_of(table, work.threshold).reshape(-1)
        for byte, bit in _places_of(keys, bits), _places_of(keys >> 32, bits):
            np.bitwise_or.at(bits, byte, np.uint8(1) << bit)
    [stored] = write_together(work.cache, work.cache.scratch, [[bytes_of(bits)]])
    return stored


def _places_of(keys: Array, bits: Array) -> tuple[Array, Array]:
    """A key's lower half names a byte, and a bit in it. A key sets one bit for each half."""
    half = keys.astype(np.uint32)
    return (half >> 3) % np.uint32(len(bits)), (half & 7).astype(np.uint8)


def _is_set(bits: Array, keys: Array) -> Array:
    byte, bit = _places_of(keys, bits)
    is_set: Array = (bits[byte] >> bit & 1).astype(np.bool_)
    return is_set


def _keys_per_document(threshold: float | None) -> int:
    if not threshold:
        return 1
    from textprep.selection.near.bands import Banding  # which loads Numba

    return Banding.at(threshold).keys_per_document


def _keys_of(documents: pa.Table, threshold: float | None) -> Array:
    """A row for each document."""
    if not threshold:
        hashes: Array = documents["hash_high"].to_numpy()
        return hashes.reshape(-1, 1)
    from textprep.selection.near.bands import Banding
    from textprep.steps.signatures import as_rows

    return Banding.at(threshold).keys(as_rows(documents[SIGNATURE]))
