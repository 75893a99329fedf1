"""The corpus in stretches whose signatures fit a task. A document's number is its place in it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct

from textprep.arrays import Array
from textprep.engine.cache.folder import Cache
from textprep.engine.cache.measures import read_measures
from textprep.selection.copies import NumberedBlock, places_of
from textprep.selection.corpus_blocks import BlockDocuments
from textprep.selection.near.bands import Banding
from textprep.selection.near.joining import first_with_key, least_joined
from textprep.steps.signatures import as_rows
from textprep.steps.signing import SIGNATURE

SPAN_KEYS = 2_000_000
MOST_DOCUMENTS = 125_000
MOST_BLOCKS = 250


class Part(Struct, array_like=True):
    numbered: NumberedBlock
    start: int  # documents of that block
    stop: int


class Span(Struct, array_like=True):
    first: int  # the number of its first document
    documents: int  # dropped ones included
    parts: list[Part]


def span_documents(banding: Banding) -> int:
    return min(SPAN_KEYS // banding.keys_per_document, MOST_DOCUMENTS)


def spans_of(blocks: Iterable[NumberedBlock], banding: Banding) -> Iterator[Span]:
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
        measures = read_measures(cache, numbered.block.text_measures[SIGNATURE], ordinals)
        own = {"hash": documents.column("hash_high")[kept], SIGNATURE: measures[SIGNATURE]}
        tables.append(pa.table(places_of(numbered, documents, kept) | own))
        numbers.append(first + kept - start)
        first += stop - start
    table = pa.concat_tables(tables).combine_chunks()

    keys = banding.keys(as_rows(table[SIGNATURE]))
    firsts = first_with_key(keys.reshape(-1))
    is_first = firsts == np.arange(len(firsts))
    repeats, width = np.flatnonzero(~is_first), banding.keys_per_document
    leaders = least_joined(len(table), repeats // width, firsts[repeats] // width)
    return OpenSpan(table, keys, is_first.reshape(keys.shape), np.concatenate(numbers)[leaders])
