"""What reading noticed about a file, beside its records. The driver refuses it, or warns."""

import re
from enum import StrEnum

from msgspec import Struct

PART = re.compile(r"part-([mr]-)?\d{5}.*")  # as Spark and Hadoop name their files
PLAIN_TEXT = re.compile(
    r"[^.]*|.*\.(txt|text|raw|tokens)(\.\w+)?|[^.]*\.(gz|zst|bz2|xz)", re.I | re.S
)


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
    SPLIT_MEMBERS = "split members"
    UNREAD_PARTS = "unread parts"
    STRAY_MEMBERS = "stray members"


MANY_DOCUMENTS = {
    *(Doubt.END_TOKENS, Doubt.MARKUP_DOCUMENTS, Doubt.WIKI_DUMP, Doubt.XML_DUMP),
    *(Doubt.CRAWL_PATHS, Doubt.HUGE_DOCUMENT, Doubt.HADOOP_TEXT),
}


def is_explained_by_name(doubt: Doubt, path: str) -> bool:
    name = path.rpartition("/")[2]
    if doubt == Doubt.END_TOKENS:  # source code and manuals quote these tokens
        return not PLAIN_TEXT.fullmatch(name)
    return doubt in (Doubt.DOUBLED_BACKSLASHES, Doubt.HADOOP_TEXT) and not PART.match(name)


class Notes(Struct, omit_defaults=True):
    doubts: dict[Doubt, str] = {}  # each with a detail of its first case, such as a line
    members: dict[Doubt, str] = {}  # in an archive: the member of that case
    splits: dict[str, str] = {}  # in an archive: a member of each split that their names show
    passed_over: dict[str, str] = {}  # in an archive: each reason, with its first member

    def doubt(self, doubt: Doubt, detail: object = "") -> None:
        self.doubts.setdefault(doubt, str(detail))
