"""Common Crawl's WET files: a document for each page, with its headers as fields."""

from typing import Any, BinaryIO

from warcio.exceptions import ArchiveLoadFailed
from warcio.recordloader import ArcWarcRecordLoader

from textprep.readers.formats import Records, Scan, decode_text
from textprep.readers.problems import BadFile, BadRecord, too_large
from textprep.readers.streams import BUFFER_BYTES

FIELDS = {
    "url": "WARC-Target-URI",
    "date": "WARC-Date",
    "id": "WARC-Record-ID",
    "language": "WARC-Identified-Content-Language",
}
MOST_HEADER_BYTES = 1 << 20
CUT_SHORT = "the WET file is cut short"
USE_WET = "Name the crawl's WET files, or extract the text first."


def records(scan: Scan) -> Records:
    # warcio's own iterator takes a cut file for a whole one, and only prints other damage.
    loader = ArcWarcRecordLoader(verify_http=False, arc2warc=False)
    text_field = "text" if scan.fields[0] in FIELDS else scan.fields[0]
    try:
        while headers := _next_headers(loader, scan.stream):
            kind = headers.get_header("WARC-Type")
            if kind not in ("conversion", "warcinfo"):
                raise _not_wet(kind, headers.get_header("Content-Type"))
            size = _size_of(headers)
            fits = size <= scan.settings.max_record_size
            record: dict[str, Any] | BadRecord
            if fits:
                record = {field: headers.get_header(name) for field, name in FIELDS.items()}
                record[text_field] = scan.stream.read(size)
                _finish_record(scan.stream, unread=0)
                if scan.is_whole:
                    record = decode_text(record, scan, text_field)
            else:
                record = too_large(scan.settings.max_record_size)
            if kind == "conversion" or not fits:
                scan.count += 1
                yield scan.count, record
            if not fits:
                _finish_record(scan.stream, unread=size)
    except BadFile as damage:
        raise BadFile(damage.cause, damage.fix, scan.count + 1) from None


def _next_headers(loader: ArcWarcRecordLoader, stream: BinaryIO) -> Any:
    """None at the end of the file."""
    lines = _HeaderLines(stream)
    while (first := lines.readline()).isspace():
        pass
    if not first:
        return None
    lines.may_end = False
    try:
        return loader.parse_record_stream(lines, first, "warc", no_record_parse=True).rec_headers
    except ArchiveLoadFailed:
        raise BadFile(f"found {first[:20]!r} where a WARC record should start") from None


def _size_of(headers: Any) -> int:
    length = headers.get_header("Content-Length") or ""
    if not (length.isascii() and length.isdigit() and len(length) < 19):
        raise BadFile(f"a record's Content-Length is {length[:20]!r}")
    return int(length)


def _finish_record(stream: BinaryIO, unread: int) -> None:
    while unread and (chunk := stream.read(min(unread, BUFFER_BYTES))):
        unread -= len(chunk)
    end = stream.readline(2)
    if not end:
        raise BadFile(CUT_SHORT)
    if end not in (b"\r\n", b"\n"):
        raise BadFile("a record does not end where its Content-Length says")


def _not_wet(kind: str | None, content_type: str | None) -> BadFile:
    if kind == "metadata" and content_type == "application/json":
        return BadFile("it is a WAT file, which has metadata and no text", USE_WET)
    return BadFile(f"it is a WARC file of raw pages, with a record of type {kind!r}", USE_WET)


class _HeaderLines:
    """For warcio, which would read a line of any length."""

    def __init__(self, stream: BinaryIO) -> None:
        self.stream, self.left, self.may_end = stream, MOST_HEADER_BYTES, True

    def readline(self) -> bytes:
        line = self.stream.readline(self.left)
        self.left -= len(line)
        if not self.left:
            raise BadFile("a record's headers do not end")
        if not line and not self.may_end:
            raise BadFile(CUT_SHORT)
        return line
