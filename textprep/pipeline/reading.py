"""The first stage of every job: a task for each unit, skipped where its result is known.

A result's key is the unit's content and what is done with it, never a name. The memo maps a file's
status to that result, which spares reading an unchanged file to learn that it is unchanged.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Set
from typing import ClassVar

from msgspec import Struct

from textprep.cache.blocks import Block, damaged_files
from textprep.cache.memo import Memo
from textprep.cache.sealed import read_sealed, write_sealed
from textprep.cleaning import CLEANERS
from textprep.config.sections import Parsing, Reading
from textprep.dataset.folder import stem_for
from textprep.execution.executor import Executor
from textprep.execution.progress import Progress
from textprep.hashing import key_of
from textprep.sources.compression import SUFFIXES
from textprep.sources.unit_reader import Rejection, Tally, UnitReader
from textprep.sources.units import Unit

READING_VERSION = 1  # raise it when the same file would give other documents
SEGMENTS = "segments"
USUAL_COMPRESSION = 4
SECONDS_PER_FILE = 0.0003


class Product(Struct):
    """What a kind of work makes of one unit."""

    blocks: list[Block]
    engine: str = ""
    engine_note: str = ""
    reference_documents: int = 0
    checked_bytes: int = 0


class Segment(Product, kw_only=True):
    key: str
    hashes: list[str]  # of each part's bytes
    tally: Tally
    limits: list[int]  # under which it was made
    rejections: str | None  # a file in the cache


class UnitJob(Struct):
    unit: Unit
    limit: int | None
    redo: bool


class Outcome(Struct):
    segment: Segment
    reused: bool


class UnitWork(ABC):
    """What is done with a unit's records. It travels to the workers."""

    title: ClassVar[str]
    in_kernels: ClassVar[bool] = False  # see `Executor.map`

    def __init__(self, reading: Reading, cache: str, recheck: bool, *identity: object) -> None:
        self.reading, self.cache, self.recheck = reading, cache, recheck
        # No part of the key, so that raising one after a failure keeps the finished work.
        self.limits = [reading.max_record_size, reading.max_nesting]
        parsing = reading.section(Parsing).model_dump()
        cleaners = [CLEANERS[name] for name in reading.clean]
        self.key = key_of(READING_VERSION, parsing, cleaners, *identity)

    @abstractmethod
    def make(self, reader: UnitReader) -> Product: ...

    @abstractmethod
    def bytes_per_second(self, runs_here: bool) -> float:
        """A rough rate on one core, to choose the executor and size the tasks."""

    def accepts(self, segment: Segment) -> bool:
        if segment.rejections:
            return self.reading.on_error == "skip" and self.limits == segment.limits
        return all(now >= then for now, then in zip(self.limits, segment.limits, strict=True))

    def receipt_path(self, reader: UnitReader) -> str:
        return f"{self.cache}/{receipt_name(key_of(self.key, reader.key))}"

    def cached(self, reader: UnitReader) -> Segment | None:
        segment = read_sealed(self.receipt_path(reader), Segment)
        if segment is None or not self.accepts(segment):
            return None
        return None if self.recheck and damaged_files(self.cache, segment.blocks) else segment


def receipt_name(key: str) -> str:
    return f"{SEGMENTS}/{stem_for(key)}.json"


def process_unit(work: UnitWork, job: UnitJob) -> Outcome:
    reader = UnitReader(job.unit, work.reading, job.limit)
    if not job.redo and (segment := work.cached(reader)):
        reader.check_unchanged()
        return Outcome(segment, reused=True)
    product = reader.consume(work.make)
    key, rejections = key_of(work.key, reader.key), None
    if reader.rejections:
        rejections = f"{SEGMENTS}/{stem_for(key, reader.rejections)}.jsonl"
        write_sealed(f"{work.cache}/{rejections}", reader.rejections)
    segment = Segment(
        *(getattr(product, name) for name in Product.__struct_fields__),
        key=key,
        hashes=[part.content_hash for part in reader.parts],
        tally=reader.tally,
        limits=work.limits,
        rejections=rejections,
    )
    write_sealed(work.receipt_path(reader), segment)
    return Outcome(segment, reused=False)


