"""A unit's measures in the cache. They are kept apart from its tokens, so either can be redone."""

from bisect import bisect_left, bisect_right

import pyarrow as pa
from msgspec import Struct

from textprep.arrays import Array
from textprep.engine.cache.blocks import StoredTable, read_table, write_tables
from textprep.engine.cache.folder import KEPT, Cache

MOST_HELD_BYTES = 16 << 20


class Measured(Struct):
    """What one step measured in one unit.

    Its tables have a row for each document, and the column `ordinal`, which blocks have too. So
    they serve any tokenizer, wherever its blocks are cut.
    """

    file: str  # the cache file that holds this
    documents: int  # as in the unit's receipt, if both are of the same documents
    tables: list[StoredTable]
    first_ordinals: list[int]  # of each table

    def covering(self, first: int, end: int) -> list[StoredTable]:
        """The tables that have the ordinals from `first` up to `end`."""
        start = bisect_right(self.first_ordinals, first) - 1
        return self.tables[start : bisect_left(self.first_ordinals, end)]


class MeasureWriter:
    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        self.tables: list[StoredTable] = []
        self.first_ordinals: list[int] = []
        self._held: list[pa.Table] = []

    def add(self, measures: pa.Table, ordinals: pa.ChunkedArray) -> None:
        self._held.append(measures.append_column("ordinal", ordinals))
        if sum(table.nbytes for table in self._held) >= MOST_HELD_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._held:
            self.first_ordinals.append(self._held[0]["ordinal"][0].as_py())
            self.tables += write_tables(self.cache, KEPT, [pa.concat_tables(self._held)])
        self._held = []


def read_measures(cache: Cache, tables: list[StoredTable], ordinals: Array) -> pa.Table:
    """A row for each of these documents."""
    table = pa.concat_tables(read_table(cache, stored) for stored in tables)
    return table.take(table["ordinal"].to_numpy().searchsorted(ordinals))
