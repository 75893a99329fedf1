"""A block: some documents' flat ids, then an Arrow table with a row for each document."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from msgspec import Struct

from textprep import storage
from textprep.arrays import Array, bytes_of
from textprep.dataset.folder import stem_for
from textprep.hashing import Buffer, checksum


class Block(Struct, frozen=True, array_like=True):
    file: str  # in the cache folder
    start: int
    dtype: str
    documents: int
    tokens: int
    table_bytes: int
    ids_checksum: str
    table_checksum: str

    @property
    def ids_bytes(self) -> int:
        return self.tokens * np.dtype(self.dtype).itemsize

    @property
    def table_start(self) -> int:
        return self.start + _aligned(self.ids_bytes)

    @property
    def end(self) -> int:
        return self.table_start + _aligned(self.table_bytes)

    @property
    def content(self) -> tuple[str, str]:
        return self.ids_checksum, self.table_checksum


class Damaged(Exception):
    """A cache file is missing or changed, and must be made again."""

    def __init__(self, *files: str) -> None:
        self.files = list(files)


def _aligned(size: int) -> int:
    return -(-size // 8) * 8


def write_blocks(
    cache: str, folder: str, contents: Sequence[tuple[Sequence[Array], pa.Table]], dtype: str
) -> list[Block]:
    """Several blocks in one file. Each block's ids come as a list of arrays of `dtype`."""
    if not contents:
        return []
    buffers: list[Buffer] = []
    fields = []
    start = 0
    for arrays, table in contents:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table.combine_chunks())
        parts = list(map(bytes_of, arrays)), [memoryview(sink.getvalue()).cast("B")]
        sizes = [sum(map(len, part)) for part in parts]
        tokens = sum(map(len, arrays))
        fields.append((start, dtype, len(table), tokens, sizes[1], *map(checksum, parts)))
        for part, size in zip(parts, sizes, strict=True):
            buffers += [*part, bytes(_aligned(size) - size)]
            start += _aligned(size)
    file = f"{folder}/{stem_for(fields)}.ids"
    storage.write(f"{cache}/{file}", buffers, durable=False)
    return [Block(file, *values) for values in fields]  # type: ignore[arg-type]


def _checked(cache: str, block: Block, start: int, size: int, expected: str) -> memoryview:
    try:
        data = storage.view(f"{cache}/{block.file}", start, start + size)
    except storage.MissingFile:
        raise Damaged(block.file) from None
    if checksum([data]) != expected:
        raise Damaged(block.file)
    return data


def read_ids(cache: str, block: Block) -> Array:
    data = _checked(cache, block, block.start, block.ids_bytes, block.ids_checksum)
    return np.frombuffer(data, block.dtype)


def read_table(cache: str, block: Block) -> pa.Table:
    data = _checked(cache, block, block.table_start, block.table_bytes, block.table_checksum)
    # A copy, so that no table keeps a file mapped.
    return pa.ipc.open_stream(bytes(data)).read_all()


def damaged_files(cache: str, blocks: Sequence[Block]) -> list[str]:
    files = []
    for block in blocks:
        try:
            read_ids(cache, block)
            read_table(cache, block)
        except Damaged:
            files.append(block.file)
    return files