class ReadingStage:
    def __init__(self, work: UnitWork, units: list[Unit], limit: int | None, memo: Memo) -> None:
        self.work, self.units, self.limit, self.memo = work, units, limit, memo
        self.segments: dict[int, Segment] = {}
        self.made: set[int] = set()
        self._jobs: dict[int, UnitJob] = {}

    def __iter__(self) -> Iterator[tuple[Unit, Segment]]:
        """In corpus order. Units past the limit are left out."""
        return ((self.units[index], self.segments[index]) for index in sorted(self.segments))

    def run(self, executor: Executor, progress: Progress) -> None:
        if self.limit is None:
            self._complete(range(len(self.units)), None, executor, progress)
            return
        left = self.limit
        for index in range(len(self.units)):  # one by one: each says how many are left for the next
            if left:
                self._complete(range(index, index + 1), left, executor, progress)
                left -= self.segments[index].tally.records

    def repair(self, files: Set[str], executor: Executor, progress: Progress) -> None:
        """Make again the segments that own these cache files."""
        broken = [
            index
            for index, segment in self.segments.items()
            if segment.rejections in files or any(block.file in files for block in segment.blocks)
        ]
        for index in broken:
            self._jobs[index].redo = True
        self._execute(broken, executor, progress)

    def remembered(self, job: UnitJob) -> Segment | None:
        segment = None if self.work.recheck else self.memo.get(self._memo_key(job), Segment)
        return segment if segment and self.work.accepts(segment) else None

    def _memo_key(self, job: UnitJob) -> str | None:
        trusted = all(part.file.stamp and part.file.settled for part in job.unit.parts)
        return key_of(self.work.key, job.unit, job.limit) if trusted else None

    def _complete(
        self, indices: range, limit: int | None, executor: Executor, progress: Progress
    ) -> None:
        for index in indices:
            self._jobs[index] = UnitJob(self.units[index], limit, redo=False)
            if segment := self.remembered(self._jobs[index]):
                self.segments[index] = segment
        self._execute(
            [index for index in indices if index not in self.segments], executor, progress
        )

    def seconds_for(self, jobs: list[UnitJob], executor: Executor) -> list[float]:
        def at(rate: float) -> list[float]:
            return [_text_bytes(j.unit) / rate + SECONDS_PER_FILE * len(j.unit.parts) for j in jobs]

        runs_here = not executor.would_use_ray(at(self.work.bytes_per_second(runs_here=False)))
        return at(self.work.bytes_per_second(runs_here))

    def _execute(self, indices: list[int], executor: Executor, progress: Progress) -> None:
        if not indices:
            return
        jobs = [self._jobs[index] for index in indices]
        seconds = self.seconds_for(jobs, executor)
        executor.shared_files.append(jobs[0].unit.parts[0].file.path)
        executor.prepare(seconds, progress)
        progress.start(self.work.title, sum(job.unit.size for job in jobs))
        outcomes = executor.map(process_unit, self.work, jobs, seconds, self.work.in_kernels)
        for done, outcome in outcomes:
            self.segments[indices[done]] = outcome.segment
            if not outcome.reused:
                self.made.add(indices[done])
            # A file whose status cannot be trusted is noted too, for `gc --keep-current`.
            self.memo.put(self._memo_key(jobs[done]) or outcome.segment.key, outcome.segment)
            progress.advance(jobs[done].unit.size)

    def origins(self) -> Iterator[tuple[Unit, Segment, list[int]]]:
        """With, for each part, the lines or rows of its file that come before it."""
        passed = 0
        for unit, segment in self:
            bases = [passed if part.start else 0 for part in unit.parts]
            passed = bases[-1] + segment.tally.lines[-1]
            yield unit, segment, bases


def _text_bytes(unit: Unit) -> int:
    packed = (*SUFFIXES, ".parquet")
    return sum(
        (part.end - part.start) * (USUAL_COMPRESSION if part.file.name.endswith(packed) else 1)
        for part in unit.parts
    )


def read_rejections(cache: str, segment: Segment) -> list[Rejection] | None:
    """None if the file is damaged."""
    return (
        read_sealed(f"{cache}/{segment.rejections}", list[Rejection]) if segment.rejections else []
    )
