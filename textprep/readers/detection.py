"""What a file really is, from its name and its first bytes, and the stream that its format takes.

Where name and content disagree, or the file is of a kind that textprep does not read, we say so.
"""

import codecs
import json
import re
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from typing import BinaryIO, NamedTuple, cast

from textprep.config.inputs import ParsingSettings
from textprep.readers.file_names import PLAIN_TEXT_NAMES
from textprep.readers.formats import FORMATS, format_by_name, is_named_html
from textprep.readers.formats.json_records import is_line_based
from textprep.readers.problems import BadFile
from textprep.readers.streams import (
    COMPRESSION_SUFFIXES,
    chunks_to_stream,
    decompress,
    detect_compression,
    detect_encoding,
    normalize_newlines,
    peek,
    read_chunks,
    to_utf8,
)

HEAD_BYTES = 1 << 16
MOST_LAYERS = 3
WEB_PAGE = re.compile(rb"\s*(<!doctype html|<html|(<\?xml[^>]*>\s*)?<error>)", re.IGNORECASE)
FIRST_RECORD = re.compile(rb"(?i)\nWARC-Type: *(?!warcinfo)(?P<type>\w+)\r?\n")
WAT_ENVELOPE = re.compile(rb"(?i)\nContent-Type: *application/json\r?\n")
TAR = "tar"  # stands for a format, though its members have their own
TAR_HEADER = re.compile(rb"(?s).{257}ustar(\0|  \0)")
TAR_SUFFIXES = (".tar", ".tgz", ".tbz2", ".txz", ".tzst")

UNPACK = "Unpack it, and name the files inside."
RECOMPRESS = "Unpack it, or compress it with gzip, zstd, bzip2 or xz."
CONVERT = "Write its text as Parquet or JSON Lines."

# Files that textprep does not read. These starts are long enough to need no other sign.
SURE_STARTS = [
    (rb"PK\x03\x04", "a zip archive or an Office file", UNPACK),
    (rb"7z\xbc\xaf|Rar!\x1a", "a 7z or rar archive", UNPACK),
    (rb"\x04\x22\x4d\x18", "compressed with lz4", RECOMPRESS),
    (rb"%PDF-\d", "a PDF", "Extract its text first."),
    (rb"version https://git-lfs", "a Git LFS pointer", "Run: git lfs pull"),
]
# Text may start like these, so they count only in a file that is not text.
BINARY_STARTS = [
    (rb"\x02\x21\x4c\x18", "compressed with lz4", RECOMPRESS),
    (rb"\xff\x06\0\0(sNaPpY|S2sTwO)|\x82SNAPPY", "compressed with Snappy", RECOMPRESS),
    (rb"LZIP\x01", "compressed with lzip", RECOMPRESS),
    (rb"\x89LZO", "compressed with lzop", RECOMPRESS),
    (rb"\x1f\x9d", "compressed with Unix compress", RECOMPRESS),
    (rb"\x5d\0\0[^\0]|\x5d\0\0\0[\x01-\x08]", "compressed with raw LZMA", RECOMPRESS),
    (rb"\x78[\x01\x9c\xda]", "compressed with zlib (deflate)", RECOMPRESS),
    (rb"Obj\x01", "an Avro file", CONVERT),
    (rb"ORC", "an ORC file", CONVERT),
    (rb"SEQ[\x04-\x06]", "a Hadoop SequenceFile", CONVERT),
    (rb"SQLite format 3\0", "an SQLite database", CONVERT),
    (rb"\x89HDF", "an HDF5 file", CONVERT),
    (rb"\xd0\xcf\x11\xe0", "an Office file", CONVERT),
    (rb"ZIM\x04", "a ZIM archive", CONVERT),
    (rb"\x80[\x04\x05]\x95", "a Python pickle, which could run code", CONVERT),
    (rb"\x93NUMPY", "a NumPy array, such as a shard of tokens", "Name the text that it came from."),
]
# These have no start of their own.
UNREADABLE_SUFFIXES = {
    "br": ("compressed with Brotli", RECOMPRESS),
    "snappy": ("compressed with Hadoop's Snappy", RECOMPRESS),
    "lz4": ("compressed with Hadoop's lz4", RECOMPRESS),
    "deflate": ("compressed with deflate", RECOMPRESS),
    "lzo_deflate": ("compressed with LZO", RECOMPRESS),
    "tfrecord": ("a TFRecord file", CONVERT),
    "tfrecords": ("a TFRecord file", CONVERT),
    "mds": ("a shard of MosaicML's MDS format", CONVERT),
    "lance": ("a file of a Lance table", CONVERT),
}
BYTES_LOOKED_AT = 1024


class FileKind(NamedTuple):
    format: str
    compressions: tuple[str, ...]  # outermost first
    encoding: str
    cr_newlines: bool  # lines end in CR alone
    is_cuttable: bool  # byte ranges of it can be read on their own

    @property
    def is_binary(self) -> bool:
        """Whether its format takes the bytes as they are."""
        return self.format in (TAR, "code") or bool(FORMATS[self.format].magic)

    @property
    def needs_seeking(self) -> bool:
        return self.is_binary and self.format not in (TAR, "code") and FORMATS[self.format].seeks


class Detection(NamedTuple):
    kind: FileKind
    head: bytes  # the first bytes, as the format will see them
    content: BinaryIO  # the whole content, for a file that cannot be opened again


def may_be_cuttable(name: str, settings: ParsingSettings) -> bool:
    """By name alone, so that planning reads nothing."""
    kind = settings.input_format or format_by_name(name)
    return not name.lower().endswith(COMPRESSION_SUFFIXES + TAR_SUFFIXES) and (
        kind in ("json", "parquet", None) or (kind == "text" and settings.text_mode == "line")
    )


