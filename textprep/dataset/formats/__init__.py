"""Shard formats. Each is a module with a `ShardFormat` called FORMAT, and one line here.

A shard's rows go in and the bytes of its files come out, and the other way round.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from importlib import import_module
from typing import NamedTuple

import numpy as np

from textprep.arrays import Array, bytes_of, narrowest_dtype
from textprep.dataset.manifest import MASK_SUFFIX, Layout
from textprep.errors import UsageError, suggest
from textprep.hashing import Buffer

FORMATS = [
    "npy",
    "parquet",
    "megatron",
    "nanotron",
    "llmc",
    "bin",
]
FLAT: dict[str, object] = {"pack": "none"}  # for trainers that cut their own windows


class Rows(NamedTuple):
    """A shard's content, whatever its format."""

    ids: Array  # the rows laid end to end, padding included
    starts: Array  # of the documents' pieces, ascending
    lengths: Array
    mask: Array | None = None  # for each id, whether it is trained on

    @property
    def mask_file(self) -> dict[str, list[Buffer]]:
        return {} if self.mask is None else {MASK_SUFFIX: [bytes_of(self.mask)]}

    def row_offsets(self, seq_len: int | None) -> Array:
        return (
            np.arange(0, len(self.ids) + 1, seq_len)
            if seq_len
            else np.append(self.starts, len(self.ids))
        )


class BadShard(Exception):
    """Says what is wrong."""


class ShardFormat(ABC):
    suffixes: tuple[str, ...]  # the main file's first
    version: object = 1  # part of every shard's key: change it when the bytes change
    defaults: Mapping[str, object] = {}  # settings that suit its trainers
    needs_large_shards = False
    most_tokens: int | None = None  # that a shard can hold
    names_tokenizer = False  # whether its files need `Layout.tokenizer_name`
    takes_mask = False  # whether its trainers can be given a loss mask

    def suffixes_for(self, layout: Layout) -> tuple[str, ...]:
        return (*self.suffixes, MASK_SUFFIX) if layout.has_mask else self.suffixes

    def dtype_for(self, largest_id: int) -> str:
        return narrowest_dtype(largest_id)

    @abstractmethod
    def encode(self, rows: Rows, layout: Layout) -> dict[str, list[Buffer]]:
        """The content of each file, by suffix."""

    @abstractmethod
    def ids(self, data: memoryview, layout: Layout) -> Array:
        """The flat ids of the main file, as a view where the format allows."""

    def mask(self, files: Mapping[str, memoryview]) -> Array:
        """The flat loss mask, of a shard that has one."""
        values = np.frombuffer(files[MASK_SUFFIX], np.uint8)
        if values.max(initial=0) > 1:
            raise BadShard("its loss mask has a value other than 0 and 1")
        return values.view(np.bool_)

    def check(self, files: Mapping[str, memoryview], rows: Rows, layout: Layout) -> None:
        """Raise `BadShard` unless all that the files say besides the ids agrees with `rows`."""
        for suffix, buffers in self.encode(rows, layout).items():
            position = 0
            for buffer in buffers:
                found = files[suffix][position : position + len(buffer)]
                if not np.array_equal(
                    np.frombuffer(found, np.uint8), np.frombuffer(buffer, np.uint8)
                ):
                    raise BadShard(f"its {suffix} file disagrees with its ids or its index")
                position += len(buffer)
            if position != len(files[suffix]):
                raise BadShard(f"its {suffix} file is longer than its content")


def shard_format(name: str) -> ShardFormat:
    if name not in FORMATS:
        raise UsageError(f"There is no format {name!r}. {suggest(name, FORMATS)}")
    found: ShardFormat = import_module(f"{__name__}.{name}").FORMAT
    return found


def raw_ids(data: memoryview, layout: Layout) -> Array:
    if len(data) % np.dtype(layout.dtype).itemsize:
        raise BadShard(f"its size is no whole number of {layout.dtype} ids")
    return np.frombuffer(data, layout.dtype)
