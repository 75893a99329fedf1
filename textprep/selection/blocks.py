"""A block of the corpus: what the driver knows of it, and what a task sees when it opens it."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from textprep.arrays import (
    Array,
    Ragged,
    arrow_column,
    arrow_strings,
    arrow_table,
    numpy_column,
    offsets_of,
)
from textprep.dataset.breakdown import RepeatedLine
from textprep.engine.cache import (
    Block,
    Cache,
    Size,
    StoredTable,
    read_table,
    string_bytes_by_row,
    total,
)
from textprep.engine.gathering import Chosen, is_sequence_length
from textprep.packing import joining
from textprep.redaction import escaped
from textprep.sequences import SpilledList

# A block's table, as an encoder writes it. It holds no name, so a renamed file keeps its blocks.
DOCUMENTS = pa.schema(
    {
        "length": pa.int64(),  # in tokens
        "file": pa.int32(),  # the file's number in its unit
        "record": pa.int64(),  # the line or row, counted from where the unit starts in that file
        "ordinal": pa.int64(),  # how many records of the unit come before it
        "id": pa.large_string(),  # the value of --id-field, or null
        "hash_high": pa.uint64(),  # the two halves of the edited text's hash, or the conversation's
        "hash_low": pa.uint64(),
    }
)
TRAINED = "trained"  # a further column, for conversations: how many tokens the mask covers
# Another, where a document is several samples, or a prompt with each of its sides.
LONGEST = "longest"
SPLIT_HASH = "split_hash"  # of a prompt or a repository, where validation goes by that
CARRIED = ("label", "margin", *joining.COLUMNS)  # to the shards, as the lengths of sequences are
HASHES = ("hash_high", "hash_low")
# The measures by which a dedup step compares documents, where the table's hashes will not do.
COMPARED = "compared"
FOUND = "found"  # a corpus step's finding that outlasts it, as the measure behind its field
VALUES = "values"  # a finding: see `compute_values`
# The documents that stay, on their way to a shard. A shuffle adds the column `key`.
SELECTED = pa.schema(
    {
        "length": pa.int64(),
        "source": pa.int32(),  # its number in the mix
        "file": pa.dictionary(pa.int32(), pa.string()),  # the file's name
        "record": pa.int64(),  # the line or row in the whole file
        "id": pa.large_string(),
    }
)


class Origin(Struct, frozen=True, array_like=True):
    """Where a block's unit lies in the corpus, which the block itself does not know."""

    source: int
    files: list[str]  # the names of the unit's files
    lines_before: list[int]  # for each of them, the lines or rows that earlier units read


class DropList(Struct, frozen=True, array_like=True):
    """The documents of one block that go for one reason. No document is in two lists."""

    reason: str
    step: str  # see `Filter`
    documents: StoredTable  # its column `document` has their numbers in the block
    size: Size
    details: StoredTable | None = None  # a row for each of them: see `Filter.details`


class LineEdits(Struct, frozen=True, array_like=True):
    """The lines that a block's stored documents lose before the next pass."""

    table: StoredTable  # a row for each such `document`: its `lines`, and if they `are_all`
    count: int
    commonest: list[RepeatedLine]  # of the corpus, those that first stand in this block


class CorpusBlock(Struct, frozen=True, array_like=True, tag=True):
    """A block in its place in the corpus, with all that has been found out about it so far."""

    name: str  # its unit's name and its number there
    split: str
    block: Block
    origin: Origin
    # How many records of its split come before its unit. It is in no key, so not for filters.
    records_before: int
    # By step. Those of its own pass, and those of earlier ones that give its documents a field.
    measures: dict[str, list[StoredTable]] = {}
    findings: dict[str, StoredTable] = {}  # about it and other blocks, such as its copies
    drop_lists: tuple[DropList, ...] = ()
    epoch: int = 0  # above 0 where a mix reads the block again
    line_edits: LineEdits | None = None

    @property
    def size(self) -> Size:
        """Before anything was dropped."""
        return self.block.size

    @property
    def kept(self) -> Size:
        return self.size - total(dropped.size for dropped in self.drop_lists)

    @property
    def identity(self) -> object:
        """All that decides the documents that stay, and nothing that another file could move."""
        dropped = [dropped.documents.checksum for dropped in self.drop_lists]
        return self.name, self.block.identity, self.origin, dropped, self.epoch

    @property
    def seen_by_filters(self) -> object:
        """All that a filter may look at."""
        findings = {name: table.checksum for name, table in self.findings.items()}
        findings |= {"line edits": self.line_edits.table.checksum} if self.line_edits else {}
        measures = {
            step: [table.checksum for table in tables] for step, tables in self.measures.items()
        }
        return self.identity, self.split, findings, measures

    def with_drops(self, drop_lists: Iterable[DropList]) -> "CorpusBlock":
        return replace(self, drop_lists=(*self.drop_lists, *drop_lists))


