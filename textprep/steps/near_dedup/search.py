"""The stages of near-dedup, from the blocks' signatures to a table of each block's copies.

A span is a stretch of the corpus whose signatures fit a task, and a document's number is its place
in the corpus. Within a span, a leader stands for all the documents that it is joined to, so a
million copies of a page are a few leaders. The tables that join spans have two columns of numbers:
`key`, by which a row goes to that document's span, and `other`.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct

from textprep.arrays import Array
from textprep.dataset.hashes import SIGNATURE
from textprep.engine.cache import (
    KEPT,
    Block,
    BlockData,
    Cache,
    Size,
    Stored,
    read_table,
    write_blocks,
)
from textprep.engine.context import Context, Stage
from textprep.engine.exchange import (
    Bucket,
    Scatter,
    even_edges,
    exchange,
    map_buckets,
    read_bundles,
    regroup,
    scatter,
    shares_of,
)
from textprep.engine.gathering import Chosen
from textprep.selection.blocks import COMPARED, FOUND, BlockDocuments, CorpusBlock, read_measures
from textprep.selection.copies import NumberedBlock, Numbering, copy_table, places_of
from textprep.selection.draws import scrambled
from textprep.selection.old_documents import Search
from textprep.sequences import LazyList, SpilledList
from textprep.steps.near_dedup.signatures import PLACES, Banding, as_rows, similarity
from textprep.steps.near_dedup.survivors import (
    STAYS,
    UNDECIDED,
    Survivors,
    as_stars,
    first_with_key,
    least_joined,
)

TITLE, CLUSTERING = "Finding near-copies", "Clustering"
SPAN_KEYS = 2_000_000
MOST_DOCUMENTS, MOST_BLOCKS = 125_000, 250  # in a span
MOST_HELD_COPIES = 1 << 20
SPANS_OF_SURVIVORS = 2  # a survivor takes half the memory of a document in an open span


class Part(Struct, array_like=True):
    numbered: NumberedBlock
    start: int  # documents of that block
    stop: int


class Span(Struct, array_like=True):
    first: int  # the number of its first document
    documents: int  # dropped ones included
    parts: list[Part]


class ClusteredSpan(Struct, array_like=True):
    span: Span
    clusters: Bucket


class Banded(Struct, frozen=True):
    cache: Cache
    banding: Banding


class NearSearch(Search, frozen=True):
    banding: Banding
    finding: str  # under which a block gets the table of its copies

    @property
    def keys_per_document(self) -> int:
        return self.banding.keys_per_document

    def keys(self, measures: pa.Table) -> Array:
        return self.banding.keys(as_rows(measures[SIGNATURE]))

    def find(self, ctx: Context, blocks: Sequence[CorpusBlock]) -> Sequence[CorpusBlock]:
        numbering, shared = Numbering(blocks), Banded(ctx.cache, self.banding)
        spans = SpilledList(Span, cut_spans(numbering.blocks, self.banding))
        clusters = find_clusters(ctx, spans, self.banding)
        by_cluster = exchange(
            ctx,
            TITLE,
            scatter_signatures,
            shared,
            LazyList(lambda n: ClusteredSpan(spans[n], clusters[n]), range(len(spans))),
            lambda item: Size(item.span.documents, string_bytes=item.span.documents * PLACES),
            even_edges(len(spans)),
        )
        found = map_buckets(ctx, TITLE, find_near_copies, shared, by_cluster)
        copies, counts = ([block for pair in found for block in pair[side]] for side in (0, 1))
        blocks = numbering.send_home(ctx, TITLE, copies, self.finding)
        return numbering.send_home(ctx, TITLE, counts, FOUND, blocks, KEPT)


def span_documents(banding: Banding) -> int:
    return min(SPAN_KEYS // banding.keys_per_document, MOST_DOCUMENTS)


def cut_spans(blocks: Iterable[NumberedBlock], banding: Banding) -> Iterator[Span]:
    most, span = span_documents(banding), Span(0, 0, [])
    for numbered in blocks:
        start, count = 0, numbered.block.size.documents
        while start < count:
            if span.documents == most or len(span.parts) == MOST_BLOCKS:
                yield span
                span = Span(span.first + span.documents, 0, [])
            stop = min(count, start + most - span.documents)
            span.parts.append(Part(numbered, start, stop))
            span.documents += stop - start
            start = stop
    yield span


class OpenSpan(NamedTuple):
    """The documents of a span that no filter has dropped."""

    table: pa.Table  # their places, their texts' hashes and their signatures
    keys: Array  # a row for each of them
    is_first: Array  # for each key, whether no earlier document of the span has it
    leaders: Array  # for each document, the number of the first in the span that it is joined to


def open_span(cache: Cache, span: Span, banding: Banding) -> OpenSpan:
    tables, numbers, first = [], [], span.first
    for part in span.parts:
        numbered, start, stop = part.numbered, part.start, part.stop
        documents = BlockDocuments(cache, numbered.block)
        kept = start + np.flatnonzero(documents.is_kept[start:stop])
        ordinals = documents.column("ordinal")[kept]
        measures = read_measures(cache, numbered.block.measures[COMPARED], ordinals)
        compared = {"ordinal": ordinals, "hash": measures["hash_high"]}
        compared[SIGNATURE] = measures[SIGNATURE]
        tables.append(pa.table(places_of(numbered, documents, kept) | compared))
        numbers.append(first + kept - start)
        first += stop - start
    table = pa.concat_tables(tables).combine_chunks()

    keys = banding.keys(as_rows(table[SIGNATURE]))
    firsts = first_with_key(keys.reshape(-1))
    is_first = firsts == np.arange(len(firsts))
    repeats, width = np.flatnonzero(~is_first), banding.keys_per_document
    leaders = least_joined(len(table), repeats // width, firsts[repeats] // width)
    return OpenSpan(table, keys, is_first.reshape(keys.shape), np.concatenate(numbers)[leaders])


class Arrivals(Struct, array_like=True):
    """Rows that have come to a span."""

    first: int  # the number of the span's first document
    parents: list[Block]  # for some of its leaders, one earlier leader of their cluster
    rows: Bucket

    @property
    def bytes(self) -> int:
        return sum(block.bytes for block in self.parents) + sum(
            bundle.bytes for bundle in self.rows
        )


class Routed(NamedTuple):
    settled: list[Block]
    moving: list[Block]  # on to an earlier span, so that the rounds come to an end


def find_clusters(ctx: Context, spans: Sequence[Span], banding: Banding) -> list[Bucket]:
    """For each span, its leaders whose cluster has other leaders, each with the cluster's name."""
    if len(spans) == 1:
        return [[]]
    by_key = exchange(
        ctx,
        CLUSTERING,
        scatter_keys,
        Banded(ctx.cache, banding),
        spans,
        lambda span: Size(documents=span.documents * banding.keys_per_document),
        even_edges(len(spans)),
    )
    links = list(chain(*map_buckets(ctx, CLUSTERING, link_leaders, ctx.cache, by_key)))
    del by_key
    firsts = [span.first for span in spans]
    parents = _find_parents(ctx, firsts, links)
    return regroup(ctx, CLUSTERING, _name_clusters(ctx, firsts, parents), firsts[1:])


