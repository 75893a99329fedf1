"""A filter judges the documents of a block. Whatever it drops becomes a drop list."""

from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import xxhash
from msgspec import Struct
from msgspec.structs import replace

from textprep.arrays import Array
from textprep.engine.cache import KEPT, Cache, StoredTable, write_tables
from textprep.engine.context import Context, Stage
from textprep.hashing import key_of
from textprep.selection import VERSION
from textprep.selection.blocks import (
    LONGEST,
    TRAINED,
    VALUES,
    BlockDocuments,
    CorpusBlock,
    DropList,
)
from textprep.selection.measures import Computed
from textprep.sequences import SpilledList, picked

MEMO_PREFIX = "drop lists "
# These stand for a step in the filters that belong to none.
APPENDING, ENCODING, LENGTHS = "appending", "encoding", "lengths"
REJECTED = "rejected"  # the details of such a drop list are like a unit's rejections
ALREADY_APPENDED, TOO_SHORT, TOO_LONG = "already_appended", "too_short", "too_long"


class Filter(Struct, frozen=True, tag=True, kw_only=True):
    """Its class and fields are its cache key, so they hold all that decides its verdicts."""

    reason: str  # as the ledger names it
    step: str = ""  # the slot of the step that it belongs to, and whose measures it reads

    def drops(self, documents: BlockDocuments) -> Array:
        """True for each document that goes."""
        raise NotImplementedError

    def details(self, documents: BlockDocuments, numbers: Array) -> dict[str, Any]:
        """What explains the drop of these documents, as columns of `dataset.dropped.SCHEMA`."""
        return {}


class Threshold(Filter, frozen=True, kw_only=True):
    """Holds a measure to a limit. A value at the limit passes, and so does NaN."""

    column: str
    side: Literal["min", "max"]
    limit: float
    description: str  # of the measure, to follow a number
    scale: Literal["share", "ratio", "count", "score"]

    def values(self, measures: pa.Table) -> Array:
        values: Array = measures[self.column].to_numpy()
        return values

    def limits(self, measures: pa.Table) -> Array | float:
        return self.limit

    def fails(self, measures: pa.Table) -> Array:
        values, limits = self.values(measures), self.limits(measures)
        return values < limits if self.side == "min" else values > limits

    def drops(self, documents: BlockDocuments) -> Array:
        return self.fails(documents.measures(self.step))

    def details(self, documents: BlockDocuments, numbers: Array) -> dict[str, Any]:
        return {"value": self.values(documents.measures(self.step).take(numbers))}


class VaryingThreshold(Threshold, frozen=True, kw_only=True):
    """Each document has the limit for its key, such as its language, which is a drop's note.

    `limit` is only where a histogram draws its line.
    """

    key_column: str

    def limit_for(self, key: str) -> float | None:
        """Above 0. With None, such a document passes."""
        raise NotImplementedError

    def limits(self, measures: pa.Table) -> Array:
        return map_keys(measures[self.key_column], self.limit_for)

    def details(self, documents: BlockDocuments, numbers: Array) -> dict[str, Any]:
        keys = documents.measures(self.step)[self.key_column].take(numbers)
        return super().details(documents, numbers) | {"note": keys}


def map_keys(keys: pa.ChunkedArray, number_for: Callable[[str], float | None]) -> Array:
    """It asks once for each distinct key. None becomes NaN."""
    encoded = keys.combine_chunks().dictionary_encode()
    distinct = np.array(list(map(number_for, encoded.dictionary.to_pylist())), np.float64)
    numbers: Array = distinct[encoded.indices.to_numpy()]
    return numbers


class LengthLimit(Threshold, frozen=True, kw_only=True):
    """It goes by the longest sequence that a model would get."""

    def values(self, measures: pa.Table) -> Array:
        values: Array = measures[
            LONGEST if LONGEST in measures.column_names else "length"
        ].to_numpy()
        return values


def length_limit(side: Literal["min", "max"], tokens: int) -> Threshold:
    return LengthLimit(
        reason=TOO_SHORT if side == "min" else TOO_LONG,
        step=LENGTHS,
        column="length",
        side=side,
        limit=tokens,
        description="tokens",
        scale="count",
    )


class NoTokens(Filter, frozen=True, kw_only=True):
    """Some tokenizers encode some texts, such as a lone space, to nothing."""

    reason: str = "no_tokens"
    step: str = ENCODING

    def drops(self, documents: BlockDocuments) -> Array:
        return documents.lengths < 1


class NothingTrained(Filter, frozen=True, kw_only=True):
    """A conversation in which the assistant never speaks, say."""

    reason: str = "nothing_trained"
    step: str = ENCODING

    def drops(self, documents: BlockDocuments) -> Array:
        return documents.column(TRAINED) < 1


