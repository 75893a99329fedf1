"""A split's shards as one run of ids and one of document lengths, holding one shard at a time."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from textprep.arrays import Array, bytes_of
from textprep.dataset.checked import opened
from textprep.dataset.formats import BadShard, shard_format
from textprep.dataset.index import decode_index
from textprep.dataset.manifest import Manifest, Shard
from textprep.hashing import Buffer


class JoinedSplit(NamedTuple):
    """One split's shards, each checked against the manifest as it is read."""

    folder: str
    manifest: Manifest
    shards: list[Shard]

    def ids(self, dtype: str, advance: Callable[[int], None]) -> Iterator[Buffer]:
        layout = self.manifest.layout
        for shard in self.shards:
            starts, lengths, _ = self._pieces(shard)
            with opened(self.folder, shard, hashed=True) as data:
                ids = shard_format(layout.format).ids(data, layout)
                own = _without_padding(ids, starts, lengths)
            yield bytes_of(own.astype(dtype, copy=False))
            advance(shard.bytes)

    def lengths(self) -> Iterator[Array]:
        """Of the documents. Where packing cut one into separate rows, of each piece."""
        runs_on = self.manifest.settings.get("pack") == "concat"
        unfinished = np.empty(0, np.int64)  # the last document may go on in the next shard
        for shard in self.shards:
            _, lengths, is_first = self._pieces(shard)
            lengths = np.append(unfinished, lengths)
            if runs_on and len(unfinished) and not is_first[0]:
                lengths = np.append(lengths[:2].sum(), lengths[2:])
            yield lengths[:-1]
            unfinished = lengths[-1:]
        yield unfinished

    def _pieces(self, shard: Shard) -> list[Array]:
        names = ["start", "length", "first"]
        with opened(self.folder, shard.index, hashed=True) as data:
            index = decode_index(data, names)
            columns = [index[name].to_numpy() for name in names]
            if not index.num_rows or columns[1].sum() != shard.tokens:
                raise BadShard("it does not add up to the manifest's tokens")
        return columns


def _without_padding(ids: Array, starts: Array, lengths: Array) -> Array:
    gaps = np.append(starts[1:], len(ids)) - starts - lengths
    if starts[0] or (gaps < 0).any() or (lengths <= 0).any():
        raise BadShard("its index has pieces that overlap or lie outside it")
    if not gaps[:-1].any():
        return ids[: lengths.sum()]
    stretches = np.stack([lengths, gaps], axis=1).ravel()
    is_own: Array = np.repeat(np.tile([True, False], len(starts)), stretches)
    return ids[is_own]