def _find_parents(ctx: Context, firsts: list[int], links: list[Block]) -> list[list[Block]]:
    """Turns the links into trees, in which a leader has one parent at most. By span."""
    parents: list[list[Block]] = [[] for _ in firsts]
    while links:
        by_span = regroup(ctx, CLUSTERING, links, firsts[1:])
        busy = [number for number, rows in enumerate(by_span) if rows]
        tasks = [Arrivals(firsts[number], parents[number], by_span[number]) for number in busy]
        links = []
        for number, result in zip(busy, _run(ctx, adopt, tasks), strict=True):
            parents[number] = result.settled
            links += result.moving
    return parents


def _name_clusters(ctx: Context, firsts: list[int], parents: list[list[Block]]) -> list[Block]:
    """Each leader climbs its tree, a span in a round, to the root that names the cluster."""
    tasks = [Arrivals(*pair, []) for pair in zip(firsts, parents, strict=True) if pair[1]]
    named: list[Block] = []
    while tasks:
        results = _run(ctx, climb, tasks)
        named += [block for result in results for block in result.settled]
        climbing = [block for result in results for block in result.moving]
        tasks = [
            Arrivals(firsts[number], parents[number], rows[share.inputs])
            for number, rows in enumerate(regroup(ctx, CLUSTERING, climbing, firsts[1:]))
            for share in shares_of(rows, lambda bundle: bundle.size)  # any number may share a root
        ]
    return named


