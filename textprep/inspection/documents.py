"""The table `documents`, with a row for each record that was read. It is made from the cache.

A build stores only an index, which lists each unit's tables. A query joins those as it runs, and
opens only the tables that have its columns.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct

from textprep.arrays import Array
from textprep.engine.cache import Cache, StoredTable, read_table
from textprep.inspection.input_locations import MeasuredColumn
from textprep.selection.blocks import CorpusBlock, Origin
from textprep.selection.measures import AnyMeasure, Copies
from textprep.selection.sampling import NOT_SAMPLED, TIMES
from textprep.selection.validation import OTHER_SPLIT

NAMES = pa.dictionary(pa.int32(), pa.string())
RECORD_BITS = 40  # of a place, which is a file's number in its unit and a record in one number
BUILT_IN = {
    "file": NAMES,
    "record": pa.int64(),
    "id": pa.large_string(),
    "source": NAMES,
    "split": NAMES,
    "tokens": pa.int64(),
    "reason": NAMES,
    "epochs": pa.int32(),
}
ONLY_DELIMITERS = "only_delimiters"
PHASES = "phases"  # a further column of a run that has any


class PassTables(Struct, array_like=True):
    gone: list[StoredTable]  # lists of the records that were dropped or rejected while reading
    blocks: list[CorpusBlock]  # without measures


class UnitTables(Struct, array_like=True):
    origin: Origin
    split: str
    passes: list[PassTables]
    measures: dict[str, list[StoredTable]]  # by slot, of all passes


def _places(table: pa.Table) -> Array:
    files = table["file"].to_numpy().astype(np.int64)
    places: Array = (files << RECORD_BITS) + table["record"].to_numpy()
    return places


def _as_names(codes: Array, names: Sequence[str]) -> pa.Array:
    """A negative code is null."""
    indices = pa.array(codes.astype(np.int32, copy=False), mask=codes < 0)
    return pa.DictionaryArray.from_arrays(indices, pa.array(names, pa.string()), safe=False)


class UnitRows:
    """One unit's rows: the first pass's documents in their order, and then what it never took."""

    def __init__(self, cache: Cache, unit: UnitTables, tables: dict[StoredTable, pa.Table]) -> None:
        """`tables` are those that have been read. The phases of a run share most."""
        self.cache, self.unit, self._tables = cache, unit, tables
        first = unit.passes[0]
        self.parts = [self.read(block.block.table) for block in first.blocks]
        self.documents = sum(map(len, self.parts))
        self.parts += map(self._read_gone, first.gone)
        self.count = sum(map(len, self.parts))

    def read(self, stored: StoredTable) -> pa.Table:
        if stored not in self._tables:
            self._tables[stored] = read_table(self.cache, stored, is_brief=True)
        return self._tables[stored]

    def _read_gone(self, stored: StoredTable) -> pa.Table:
        table = self.read(stored)
        if "id" in table.column_names:
            return table
        table = table.select(["file", "record"]).drop_null()  # a whole file has no record
        table = table.append_column("id", pa.nulls(len(table), pa.large_string()))
        return table.append_column("reason", pa.repeat("rejected", len(table)))

    def column(self, name: str) -> pa.Array:
        chunks = [chunk for part in self.parts for chunk in part[name].chunks]
        return chunks[0] if len(chunks) == 1 else pa.concat_arrays(chunks)

    @cached_property
    def ordinals(self) -> Array:
        of_blocks = self.parts[: len(self.unit.passes[0].blocks)]
        return np.concatenate(
            [np.empty(0, np.int64), *(t["ordinal"].to_numpy() for t in of_blocks)]
        )

    def rows_of(self, ordinals: Array) -> Array:
        """Ordinals ascend, so without a gap they are the rows' own numbers."""
        has_no_gap = self.documents and self.ordinals[-1] == self.documents - 1
        return ordinals if has_no_gap else self.ordinals.searchsorted(ordinals)

    def _rows_of_block(self, block: CorpusBlock) -> Array:
        return self.rows_of(self.read(block.block.table)["ordinal"].to_numpy())

    @cached_property
    def gone(self) -> list[tuple[Array, pa.Table]]:
        """The lists of what any pass has dropped while reading, each with its rows."""
        start, found = self.documents, []
        for table in self.parts[len(self.unit.passes[0].blocks) :]:
            found.append((np.arange(start, start := start + len(table)), table))
        if stored := [table for later in self.unit.passes[1:] for table in later.gone]:
            places = np.concatenate(list(map(_places, self.parts)))
            order = np.argsort(places, kind="stable")
            for table in map(self._read_gone, stored):
                found.append((order[places.searchsorted(_places(table), sorter=order)], table))
        return found

    @cached_property
    def fates(self) -> tuple[Array, list[str]]:
        """For each row, the number of its reason among the second result, or else -1."""
        codes, reasons = np.full(self.count, -1, np.int32), dict[str, int]()
        for rows, table in self.gone:
            found = table["reason"].combine_chunks().dictionary_encode()
            known = [reasons.setdefault(r, len(reasons)) for r in found.dictionary.to_pylist()]
            codes[rows] = np.array(known, np.int32)[found.indices.to_numpy()]
        for block in (block for of_pass in self.unit.passes for block in of_pass.blocks):
            for dropped in block.drop_lists:
                rows = self._rows_of_block(block)[
                    self.read(dropped.documents)["document"].to_numpy()
                ]
                codes[rows] = reasons.setdefault(dropped.reason, len(reasons))
        return codes, list(reasons)

    def has_fate(self, reason: str) -> Array:
        codes, reasons = self.fates
        has_it: Array = codes == [*reasons, reason].index(reason)
        return has_it

    @cached_property
    def times(self) -> Array:
        """How often each is written."""
        times = (self.fates[0] < 0).astype(np.int32)
        for block in self.unit.passes[-1].blocks:
            if stored := block.findings.get(TIMES):
                times[self._rows_of_block(block)] = self.read(stored)[TIMES].to_numpy()
        times[self.has_fate(OTHER_SPLIT)] = 1
        return times

    def ids(self) -> pa.Array:
        """As the latest pass has found them. One that only stores records has none."""
        ids = self.column("id")
        for later in (later for later in self.unit.passes[1:] if later.blocks):
            table = pa.concat_tables(
                self.read(b.block.table).select(["id", "ordinal"]) for b in later.blocks
            )
            rows = self.rows_of(table["ordinal"].to_numpy())
            ids = self._spread(table["id"].combine_chunks(), rows).fill_null(ids)
        return self.fill_from_drops("id", ids) if self.unit.passes[1:] else ids

    def tokens(self) -> pa.Array:
        tokens = np.full(self.count, -1, np.int64)
        for block in self.unit.passes[-1].blocks:
            tokens[self._rows_of_block(block)] = self.read(block.block.table)["length"].to_numpy()
        return pa.array(tokens, mask=tokens < 0)

    def measured(self, measure: AnyMeasure | None, kind: pa.DataType) -> pa.Array:
        """Null for a document that the step never saw."""
        stored = self.unit.measures.get(measure.slot, []) if measure else []
        if isinstance(measure, Copies):
            values, ordinals = measure.read(self.cache, stored, self.ordinals), self.ordinals
        elif measure and stored:
            table = pa.concat_tables(map(self.read, stored))
            values, ordinals = measure.pick(table), table["ordinal"].to_numpy()
        else:
            return pa.nulls(self.count, kind)
        if pa.types.is_floating(kind):  # to DuckDB, NaN is above every number
            values = pa.array(values.to_numpy(zero_copy_only=False), from_pandas=True)
        values = values.cast(kind)
        if np.array_equal(ordinals, self.ordinals):
            rest = pa.nulls(self.count - len(values), kind)
            return pa.concat_arrays([values, rest]) if len(rest) else values
        # A step also measures the documents that its pass's encoder then rejects.
        is_taken = np.isin(ordinals, self.ordinals)
        return self._spread(values.filter(is_taken), self.rows_of(ordinals[is_taken]))

    def _spread(self, values: pa.Array, rows: Array) -> pa.Array:
        """A column with these values in these rows, and null in the others."""
        sources = np.full(self.count, -1)
        sources[rows] = np.arange(len(rows))
        return values.take(pa.array(sources, mask=sources < 0))

    def fill_from_drops(self, name: str, values: pa.Array) -> pa.Array:
        """A record that goes while it is read has its id and its domain in the list of drops."""
        for rows, table in self.gone:
            if name in table.column_names:
                values = values.fill_null(self._spread(table[name].combine_chunks(), rows))
        return values


