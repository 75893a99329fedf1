"""Copies chosen rows out of several blocks, with their tokens, in any order."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from textprep.arrays import Array, Ragged, arrow_column, numpy_column, offsets_of
from textprep.engine.cache import (
    IDS,
    LENGTH_SUFFIX,
    MASK,
    Block,
    BlockData,
    Cache,
    StoredColumn,
    read_column,
    read_table,
)
from textprep.packing.placement import copy_runs


class Chosen(NamedTuple):
    """Some rows of one block, or of a table that has no tokens."""

    table: pa.Table
    columns: Mapping[str, StoredColumn] = {}
    starts: Array = np.empty(0, np.int64)  # for each row, where its tokens start in those columns


def token_counts(table: pa.Table) -> Array:
    """By row. A table without token columns has no `length`."""
    if "length" not in table.column_names:
        return np.zeros(len(table), np.int64)
    return numpy_column(table["length"])


def is_sequence_length(column: str) -> bool:
    return column.endswith(LENGTH_SUFFIX)


def all_rows(cache: Cache, block: Block) -> Chosen:
    table = read_table(cache, block.table)
    return Chosen(table, block.columns, offsets_of(token_counts(table))[:-1])


class Spacing(NamedTuple):
    """Slots to leave free among the tokens, for the caller to fill."""

    before_each: int | Array = 0  # one number, or one for each row as they are gathered
    after_each: int | Array = 0
    at_end: int = 0


NO_SPACING = Spacing()


class Gathered(NamedTuple):
    table: pa.Table
    columns: dict[str, Array]
    offsets: Array  # row `i` has the slots `offsets[i]:offsets[i + 1]` of each column

    def sequences(self) -> dict[str, Ragged]:
        """Of documents that have several: each one's ids by its name, with its own offsets."""
        sequences, starts = {}, self.offsets[:-1]
        for column in filter(is_sequence_length, self.table.column_names):
            lengths, ids = self.table[column].to_numpy(), self.columns[IDS]
            sequence = Ragged(np.empty(lengths.sum(), ids.dtype), offsets_of(lengths))
            copy_runs(ids, starts, lengths, sequence.values, sequence.offsets[:-1])
            sequences[column.removesuffix(LENGTH_SUFFIX)], starts = sequence, starts + lengths
        return sequences

    def as_blocks(self, counts: Sequence[int]) -> list[BlockData]:
        """Cut it into consecutive blocks, with these numbers of rows."""
        blocks = []
        for first, last in pairwise(offsets_of(counts).tolist()):
            slots = slice(self.offsets[first], self.offsets[last])
            columns = {name: [values[slots]] for name, values in self.columns.items()}
            table = self.table.take(np.arange(first, last))
            blocks.append(BlockData(without_unused_values(table), columns))
        return blocks


class Gatherer:
    """Joins the rows' tables first, so that the caller can work out an order from `table`."""

    def __init__(self, cache: Cache, chosen: Iterable[Chosen]) -> None:
        self.cache = cache
        self._stored: list[tuple[Mapping[str, StoredColumn], Array]] = []
        tables = []
        for rows in chosen:
            self._stored.append((rows.columns, rows.starts))
            tables.append(rows.table)
        # Only some sources of a mix may have a column.
        self.table = pa.concat_tables(tables, promote_options="default").combine_chunks()

    def gather(
        self,
        order: Array | None = None,
        spacing: Spacing = NO_SPACING,
        dtypes: Mapping[str, str] = {},
    ) -> Gathered:
        """A token column keeps its type unless `dtypes` names another. That may also add a mask."""
        table = self.table if order is None else self.table.take(order)
        offsets = offsets_of(token_counts(table) + spacing.before_each + spacing.after_each)
        # Where each row's tokens go, with the rows in the order in which they came.
        positions = np.empty(len(table), np.int64)
        positions[slice(None) if order is None else order] = offsets[:-1] + spacing.before_each

        stored = {
            name: column.dtype for of_block, _ in self._stored for name, column in of_block.items()
        }
        columns = {}
        for name, dtype in (stored | dict(dtypes)).items():
            make = np.ones if name == MASK else np.empty
            columns[name] = make(offsets[-1] + spacing.at_end, dtype)
            self._copy(name, columns[name], positions)
        return Gathered(table, columns, offsets)

    def _copy(self, name: str, out: Array, positions: Array) -> None:
        lengths, first = token_counts(self.table), 0
        for columns, starts in self._stored:
            rows = slice(first, first + len(starts))
            if len(starts) and name in columns:
                values = read_column(self.cache, columns[name])
                copy_runs(values, starts, lengths[rows], out, positions[rows])
            first = rows.stop


def without_unused_values(table: pa.Table) -> pa.Table:
    """A dictionary column, such as the file names, keeps only the values that these rows have."""
    for index, field in enumerate(table.schema):
        if pa.types.is_dictionary(field.type):
            column = table[index].combine_chunks()
            used, numbers = np.unique(numpy_column(column.indices), return_inverse=True)
            values = column.dictionary.take(arrow_column(used))
            thinned = pa.DictionaryArray.from_arrays(arrow_column(numbers.astype(np.int32)), values)
            table = table.set_column(index, field, thinned)
    return table