class NoText(Filter, frozen=True, kw_only=True):
    """A cleaner may leave nothing of a text. The rest of its record still has a length."""

    reason: str = "empty"
    step: str = ENCODING

    def drops(self, documents: BlockDocuments) -> Array:
        high, low = np.frombuffer(xxhash.xxh3_128_digest(b""), "<u8")
        is_empty: Array = documents.column("hash_high") == high
        is_empty &= documents.column("hash_low") == low
        return is_empty


class AlreadyAppended(Filter, frozen=True, kw_only=True):
    """The start of a file that was appended while it was still being uploaded."""

    reason: str = ALREADY_APPENDED
    step: str = APPENDING
    last_records: dict[str, int]  # by file

    def drops(self, documents: BlockDocuments) -> Array:
        last = np.array([self.last_records.get(name, 0) for name in documents.block.origin.files])
        is_old: Array = documents.records <= last[documents.column("file")]
        return is_old


def filter_blocks(
    ctx: Context,
    title: str,
    blocks: Sequence[CorpusBlock],
    filters: Sequence[Filter] | Mapping[int, Sequence[Filter]],
) -> Sequence[CorpusBlock]:
    """The blocks with their new drop lists. Each source may have its own filters, by number."""
    if not filters:
        return blocks
    sources = [block.origin.source for block in blocks]
    by_source = filters if isinstance(filters, Mapping) else dict.fromkeys(sources, filters)
    keys = {source: key_of(VERSION, rules) for source, rules in by_source.items() if rules}
    if not keys:
        return blocks
    judged = picked(blocks, array("q", (n for n, source in enumerate(sources) if source in keys)))
    stage = Stage(
        title,
        apply_filters,
        (ctx.cache, by_source),
        judged,
        size=lambda block: block.block.table.bytes,
        key=lambda block: MEMO_PREFIX + key_of(keys[block.origin.source], block.seen_by_filters),
    )
    found = iter(ctx.map(stage))
    return SpilledList(
        CorpusBlock,
        (block.with_drops(next(found) if block.origin.source in keys else ()) for block in blocks),
    )


def apply_filters(
    shared: tuple[Cache, Mapping[int, Sequence[Filter]]], block: CorpusBlock
) -> list[DropList]:
    """A document is listed under the first filter that drops it."""
    cache, by_source = shared
    documents = BlockDocuments(cache, block)
    verdicts, tables = [], []
    for rule in by_source[block.origin.source]:
        numbers = np.flatnonzero(rule.drops(documents) & documents.is_kept).astype(np.int32)
        if len(numbers):
            # The details stand apart, so that a change in them alone rewrites no shard.
            details = rule.details(documents, numbers)
            tables += [pa.table({"document": numbers}), *([pa.table(details)] if details else [])]
            verdicts.append((rule, documents.size_of(numbers), bool(details)))
            documents.is_kept[numbers] = False
    stored = iter(write_tables(cache, KEPT, tables))
    return [
        DropList(rule.reason, rule.step, next(stored), size, next(stored) if has_details else None)
        for rule, size, has_details in verdicts
    ]


def compute_values(
    ctx: Context,
    blocks: Sequence[CorpusBlock],
    by_source: Mapping[int, Mapping[str, Computed]],
    split: str | None = None,
) -> Sequence[CorpusBlock]:
    """The blocks, each with these columns as its finding `VALUES`. Later stages need no SQL.

    With a `split`, the blocks of the others get none.
    """
    chosen = array("q", (n for n, block in enumerate(blocks) if split in (None, block.split)))
    keys = {source: key_of(VERSION, columns) for source, columns in by_source.items()}
    stage = Stage(
        "Evaluating",
        store_values,
        (ctx.cache, by_source),
        picked(blocks, chosen),
        size=lambda block: block.block.table.bytes,
        key=lambda block: MEMO_PREFIX + key_of(keys[block.origin.source], block.seen_by_filters),
        bytes_per_second=30e6,
    )
    found = SpilledList(CorpusBlock, blocks)
    for number, table in zip(chosen, ctx.map(stage), strict=True):
        found[number] = replace(found[number], findings=found[number].findings | {VALUES: table})
    return found


def store_values(
    shared: tuple[Cache, Mapping[int, Mapping[str, Computed]]], block: CorpusBlock
) -> StoredTable:
    cache, by_source = shared
    documents, columns = BlockDocuments(cache, block), by_source[block.origin.source]
    table = pa.table({name: column.compute(documents) for name, column in columns.items()})
    return write_tables(cache, KEPT, [table])[0]
