"""What can be wrong with input: a bad record, a bad file, or a sign that a file is misread.

A format reports these without the file's name. The unit reader adds it, and decides whether to go
on. Warnings travel to the driver, which knows whether a setting explains them.
"""

import re
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from textprep.config.quantities import format_size
from textprep.errors import DataError, TextprepError

REPAIR = "Fetch or write the file again."
NOT_TEXT = "Leave the file out, or unpack it if it is compressed."
CONTROL_BYTE = re.compile(rb"[\0-\x08\x0e-\x1a\x1c-\x1f]")

HADOOP_PART = re.compile(r"part-([mr]-)?\d{5}.*")  # as Spark and Hadoop name their files
PLAIN_TEXT = re.compile(
    r"[^.]*|.*\.(txt|text|raw|tokens)(\.\w+)?|[^.]*\.(gz|zst|bz2|xz)", re.I | re.S
)


class BadRecord(NamedTuple):
    """Yielded in place of a record, when the next one can still be found."""

    cause: str
    fix: str = "Correct the record."


class NoDocument(BadRecord):
    """A sound record that holds none, as most of a crawl's do. It is counted, and is no error.

    Its two parts are the ledger's reason and a note.
    """


NOT_A_PAGE = "not_a_page"  # the reason for a crawl's requests and metadata
HAS_NUL_BYTES = BadRecord(
    "it holds NUL bytes, so it is binary or damaged",
    "Leave the file out, or pass --input-format text to read it as it is.",
)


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


def duplicate_column(name: str, record: int | None = None) -> BadFile:
    return BadFile(f"two columns are named {name!r}", "Rename one.", record)


class InputWarning(StrEnum):
    """A sign that a file is not what its reader takes it for."""

    END_TOKENS = "end tokens"
    MARKUP_DOCUMENTS = "markup documents"
    WIKI_DUMP = "wiki dump"
    XML_DUMP = "XML dump"
    CRAWL_PATHS = "crawl paths"
    HUGE_DOCUMENT = "huge document"
    HADOOP_TEXT = "Hadoop text"
    ROWS_IN_A_CELL = "rows in a cell"
    SURELY_ROWS_IN_A_CELL = "surely rows in a cell"
    BARE_QUOTES = "bare quotes"
    DOUBLED_BACKSLASHES = "doubled backslashes"
    HELD_OUT_MEMBERS = "held-out members"
    SPLIT_MEMBERS = "split members"
    UNREAD_PARTS = "unread parts"
    STRAY_MEMBERS = "stray members"


# The signs that a text file is more than one document.
MANY_DOCUMENTS = {
    InputWarning.END_TOKENS,
    InputWarning.MARKUP_DOCUMENTS,
    InputWarning.WIKI_DUMP,
    InputWarning.XML_DUMP,
    InputWarning.CRAWL_PATHS,
    InputWarning.HUGE_DOCUMENT,
    InputWarning.HADOOP_TEXT,
}


def is_explained_by_name(warning: InputWarning, path: str) -> bool:
    name = path.rpartition("/")[2]
    if warning == InputWarning.END_TOKENS:  # source code and manuals quote these tokens
        return not PLAIN_TEXT.fullmatch(name)
    needs_hadoop = warning in (InputWarning.DOUBLED_BACKSLASHES, InputWarning.HADOOP_TEXT)
    return needs_hadoop and not HADOOP_PART.match(name)


class Notes(Struct, omit_defaults=True):
    """What reading noticed about a file, beside its records."""

    warnings: dict[InputWarning, str] = {}  # each with a detail of its first case, such as a line
    members: dict[InputWarning, str] = {}  # in an archive: the member of that case
    splits: dict[str, str] = {}  # in an archive: a member of each split that their names show
    passed_over: dict[str, str] = {}  # in an archive: each reason, with its first member

    def warn(self, warning: InputWarning, detail: object = "") -> None:
        self.warnings.setdefault(warning, str(detail))