def by_source_and_split(
    blocks: Iterable[CorpusBlock],
) -> dict[tuple[int, str], SpilledList[CorpusBlock]]:
    """Any that has no block has an empty list."""
    found: dict[tuple[int, str], SpilledList[CorpusBlock]]
    found = defaultdict(lambda: SpilledList(CorpusBlock))
    for block in blocks:
        found[block.origin.source, block.split].append(block)
    return found


class BlockDocuments:
    """A corpus block, opened in a task. Each array has a value for every document, kept or not."""

    def __init__(self, cache: Cache, block: CorpusBlock) -> None:
        self.cache, self.block = cache, block
        self.table = read_table(cache, block.block.table)
        self.derived: dict[str, Any] = {}  # by step, for its filters to share
        self._measures: dict[str, pa.Table] = {}
        self.is_kept = ~self.are_on(block.drop_lists)

    def are_on(self, drop_lists: Iterable[DropList]) -> Array:
        is_listed = np.zeros(len(self.table), np.bool_)
        for dropped in drop_lists:
            is_listed[read_table(self.cache, dropped.documents)["document"].to_numpy()] = True
        return is_listed

    def column(self, name: str) -> Array:
        return numpy_column(self.table[name])

    def finding(self, name: str) -> pa.Table | None:
        stored = self.block.findings.get(name)
        return stored and read_table(self.cache, stored)

    @cached_property
    def values(self) -> pa.Table:
        """It has no columns if nothing was computed for the block."""
        return self.finding(VALUES) or pa.table({})

    def line_edits(self) -> pa.Table | None:
        return self.block.line_edits and read_table(self.cache, self.block.line_edits.table)

    def measures(self, step: str) -> pa.Table:
        """For a step that takes none, the block's own table."""
        if step not in self.block.measures:
            return self.table
        if step not in self._measures:
            stored, ordinals = self.block.measures[step], self.column("ordinal")
            self._measures[step] = read_measures(self.cache, stored, ordinals)
        return self._measures[step]

    @cached_property
    def hashes(self) -> tuple[Array, Array]:
        """The two halves of what tells a copy."""
        high, low = (self.measures(COMPARED)[half].to_numpy() for half in HASHES)
        return high, low

    @property
    def has_split_hash(self) -> bool:
        return SPLIT_HASH in self.table.column_names

    @cached_property
    def lengths(self) -> Array:
        return self.column("length")

    @cached_property
    def records(self) -> Array:
        """Each one's line or row in its whole file."""
        lines_before = np.array(self.block.origin.lines_before)
        records: Array = self.column("record") + lines_before[self.column("file")]
        return records

    def place_of(self, number: int) -> str:
        """For a message."""
        file = self.block.origin.files[self.column("file")[number]]
        return f"{escaped(file)}, record {self.records[number]}"

    def size_of(self, numbers: Array) -> Size:
        tokens = int(self.lengths[numbers].sum())
        string_bytes = int(string_bytes_by_row(self.table)[numbers].sum())
        token_bytes = tokens * self.block.block.bytes_per_token
        spared_bytes = int(self.block.block.spared * token_bytes)
        return Size(len(numbers), tokens, token_bytes, string_bytes, spared_bytes)

    def kept_rows(self) -> Chosen:
        """The documents that stay, with the columns of `SELECTED`."""
        origin = self.block.origin
        names = arrow_strings(Ragged.of_bytes(list(map(str.encode, origin.files)))).cast(
            pa.string()
        )
        columns = {
            "length": self.lengths,
            "source": np.full(len(self.table), origin.source, np.int32),
            "file": pa.DictionaryArray.from_arrays(arrow_column(self.column("file")), names),
            "record": self.records,
            "id": self.table["id"],
        }
        table, kept = arrow_table(columns, SELECTED), np.flatnonzero(self.is_kept)
        for name in self.table.column_names:
            if is_sequence_length(name) or name in CARRIED:
                table = table.append_column(name, self.table[name])
        starts = offsets_of(self.lengths)[kept]
        return Chosen(table.take(arrow_column(kept)), self.block.block.columns, starts)


def read_measures(cache: Cache, tables: list[StoredTable], ordinals: Array) -> pa.Table:
    """A row for each of these documents."""
    table = pa.concat_tables(read_table(cache, stored) for stored in tables)
    measured = table["ordinal"].to_numpy()
    if np.array_equal(measured, ordinals):
        return table
    return table.take(measured.searchsorted(ordinals))
