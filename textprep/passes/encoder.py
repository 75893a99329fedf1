"""An encoder turns the documents that a pass has edited into blocks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from textprep.arrays import Array, Ragged, arrow_column, arrow_table, offsets_of
from textprep.cleaning import holds_private
from textprep.config.inputs import ParsingSettings
from textprep.engine.cache import (
    IDS,
    KEPT,
    LENGTH_SUFFIX,
    RECORDS,
    Block,
    BlockData,
    Cache,
    string_bytes_by_row,
    write_blocks,
    write_tables,
)
from textprep.packing.placement import copy_runs
from textprep.readers.documents import ABSENT, PLACE_COLUMNS, Batch
from textprep.readers.problems import BadRecord
from textprep.readers.unit_reader import UnitReader
from textprep.selection.blocks import DOCUMENTS
from textprep.selection.filters import Filter
from textprep.steps.base import hash_documents, values_of
from textprep.steps.stored import DocumentPacker, current_records

# These bound a task's memory, and let several tasks write the shards of one huge file.
BLOCK_BYTES = 48 << 20
BLOCK_STRING_BYTES = 64 << 20
TABLE_BYTES_PER_DOCUMENT = 64


class EncodingNotes(Struct):
    """What an encoder has counted in one unit."""

    engine: str = ""
    engine_note: str = ""  # why it is not the fast one
    reference_documents: int = 0
    checked_bytes: int = 0
    empty_documents: int = 0
    unknown_tokens: int = 0  # ids that stand for text which the vocabulary lacks
    checked_conversations: int = 0
    truncated_documents: int = 0
    truncated_tokens: int = 0  # what those lost, which is in no block
    counts: dict[str, int] = {}  # any others
    # For each kind of record that cannot stand beside another, the file and record of the first.
    firsts: dict[str, tuple[int, int]] = {}
    is_private: bool = False  # whether its blocks must not outlast the run

    def count(self, more: Mapping[str, int]) -> None:
        for name, count in more.items():
            self.counts[name] = self.counts.get(name, 0) + count


class EncodedBatch(NamedTuple):
    """A stretch of a block: see `engine/cache.py`."""

    table: pa.Table
    columns: dict[str, Array]
    spared_bytes: int = 0  # by compressing the columns. A later task may need them all in memory

    @classmethod
    def of(
        cls, batch: Batch, lengths: Array, columns: dict[str, Array], **more: object
    ) -> "EncodedBatch":
        """`more` are further columns of the table."""
        usual = {"length": lengths, "id": pa.nulls(len(lengths), pa.large_string())}
        usual |= hash_documents(batch)
        usual |= dict(zip(batch.table.column_names, batch.table.columns, strict=True))
        table = arrow_table(usual, DOCUMENTS)
        for name, values in more.items():
            table = table.append_column(name, values)
        return cls(table, columns)

    @classmethod
    def of_sequences(
        cls, batch: Batch, sequences: dict[str, Ragged], dtype: str, **more: object
    ) -> "EncodedBatch":
        """For documents that have several, such as a pair. `Gathered.sequences` gives them back."""
        lengths = np.sum([sequence.lengths for sequence in sequences.values()], axis=0)
        ids, starts = np.empty(lengths.sum(), dtype), offsets_of(lengths)[:-1]
        for sequence in sequences.values():
            copy_runs(sequence.values, sequence.offsets[:-1], sequence.lengths, ids, starts)
            starts = starts + sequence.lengths
        more |= {name + LENGTH_SUFFIX: arrow_column(sequences[name].lengths) for name in sequences}
        return cls.of(batch, lengths, {IDS: ids}, **more)


class EncodedUnit(NamedTuple):
    blocks: list[Block]
    first_ordinals: tuple[int, ...] = ()  # of each block, if its rows are documents


class Encoder:
    """It travels to the workers. Most need only `encode`."""

    title = "Tokenizing"
    identity: object  # plain data with all that decides its blocks, besides the documents
    # Sizes that it refuses. They are no part of `identity`, so that raising one keeps the work.
    limits: Sequence[int] = ()
    needs_records = False  # whether its batches must have `records` and `fields`
    reads_fields: Sequence[str] = ()  # of the records. Then its batches have those
    needs_texts = True
    sums_documents = False  # whether its blocks hold totals, in place of a row for each
    counts_tokens = False  # whether its blocks' lengths are those of `measure_lengths`
    in_kernels = False  # see `Stage`

    @property
    def reads_records(self) -> bool:
        return self.needs_records or bool(self.reads_fields)

    def encode(
        self, reader: UnitReader, batches: Iterator[Batch], notes: EncodingNotes
    ) -> Iterator[EncodedBatch]:
        raise NotImplementedError

    def write_blocks(
        self, cache: Cache, reader: UnitReader, batches: Iterator[Batch], notes: EncodingNotes
    ) -> EncodedUnit:
        blocks, firsts = [], []
        for data in _fill_blocks(self.encode(reader, batches, notes)):
            blocks += write_blocks(cache, cache.scratch if notes.is_private else KEPT, [data])
            if notes.is_private:  # its table has no text, and a query needs it
                blocks[-1] = replace(blocks[-1], table=write_tables(cache, KEPT, [data.table])[0])
            firsts.append(data.table["ordinal"][0].as_py())
            del data  # so that a task never holds two
        return EncodedUnit(blocks, tuple(firsts))

    def measure_lengths(self, batch: Batch) -> Array:
        """For a step that goes by them. They are tokens if the job has any, and else bytes."""
        return np.fromiter(map(len, batch.texts), np.int64, len(batch.texts))

    def try_on(self, reader: UnitReader, batches: Iterator[Batch]) -> None:
        """For a dry run: take the records as `write_blocks` would, and store nothing."""
        for _ in batches:
            pass

    def bytes_per_second(self, runs_here: bool) -> float:
        """A rough rate on one core, to choose the executor and size the tasks."""
        return 100e6

    def accepts(self, notes: EncodingNotes) -> bool:
        """Whether blocks that were made in this way may be reused."""
        return True

    def filters(self, some_are_empty: bool) -> Sequence[Filter]:
        """Those that judge what it has made, such as a length."""
        return []


def _fill_blocks(batches: Iterator[EncodedBatch]) -> Iterator[BlockData]:
    tables, columns, size, string_bytes = [], defaultdict(list), 0, 0
    for table, of_batch, spared_bytes in batches:
        tables.append(table)
        for name, values in of_batch.items():
            columns[name].append(values)
            size += values.nbytes
        size += TABLE_BYTES_PER_DOCUMENT * len(table) + spared_bytes
        string_bytes += int(string_bytes_by_row(table).sum())
        if size >= BLOCK_BYTES or string_bytes >= BLOCK_STRING_BYTES:
            yield BlockData(pa.concat_tables(tables), columns)
            tables, columns, size, string_bytes = [], defaultdict(list), 0, 0
    if any(map(len, tables)):
        yield BlockData(pa.concat_tables(tables), columns)


def hash_split_keys(batch: Batch, field: str) -> pa.Array:
    """A document that has no value there goes by its text."""
    values = list(values_of(batch, field))
    for number, source in enumerate(batch.provenances or () if field == "repo" else ()):
        if source.format == "code":  # the folders above a checkout depend on the job's inputs
            values[number] = str(values[number]).rpartition("/")[2]
    keys = (
        text if value in (ABSENT, None, "") else b"=%a" % str(value)
        for value, text in zip(values, batch.texts, strict=True)
    )
    return arrow_column(np.fromiter(map(xxh3_64_intdigest, keys), np.uint64, len(batch.texts)))


def reject_documents(reader: UnitReader, batch: Batch, problems: Mapping[int, BadRecord]) -> Batch:
    """`problems` are by the documents' numbers. Returns the batch without them."""
    for number, problem in problems.items():
        reader.reject(*batch.place(number), problem)
        reader.tally.text_bytes -= len(batch.texts[number])
    return batch.without(set(problems)) if problems else batch