def detect(name: str, file: BinaryIO, settings: ParsingSettings) -> Detection:
    compressions: tuple[str, ...] = ()
    head, file = peek(file, HEAD_BYTES)
    if settings.input_format == "code":
        return Detection(FileKind("code", (), "utf-8", False, False), head, file)
    while compression := detect_compression(head):
        if len(compressions := (*compressions, compression)) > MOST_LAYERS:
            raise BadFile("it is compressed over and over", UNPACK)
        head, file = peek(decompress(file, [compression]), HEAD_BYTES)
    if kind := _detect_binary_format(name, head, settings):
        is_cuttable = kind == "parquet" and not compressions
        return Detection(FileKind(kind, compressions, "utf-8", False, is_cuttable), head, file)
    return Detection(*_detect_text_kind(name, head, compressions, settings), file)


def _detect_binary_format(name: str, head: bytes, settings: ParsingSettings) -> str | None:
    """These go by content alone. In a tar archive, `--input-format` is about the members."""
    if _is_tar(head):
        return TAR
    kind = next((name for name, entry in FORMATS.items() if head.startswith(entry.magic)), None)
    if kind != "warc":
        return kind
    return None if settings.input_format == "text" else _tell_warc_from_wet(name, head, settings)


def _tell_warc_from_wet(name: str, head: bytes, settings: ParsingSettings) -> str:
    """By the first record after the one that describes the file."""
    if not (first := FIRST_RECORD.search(head)):
        return "warc" if settings.has_extractor and format_by_name(name) != "wet" else "wet"
    if first["type"] == b"metadata" and WAT_ENVELOPE.search(head):
        fix = "Name the crawl's WARC or WET files."
        raise BadFile("it is a WAT file, which has metadata and no text", fix)
    return "wet" if first["type"] == b"conversion" else "warc"


def _is_tar(head: bytes) -> bool:
    if TAR_HEADER.match(head):
        return True
    # An old archive, or one with a label, has only its first header's checksum to show.
    if b"\0" in head[: tarfile.BLOCKSIZE]:
        with suppress(tarfile.HeaderError, ValueError):
            return bool(tarfile.TarInfo.frombuf(head[: tarfile.BLOCKSIZE], "utf-8", "replace"))
    return False


def _detect_text_kind(
    name: str, stored_head: bytes, compressions: tuple[str, ...], settings: ParsingSettings
) -> tuple[FileKind, bytes]:
    encoding, head = detect_encoding(stored_head, settings.encoding), stored_head
    if encoding != "utf-8":
        head = next(to_utf8(iter([head]), encoding))
    head = head.removeprefix(codecs.BOM_UTF8)
    if settings.input_format != "text":
        _refuse_by_start(stored_head)
        _refuse_binary(name, stored_head, head)
    kind = settings.input_format or _detect_text_format(name, head, settings)
    if FORMATS[kind].magic and not head.startswith(b"PAR1"):
        found = "a web page" if WEB_PAGE.match(head) else "something else" if head else "empty"
        title = kind.upper() if kind in ("warc", "wet") else kind.title()
        raise BadFile(f"it should be {title} but is {found}")
    # JSON proves itself whole line by line, so a download that unpacked it on the way is fine.
    if (
        name.lower().endswith(COMPRESSION_SUFFIXES)
        and not compressions
        and (kind != "json" or not head)
    ):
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


def _detect_text_format(name: str, head: bytes, settings: ParsingSettings) -> str:
    if settings.has_extractor and is_named_html(name):
        return "html"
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


def _refuse_by_start(head: bytes) -> None:
    for start, what, fix in SURE_STARTS:
        if re.match(start, head):
            raise BadFile(f"it is {what}", fix)


def _refuse_binary(name: str, head: bytes, decoded: bytes) -> None:
    """`decoded` is `head` in UTF-8, as far as its encoding allows."""
    if _is_text(decoded[:BYTES_LOOKED_AT]):
        return
    for start, what, fix in BINARY_STARTS:
        if re.match(start, head):
            raise BadFile(f"it is {what}", fix)
    # Text in another encoding has no control bytes, and keeps the advice to name that encoding.
    if (known := UNREADABLE_SUFFIXES.get(name.lower().rpartition(".")[2])) and re.search(
        rb"[\0-\x08]", head
    ):
        raise BadFile(f"it is {known[0]}", known[1])


def _is_text(data: bytes) -> bool:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(data)
    except UnicodeDecodeError:
        return False
    return b"\0" not in data


@contextmanager
def open_for_format(
    kind: FileKind, content: BinaryIO, is_at_start: bool = True
) -> Iterator[BinaryIO]:
    """From a file's decompressed bytes to the stream of a `Scan`."""
    if kind.needs_seeking:
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(content, copy)
            copy.seek(0)
            yield copy
    elif kind.is_binary:
        yield content
    else:
        yield _as_text(kind, content, is_at_start)


def _as_text(kind: FileKind, stream: BinaryIO, is_at_start: bool) -> BinaryIO:
    if kind.encoding != "utf-8" or kind.cr_newlines:
        chunks: Iterator[bytes] = to_utf8(read_chunks(stream), kind.encoding)
        if kind.cr_newlines:
            chunks = normalize_newlines(chunks)
        stream = chunks_to_stream(chunks)
    if is_at_start and cast(BufferedReader, stream).peek(3).startswith(codecs.BOM_UTF8):
        stream.read(3)
    return stream
