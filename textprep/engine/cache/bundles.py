"""Lists of scratch blocks that lie in the cache, so that the driver need not hold them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import msgspec
from msgspec import Struct

from textprep.engine.cache.blocks import Block, Stored, read_bytes, write_together
from textprep.engine.cache.folder import Cache
from textprep.engine.cache.sizes import Size, total
from textprep.hashing import key_of

T = TypeVar("T")


class Bundle(Struct, frozen=True, array_like=True):
    """Stands for some blocks, in their order."""

    listed: Stored
    count: int
    size: Size
    bytes: int
    identity: str  # equal for equal blocks, wherever they lie


def write_values(cache: Cache, values: Sequence[object]) -> list[Stored]:
    return write_together(cache, cache.scratch, [[msgspec.msgpack.encode(one)] for one in values])


def read_value(cache: Cache, stored: Stored, kind: type[T]) -> T:
    return msgspec.msgpack.decode(read_bytes(cache, stored), type=kind)


def write_bundles(cache: Cache, lists: Sequence[list[Block]]) -> list[Bundle]:
    if not lists:
        return []
    return [
        Bundle(
            stored,
            len(blocks),
            total(block.size for block in blocks),
            sum(block.bytes for block in blocks),
            key_of([block.identity for block in blocks]),
        )
        for blocks, stored in zip(lists, write_values(cache, lists), strict=True)
    ]


def blocks_in(cache: Cache, bundles: Iterable[Bundle]) -> Iterator[Block]:
    for bundle in bundles:
        yield from read_value(cache, bundle.listed, list[Block])
