"""One unit's records. Every one that goes is counted and listed, or raised if it is bad."""

import math
from bisect import insort
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import pyarrow as pa
from msgspec import Struct

from textprep.config.inputs import ReadingSettings
from textprep.errors import DataError
from textprep.hashing import key_of
from textprep.readers.detection import TAR
from textprep.readers.formats import Run
from textprep.readers.problems import BadFile, BadRecord, NoDocument, Notes
from textprep.readers.range_reader import RangeReader
from textprep.readers.units import Unit

T = TypeVar("T")
Found: TypeAlias = tuple[int, int, dict[str, Any]]  # see `UnitReader.records`
FoundOrRun: TypeAlias = tuple[int, int, dict[str, Any] | Run]
StepNotes: TypeAlias = dict[
    str, list[str]
]  # what steps have noticed, by subject: see `Step.review`

DROPS = pa.schema(
    {
        "file": pa.int32(),  # its number in the unit
        "record": pa.int64(),  # counted from where the unit starts in that file
        "id": pa.large_string(),
        "reason": pa.string(),
        "note": pa.string(),  # such as the name of the function that dropped it
        "domain": pa.string(),
    }
)
MOST_HELD_DROP_BYTES = 32 << 20
BYTES_PER_DROP = 150


class Provenance(NamedTuple):
    """What a record's file says of it."""

    member: str | None  # where it lies in an archive
    schema: pa.Schema | None  # of a table
    format: str | None
    partition: tuple[str, ...]  # the fields that come from folders' names, which are untyped too

    @property
    def is_untyped(self) -> bool:
        """Whether its values are text whatever they stand for."""
        return self.format in ("csv", "tsv")


Held: TypeAlias = tuple[Found, int, Provenance]  # with its ordinal


class Rejection(Struct, frozen=True, array_like=True):
    file: int  # its number in the unit
    record: int | None  # None for the whole file
    reason: str


class Tally(Struct):
    """What reading a unit counted."""

    records: int = 0  # rejected ones included
    rejected_records: int = 0
    rejected_files: list[int] = []  # their numbers in the unit
    dropped: dict[str, int] = {}  # by reason, such as "empty"
    surrogates: int = 0
    text_bytes: int = 0
    lines: list[int] = []  # lines or rows that each file gave the unit
    text_files: list[int] = []  # the numbers of those that are plain text
    notes: dict[int, Notes] = {}  # by file number, where there are any
    asked: tuple[tuple[str, ...], bool] = ((), False)  # the arguments of `UnitReader.records`
    step_notes: StepNotes = {}


def add_notes(notes: StepNotes, more: StepNotes) -> None:
    for subject, entries in more.items():
        notes[subject] = list(dict.fromkeys([*notes.get(subject, ()), *entries]))


class DropLog:
    """The records that go while a unit is read, though nothing is wrong with them.

    It hands them to `keep` a table at a time, so that a unit may drop any number.
    """

    def __init__(self, keep: Callable[[pa.Table], None]) -> None:
        self.keep = keep
        self.entries: list[tuple[object, ...]] = []
        self.size = 0

    def add(self, file: int, record: int, id: str | None, *others: str | None) -> None:
        """A row of `DROPS`."""
        self.entries.append((file, record, id, *others))
        self.size += BYTES_PER_DROP + len(id or "")
        if self.size >= MOST_HELD_DROP_BYTES:
            self.flush()

    def flush(self) -> None:
        if self.entries:
            self.keep(pa.table(list(map(list, zip(*self.entries, strict=True))), DROPS))
        self.entries, self.size = [], 0


class _StartOver(Exception):
    pass


