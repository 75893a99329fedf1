"""What a file really is, from its name and its first bytes. Where the two disagree, we say so."""

import codecs
import json
import re
import tarfile
from contextlib import suppress
from typing import BinaryIO, NamedTuple

from textprep.config.sections import Parsing
from textprep.readers.compression import SUFFIXES, compression_of, decompressed
from textprep.readers.formats import FORMATS, format_by_name
from textprep.readers.formats.json_records import is_line_based
from textprep.readers.problems import BadFile
from textprep.readers.streams import as_utf8, encoding_of, peeked
from textprep.readers.unreadable import UNPACK, refuse_binary, refuse_by_start

HEAD_BYTES = 1 << 16
MOST_LAYERS = 3
WEB_PAGE = re.compile(rb"\s*(<!doctype html|<html|(<\?xml[^>]*>\s*)?<error>)", re.IGNORECASE)
TAR = "tar"  # stands for a format, though its members have their own
TAR_HEADER = re.compile(rb"(?s).{257}ustar(\0|  \0)")
TAR_SUFFIXES = (".tar", ".tgz", ".tbz2", ".txz", ".tzst")
# Downloads and corpora go by these names. Under any other, markup is taken for the document.
PLAIN_TEXT_NAMES = re.compile(r"\.(txt|text|raw|tokens)(\.\w+)?$", re.IGNORECASE)


class FileKind(NamedTuple):
    format: str
    compressions: tuple[str, ...]  # outermost first
    encoding: str
    cr_newlines: bool  # lines end in CR alone
    is_cuttable: bool  # byte ranges of it can be read on their own


def may_be_cuttable(name: str, settings: Parsing) -> bool:
    """By name alone, so that planning reads nothing."""
    kind = settings.input_format or format_by_name(name)
    return not name.lower().endswith(SUFFIXES + TAR_SUFFIXES) and (
        kind in ("json", "parquet", None) or (kind == "text" and settings.text_mode == "line")
    )


def unpacked(file: BinaryIO, compressions: tuple[str, ...]) -> BinaryIO:
    for compression in compressions:
        file = decompressed(file, compression)
    return file


class Detected(NamedTuple):
    kind: FileKind
    head: bytes  # the first bytes, as the format will see them
    unpacked: BinaryIO  # the whole content, for a file that cannot be opened again


def detect(name: str, file: BinaryIO, settings: Parsing) -> Detected:
    compressions: tuple[str, ...] = ()
    head, file = peeked(file, HEAD_BYTES)
    while compression := compression_of(head):
        if len(compressions := (*compressions, compression)) > MOST_LAYERS:
            raise BadFile("it is compressed over and over", UNPACK)
        head, file = peeked(decompressed(file, compression), HEAD_BYTES)
    if kind := _binary_format_of(head, settings):
        is_cuttable = kind == "parquet" and not compressions
        return Detected(FileKind(kind, compressions, "utf-8", False, is_cuttable), head, file)
    return Detected(*_text_kind(name, head, compressions, settings), file)


def _binary_format_of(head: bytes, settings: Parsing) -> str | None:
    """These go by content alone. In a tar archive, `--input-format` is about the members."""
    if _is_tar(head):
        return TAR
    kind = next((name for name, entry in FORMATS.items() if head.startswith(entry.magic)), None)
    return None if kind == "wet" and settings.input_format == "text" else kind


def _is_tar(head: bytes) -> bool:
    if TAR_HEADER.match(head):
        return True
    # An old archive, or one with a label, has only its first header's checksum to show.
    if b"\0" in head[: tarfile.BLOCKSIZE]:
        with suppress(tarfile.HeaderError, ValueError):
            return bool(tarfile.TarInfo.frombuf(head[: tarfile.BLOCKSIZE], "utf-8", "replace"))
    return False


def _text_kind(
    name: str, stored_head: bytes, compressions: tuple[str, ...], settings: Parsing
) -> tuple[FileKind, bytes]:
    encoding, head = encoding_of(stored_head, settings.encoding), stored_head
    if encoding != "utf-8":
        head = next(as_utf8(iter([head]), encoding))
    head = head.removeprefix(codecs.BOM_UTF8)
    if settings.input_format != "text":
        refuse_by_start(stored_head)
        refuse_binary(name, stored_head, head)
    kind = settings.input_format or _format_of(name, head, settings)
    if FORMATS[kind].magic and not head.startswith(b"PAR1"):
        found = "a web page" if WEB_PAGE.match(head) else "something else" if head else "empty"
        raise BadFile(f"it should be {kind.title()} but is {found}")
    # JSON proves itself whole line by line, so a download that unpacked it on the way is fine.
    if name.lower().endswith(SUFFIXES) and not compressions and (kind != "json" or not head):
        raise BadFile("its name says that it is compressed, but it is not", "Fetch or rename it.")
    # A table's cells may hold LF whatever ends its rows.
    sample = head.partition(b"\n")[0] if kind in ("csv", "tsv") else head
    cr_newlines = b"\r" in sample[:-1] and b"\n" not in sample and not FORMATS[kind].magic
    head = head.replace(b"\r", b"\n") if cr_newlines else head
    if kind == "json":
        by_line = is_line_based(head) and not settings.records_field
    else:
        by_line = kind == "text" and settings.text_mode == "line"
    is_cuttable = by_line and not compressions and encoding == "utf-8" and not cr_newlines
    return FileKind(kind, compressions, encoding, cr_newlines, is_cuttable), head


def _format_of(name: str, head: bytes, settings: Parsing) -> str:
    kind = format_by_name(name)
    named_as_data = kind not in (None, "text") or PLAIN_TEXT_NAMES.search(name)
    if named_as_data and WEB_PAGE.match(head):
        raise BadFile(
            "it is a web page, perhaps a failed download",
            "Fetch it again, or pass --input-format text if the page is the document.",
        )
    if kind in (None, "text") and _looks_like_json_lines(
        head, settings.records_field or settings.main_field
    ):
        if kind is None:
            return "json"
        raise BadFile(
            "it is named as text but holds JSON Lines",
            "Say which is meant: --input-format json or --input-format text.",
        )
    return kind or "text"


def _looks_like_json_lines(head: bytes, text_field: str) -> bool:
    lines = head.lstrip().split(b"\n", 2)
    if not lines[0].startswith(b'{"'):
        return False
    if len(lines) == 1 and len(head) >= HEAD_BYTES // 4:  # a first record longer than the head
        return True
    try:
        first = json.loads(lines[0].decode(errors="replace"))
    except (ValueError, RecursionError):
        return False
    another_follows = len(lines) > 1 and lines[1].startswith(b'{"')
    return another_follows or text_field.partition(".")[0] in first