class DocumentTable:
    """Of one dataset, or of all phases of a run, whose indexes list the same units."""

    def __init__(
        self,
        cache: Cache,
        columns: list[MeasuredColumn],
        sources: list[str],
        phases: list[str],
        has_tokens: bool,
    ) -> None:
        self.cache, self.sources, self.phases = cache, sources, phases
        self.measured = {column.name: column for column in columns}
        types = {name: kind for name, kind in BUILT_IN.items() if has_tokens or name != "tokens"}
        types |= {PHASES: pa.list_(pa.string())} if phases else {}
        self.schema = pa.schema(types | {column.name: column.arrow_type for column in columns})
        # By the file and record: the few documents that went only while they were packed.
        self.lost_in_packing: dict[str, list[int]] = {}

    def make_batch(
        self, names: Iterable[str], by_phase: Sequence[UnitTables]
    ) -> pa.RecordBatch | None:
        tables: dict[StoredTable, pa.Table] = {}
        views = [UnitRows(self.cache, unit, tables) for unit in by_phase]
        if not views[0].count:
            return None
        return pa.record_batch({name: self._column(name, views) for name in names})

    def _column(self, name: str, views: list[UnitRows]) -> pa.Array:
        rows, unit = views[0], views[0].unit
        if column := self.measured.get(name):
            values = rows.measured(
                column.by_source.get(unit.origin.source), self.schema.field(name).type
            )
            return rows.fill_from_drops(name, values) if name == "domain" else values
        makers: dict[str, Callable[[], Any]] = {
            "file": lambda: _as_names(rows.column("file").to_numpy(), unit.origin.files),
            "record": lambda: pa.array(_records(rows)),
            "id": rows.ids,
            "source": lambda: _as_names(
                np.full(rows.count, unit.origin.source if self.sources else -1), self.sources
            ),
            "split": lambda: _as_names(
                np.any([view.has_fate(OTHER_SPLIT) for view in views], axis=0),
                [unit.split, "validation"],
            ),
            "tokens": rows.tokens,
            "reason": lambda: self._reasons(views),
            "epochs": lambda: pa.array(self._times(views)),
            PHASES: lambda: self._phases(views),
        }
        return makers[name]()

    def _is_lost(self, rows: UnitRows) -> Array:
        is_lost = np.zeros(rows.count, np.bool_)
        for number, file in enumerate(rows.unit.origin.files if self.lost_in_packing else ()):
            is_there = np.isin(_records(rows), self.lost_in_packing.get(file, []))
            is_lost |= is_there & (rows.column("file").to_numpy() == number)
        return is_lost

    def _times(self, views: list[UnitRows]) -> Array:
        """Every phase has the same validation documents, which count once."""
        times = np.sum([view.times for view in views], axis=0, dtype=np.int32)
        is_trained = ~np.any([view.has_fate(OTHER_SPLIT) for view in views], axis=0)
        found: Array = np.where(is_trained & (views[0].unit.split == "train"), times, times > 0)
        return found.astype(np.int32) * ~self._is_lost(views[0])

    def _reasons(self, views: list[UnitRows]) -> pa.Array:
        """Of the first phase, unless another has written the document, or could have."""
        codes, reasons = views[0].fates
        codes, reasons = codes.copy(), [*reasons, NOT_SAMPLED, ONLY_DELIMITERS]
        for view in views[1:]:
            codes[view.has_fate(NOT_SAMPLED)] = len(reasons) - 2
        for view in views:
            codes[(view.fates[0] < 0) | view.has_fate(OTHER_SPLIT)] = -1
        codes[self._is_lost(views[0])] = len(reasons) - 1
        return _as_names(codes, reasons)

    def _phases(self, views: list[UnitRows]) -> pa.Array:
        is_in = np.column_stack([view.times > 0 for view in views])
        offsets = np.append(0, np.cumsum(is_in.sum(axis=1))).astype(np.int32)
        return pa.ListArray.from_arrays(offsets, pa.array(self.phases).take(np.nonzero(is_in)[1]))


def _records(rows: UnitRows) -> Array:
    lines_before = np.array(rows.unit.origin.lines_before)
    records: Array = rows.column("record").to_numpy() + lines_before[rows.column("file").to_numpy()]
    return records
