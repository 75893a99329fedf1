"""The cache: finished work, kept so that a rerun need not repeat it. Losing it costs only time.

A task puts tables and tokens in, and gets small descriptors out, such as a `Block`, which it hands
to the driver. A later task turns a descriptor back into data, or raises `CacheMiss`.

A block is a table with a row for each document, and columns of values such as "ids". A column holds
the values of all documents end to end; the table's `length` says how many each one has. A document
of several sequences has them one after another, and the table has a `NAME_length` for each.
The table and each column carry their own checksum, so a task reads only those that it needs.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import add, sub
from typing import NamedTuple, Self, TypeVar

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import asdict, astuple

from textprep import storage
from textprep.arrays import Array, bytes_of
from textprep.config.jobs import Job
from textprep.dataset.folder import STATE, is_managed, stem_for
from textprep.errors import UsageError
from textprep.hashing import Buffer, checksum, key_of

# Work that outlasts its run. Every release uses this folder name, so `gc` frees all their files.
KEPT = "segments"
# Work that is removed when its run ends.
SCRATCH = "scratch"
REHEARSED = "rehearsed"  # what a dry run writes, in a temporary folder of the driver's
SCRATCH_PARTS = 256  # folders, named by two hexadecimal digits, so that many tasks can clear it


class Cache(Struct, frozen=True):
    root: str  # every worker sees it
    scratch: str  # a folder below `root`, which only this output's runs use
    temporary: str = ""  # in a dry run, the folder that gets all that is written

    @classmethod
    def of(cls, job: Job) -> Self:
        output = storage.absolute(job.output)
        state = f"{output}/{STATE}"
        root = storage.absolute(job.cache_dir) if job.cache_dir else state
        if f"{root}/".startswith(f"{output}/") and not f"{root}/".startswith(f"{state}/"):
            raise UsageError(
                "--cache-dir lies inside --output. Choose a folder outside it, or none."
            )
        return cls(root, f"{SCRATCH}/{key_of(os.fsencode(output))}")

    def path(self, file: str) -> str:
        return f"{self.temporary if file.startswith(REHEARSED) else self.root}/{file}"

    def file_in(self, folder: str, stem: str) -> str:
        part = f"{stem[:2]}/" if folder == self.scratch else ""
        return f"{REHEARSED if self.temporary else folder}/{part}{stem}.ids"


def clear_folder(cache: Cache, folder: str) -> None:
    for entry in storage.children(cache.path(folder)):
        if is_managed(entry.path):
            storage.delete(entry.path)
    storage.prune(cache.path(folder))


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


class NotCached(Exception):
    """A dry run would have to read text, or run a model, to go on."""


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


def read_table(cache: Cache, table: StoredTable, is_brief: bool = False) -> pa.Table:
    """A copy, so that no table keeps a file mapped, unless its use `is_brief`."""
    data = read_bytes(cache, table)
    return pa.ipc.open_stream(pa.py_buffer(data) if is_brief else bytes(data)).read_all()


def stored_in(descriptor: object) -> Iterator[Stored]:
    """Everything in the cache that a descriptor refers to, at any depth."""
    if isinstance(descriptor, Stored):
        yield descriptor
    elif isinstance(descriptor, Struct):
        yield from stored_in(astuple(descriptor))
    elif isinstance(descriptor, dict):
        yield from stored_in(list(descriptor.values()))
    elif isinstance(descriptor, list | tuple):
        for inner in descriptor:
            yield from stored_in(inner)


def lacking_files(cache: Cache, descriptor: object) -> set[str]:
    lacking = set()
    for stored in stored_in(descriptor):
        try:
            read_bytes(cache, stored)
        except CacheMiss:
            lacking.add(stored.file)
    return lacking


@contextmanager
def reporting_all_misses(descriptor: object) -> Iterator[None]:
    """At the first miss, check all that `descriptor` refers to, so that one repair is enough."""
    try:
        yield
    except CacheMiss as first:
        raise CacheMiss(first.cache, first.files | lacking_files(first.cache, descriptor)) from None


T = TypeVar("T")
SEAL_BYTES = 32


def write_sealed(path: str, value: object) -> None:
    data = msgspec.json.encode(value)
    storage.write(path, [checksum([data]).encode(), b"\n", data], durable=False)


def read_sealed(path: str, kind: type[T]) -> T | None:
    data = storage.read_if_present(path) or b""
    body = memoryview(data)[SEAL_BYTES + 1 :]
    if data[:SEAL_BYTES] != checksum([body]).encode():
        return None
    try:
        return msgspec.json.decode(body, type=kind)
    except msgspec.ValidationError:  # from another release
        return None
