"""The encoders of tokenizer training count pieces unit by unit. `add_up` adds their counts up."""

import unicodedata
from collections.abc import Iterator
from itertools import groupby

import numpy as np
from msgspec import Struct

from textprep.arrays import Ragged, arrow_table, numpy_column, offsets_of
from textprep.bpe_training.counting import Counts, PieceCounter
from textprep.bpe_training.pieces import (
    SCANNERS,
    count_cuts_at_marks,
    split_pieces,
    unicode_version,
)
from textprep.engine.cache import (
    KEPT,
    Block,
    BlockData,
    Cache,
    read_column,
    read_table,
    write_blocks,
)
from textprep.engine.context import Stage
from textprep.passes.encoder import EncodedUnit, Encoder, EncodingNotes
from textprep.passes.run import CorpusRun
from textprep.readers.documents import Batch
from textprep.readers.unit_reader import UnitReader
from textprep.selection.draws import scrambled
from textprep.tokenizers.word_vocabulary import split_runs

VERSION = 1  # raise it when the same documents would give other counts
PARTITIONS = 64
TEXT = "text"  # the column of a block that has its pieces' bytes, end to end
# A unit with more distinct pieces is written in several rounds, each a full set of partitions.
MOST_PIECES, MOST_TEXT_BYTES = 1 << 21, 64 << 20
KERNEL_RATE, REGEX_RATE, WORD_RATE, ADDING_RATE = 70e6, 3e6, 40e6, 60e6
# A counter holds no empty piece, so the empty token is counted as a byte that UTF-8 never has.
EMPTY_WORD = b"\xff"


class CountingEncoder(Encoder):
    """Its blocks come in rounds, with one for each partition of the pieces' hashes."""

    title = "Counting"
    in_kernels = sums_documents = True

    def pieces_of(self, texts: list[bytes]) -> Ragged:
        raise NotImplementedError

    def write_blocks(
        self, cache: Cache, reader: UnitReader, batches: Iterator[Batch], notes: EncodingNotes
    ) -> EncodedUnit:
        blocks, counter = [], PieceCounter()
        for batch in batches:
            if counter.size > MOST_PIECES or counter.text_bytes > MOST_TEXT_BYTES:
                blocks += _write(cache, KEPT, counter.result().partitions(PARTITIONS))
                counter = PieceCounter()
            counter.add(self.pieces_of(batch.texts))
        if counter.size:
            blocks += _write(cache, KEPT, counter.result().partitions(PARTITIONS))
        return EncodedUnit(blocks)


class CountPieces(CountingEncoder):
    def __init__(self, pattern: str, cut_out: tuple[str, ...]) -> None:
        self.identity = "pieces", VERSION, pattern, unicode_version(pattern), cut_out
        self.pattern, self.cut_out = pattern, cut_out

    def bytes_per_second(self, runs_here: bool) -> float:
        return KERNEL_RATE if self.pattern in SCANNERS else REGEX_RATE

    def pieces_of(self, texts: list[bytes]) -> Ragged:
        return split_pieces(texts, self.pattern, self.cut_out)


class CountWords(CountingEncoder):
    identity = "words", VERSION, unicodedata.unidata_version

    def bytes_per_second(self, runs_here: bool) -> float:
        return WORD_RATE

    def pieces_of(self, texts: list[bytes]) -> Ragged:
        runs = split_runs(texts)
        empties = Ragged.of_bytes(
            [EMPTY_WORD] * int(runs.empty_first.sum() + runs.empty_last.sum())
        )
        return Ragged(
            np.concatenate([runs.pieces.values, empties.values]),
            offsets_of(np.concatenate([runs.pieces.lengths, empties.lengths])),
        )


def _write(cache: Cache, folder: str, partitions: list[Counts]) -> list[Block]:
    blocks = []
    for pieces, counts, firsts in partitions:
        table = arrow_table({"length": pieces.lengths, "count": counts, "first": firsts})
        blocks.append(BlockData(table, {TEXT: [pieces.values]}))
    return write_blocks(cache, folder, blocks)


def read_counts(cache: Cache, block: Block) -> Counts:
    table = read_table(cache, block.table)
    lengths, counts, firsts = (numpy_column(table[name]) for name in ("length", "count", "first"))
    pieces = Ragged(read_column(cache, block.columns[TEXT]), offsets_of(lengths))
    return Counts(pieces, counts, firsts)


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
        for file_set, of_source in groupby(rounds, key=lambda placed: placed.file_set):
            counter.add(*multiply(_added(work.cache, list(of_source)), work.factors[file_set]))
        total = counter.result()
    blocks = _write(work.cache, work.cache.scratch, [total])
    corpus_bytes = int(total.counts @ total.pieces.lengths)
    return Totals(blocks, corpus_bytes, int(total.counts.sum()), count_cuts_at_marks(total))


def add_up(run: CorpusRun, factors: list[float]) -> Totals:
    ctx, blocks, file_sets = run.ctx, list[Block](), list[int]()
    for number, file_set in enumerate(run.file_sets):
        blocks += [block for done in file_set.units for block in done.encoded.blocks]
        file_sets += [number] * (len(blocks) - len(file_sets))
    if not blocks:
        return Totals([], 0)
    round_starts = offsets_of([block.size.token_bytes for block in blocks])[:-1:PARTITIONS]
    starts = np.repeat(round_starts, PARTITIONS).tolist()
    placed = list(map(PlacedCounts, blocks, starts, file_sets))
    by_partition = [placed[partition::PARTITIONS] for partition in range(PARTITIONS)]
    stage = Stage(
        "Adding up",
        add_up_partition,
        AddingUp(ctx.cache, factors),
        by_partition,
        size=lambda rounds: sum(counts.block.bytes for counts in rounds),
        bytes_per_second=ADDING_RATE,
        in_kernels=True,
    )
    totals = list(ctx.map(stage))
    return Totals(
        [block for total in totals for block in total.blocks],
        sum(total.corpus_bytes for total in totals),
        sum(total.pieces for total in totals),
        sum(total.cuts_at_marks for total in totals),
    )


def multiply(counts: Counts, factor: float) -> Counts:
    """A fraction is rounded up as often as its size says, so that rare pieces keep their share."""
    draws = (scrambled(counts.hashes) >> 11) / 2**53
    fractions, whole = np.modf(counts.counts * factor)
    rounded = whole.astype(np.int64) + (draws < fractions)
    return counts._replace(counts=rounded).take(np.flatnonzero(rounded))
