"""The stages of near-dedup, from the blocks' signatures to a table of each block's copies."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from msgspec import Struct

from textprep.engine.cache.blocks import Block, BlockData, Stored, read_table, write_blocks
from textprep.engine.cache.bundles import blocks_in
from textprep.engine.cache.gathering import Chosen
from textprep.engine.cache.sizes import Size
from textprep.engine.exchange import Bucket, Scatter, even_edges, exchange, scatter
from textprep.engine.executor import Stage
from textprep.engine.workspace import Workspace
from textprep.selection.copies import Numbering, copy_table, on_each_bucket
from textprep.selection.corpus_blocks import CorpusBlock
from textprep.selection.draws import scrambled
from textprep.selection.near.bands import Banding, similarity
from textprep.selection.near.clusters import Banded, clusters_of, looked_up, read_pairs
from textprep.selection.near.spans import Span, open_span, span_documents, spans_of
from textprep.selection.near.survivors import STAYS, UNDECIDED, Survivors
from textprep.selection.near.verdicts import MEASURE
from textprep.sequences import LazyList, SpilledList
from textprep.steps.signatures import PLACES, as_rows
from textprep.steps.signing import SIGNATURE

TITLE = "Finding near-copies"
MOST_HELD_COPIES = 1 << 20
SPANS_OF_SURVIVORS = 2  # a survivor takes half the memory of a document in an open span


class ClusteredSpan(Struct, array_like=True):
    span: Span
    clusters: Bucket


def with_near_copies(
    space: Workspace, blocks: Sequence[CorpusBlock], threshold: float
) -> Sequence[CorpusBlock]:
    """`blocks` are in corpus order. Those with copies get a table of them as a measure."""
    numbering, banding = Numbering(blocks), Banding.at(threshold)
    spans = SpilledList(Span, spans_of(numbering.blocks, banding))
    clusters = clusters_of(space, spans, banding)
    work = Banded(space.cache, banding)
    by_cluster = exchange(
        space,
        Stage(TITLE, scatter_signatures),
        work,
        LazyList(lambda number: ClusteredSpan(spans[number], clusters[number]), range(len(spans))),
        lambda one: Size(one.span.documents, string_bytes=one.span.documents * PLACES),
        even_edges(len(spans)),
    )
    found = on_each_bucket(space, Stage(TITLE, find_near_copies), work, by_cluster)
    return numbering.with_copies(space, TITLE, found, MEASURE)


def scatter_signatures(work: Banded, task: Scatter[ClusteredSpan]) -> Stored:
    """A document that is alone in its cluster stays, and its signature does not move."""

    def rows_of(one: ClusteredSpan) -> Chosen:
        table, _, _, leaders = open_span(work.cache, one.span, work.banding)
        named = read_pairs(work.cache, blocks_in(work.cache, one.clusters))
        clusters, has_others = looked_up(leaders, *named)
        in_span = leaders - one.span.first
        rows = np.flatnonzero(has_others | (np.bincount(in_span)[in_span] > 1))
        return Chosen(table.take(rows).append_column("key", pa.array(scrambled(clusters[rows]))))

    return scatter(work.cache, map(rows_of, task.inputs), task.edges)


def find_near_copies(work: Banded, bucket: Bucket) -> list[Block]:
    """The bucket's rows are in corpus order, and may be any number: one block is read at a time."""
    found: list[Block] = []
    held: list[pa.Table] = []

    def flush() -> None:
        if sum(map(len, held)):
            block = BlockData(pa.concat_tables(held), {})
            found.extend(write_blocks(work.cache, work.cache.scratch, [block]))
        held.clear()

    blocks = list(blocks_in(work.cache, bucket))
    while blocks:  # more than once only if the survivors do not fit in memory
        undecided: list[Block] = []
        for copies in _one_pass(work, blocks, undecided):
            held.append(copies)
            if sum(map(len, held)) >= MOST_HELD_COPIES:
                flush()
        blocks = undecided
    flush()
    return found


def _one_pass(work: Banded, blocks: list[Block], undecided: list[Block]) -> Iterator[pa.Table]:
    cache = work.cache
    most = SPANS_OF_SURVIVORS * span_documents(work.banding)
    room = min(sum(block.table.rows for block in blocks), most)
    survivors = Survivors(work.banding, room)
    types = {"file": "int32", "record": "int64", "hash": "uint64"}
    of_survivors = {name: np.empty(room, own) for name, own in types.items()}
    for block in blocks:
        rows, before = read_table(cache, block.table), survivors.count
        originals, agreements = survivors.judge(as_rows(rows[SIGNATURE]))
        for name, values in of_survivors.items():
            values[before : survivors.count] = rows[name].to_numpy()[originals == STAYS]
        if len(later := np.flatnonzero(originals == UNDECIDED)):
            undecided += write_blocks(cache, cache.scratch, [BlockData(rows.take(later), {})])

        copies = np.flatnonzero(originals >= 0)
        original = {name: values[originals[copies]] for name, values in of_survivors.items()}
        yield copy_table(
            rows,
            copies,
            file=original["file"],
            record=original["record"],
            similarity=similarity(agreements[copies]),
            is_equal=original["hash"] == rows["hash"].to_numpy()[copies],
        )
