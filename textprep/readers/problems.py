"""What readers report. The unit reader adds the file's name and decides whether to go on."""

import re
from typing import NamedTuple

from textprep.config.quantities import format_size
from textprep.errors import DataError, TextprepError

REPAIR = "Fetch or write the file again."
NOT_TEXT = "Leave the file out, or unpack it if it is compressed."
CONTROL_BYTE = re.compile(rb"[\0-\x08\x0e-\x1a\x1c-\x1f]")


class BadRecord(NamedTuple):
    """Yielded in place of a record, when the next one can still be found."""

    cause: str
    fix: str = "Correct the record."


class BadFile(TextprepError):
    """Nothing from this file can be trusted. As one of ours, it is not taken for the storage's."""

    kind = DataError.kind

    def __init__(self, cause: str, fix: str = REPAIR, record: int | None = None) -> None:
        self.cause, self.fix, self.record = cause, fix, record


def too_large(limit: int) -> BadRecord:
    return BadRecord(
        f"the record is larger than {format_size(limit)}",
        "Raise --max-record-size, or cut a text file into documents with --text-mode.",
    )


def undecodable(data: bytes, error: UnicodeDecodeError, encoding: str) -> BadRecord:
    if len(CONTROL_BYTE.findall(data[:1000])) > len(data[:1000]) / 20:
        return BadRecord("it is not text in any encoding, but binary data", NOT_TEXT)
    before = data[max(error.start - 20, 0) : error.start].decode(errors="ignore")
    return BadRecord(
        f"not valid {encoding.upper()}" + (f" after {before!r}" if before else ""),
        "Name the file's encoding with --encoding, such as --encoding cp1252.",
    )