def _run(
    ctx: Context, task: Callable[[Cache, Arrivals], Routed], items: list[Arrivals]
) -> Sequence[Routed]:
    return ctx.map(Stage(CLUSTERING, task, ctx.cache, items, lambda item: item.bytes))


def _table(keys: Array, others: Array) -> pa.Table:
    return pa.table({"key": keys.view(np.uint64), "other": others})


def _write_pairs(cache: Cache, keys: Array, others: Array) -> list[Block]:
    blocks = [BlockData(_table(keys, others), {})] if len(keys) else []
    return write_blocks(cache, cache.scratch, blocks)


def read_pairs(cache: Cache, blocks: Iterable[Block]) -> tuple[Array, Array]:
    none = np.empty(0, np.int64)
    table = pa.concat_tables([_table(none, none), *(read_table(cache, b.table) for b in blocks)])
    return table["key"].to_numpy().view(np.int64), table["other"].to_numpy()


def look_up(numbers: Array, keys: Array, others: Array) -> tuple[Array, Array]:
    """Each number's `other`, or else itself; and whether it is among the keys."""
    if not len(keys):
        return numbers, np.zeros(len(numbers), np.bool_)
    order = np.argsort(keys)
    rows = order[np.minimum(keys[order].searchsorted(numbers), len(keys) - 1)]
    is_found = keys[rows] == numbers
    return np.where(is_found, others[rows], numbers), is_found


def scatter_keys(shared: Banded, task: Scatter[Span]) -> Stored:
    """Here alone `key` is a band's. A span sends each of its keys once."""

    def rows_of(span: Span) -> Chosen:
        _, keys, is_first, leaders = open_span(shared.cache, span, shared.banding)
        return Chosen(_table(keys[is_first], np.repeat(leaders, is_first.sum(axis=1))))

    return scatter(shared.cache, map(rows_of, task.inputs), task.edges)


def link_leaders(cache: Cache, bucket: Bucket) -> list[Block]:
    keys, leaders = read_pairs(cache, read_bundles(cache, bucket))
    earlier = leaders[first_with_key(keys)]
    return _write_pairs(cache, *as_stars(leaders[leaders != earlier], earlier[leaders != earlier]))


def adopt(cache: Cache, task: Arrivals) -> Routed:
    """A leader with several parents keeps the first. The others get a link to that one."""
    leaders, parents = as_stars(
        *read_pairs(cache, [*task.parents, *read_bundles(cache, task.rows)])
    )
    is_here = leaders >= task.first
    return Routed(
        _write_pairs(cache, leaders[is_here], parents[is_here]),
        _write_pairs(cache, leaders[~is_here], parents[~is_here]),
    )


