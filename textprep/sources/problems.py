"""What readers report. The unit reader adds the file's name and decides whether to go on."""

from typing import NamedTuple

from textprep.config.quantities import format_size

REPAIR = "Fetch or write the file again."


class BadRecord(NamedTuple):
    """Yielded in place of a record, when the next one can still be found."""

    cause: str
    fix: str = "Correct the record."


class BadFile(Exception):
    """Nothing from this file can be trusted."""

    def __init__(self, cause: str, fix: str = REPAIR, record: int | None = None) -> None:
        self.cause, self.fix, self.record = cause, fix, record


def too_large(limit: int) -> BadRecord:
    return BadRecord(
        f"the record is larger than {format_size(limit)}",
        "Raise --max-record-size, or cut a text file into documents with --text-mode.",
    )


def undecodable(data: bytes, error: UnicodeDecodeError, encoding: str) -> BadRecord:
    before = data[max(error.start - 20, 0) : error.start].decode(errors="ignore")
    return BadRecord(
        f"not valid {encoding.upper()}" + (f" after {before!r}" if before else ""),
        "Name the file's encoding with --encoding, such as --encoding cp1252.",
    )
