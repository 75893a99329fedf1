"""What a task does with one unit, and how its result is found again.

A result's key is the unit's content and what is done with it, never a name.
"""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

from msgspec import Struct

from textprep.config.sections import Reading
from textprep.dataset.folder import stem_for
from textprep.engine.cache.blocks import Block, StoredTable
from textprep.engine.cache.folder import KEPT, Cache
from textprep.engine.cache.measures import Measured
from textprep.engine.cache.repair import lacking_files
from textprep.engine.cache.sealed import read_sealed
from textprep.engine.workspace import Workspace
from textprep.hashing import key_of
from textprep.readers.documents import Batch
from textprep.readers.unit_reader import Tally, UnitReader
from textprep.steps.plan import Curation

VERSION = 9  # raise it when the same file would give other documents, or receipts change


class EncodingNotes(Struct):
    """How a unit was tokenized, if it was."""

    engine: str = ""
    engine_note: str = ""  # why it is not the fast one
    reference_documents: int = 0
    checked_bytes: int = 0
    documents_without_tokens: int = 0
    unknown_tokens: int = 0  # ids that stand for text which the vocabulary lacks
    checked_conversations: int = 0
    truncated_documents: int = 0
    truncated_tokens: int = 0  # what those lost, which is in no block
    chat_counts: dict[str, int] = {}  # see `chat/counts.py`

    def __add__(self, later: "EncodingNotes") -> "EncodingNotes":
        return EncodingNotes(
            later.engine,
            later.engine_note,
            self.reference_documents + later.reference_documents,
            self.checked_bytes + later.checked_bytes,
            self.documents_without_tokens + later.documents_without_tokens,
            self.unknown_tokens + later.unknown_tokens,
            self.checked_conversations + later.checked_conversations,
            self.truncated_documents + later.truncated_documents,
            self.truncated_tokens + later.truncated_tokens,
            dict(Counter(self.chat_counts) + Counter(later.chat_counts)),
        )


class Made(NamedTuple):
    blocks: list[Block]
    encoding: EncodingNotes = EncodingNotes()
    first_ordinals: tuple[int, ...] = ()  # of each block of documents
    is_last: bool = True  # False if the work stopped at a full block, and wants to be called again


class Receipt(Struct, kw_only=True):
    """All that the driver knows of a unit's result."""

    file: str  # the cache file that holds this receipt
    blocks: list[Block]
    first_ordinals: tuple[int, ...]
    encoding: EncodingNotes
    tally: Tally
    documents: int  # a hash of which records became documents
    rejections: StoredTable | None
    dropped: list[StoredTable]  # see `sources/drops.py`
    hashes: list[str]  # of the bytes of each of the unit's ranges
    limits: list[int]  # under which it was made
    files_read: dict[str, str] = {}  # by the functions of --apply, each with a hash


class UnitWork(ABC):
    """What is done with a unit's records. It travels to the workers."""

    title: ClassVar[str]
    in_kernels: ClassVar[bool] = False  # see `Stage`
    # Work that sums documents up cannot leave some out later. It gets only those that pass.
    filters_as_it_reads: ClassVar[bool] = False
    needs_records: ClassVar[bool] = False  # whether its batches must have `records`

    def __init__(
        self, space: Workspace, reading: Reading, curation: Curation, *identity: object
    ) -> None:
        """`identity` is all else that decides the result."""
        self.cache: Cache = space.cache
        self.recheck = space.recheck
        self.reading, self.curation = reading, curation
        # No part of the key, so that raising one after a failure keeps the finished work.
        self.limits = [reading.max_record_size, reading.max_nesting]
        self.measure_keys = {
            name: key_of(VERSION, key) for name, key in curation.measure_keys.items()
        }
        if self.filters_as_it_reads:
            identity += (self.measure_keys, curation.checks)
            self.measure_keys = {}
        self.key = key_of(VERSION, curation.text_key, *identity)

    @abstractmethod
    def make(self, reader: UnitReader, batches: Iterator[Batch]) -> Made:
        """`batches` has the reader's documents, with their texts edited.

        Work that returns after each block, and keeps nothing between calls, can be resumed there.
        """

    def try_on(self, reader: UnitReader) -> None:
        """For a dry run: take the records as `make` would, and store nothing."""
        for _ in self.curation.documents(reader, self.needs_records):
            pass

    @abstractmethod
    def bytes_per_second(self, runs_here: bool) -> float:
        """A rough rate on one core, to choose the executor and size the tasks."""

    def accepts(self, receipt: Receipt) -> bool:
        """Whether this run would have read the unit as the one that made the receipt did."""
        if (apply := self.curation.apply) and not apply.are_unchanged(receipt.files_read):
            return False
        if receipt.rejections:
            return self.reading.on_error == "skip" and self.limits == receipt.limits
        return all(now >= then for now, then in zip(self.limits, receipt.limits, strict=True))

    def cached(self, reader: UnitReader) -> Receipt | None:
        receipt = read_sealed(self.cache.path(cache_file(self.key, reader)), Receipt)
        if receipt is None or not self.accepts(receipt):
            return None
        return None if self.recheck and lacking_files(self.cache, receipt) else receipt

    def cached_measures(self, reader: UnitReader) -> dict[str, Measured]:
        found = {}
        for name, key in self.measure_keys.items():
            measured = read_sealed(self.cache.path(cache_file(key, reader)), Measured)
            if measured and not (self.recheck and lacking_files(self.cache, measured)):
                found[name] = measured
        return found

    def unmeasured(self, receipt: Receipt, measures: dict[str, Measured]) -> list[str]:
        """The steps whose measures are missing, or are of other documents than the receipt's."""
        fitting = [name for name, one in measures.items() if one.documents == receipt.documents]
        return [name for name in self.measure_keys if name not in fitting]


def cache_file(key: str, reader: UnitReader) -> str:
    """Where the receipt for this work, or this measure, of the reader's unit is kept."""
    return f"{KEPT}/{stem_for(key, reader.key)}.json"
