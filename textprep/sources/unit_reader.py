"""One unit's records, with every bad one either raised or listed."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from msgspec import Struct

from textprep.config.sections import Reading
from textprep.errors import DataError
from textprep.hashing import key_of
from textprep.sources.problems import BadFile, BadRecord
from textprep.sources.range_reader import RangeReader
from textprep.sources.units import Unit

T = TypeVar("T")


class Rejection(Struct, frozen=True, array_like=True):
    file: int  # its number in the unit
    record: int | None  # None for the whole file
    reason: str


class Tally(Struct):
    """What reading a unit counted."""

    records: int = 0  # rejected ones included
    rejected_records: int = 0
    rejected_files: list[int] = []  # their numbers in the unit
    empty: int = 0
    surrogates: int = 0
    text_bytes: int = 0
    lines: list[int] = []  # lines or rows that each file gave the unit


class _StartOver(Exception):
    pass


class UnitReader:
    def __init__(self, unit: Unit, settings: Reading, limit: int | None = None) -> None:
        self.settings, self.limit = settings, limit
        self.files = [RangeReader(file_range, settings) for file_range in unit.ranges]
        self.key = key_of([file.key for file in self.files], limit)
        self.tally = Tally()
        self.rejections: list[Rejection] = []
        self._damaged: dict[int, str] = {}

    def consume(self, consumer: Callable[["UnitReader"], T]) -> T:
        """Run `consumer`, which iterates over this reader, and again if a file is rejected midway.

        A checksum at an archive's end condemns all that came before it, so none of it may stay.
        """
        while True:
            self.tally, self.rejections = Tally(), []
            try:
                result = consumer(self)
            except _StartOver:
                continue
            except DataError:
                self.check_unchanged()  # the likelier cause of a broken last line
                raise
            self.check_unchanged()
            self.tally.lines = [file.count for file in self.files]
            return result

    def check_unchanged(self) -> None:
        for file in self.files:
            file.check_unchanged()

    def records(self, fields: tuple[str, ...]) -> Iterator[tuple[int, int, dict[str, Any]]]:
        """Each record with its file's number in the unit, and its line or row in that range."""
        tally = self.tally
        for index, file in enumerate(self.files):
            before = tally.records
            if before == self.limit:
                return
            try:
                for number, record in () if index in self._damaged else file.records(fields):
                    tally.records += 1
                    if isinstance(record, BadRecord):
                        self.reject(index, number, record)
                    else:
                        yield index, number, record
                    if tally.records == self.limit:
                        return
            except BadFile as damage:
                self._stop_unless_skipping(index, damage.record, damage.cause, damage.fix)
                near = f" (at record {damage.record})" if damage.record else ""
                self._damaged[index] = damage.cause + near
                if tally.records > before:
                    raise _StartOver from None
            if index in self._damaged:
                tally.rejected_files.append(index)
                self.rejections.append(Rejection(index, None, self._damaged[index]))

    def reject(self, file: int, record: int, problem: BadRecord) -> None:
        self._stop_unless_skipping(file, record, *problem)
        self.tally.rejected_records += 1
        self.rejections.append(Rejection(file, record, problem.cause))

    def _stop_unless_skipping(self, file: int, record: int | None, cause: str, fix: str) -> None:
        if self.settings.on_error == "fail":
            place = self.files[file].place(record)
            raise DataError(f"{place}: {cause}. {fix} To go on without it: --on-error skip.")
