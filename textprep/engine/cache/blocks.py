"""The cache's files, and the descriptors that stand for their content.

A block is a table with a row for each document, and columns of values such as "ids". A column holds
the values of all documents end to end; the table's `length` says how many each one has. A document
of several sequences has them one after another, and the table has a `NAME_length` for each.
The table and each column carry their own checksum, so a task reads only those that it needs.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import asdict

from textprep import storage
from textprep.arrays import Array, bytes_of
from textprep.dataset.folder import stem_for
from textprep.engine.cache.folder import Cache
from textprep.engine.cache.sizes import Size, string_bytes_by_row
from textprep.hashing import Buffer, checksum

IDS = "ids"  # the column of a block of tokens
MASK = "loss_mask"  # that of conversations. Where a block lacks it, every token is trained
RECORDS = "records"  # in place of the ids, the bytes of packed records
LENGTH_SUFFIX = "_length"
ALIGNMENT = 8  # so that a column can be viewed where it lies


class Stored(Struct, frozen=True, array_like=True):
    """Some bytes of a cache file."""

    file: str  # below the cache's root
    start: int
    bytes: int
    checksum: str


class StoredTable(Stored, frozen=True, array_like=True):
    rows: int
    string_bytes: int


class StoredColumn(Stored, frozen=True, array_like=True):
    dtype: str


class Block(Struct, frozen=True, array_like=True):
    table: StoredTable
    columns: dict[str, StoredColumn]
    spared: float = 0.0  # the share of its columns that compression spares, if shards have any

    @property
    def size(self) -> Size:
        token_bytes = sum(column.bytes for column in self.columns.values())
        tokens = token_bytes // self.bytes_per_token if self.columns else 0
        spared_bytes = int(self.spared * token_bytes)
        return Size(self.table.rows, tokens, token_bytes, self.table.string_bytes, spared_bytes)

    @property
    def bytes_per_token(self) -> int:
        return sum(np.dtype(column.dtype).itemsize for column in self.columns.values())

    @property
    def bytes(self) -> int:
        return self.table.bytes + self.size.token_bytes

    @property
    def identity(self) -> list[str]:
        """Equal for equal content, wherever it lies."""
        return [stored.checksum for stored in (self.table, *self.columns.values())]


class BlockData(NamedTuple):
    """A block that is yet to be written."""

    table: pa.Table
    columns: Mapping[str, Sequence[Array]]  # each as one or more arrays, laid end to end


class CacheMiss(Exception):
    """These cache files are missing or changed, and must be made again."""

    def __init__(self, cache: Cache, files: set[str]) -> None:
        super().__init__(cache, files)
        self.cache, self.files = cache, files


def write_blocks(cache: Cache, folder: str, blocks: Sequence[BlockData]) -> list[Block]:
    """Write the blocks to one file, whose name follows from their content."""
    if not blocks:
        return []
    # In the file, each block's table is followed by its token columns.
    contents: list[list[Buffer]] = []
    for block in blocks:
        contents.append([_encoded(block.table)])
        contents += [list(map(bytes_of, arrays)) for arrays in block.columns.values()]
    places = map(asdict, write_together(cache, folder, contents))

    written = []
    for table, columns in blocks:
        string_bytes = int(string_bytes_by_row(table).sum())
        stored_table = StoredTable(**next(places), rows=len(table), string_bytes=string_bytes)
        stored_columns = {
            name: StoredColumn(**next(places), dtype=arrays[0].dtype.name)
            for name, arrays in columns.items()
        }
        written.append(Block(stored_table, stored_columns))
    return written


def write_tables(cache: Cache, folder: str, tables: Sequence[pa.Table]) -> list[StoredTable]:
    blocks = write_blocks(cache, folder, [BlockData(table, {}) for table in tables])
    return [block.table for block in blocks]


def _encoded(table: pa.Table) -> Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table.combine_chunks())
    return memoryview(sink.getvalue()).cast("B")


def write_together(cache: Cache, folder: str, contents: list[list[Buffer]]) -> list[Stored]:
    """Write one file, in which each of the contents can be read and checked alone."""
    checksums = list(map(checksum, contents))
    file = cache.file_in(folder, stem_for(checksums))
    buffers: list[Buffer] = []
    places, start = [], 0
    for content, digest in zip(contents, checksums, strict=True):
        size = sum(map(len, content))
        padding = -size % ALIGNMENT
        buffers += [*content, bytes(padding)]
        places.append(Stored(file, start, size, digest))
        start += size + padding
    # No `fsync`: the checksums show whatever a crash has lost.
    storage.write(cache.path(file), buffers, durable=False)
    return places


def read_bytes(cache: Cache, stored: Stored) -> memoryview:
    try:
        data = storage.view(cache.path(stored.file), stored.start, stored.start + stored.bytes)
    except storage.MissingFile:
        raise CacheMiss(cache, {stored.file}) from None
    if checksum([data]) != stored.checksum:
        raise CacheMiss(cache, {stored.file})
    return data


def read_column(cache: Cache, column: StoredColumn) -> Array:
    return np.frombuffer(read_bytes(cache, column), column.dtype)


def read_table(cache: Cache, table: StoredTable) -> pa.Table:
    # A copy, so that no table keeps a file mapped.
    return pa.ipc.open_stream(bytes(read_bytes(cache, table))).read_all()
