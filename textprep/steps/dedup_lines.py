"""`dedup_lines`: removes every line that stands in more than so many documents.

1. Its pass measures a hash for each line, and stores the documents.
2. Each block sends out its distinct hashes, each with the number of its documents that have it. So
   a line that stands in a billion documents costs one row a block.
3. An exchange adds those up, and a second one tells each block which of its lines are too common.
4. Each block lists what its documents lose. The next pass leaves that out as it reads them, and
   its key has the list, so it runs again only where a text changes.
"""

from collections.abc import Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from textprep.arrays import Array, offsets_of
from textprep.cleaning import MASKS, mask_private
from textprep.config.jobs import CuratedJob
from textprep.dataset.breakdown import MOST_LINES, RepeatedLine
from textprep.engine.cache import (
    KEPT,
    Block,
    BlockData,
    Cache,
    Size,
    Stored,
    write_blocks,
    write_tables,
)
from textprep.engine.context import Context, Stage
from textprep.engine.exchange import Bucket, Scatter, even_edges, exchange, map_buckets, scatter
from textprep.engine.gathering import Chosen
from textprep.errors import UsageError
from textprep.readers.documents import Batch, look_up
from textprep.selection.blocks import COMPARED, BlockDocuments, CorpusBlock, LineEdits
from textprep.selection.copies import NumberedBlock, Numbering, first_equal, read_bucket
from textprep.selection.filters import Filter, filter_blocks
from textprep.selection.old_documents import OldHashes
from textprep.sequences import SpilledList
from textprep.steps.base import StepResult, StepSettings, Surroundings, Texts
from textprep.steps.dedup import GroupedStep
from textprep.steps.lines import hash_lines, lines_of
from textprep.steps.stored import stored_records

VERSION = 1  # raise it when the same text would give other hashes
TITLE = "Counting lines"
COMMON = "common lines"  # a block's finding: where each of them first stands among its lines
HASH_BYTES = 16
MOST_SHOWN_CHARACTERS = 200


class DedupLines(GroupedStep):
    """Its measure `lines` has each document's hashes, end to end."""

    usual_reason, edits, ends_pass = "repeated_lines", True, True
    bytes_per_second = 150e6

    def __init__(self, settings: StepSettings, around: Surroundings) -> None:
        super().__init__(settings, around)
        if getattr(around.job, "has_chat", False):
            raise UsageError(
                "--dedup-lines would break up messages. Leave it out, or make it a "
                "step of the sources that hold text."
            )
        assert settings.dedup_lines
        self.most_documents = settings.dedup_lines
        self.identity = "lines", VERSION, self.within
        self.recorded |= {"dedup_lines": self.most_documents}

    def run_on_batch(self, batch: Batch, texts: Texts, loaded: None) -> tuple[Batch, StepResult]:
        hashed = list(map(hash_lines, texts.each))
        groups, notes = self.hash_groups(batch)
        if groups is not None:
            hashed = [
                (np.frombuffer(lines, "<u8").reshape(-1, 2) ^ group).tobytes()
                for lines, group in zip(hashed, groups, strict=True)
            ]
        return batch, StepResult(texts, {"lines": pa.array(hashed, pa.large_binary())}, notes)

    def filters(self) -> Sequence[Filter]:
        return [NoLineLeft(reason=self.reason, step=self.slot)]

    def judge(
        self, ctx: Context, blocks: Sequence[CorpusBlock], old: OldHashes
    ) -> Sequence[CorpusBlock]:
        numbering = Numbering(blocks, _count_lines)
        by_hash = exchange(
            ctx,
            TITLE,
            scatter_lines,
            ctx.cache,
            numbering.blocks,
            lambda numbered: Size(documents=_count_lines(numbered.block)),
            even_edges(len(numbering.bucket_starts)),
        )
        shared = ctx.cache, self.most_documents
        found = map_buckets(ctx, TITLE, find_common_lines, shared, by_hash)
        commonest: list[CommonLine] = []
        for bucket in found:
            commonest = sorted([*commonest, *bucket.commonest])[:MOST_LINES]
        homeward = list(chain.from_iterable(bucket.homeward for bucket in found))
        blocks = numbering.send_home(ctx, TITLE, homeward, COMMON)

        job = ctx.job
        assert isinstance(job, CuratedJob)
        text_fields = [job.of_source(source).text_field for source in job.sources]
        stage = Stage(
            TITLE,
            list_edits,
            (ctx.cache, commonest, text_fields or [job.text_field]),
            SpilledList(
                NumberedBlock,
                (NumberedBlock(n, b, []) for n, b in enumerate(blocks) if COMMON in b.findings),
            ),
            size=lambda numbered: HASH_BYTES * _count_lines(numbered.block),
        )
        edits = iter(ctx.map(stage))
        edited = (replace(b, line_edits=next(edits)) if COMMON in b.findings else b for b in blocks)
        return filter_blocks(ctx, TITLE, SpilledList(CorpusBlock, edited), self.filters())


def _count_lines(block: CorpusBlock) -> int:
    """At the most, and never 0."""
    return sum(table.bytes for table in block.measures[COMPARED]) // HASH_BYTES + 1


