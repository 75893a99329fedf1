"""Counts pieces unit by unit, then adds the counts up by hash partition."""

from abc import abstractmethod
from collections.abc import Iterator
from itertools import groupby

import numpy as np
import pyarrow as pa
from msgspec import Struct

from textprep.arrays import Array, Ragged, arrow_column, offsets_of
from textprep.bpe_training.counting import Counts, PieceCounter
from textprep.bpe_training.cut_words import count_cuts_at_marks
from textprep.bpe_training.pieces import SCANNERS, pieces_of, unicode_version
from textprep.config.sections import Reading
from textprep.engine.cache.blocks import Block, BlockData, read_column, read_table, write_blocks
from textprep.engine.cache.folder import KEPT, Cache
from textprep.engine.executor import Stage
from textprep.engine.workspace import Workspace
from textprep.pipeline.reading import ReadingStage
from textprep.pipeline.training.weighing import multiplied
from textprep.pipeline.unit_work import Made, UnitWork
from textprep.readers.documents import Batch
from textprep.readers.unit_reader import UnitReader
from textprep.steps.plan import Curation

VERSION = 1  # raise it when the same documents would give other counts
PARTITIONS = 64
TEXT = "text"  # the column of a block that has its pieces' bytes, end to end
# A unit with more distinct pieces is written in several rounds, each a full set of partitions.
MOST_PIECES, MOST_TEXT_BYTES = 1 << 21, 64 << 20
KERNEL_RATE, REGEX_RATE, ADDING_RATE = 70e6, 3e6, 60e6


class Counting(UnitWork):
    """Work whose blocks `add_up` adds up."""

    title = "Counting"
    in_kernels = filters_as_it_reads = True

    @abstractmethod
    def pieces_of(self, texts: list[bytes]) -> Ragged: ...

    def make(self, reader: UnitReader, batches: Iterator[Batch]) -> Made:
        blocks, counter = [], PieceCounter()
        for batch in batches:
            if counter.size > MOST_PIECES or counter.text_bytes > MOST_TEXT_BYTES:
                blocks += _write(self.cache, KEPT, counter.result().partitions(PARTITIONS))
                counter = PieceCounter()
            counter.add(self.pieces_of(batch.texts))
        if counter.size:
            blocks += _write(self.cache, KEPT, counter.result().partitions(PARTITIONS))
        return Made(blocks)


class CountPieces(Counting):
    def __init__(
        self,
        space: Workspace,
        reading: Reading,
        curation: Curation,
        pattern: str,
        cut_out: tuple[str, ...],
    ) -> None:
        identity = "pieces", VERSION, pattern, unicode_version(pattern), cut_out
        super().__init__(space, reading, curation, *identity)
        self.pattern, self.cut_out = pattern, cut_out

    def bytes_per_second(self, runs_here: bool) -> float:
        return KERNEL_RATE if self.pattern in SCANNERS else REGEX_RATE

    def pieces_of(self, texts: list[bytes]) -> Ragged:
        return pieces_of(texts, self.pattern, self.cut_out)


def _write(cache: Cache, folder: str, partitions: list[Counts]) -> list[Block]:
    blocks = []
    for pieces, counts, firsts in partitions:
        columns = list(map(arrow_column, (pieces.lengths, counts, firsts)))
        table = pa.Table.from_arrays(columns, ["length", "count", "first"])
        blocks.append(BlockData(table, {TEXT: [pieces.values]}))
    return write_blocks(cache, folder, blocks)


def read_counts(cache: Cache, block: Block) -> Counts:
    table = read_table(cache, block.table)

    def column(name: str) -> Array:
        # `to_numpy` would import pandas.
        return np.from_dlpack(table[name].chunk(0)) if len(table) else np.empty(0, np.int64)

    pieces = Ragged(read_column(cache, block.columns[TEXT]), offsets_of(column("length")))
    return Counts(pieces, column("count"), column("first"))


class PlacedCounts(Struct, array_like=True):
    block: Block
    bytes_before: int  # of all distinct pieces in earlier rounds, so that `first` is corpus-wide
    file_set: int


class AddingUp(Struct, frozen=True):
    cache: Cache
    factors: list[float]  # how often each file set counts


class Totals(Struct):
    blocks: list[Block]  # one for each partition
    corpus_bytes: int
    pieces: int = 0  # with repeats
    cuts_at_marks: int = 0


def _added(cache: Cache, rounds: list[PlacedCounts]) -> Counts:
    counter = PieceCounter(4 * max(placed.block.table.rows for placed in rounds))
    for placed in rounds:
        pieces, counts, firsts = read_counts(cache, placed.block)
        counter.add(pieces, counts, firsts + placed.bytes_before)
    return counter.result()


def add_up_partition(work: AddingUp, rounds: list[PlacedCounts]) -> Totals:
    if set(work.factors) == {1}:
        total = _added(work.cache, rounds)
    else:
        # A source is rounded as a whole, so the way in which its files are cut plays no part.
        counter = PieceCounter()
        for file_set, own in groupby(rounds, key=lambda placed: placed.file_set):
            counter.add(*multiplied(_added(work.cache, list(own)), work.factors[file_set]))
        total = counter.result()
    blocks = _write(work.cache, work.cache.scratch, [total])
    corpus_bytes = int(total.counts @ total.pieces.lengths)
    return Totals(blocks, corpus_bytes, int(total.counts.sum()), count_cuts_at_marks(total))


def add_up(space: Workspace, reading: ReadingStage, factors: list[float]) -> Totals:
    blocks = [block for unit in reading.units for block in unit.receipt.blocks]
    if not blocks:
        return Totals([], 0)
    file_sets = [unit.task.file_set for unit in reading.units for _ in unit.receipt.blocks]
    # The blocks come in rounds of one for each partition.
    round_starts = offsets_of([block.size.token_bytes for block in blocks])[:-1:PARTITIONS]
    starts = np.repeat(round_starts, PARTITIONS).tolist()
    placed = list(map(PlacedCounts, blocks, starts, file_sets))
    by_partition = [placed[partition::PARTITIONS] for partition in range(PARTITIONS)]
    sizes = [sum(one.block.bytes for one in rounds) for rounds in by_partition]
    stage = Stage("Adding up", add_up_partition, ADDING_RATE, in_kernels=True)
    totals = space.executor.run(stage, AddingUp(space.cache, factors), by_partition, sizes)
    return Totals(
        [block for total in totals for block in total.blocks],
        sum(total.corpus_bytes for total in totals),
        sum(total.pieces for total in totals),
        sum(total.cuts_at_marks for total in totals),
    )
