"""Whole documents, put together from their pieces."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from textprep.arrays import Array
from textprep.hashing import number_of
from textprep.loader.edges import locate
from textprep.loader.files import ShardFiles
from textprep.loader.sampler import View


class Document(NamedTuple):
    ids: Array
    file: str
    record: int
    id: str | None


class CutPieces(NamedTuple):
    """The pieces of all documents that have several, sorted by key."""

    key: Array
    offset: Array
    shard: Array
    piece: Array


def _keys(index: pa.Table) -> Array:
    """A number for each piece's file and record."""
    files = index["file"].combine_chunks()
    bases = np.array([number_of(name) >> 2 for name in files.dictionary.to_pylist()], np.int64)
    keys: Array = bases[files.indices.to_numpy()] + index["record"].to_numpy()
    return keys


class Documents(View[Document]):
    """In the order of their first pieces."""

    _noun = "document"

    def __init__(self, files: ShardFiles, were_cut: bool) -> None:
        self._files, self._were_cut = files, were_cut

    def _count_in(self, shards: int) -> int:
        return int(self._files.document_edges[shards])

    def _read(self, number: int) -> Document:
        files = self._files
        shard, own = locate(files.document_edges, number)
        piece = int(files.extents(shard).firsts[own])
        entry = files.origins(shard).slice(piece, 1)
        (origin,) = entry.to_pylist()
        if self._were_cut:
            parts = list(self._scattered(entry)) or [self._ids(shard, piece)]
        else:
            parts = [self._ids(*place) for place in self._run_on(shard, piece)]
        return Document(np.concatenate(parts), origin["file"], origin["record"], origin["id"])

    def _ids(self, shard: int, piece: int) -> Array:
        extents = self._files.extents(shard)
        return self._files.slots(shard, extents.starts[piece], extents.ends[piece])

    def _run_on(self, shard: int, piece: int) -> Iterator[tuple[int, int]]:
        """A document that nothing cut but a shard's end goes on where the next shard starts."""
        files = self._files
        yield shard, piece
        while piece == len(files.extents(shard).starts) - 1 and shard + 1 < len(files.shards):
            shard, piece = shard + 1, 0
            if not files.shards[shard].tokens or 0 in files.extents(shard).firsts[:1]:
                return
            yield shard, piece

    def _scattered(self, entry: pa.Table) -> Iterator[Array]:
        """The ids of each piece, or nothing for a document that was not cut."""
        cut, (key,) = self._cut_pieces, _keys(entry)
        start, end = cut.key.searchsorted([key, key + 1])
        # Every epoch cuts a document alike, so any copy of a piece will do.
        for at in start + np.unique(cut.offset[start:end], return_index=True)[1]:
            yield self._ids(int(cut.shard[at]), int(cut.piece[at]))

    @cached_property
    def _cut_pieces(self) -> CutPieces:
        """From all indexes, since the manifest does not say which shards were packed together."""

        def indexes() -> Iterator[pa.Table]:
            for shard in range(len(self._files.shards)):
                yield self._files.index(shard, ["offset", "first", "file", "record"])

        later = [_keys(index)[~index["first"].to_numpy()] for index in indexes()]
        # The last is above every key, so that each search lands on something.
        cut_keys, parts = np.unique(np.concatenate([*later, [np.iinfo(np.int64).max]])), []
        for shard, index in enumerate(indexes()):
            keys, offsets = _keys(index), index["offset"].to_numpy()
            own = np.flatnonzero(cut_keys[cut_keys.searchsorted(keys)] == keys)
            parts.append(np.stack([keys[own], offsets[own], np.full_like(own, shard), own]))
        found = np.concatenate(parts, axis=1)
        order = np.argsort(found[0])
        return CutPieces(*(column[order] for column in found))