class UnitReader:
    def __init__(self, unit: Unit, settings: ReadingSettings, limit: int | None = None) -> None:
        self.unit, self.settings, self.limit = unit, settings, limit
        self.lines_before = 0  # in the unit's file. It is set only for steps that read `_record`
        self.tally = Tally()
        self.rejections: list[Rejection] = []
        self.drop_log: DropLog | None = None  # a consumer that wants the drops listed sets it
        # And this, to keep what a step has looked up: see `RecordStep.would_agree`.
        self.note_lookups: Callable[[Any, pa.Table], None] = lambda step, table: None
        self.ordinal = 0  # how many records come before the latest
        self.revisited: Provenance | None = None  # of the latest, if it was read earlier
        self._damaged: dict[int, str] = {}

    @cached_property
    def files(self) -> list[RangeReader]:
        return [RangeReader(file_range, self.settings) for file_range in self.unit.ranges]

    @property
    def has_archives(self) -> bool:
        return any(file.format in (TAR, "warc") for file in self.files)

    @cached_property
    def key(self) -> str:
        """The first use reads all of the unit, to hash it."""
        return key_of([file.key for file in self.files], self.limit)

    def consume(self, consumer: Callable[["UnitReader"], T]) -> T:
        """Like `attempt`, and then make sure that no file has changed meanwhile."""
        _ = self.key  # the hashes from before the reading are what a change shows against
        try:
            result = self.attempt(consumer)
        except DataError:
            self.check_unchanged()  # the likelier cause of a broken last line
            raise
        self.check_unchanged()
        return result

    def attempt(self, consumer: Callable[["UnitReader"], T]) -> T:
        """Run `consumer`, which iterates over this reader, and again if a file is rejected midway.

        A checksum at an archive's end condemns all that came before it, so none of it may stay.
        """
        while True:
            self.start_over()
            with suppress(_StartOver):
                result = consumer(self)
                self.tally_files()
                return result

    def start_over(self) -> None:
        """Forget all but which files are damaged."""
        self.tally, self.rejections = Tally(), []

    def tally_files(self) -> None:
        """Add to the tally what is known of each file, once it has been read."""
        self.tally.lines = [file.count for file in self.files]
        for number, file in enumerate(self.files):
            if file.format == "text" and number not in self._damaged:
                self.tally.text_files.append(number)
            if file.notes != Notes() and number not in self._damaged:
                self.tally.notes[number] = file.notes

    def check_unchanged(self) -> None:
        for file in self.files:
            file.check_unchanged()

    def records(self, fields: tuple[str, ...], is_whole: bool = False) -> Iterator[Found]:
        """Each record with its file's number in the unit, and its line or row in that range.

        A format may leave out what is not among `fields`, unless `is_whole`.
        """
        return cast(Iterator[Found], self._read(fields, is_whole, in_runs=False))

    def runs(self, fields: tuple[str, ...]) -> Iterator[FoundOrRun]:
        """Like `records`, with ordinary ones joined. A run recurs until `take` has emptied it."""
        return self._read(fields, False, in_runs=self.limit is None)  # a limit may fall in a run

    def take(self, run: Run, count: int) -> Run:
        """Its first records. Only these count as read."""
        self.tally.records += count
        self.ordinal = self.tally.records - 1
        return run.take(count)

    def _read(self, fields: tuple[str, ...], is_whole: bool, in_runs: bool) -> Iterator[FoundOrRun]:
        tally, self.revisited = self.tally, None
        tally.asked = fields, is_whole
        for index, file in enumerate(self.files):
            before = tally.records
            if before == self.limit:
                return
            try:
                records = file.runs(fields) if in_runs else file.records(fields, is_whole)
                for number, record in () if index in self._damaged else records:
                    if isinstance(record, Run):
                        while record.texts:
                            yield index, number, record
                        continue
                    self.ordinal = tally.records
                    tally.records += 1
                    if isinstance(record, NoDocument):
                        self.drop(index, number, file.member, record.cause, record.fix or None)
                    elif isinstance(record, BadRecord):
                        self.reject(index, number, record)
                    else:
                        yield index, number, record
                    if tally.records == self.limit:
                        return
            except BadFile as damage:
                problem = file.explain(damage.record, BadRecord(damage.cause, damage.fix))
                self._stop_unless_skipping(index, damage.record, *problem)
                near = f" (at record {damage.record})" if damage.record else ""
                self._damaged[index] = problem.cause + near
                if tally.records > before:
                    raise _StartOver from None
            if index in self._damaged:
                tally.rejected_files.append(index)
                self.rejections.append(Rejection(index, None, self._damaged[index]))

    def member_of(self, file: int) -> str | None:
        """In an archive, where the latest record lies."""
        return self.revisited.member if self.revisited else self.files[file].member

    def provenance(self, file: int) -> Provenance:
        """Of the latest record."""
        if self.revisited:
            return self.revisited
        reader = self.files[file]
        return Provenance(reader.member, reader.schema, reader.record_format, (*reader.partition,))

    def place_fields(self, file: int, record: int) -> dict[str, Any]:
        """A record's `_file` and `_record`, as the dataset's index will have them."""
        return {"_file": self.unit.ranges[file].file.name, "_record": self.lines_before + record}

    def revisit(self, held: list[Held]) -> Iterator[Found]:
        """Records that were read ahead. Each is the latest once more, in its turn."""
        for found, self.ordinal, self.revisited in held:
            yield found
        self.revisited = None

    def drop(
        self,
        file: int,
        record: int,
        id: str | None,
        reason: str,
        note: str | None = None,
        domain: str | None = None,
    ) -> None:
        self.tally.dropped[reason] = self.tally.dropped.get(reason, 0) + 1
        if self.drop_log:
            self.drop_log.add(file, record, id, reason, note, domain)

    def reject(self, file: int, record: int, problem: BadRecord, details: str = "") -> None:
        """`details` end the error, and are not kept in the list of rejections."""
        problem = self._explained(file, record, problem)
        self._stop_unless_skipping(file, record, *problem, details)
        self.tally.rejected_records += 1
        # A consumer that reads ahead rejects out of turn.
        rejection = Rejection(file, record, problem.cause)
        insort(self.rejections, rejection, key=lambda entry: (entry.file, entry.record or math.inf))

    def _explained(self, file: int, record: int, problem: BadRecord) -> BadRecord:
        if member := self.revisited and self.revisited.member:
            return problem._replace(cause=f"in {member!r}, {problem.cause}")
        return self.files[file].explain(record, problem)

    def _stop_unless_skipping(
        self, file: int, record: int | None, cause: str, fix: str, details: str = ""
    ) -> None:
        if self.settings.on_error == "fail":
            place = self.files[file].place(record)
            message = f"{place}: {cause}. {fix} To go on without it: --on-error skip."
            raise DataError(f"{message}\n{details}" if details else message)