def climb(cache: Cache, task: Arrivals) -> Routed:
    """A row has the leader that was reached, and the one that climbs. With none, they set out."""
    children, parents = read_pairs(cache, task.parents)
    reached = climbers = children
    if task.rows:
        reached, climbers = read_pairs(cache, read_bundles(cache, task.rows))
    reached, _ = look_up(reached, children, parents)
    is_root = reached >= task.first  # `adopt` has left no parent in this span that has one itself
    roots = np.unique(reached[is_root])
    return Routed(
        _write_pairs(
            cache, np.append(climbers[is_root], roots), np.append(reached[is_root], roots)
        ),
        _write_pairs(cache, reached[~is_root], climbers[~is_root]),
    )


def scatter_signatures(shared: Banded, task: Scatter[ClusteredSpan]) -> Stored:
    """A document that is alone in its cluster stays, and its signature does not move."""

    def rows_of(item: ClusteredSpan) -> Chosen:
        table, _, _, leaders = open_span(shared.cache, item.span, shared.banding)
        named = read_pairs(shared.cache, read_bundles(shared.cache, item.clusters))
        clusters, has_others = look_up(leaders, *named)
        in_span = leaders - item.span.first
        rows = np.flatnonzero(has_others | (np.bincount(in_span)[in_span] > 1))
        return Chosen(table.take(rows).append_column("key", pa.array(scrambled(clusters[rows]))))

    return scatter(shared.cache, map(rows_of, task.inputs), task.edges)


def find_near_copies(shared: Banded, bucket: Bucket) -> tuple[list[Block], list[Block]]:
    """The copies, and how many documents each of their originals stands for.

    The bucket's rows are in corpus order, and may be any number: one block is read at a time.
    """
    found: list[Block] = []
    counts: list[Block] = []
    held: list[pa.Table] = []

    def flush() -> None:
        if sum(map(len, held)):
            block = BlockData(pa.concat_tables(held), {})
            found.extend(write_blocks(shared.cache, shared.cache.scratch, [block]))
        held.clear()

    blocks = list(read_bundles(shared.cache, bucket))
    while blocks:  # more than once only if the survivors do not fit in memory
        undecided: list[Block] = []
        for copies in _one_pass(shared, blocks, undecided, counts):
            held.append(copies)
            if sum(map(len, held)) >= MOST_HELD_COPIES:
                flush()
        blocks = undecided
    flush()
    return found, counts


def _one_pass(
    shared: Banded, blocks: list[Block], undecided: list[Block], counts: list[Block]
) -> Iterator[pa.Table]:
    """It adds to the last two lists."""
    cache = shared.cache
    most = SPANS_OF_SURVIVORS * span_documents(shared.banding)
    room = min(sum(block.table.rows for block in blocks), most)
    survivors = Survivors(shared.banding, room)
    types = {"file": "int32", "record": "int64", "hash": "uint64"}
    types |= {"block": "uint64", "ordinal": "int64"}
    of_survivors = {name: np.empty(room, dtype) for name, dtype in types.items()}
    sizes = np.ones(room, np.int64)
    for block in blocks:
        rows, before = read_table(cache, block.table), survivors.count
        originals, agreements = survivors.judge(as_rows(rows[SIGNATURE]))
        for name, values in of_survivors.items():
            values[before : survivors.count] = rows[name].to_numpy()[originals == STAYS]
        if len(later := np.flatnonzero(originals == UNDECIDED)):
            undecided += write_blocks(cache, cache.scratch, [BlockData(rows.take(later), {})])

        copies = np.flatnonzero(originals >= 0)
        np.add.at(sizes, originals[copies], 1)
        original = {name: values[originals[copies]] for name, values in of_survivors.items()}
        yield copy_table(
            rows,
            copies,
            file=original["file"],
            record=original["record"],
            similarity=similarity(agreements[copies]),
            is_equal=original["hash"] == rows["hash"].to_numpy()[copies],
        )
    if len(copied := np.flatnonzero(sizes > 1)):
        places = {"key": of_survivors["block"][copied], "ordinal": of_survivors["ordinal"][copied]}
        table = pa.table(places | {"copies": sizes[copied]})
        counts += write_blocks(cache, cache.scratch, [BlockData(table, {})])
