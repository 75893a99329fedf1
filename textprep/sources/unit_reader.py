"""One unit's records, with every bad one either raised or listed."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from msgspec import Struct

from textprep.config.sections import Reading
from textprep.errors import DataError
from textprep.hashing import key_of
from textprep.sources.part_reader import PartReader
from textprep.sources.problems import BadFile, BadRecord
from textprep.sources.units import Unit

T = TypeVar("T")


class Rejection(Struct, frozen=True, array_like=True):
    part: int
    record: int | None  # None for the whole part
    reason: str


class Tally(Struct):
    """What reading a unit counted."""

    records: int = 0  # rejected ones included
    rejected_records: int = 0
    rejected_parts: list[int] = []
    empty: int = 0
    surrogates: int = 0
    text_bytes: int = 0
    lines: list[int] = []  # lines or rows in each part


class _StartOver(Exception):
    pass


class UnitReader:
    def __init__(self, unit: Unit, settings: Reading, limit: int | None = None) -> None:
        self.settings, self.limit = settings, limit
        self.parts = [PartReader(part, settings) for part in unit.parts]
        self.key = key_of([part.key for part in self.parts], limit)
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
            self.tally.lines = [part.count for part in self.parts]
            return result

    def check_unchanged(self) -> None:
        for part in self.parts:
            part.check_unchanged()

    def records(self, fields: tuple[str, ...]) -> Iterator[tuple[int, int, dict[str, Any]]]:
        """Each record with its part's index and its number in the part."""
        tally = self.tally
        for index, part in enumerate(self.parts):
            before = tally.records
            if before == self.limit:
                return
            try:
                for number, record in () if index in self._damaged else part.records(fields):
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
                tally.rejected_parts.append(index)
                self.rejections.append(Rejection(index, None, self._damaged[index]))

    def reject(self, part: int, record: int, problem: BadRecord) -> None:
        self._stop_unless_skipping(part, record, *problem)
        self.tally.rejected_records += 1
        self.rejections.append(Rejection(part, record, problem.cause))

    def _stop_unless_skipping(self, part: int, record: int | None, cause: str, fix: str) -> None:
        if self.settings.on_error == "fail":
            place = self.parts[part].place(record)
            raise DataError(f"{place}: {cause}. {fix} To go on without it: --on-error skip.")
