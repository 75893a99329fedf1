"""Counts pieces unit by unit, then adds the counts up by hash partition."""

from abc import abstractmethod

import numpy as np
import pyarrow as pa
from msgspec import Struct

from textprep.arrays import Array, Ragged, offsets_of
from textprep.bpe_training.counting import Counts, PieceCounter
from textprep.bpe_training.pieces import SCANNERS, pieces_of, unicode_version
from textprep.cache.blocks import (
    Block,
    Damaged,
    damaged_files,
    read_ids,
    read_table,
    write_blocks,
)
from textprep.config.sections import Reading
from textprep.pipeline.reading import SEGMENTS, Product, ReadingStage, UnitWork
from textprep.pipeline.workspace import Workspace
from textprep.sources.documents import batches
from textprep.sources.unit_reader import UnitReader

VERSION = 1  # raise it when the same documents would give other counts
PARTITIONS = 64
# A unit with more distinct pieces is written in several rounds, each a full set of partitions.
MOST_PIECES, MOST_TEXT_BYTES = 1 << 21, 64 << 20
KERNEL_RATE, REGEX_RATE, REDUCE_RATE = 70e6, 3e6, 60e6


class Counting(UnitWork):
    """Work whose blocks `reduce_counts` adds up."""

    title = "Counting"
    in_kernels = True

    @abstractmethod
    def pieces_of(self, texts: list[bytes]) -> Ragged: ...

    def make(self, reader: UnitReader) -> Product:
        blocks, counter = [], PieceCounter()
        for batch in batches(reader):
            if counter.size > MOST_PIECES or counter.text_bytes > MOST_TEXT_BYTES:
                blocks += _write(self.cache, SEGMENTS, counter.result().partitions(PARTITIONS))
                counter = PieceCounter()
            counter.add(self.pieces_of(batch.texts))
        if counter.size:
            blocks += _write(self.cache, SEGMENTS, counter.result().partitions(PARTITIONS))
        return Product(blocks)


class CountPieces(Counting):
    def __init__(
        self, reading: Reading, cache: str, recheck: bool, pattern: str, cut_out: tuple[str, ...]
    ) -> None:
        identity = "pieces", VERSION, pattern, unicode_version(pattern), cut_out
        super().__init__(reading, cache, recheck, *identity)
        self.pattern, self.cut_out = pattern, cut_out

    def bytes_per_second(self, runs_here: bool) -> float:
        return KERNEL_RATE if self.pattern in SCANNERS else REGEX_RATE

    def pieces_of(self, texts: list[bytes]) -> Ragged:
        return pieces_of(texts, self.pattern, self.cut_out)


def _column(values: Array) -> pa.Array:
    """`pa.array` would first import pandas, for a quarter of a second."""
    return pa.Array.from_buffers(pa.int64(), len(values), [None, pa.py_buffer(values)])


def _write(cache: str, folder: str, parts: list[Counts]) -> list[Block]:
    contents = []
    for pieces, counts, firsts in parts:
        columns = list(map(_column, (pieces.lengths, counts, firsts)))
        contents.append(
            ([pieces.values], pa.Table.from_arrays(columns, ["length", "count", "first"]))
        )
    return write_blocks(cache, folder, contents, "uint8")


def read_counts(cache: str, block: Block) -> Counts:
    lengths, counts, firsts = (
        np.from_dlpack(column.chunk(0)) if len(column) else np.empty(0, np.int64)
        for column in read_table(cache, block).columns
    )
    return Counts(Ragged(read_ids(cache, block), offsets_of(lengths)), counts, firsts)


class Partition(Struct):
    block: Block | None
    corpus_bytes: int = 0
    damaged: list[str] = []


def reduce_partition(folders: tuple[str, str], sections: list[tuple[Block, int]]) -> Partition:
    """Each section comes with the bytes of all distinct pieces that were written before it."""
    cache, scratch = folders
    counter = PieceCounter(4 * max(block.documents for block, _ in sections))
    try:
        for block, base in sections:
            pieces, counts, firsts = read_counts(cache, block)
            counter.add(pieces, counts, firsts + base)
    except Damaged as first:
        return Partition(None, damaged=first.files + damaged_files(cache, [b for b, _ in sections]))
    total = counter.result()
    return Partition(_write(cache, scratch, [total])[0], int(total.counts @ total.pieces.lengths))


def reduce_counts(space: Workspace, stage: ReadingStage) -> tuple[list[Block], int]:
    """A block for each partition, and the bytes of the corpus."""
    blocks = [block for _, segment in stage for block in segment.blocks]
    if not blocks:
        return [], 0
    bases = np.repeat(offsets_of([block.tokens for block in blocks])[:-1:PARTITIONS], PARTITIONS)
    sections = list(zip(blocks, bases.tolist(), strict=True))
    items = [sections[partition::PARTITIONS] for partition in range(PARTITIONS)]
    sizes = [sum(block.end - block.start for block, _ in item) for item in items]
    folders = space.cache, space.scratch
    results = dict(
        space.run(
            "Adding up", reduce_partition, folders, items, sizes, REDUCE_RATE, in_kernels=True
        )
    )
    partitions = [results[partition] for partition in range(PARTITIONS)]
    if damaged := [file for partition in partitions for file in partition.damaged]:
        raise Damaged(*damaged)
    return [p.block for p in partitions if p.block], sum(p.corpus_bytes for p in partitions)
