"""What a task does with one unit, and how its result is found again.

A result's key is the unit's content and what is done with it, never a name.
"""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import pyarrow as pa
from msgspec import Struct
from msgspec.structs import asdict

from textprep.cache.blocks import Block, StoredTable, write_tables
from textprep.cache.folder import KEPT, Cache
from textprep.cache.repair import lacking_files
from textprep.cache.sealed import read_sealed, write_sealed
from textprep.cleaning import CLEANERS
from textprep.config.sections import Parsing, Reading
from textprep.dataset.folder import stem_for
from textprep.execution.workspace import Workspace
from textprep.hashing import key_of
from textprep.sources.documents import batches
from textprep.sources.unit_reader import Tally, UnitReader
from textprep.sources.units import Unit

VERSION = 3  # raise it when the same file would give other documents, or receipts change
REJECTIONS = pa.schema({"file": pa.int32(), "record": pa.int64(), "reason": pa.large_string()})


class EncodingNotes(Struct):
    """How a unit was tokenized, if it was."""

    engine: str = ""
    engine_note: str = ""  # why it is not the fast one
    reference_documents: int = 0
    checked_bytes: int = 0
    documents_without_tokens: int = 0
    unknown_tokens: int = 0  # ids that stand for text which the vocabulary lacks


class Made(NamedTuple):
    blocks: list[Block]
    encoding: EncodingNotes = EncodingNotes()


class Receipt(Struct, kw_only=True):
    """All that the driver knows of a unit's result."""

    file: str  # the cache file that holds this receipt
    blocks: list[Block]
    encoding: EncodingNotes
    tally: Tally
    rejections: StoredTable | None
    hashes: list[str]  # of the bytes of each of the unit's ranges
    limits: list[int]  # under which it was made


class UnitWork(ABC):
    """What is done with a unit's records. It travels to the workers."""

    title: ClassVar[str]
    in_kernels: ClassVar[bool] = False  # see `Stage`

    def __init__(self, space: Workspace, reading: Reading, *identity: object) -> None:
        """`identity` is all else that decides the result."""
        self.cache: Cache = space.cache
        self.recheck = space.recheck
        self.reading = reading
        # No part of the key, so that raising one after a failure keeps the finished work.
        self.limits = [reading.max_record_size, reading.max_nesting]
        parsing = reading.section(Parsing).model_dump()
        cleaners = [CLEANERS[name] for name in reading.clean]
        self.key = key_of(VERSION, parsing, cleaners, *identity)

    @abstractmethod
    def make(self, reader: UnitReader) -> Made: ...

    def try_on(self, reader: UnitReader) -> None:
        """For a dry run: take the records as `make` would, and store nothing."""
        for _ in batches(reader):
            pass

    @abstractmethod
    def bytes_per_second(self, runs_here: bool) -> float:
        """A rough rate on one core, to choose the executor and size the tasks."""

    def accepts(self, receipt: Receipt) -> bool:
        """Whether this run would have read the unit as the one that made the receipt did."""
        if receipt.rejections:
            return self.reading.on_error == "skip" and self.limits == receipt.limits
        return all(now >= then for now, then in zip(self.limits, receipt.limits, strict=True))

    def receipt_file(self, reader: UnitReader) -> str:
        return f"{KEPT}/{stem_for(self.key, reader.key)}.json"

    def cached(self, reader: UnitReader) -> Receipt | None:
        receipt = read_sealed(self.cache.path(self.receipt_file(reader)), Receipt)
        if receipt is None or not self.accepts(receipt):
            return None
        return None if self.recheck and lacking_files(self.cache, receipt) else receipt


class UnitTask(Struct):
    file_set: int  # its number in the stage, and so that of its work
    number: int  # the unit's, in its file set
    unit: Unit
    limit: int | None  # the most records to read
    redo: bool = False  # whether to pass over a receipt in the cache


class Outcome(Struct):
    receipt: Receipt
    is_new: bool


def process_unit(works: list[UnitWork], task: UnitTask) -> Outcome:
    work = works[task.file_set]
    reader = UnitReader(task.unit, work.reading, task.limit)
    if not task.redo and (receipt := work.cached(reader)):
        reader.check_unchanged()
        return Outcome(receipt, is_new=False)

    made = reader.consume(work.make)
    rejections = None
    if reader.rejections:
        table = pa.Table.from_pylist(list(map(asdict, reader.rejections)), REJECTIONS)
        [rejections] = write_tables(work.cache, KEPT, [table])
    receipt = Receipt(
        file=work.receipt_file(reader),
        blocks=made.blocks,
        encoding=made.encoding,
        tally=reader.tally,
        rejections=rejections,
        hashes=[file.content_hash for file in reader.files],
        limits=work.limits,
    )
    write_sealed(work.cache.path(receipt.file), receipt)
    return Outcome(receipt, is_new=True)
