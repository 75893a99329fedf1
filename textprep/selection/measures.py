"""How a field, such as a score, is read from a step's measures.

These are plain data, so that a filter's key can hold them, and a query can do without the steps.
"""

from typing import TypeAlias

import numpy as np
import pyarrow as pa
from msgspec import Struct

from textprep.arrays import Array
from textprep.engine.cache import Cache, StoredTable, read_table
from textprep.selection.blocks import BlockDocuments, read_measures

UNDETERMINED = "undetermined"  # the language of a text in which the detector finds none
ANY = "any"  # in place of the languages: whichever is the likeliest of each text


class Computed(Struct, frozen=True, tag=True):
    """A value for each document of a block. Its class and fields are its cache key."""

    def compute(self, documents: BlockDocuments) -> pa.Array:
        raise NotImplementedError


class Measure(Computed, frozen=True):
    slot: str  # of the step whose measures have it

    @property
    def arrow_type(self) -> pa.DataType:
        return pa.float64()

    def pick(self, measures: pa.Table) -> pa.Array:
        raise NotImplementedError

    def read(self, cache: Cache, tables: list[StoredTable], ordinals: Array) -> pa.Array:
        return self.pick(read_measures(cache, tables, ordinals))

    def compute(self, documents: BlockDocuments) -> pa.Array:
        return self.pick(documents.measures(self.slot))


class Column(Measure, frozen=True):
    name: str
    type_name: str = "float64"

    @property
    def arrow_type(self) -> pa.DataType:
        return pa.type_for_alias(self.type_name)

    def pick(self, measures: pa.Table) -> pa.Array:
        return measures[self.name].combine_chunks()


class Columns(Measure, frozen=True):
    """As one object."""

    type_names: dict[str, str]  # by the columns' names

    @property
    def arrow_type(self) -> pa.DataType:
        return pa.struct({name: pa.type_for_alias(kind) for name, kind in self.type_names.items()})

    def pick(self, measures: pa.Table) -> pa.Array:
        return measures.select(list(self.type_names)).to_struct_array().combine_chunks()


class Numbers(Measure, frozen=True):
    """A record's field whose values may be whole in some records and not in others."""

    def pick(self, measures: pa.Table) -> pa.Array:
        return (
            measures["float"]
            .fill_null(measures["int"].cast("float64", safe=False))
            .combine_chunks()
        )


class LikeliestLanguage(Measure, frozen=True):
    @property
    def arrow_type(self) -> pa.DataType:
        return pa.string()

    def pick(self, measures: pa.Table) -> pa.Array:
        return _first_items(measures["languages"]).fill_null(UNDETERMINED)


class ScoreOfLanguages(Measure, frozen=True):
    """The sum for them all, so that a text may mix them."""

    languages: list[str]

    def pick(self, measures: pa.Table) -> pa.Array:
        import pyarrow.compute as pc  # slow to import

        if self.languages == [ANY]:
            return _first_items(measures["scores"]).fill_null(0)
        found, scores = measures["languages"].combine_chunks(), measures["scores"].combine_chunks()
        is_wanted = pc.is_in(found.flatten(), pa.array(self.languages))
        documents = pc.list_parent_indices(found).filter(is_wanted).to_numpy()
        wanted = scores.flatten().filter(is_wanted).to_numpy()
        return pa.array(np.bincount(documents, wanted, len(measures)).astype(np.float64))


def _first_items(lists: pa.ChunkedArray) -> pa.Array:
    """Null for an empty list."""
    import pyarrow.compute as pc

    firsts = pc.list_slice(lists.combine_chunks(), 0, 1, return_fixed_size_list=True)
    return pc.list_element(firsts, 0)


class Copies(Measure, frozen=True):
    """How many documents each stands for after near-dedup. Its tables list only those above 1."""

    @property
    def arrow_type(self) -> pa.DataType:
        return pa.int64()

    def read(self, cache: Cache, tables: list[StoredTable], ordinals: Array) -> pa.Array:
        copies = np.ones(len(ordinals), np.int64)
        for table in (read_table(cache, stored) for stored in tables):
            _, rows, listed = np.intersect1d(ordinals, table["ordinal"], True, return_indices=True)
            copies[rows] = table["copies"].to_numpy()[listed]
        return pa.array(copies)

    def compute(self, documents: BlockDocuments) -> pa.Array:
        tables = documents.block.measures.get(self.slot, [])
        return self.read(documents.cache, tables, documents.column("ordinal"))


AnyMeasure: TypeAlias = Column | Columns | Numbers | LikeliestLanguage | ScoreOfLanguages | Copies
