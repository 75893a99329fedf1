"""Reads a shard's files, and names the file if one is damaged."""

from collections.abc import Sequence
from typing import TypeVar

import pyarrow as pa

from textprep import storage
from textprep.arrays import Array
from textprep.errors import DataError
from textprep.hashing import sha256
from textprep.shards.formats import BadShard, shard_format
from textprep.shards.index import decode_index
from textprep.shards.manifest import File, Layout, Shard

Item = TypeVar("Item")


def evenly_spaced(items: Sequence[Item], most: int) -> list[Item]:
    count = min(len(items), most)
    return [items[(2 * number + 1) * len(items) // (2 * count)] for number in range(count)]


def read_index(folder: str, shard: Shard) -> pa.Table:
    data = storage.view(f"{folder}/{shard.index.path}")
    if sha256([data]) != shard.index.sha256:
        raise _damaged(folder, shard.index, "its SHA-256 is not the manifest's")
    try:
        return decode_index(data, ["start", "length", "offset", "first", "file", "record"])
    except (pa.ArrowException, OSError) as error:
        raise _damaged(folder, shard.index, str(error)) from None


def read_ids(folder: str, shard: Shard, layout: Layout) -> Array:
    data = storage.view(f"{folder}/{shard.path}")
    if len(data) != shard.bytes:
        raise _damaged(folder, shard, f"{len(data):,} bytes where {shard.bytes:,} were written")
    try:
        return shard_format(layout.format).ids(data, layout)
    except (BadShard, pa.ArrowException, OSError) as error:
        raise _damaged(folder, shard, str(error)) from None


def _damaged(folder: str, file: File, cause: str) -> DataError:
    return DataError(
        f"{storage.shown(folder)}/{file.path} is damaged ({cause}). "
        "Mend it with the same build command and --recheck."
    )