class _Lines(NamedTuple):
    """Those of the documents that a block has kept, in their order."""

    high: Array
    low: Array
    documents: Array  # each one's number in the block
    numbers: Array  # and its number among that document's lines
    firsts: Array  # where the first equal one stands

    @classmethod
    def of(cls, documents: BlockDocuments) -> "_Lines":
        kept = np.flatnonzero(documents.is_kept).astype(np.int32)
        hashed = documents.measures(COMPARED)["lines"].take(kept).to_pylist()
        counts = np.fromiter(map(len, hashed), np.int64, len(kept)) // HASH_BYTES
        high, low = np.frombuffer(b"".join(hashed), "<u8").reshape(-1, 2).T
        numbers = np.arange(len(high), dtype=np.int32)
        numbers -= np.repeat(offsets_of(counts)[:-1].astype(np.int32), counts)
        return cls(high, low, np.repeat(kept, counts), numbers, first_equal(high, low))


def scatter_lines(cache: Cache, task: Scatter[NumberedBlock]) -> Stored:
    return scatter(cache, (_distinct_lines(cache, block) for block in task.inputs), task.edges)


def _distinct_lines(cache: Cache, numbered: NumberedBlock) -> Chosen:
    lines = _Lines.of(BlockDocuments(cache, numbered.block))
    is_first = lines.firsts == np.arange(len(lines.firsts))
    # A line counts once for a document, however often it stands there.
    firsts, documents = lines.firsts[~is_first], lines.documents[~is_first]
    pairs = np.sort((firsts << 32 | documents)[documents != lines.documents[firsts]])
    further = pairs[np.diff(pairs, prepend=-1) != 0] >> 32
    counts = np.bincount(further, minlength=len(is_first))[is_first] + 1
    places = np.flatnonzero(is_first)
    columns = {
        "key": lines.high[places],
        "hash_low": lines.low[places],
        "documents": counts.astype(np.int32),
        "block": np.full(len(places), numbered.number, np.uint32),
        "line": places.astype(np.int32),
    }
    return Chosen(pa.table(columns))


class CommonLine(NamedTuple):
    """They sort with the commonest first, and then in corpus order."""

    minus_documents: int
    block: int  # where it first stands
    line: int


class CommonLines(Struct):
    homeward: list[Block]  # none, or one that is keyed by block number
    commonest: list[CommonLine]


def find_common_lines(shared: tuple[Cache, int], bucket: Bucket) -> CommonLines:
    cache, most_documents = shared
    rows = read_bucket(cache, bucket)
    firsts = first_equal(rows["key"].to_numpy(), rows["hash_low"].to_numpy())
    totals = np.bincount(firsts, rows["documents"].to_numpy(), len(rows)).astype(np.int64)
    blocks, lines = rows["block"].to_numpy(), rows["line"].to_numpy()
    if not len(common := np.flatnonzero(totals > most_documents)):
        return CommonLines([], [])
    top = common[np.argsort(-totals[common], kind="stable")[:MOST_LINES]]
    commonest = map(CommonLine, (-totals[top]).tolist(), blocks[top].tolist(), lines[top].tolist())
    goes = totals[firsts] > most_documents
    table = pa.table({"key": blocks[goes].astype(np.uint64), "line": lines[goes]})
    return CommonLines(write_blocks(cache, cache.scratch, [BlockData(table, {})]), list(commonest))


def list_edits(
    shared: tuple[Cache, list[CommonLine], list[str]], numbered: NumberedBlock
) -> LineEdits:
    cache, commonest, text_fields = shared
    documents = BlockDocuments(cache, numbered.block)
    lines, common = _Lines.of(documents), documents.finding(COMMON)
    assert common is not None
    is_common = np.zeros(len(lines.firsts), np.bool_)
    is_common[common["line"].to_numpy()] = True
    goes = is_common[lines.firsts]

    lost = np.bincount(lines.documents[goes], minlength=len(documents.table))
    had = np.bincount(lines.documents, minlength=len(documents.table))
    edited = np.flatnonzero(lost)
    table = {
        "document": edited,
        "lines": pa.LargeListArray.from_arrays(offsets_of(lost[edited]), lines.numbers[goes]),
        "are_all": (lost == had)[edited],
    }
    [stored] = write_tables(cache, KEPT, [pa.table(table)])

    shown = [line for line in commonest if line.block == numbered.number]
    wanted = {int(lines.documents[line.line]) for line in shown}
    field = text_fields[numbered.block.origin.source]
    records = islice(stored_records(cache, numbered.block.block), max(wanted, default=-1) + 1)
    texts = {n: lines_of(look_up(record, field)) for n, record in enumerate(records) if n in wanted}
    examples = []
    for line in shown:
        text = texts[int(lines.documents[line.line])][lines.numbers[line.line]]
        # A footer often has an address, and a later step may be there to mask those.
        masked = mask_private(text, MASKS)[:MOST_SHOWN_CHARACTERS]
        examples.append(RepeatedLine(masked, -line.minus_documents))
    return LineEdits(stored, int(goes.sum()), examples)


class NoLineLeft(Filter, frozen=True, kw_only=True):
    def drops(self, documents: BlockDocuments) -> Array:
        is_emptied = np.zeros(len(documents.table), np.bool_)
        if (edits := documents.line_edits()) is not None:
            is_emptied[edits["document"].to_numpy()] = edits["are_all"].to_numpy()
        return is_emptied
