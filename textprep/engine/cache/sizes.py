"""How large some documents are, and how much memory a task needs to hold them."""

from collections.abc import Iterable
from operator import add, sub

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import astuple

from textprep.arrays import Array

# About what a document adds to a shard's index. Shard boundaries depend on this number.
INDEX_BYTES_PER_DOCUMENT = 16
# At a task's peak, a document has a row in several tables and some twenty arrays, and its strings
# exist in several copies. The `tables` suite in benchmarks/ measures the result.
MEMORY_PER_DOCUMENT = 200
STRING_COPIES = 4
# What a task may spend on them, beside its tokens, within the 1.2 GB of a worker.
TASK_MEMORY = 400_000_000


class Size(Struct, frozen=True, array_like=True):
    documents: int = 0
    tokens: int = 0
    token_bytes: int = 0  # of all token columns
    string_bytes: int = 0  # of fields such as `--id-field`
    spared_bytes: int = 0  # about how many of `token_bytes` a shard's compression spares

    def __add__(self, other: "Size") -> "Size":
        return Size(*map(add, astuple(self), astuple(other)))

    def __sub__(self, other: "Size") -> "Size":
        return Size(*map(sub, astuple(self), astuple(other)))

    @property
    def shard_bytes(self) -> int:
        """About what these documents take up as shards."""
        return self.token_bytes - self.spared_bytes + INDEX_BYTES_PER_DOCUMENT * self.documents

    @property
    def table_memory(self) -> int:
        """What a task needs for them besides their tokens."""
        return MEMORY_PER_DOCUMENT * self.documents + STRING_COPIES * self.string_bytes


def total(sizes: Iterable[Size]) -> Size:
    return sum(sizes, Size())


def string_bytes_by_row(table: pa.Table) -> Array:
    sizes = np.zeros(len(table), np.int64)
    for column in table.columns:
        if column.type == pa.large_string() and column.null_count < len(column):
            import pyarrow.compute as pc  # slow to import, and most tables have no strings

            sizes += pc.binary_length(column).fill_null(0).to_numpy()
        elif pa.types.is_fixed_size_binary(column.type):  # such as a signature
            sizes += column.type.byte_width
    return sizes
