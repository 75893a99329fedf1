"""What reading noticed about a file, beside its records. The driver makes warnings of it."""

from enum import StrEnum

from msgspec import Struct


class Doubt(StrEnum):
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
    UNREAD_PARTS = "unread parts"
    STRAY_MEMBERS = "stray members"


class Notes(Struct, omit_defaults=True):
    doubts: dict[Doubt, str] = {}  # each with a detail of its first case, such as a line
    passed_over: dict[str, str] = {}  # in an archive: each reason, with its first member

    def doubt(self, doubt: Doubt, detail: object = "") -> None:
        self.doubts.setdefault(doubt, str(detail))
