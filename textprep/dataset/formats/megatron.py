"""Megatron-LM's pair: raw ids in `.bin`, and in `.idx` one sequence for each row."""

import struct
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from textprep.arrays import Array, bytes_of, offsets_of
from textprep.dataset.formats import BadShard, Rows
from textprep.dataset.formats.bin import Bin
from textprep.dataset.manifest import Layout
from textprep.errors import DataError
from textprep.hashing import Buffer

HEADER = struct.Struct("<9sQBQQ")  # magic, version, type code, sequences, documents + 1
TYPE_CODES = {"uint16": 8, "int32": 4}


def index_parts(dtype: str, lengths: Callable[[], Iterable[Array]]) -> Iterator[Buffer]:
    """An `.idx` whose every sequence is a document. `lengths` is read anew for each part."""
    if dtype not in TYPE_CODES:
        raise BadShard(f"Megatron has no type {dtype}")
    counts = [len(batch) for batch in lengths()]
    yield HEADER.pack(b"MMIDIDX", 1, TYPE_CODES[dtype], sum(counts), sum(counts) + 1)
    for batch in lengths():
        if batch.max(initial=0) >= 1 << 31:
            raise DataError(
                f"A document has {batch.max():,} tokens, more than Megatron's index can hold. "
                "Cut it up, or use --format bin."
            )
        yield bytes_of(batch.astype("<i4"))
    position = 0
    for batch in lengths():
        offsets = position + offsets_of(batch) * np.dtype(dtype).itemsize
        yield bytes_of(offsets[:-1])
        position = offsets[-1]
    first = 0
    for count in [*counts, 1]:
        yield bytes_of(np.arange(first, first + count, dtype="<i8"))
        first += count


class Megatron(Bin):
    suffixes = (".bin", ".idx")
    takes_mask = False

    def dtype_for(self, largest_id: int) -> str:
        return "uint16" if largest_id < 1 << 16 else "int32"

    def encode(self, rows: Rows, layout: Layout) -> dict[str, list[Buffer]]:
        lengths = np.diff(rows.row_offsets(layout.seq_len))
        index = list(index_parts(layout.dtype, lambda: [lengths]))
        return super().encode(rows, layout) | {".idx": index}


FORMAT = Megatron()