class StoreDocuments(Encoder):
    """The encoder of every pass but the last. `StoredReader` reads what it writes."""

    title, identity = "Running steps", ("documents", 1)
    needs_records, needs_texts = True, False

    def __init__(self, parsing: ParsingSettings, masks: Sequence[str]) -> None:
        """No block that one of `masks` would change outlasts the run."""
        self.parsing, self.masks = parsing, masks

    def encode(
        self, reader: UnitReader, batches: Iterator[Batch], notes: EncodingNotes
    ) -> Iterator[EncodedBatch]:
        for batch in batches:
            assert batch.provenances
            packer, packed, problems = DocumentPacker(self.parsing.main_field), [], {}
            columns = (batch.table[name].to_pylist() for name in PLACE_COLUMNS)
            records = current_records(batch, self.parsing)
            if self.masks and not notes.is_private:
                notes.is_private = holds_private(records, self.masks)
            rows = zip(zip(*columns, strict=True), batch.provenances, records, strict=True)
            for number, row in enumerate(rows):
                try:
                    packed.append(packer.pack(*row))
                except (TypeError, ValueError, RecursionError) as error:
                    problems[number] = BadRecord(f"the record cannot be stored, since {error}")
            batch = reject_documents(reader, batch, problems)
            data = np.frombuffer(pa.compress(b"".join(packed), "zstd"), np.uint8)
            # With no length, a document that goes counts for no tokens in the ledger.
            encoded = EncodedBatch.of(batch, np.zeros(len(packed), np.int64), {RECORDS: data})
            yield encoded._replace(spared_bytes=sum(map(len, packed)) - len(data))
