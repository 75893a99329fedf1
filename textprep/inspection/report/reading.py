"""Picks and reads the shards that a page shows."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import TypeVar

import pyarrow as pa

from textprep.arrays import Array
from textprep.dataset.checked import opened
from textprep.dataset.formats import shard_format
from textprep.dataset.index import decode_index
from textprep.dataset.manifest import Layout, Shard

Item = TypeVar("Item")


def evenly_spaced(items: Sequence[Item], most: int) -> list[Item]:
    count = min(len(items), most)
    return [items[(2 * number + 1) * len(items) // (2 * count)] for number in range(count)]


def read_index(folder: str, shard: Shard) -> pa.Table:
    with opened(folder, shard.index, hashed=True) as data:
        return decode_index(data, ["start", "length", "offset", "first", "file", "record"])


def read_ids(folder: str, shard: Shard, layout: Layout) -> Array:
    with opened(folder, shard, hashed=False) as data:
        return shard_format(layout.format).ids(data, layout)


def read_mask(folder: str, shard: Shard, layout: Layout) -> Array:
    format = shard_format(layout.format)
    with ExitStack() as stack:
        files = zip(format.suffixes_for(layout), shard.files, strict=False)  # without the index
        return format.mask(
            {
                suffix: stack.enter_context(opened(folder, own, hashed=False))
                for suffix, own in files
            }
        )
