"""Web archives. A WARC file has a crawl's responses, and a WET file the text of its pages.

fastwarc parses the headers and decodes the bodies. The records are told apart here, since its own
iterator takes a file that is cut off for a whole one, and one with LF line ends for an empty one.
"""

import io
import re
import zlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

from fastwarc.stream_io import BrotliReader, ChunkedReader, GzipReader, ZstdReader
from fastwarc.warc import HeaderMap

from textprep.readers.formats import Records, Scan, decode_text
from textprep.readers.formats.html import MOST_PAGE_BYTES, PAGE_TOO_LARGE, decode_html
from textprep.readers.problems import NOT_A_PAGE, BadFile, BadRecord, NoDocument, too_large
from textprep.readers.streams import BUFFER_BYTES
from textprep.readers.urls import domain_of

WET_FIELDS = {
    "url": "WARC-Target-URI",
    "date": "WARC-Date",
    "id": "WARC-Record-ID",
    "language": "WARC-Identified-Content-Language",
}
PAGE_FIELDS = ("url", "domain", "date", "crawl")
MOST_HEADER_BYTES = 1 << 20
CUT_SHORT = "the file is cut short"
CRAWL_NAME = re.compile(rb"(?im)^isPartOf:[ \t]*([^\r\n]{1,200})")
BLANK_LINE = re.compile(rb"\r?\n\r?\n")

HTML_TYPES = ("text/html", "application/xhtml+xml")
CHARSET = re.compile(r"""charset\s*=\s*["']?([\w.:-]+)""", re.IGNORECASE)
MARKUP = re.compile(rb"(\xef\xbb\xbf)?\s*<[!?a-zA-Z]")
DECODERS: dict[str, Callable[[BinaryIO], Any]] = {
    "chunked": ChunkedReader,
    "gzip": GzipReader,
    "x-gzip": GzipReader,
    "deflate": lambda body: GzipReader(body, zlib=True),
    "br": BrotliReader,
    "zstd": ZstdReader,
}


class _Record(NamedTuple):
    headers: HeaderMap
    size: int
    block: bytes  # only its start, if it is large

    @property
    def kind(self) -> str | None:
        return self.headers.get("WARC-Type")


def records(scan: Scan) -> Records:
    try:
        for record in _read_texts(scan) if scan.format == "wet" else _read_pages(scan):
            scan.count += 1
            yield scan.count, record
    except BadFile as damage:
        raise BadFile(damage.cause, damage.fix, scan.count + 1) from None


# WET


def _read_texts(scan: Scan) -> Iterator[dict[str, Any] | BadRecord]:
    text_field = "text" if scan.fields[0] in WET_FIELDS else scan.fields[0]
    limit = scan.settings.max_record_size
    for found in _split_records(scan.stream, lambda size: size if size <= limit else 0):
        if found.kind not in ("conversion", "warcinfo"):
            raise BadFile(
                f"it starts as a WET file, but has a record of type {found.kind!r}",
                "Keep WET and WARC records in files of their own.",
            )
        if found.size > limit:
            yield too_large(limit)
        elif found.kind == "conversion":
            record = {field: found.headers.get(name) for field, name in WET_FIELDS.items()}
            with_text = {**record, text_field: found.block}
            yield decode_text(with_text, scan, text_field) if scan.is_whole else with_text


# WARC


def _read_pages(scan: Scan) -> Iterator[dict[str, Any] | BadRecord]:
    """Every record counts, so that a page's number is its place in the file."""
    if not scan.settings.has_extractor:
        raise BadFile(
            "it is a WARC file of raw pages, and nothing extracts their text",
            "Give it to textprep build or curate, with --extract resiliparse.",
        )
    text_field = "text" if scan.fields[0] in PAGE_FIELDS else scan.fields[0]
    crawl: dict[str, str] = {}
    most = MOST_HEADER_BYTES + MOST_PAGE_BYTES + 1
    for found in _split_records(scan.stream, lambda size: min(size, most)):
        # WARC 1.0's grammar has angle brackets around it, and wget writes them.
        url = (found.headers.get("WARC-Target-URI") or "").removeprefix("<").removesuffix(">")
        scan.member = url or None
        if found.kind == "warcinfo":
            name = CRAWL_NAME.search(found.block)
            crawl = {"crawl": name[1].decode(errors="replace").strip()} if name else {}
        if found.kind != "response" or not found.block.startswith(b"HTTP/"):
            yield NoDocument(NOT_A_PAGE, found.kind or "")
        elif isinstance(html := _html_in(found), NoDocument):
            yield html
        else:
            fields = {"url": url, "domain": domain_of(url), "date": found.headers.get("WARC-Date")}
            yield {**fields, **crawl, text_field: html}


def _html_in(response: _Record) -> str | NoDocument:
    head, body, *_ = *BLANK_LINE.split(response.block, maxsplit=1), b""
    if len(head) > MOST_HEADER_BYTES:
        return NoDocument("bad_page.bad_body", "its headers do not end")
    http = _parse_headers(head)
    if not 200 <= (http.status_code or 0) < 300:
        return NoDocument("bad_page.http_status", str(http.status_code))

    # Common Crawl notes what a body really is. Servers are often wrong about that.
    declared = http.get("Content-Type") or ""
    kind = response.headers.get("WARC-Identified-Payload-Type") or declared
    kind = re.split("[;,]", kind)[0].strip().lower()
    if kind and kind not in HTML_TYPES:
        return NoDocument("bad_page.not_html", kind[:100])

    # The server applied them in this order.
    codings = ",".join(http.get(f"{name}-Encoding") or "" for name in ("Content", "Transfer"))
    for coding in reversed(re.findall(r"[\w-]+", codings.lower())):
        if coding in DECODERS and len(body) <= MOST_PAGE_BYTES:
            try:
                body = _decode_body(body, coding)
            except (OSError, zlib.error):
                # Many crawlers store a body decoded, and leave its headers as they were.
                if not (MARKUP.match(body) or (coding == "chunked" and body[:2] == b"\x1f\x8b")):
                    return NoDocument("bad_page.bad_body", coding)
    if len(body) > MOST_PAGE_BYTES:
        return PAGE_TOO_LARGE
    if not kind and not MARKUP.match(body):
        return NoDocument("bad_page.not_html", "it has no Content-Type")
    charset = CHARSET.search(declared)
    return decode_html(body, charset[1] if charset else None)


def _decode_body(body: bytes, coding: str) -> bytes:
    """It stops just past the limit, however much the body would give."""
    if coding == "deflate" and int.from_bytes(body[:2]) % 31:  # some servers omit zlib's header
        return zlib.decompressobj(-zlib.MAX_WBITS).decompress(body, MOST_PAGE_BYTES + 1)
    return bytes(DECODERS[coding](io.BytesIO(body)).read(MOST_PAGE_BYTES + 1))


# The records of both


def _split_records(stream: BinaryIO, wanted_bytes: Callable[[int], int]) -> Iterator[_Record]:
    """`wanted_bytes` says how much to hold of a block of a given size."""
    while headers := _read_headers(stream):
        length = headers.get("Content-Length") or ""
        if not (length.isascii() and length.isdigit() and len(length) < 19):
            raise BadFile(f"a record's Content-Length is {length[:20]!r}")
        size = int(length)
        record = _Record(headers, size, stream.read(wanted := wanted_bytes(size)))
        if wanted == size:
            _finish_record(stream, unread=0)
        yield record  # a huge one may be refused before it has been skipped
        if wanted < size:
            _finish_record(stream, unread=size - wanted)


def _read_headers(stream: BinaryIO) -> HeaderMap | None:
    """None at the end of the file."""
    lines, room = list[bytes](), MOST_HEADER_BYTES
    while line := stream.readline(room):
        if not (room := room - len(line)):
            raise BadFile("a record's headers do not end")
        if line.isspace():
            if lines and line.endswith(b"\n"):
                return _parse_headers(b"".join(lines))
        elif lines or b"WARC/".startswith(line[:5]):
            lines.append(line)
        else:
            raise BadFile(f"found {line[:20]!r} where a WARC record should start")
    if lines:
        raise BadFile(CUT_SHORT)
    return None


def _parse_headers(lines: bytes) -> HeaderMap:
    headers = HeaderMap()
    try:
        headers.parse(io.BytesIO(b"\r\n".join([*lines.splitlines(), b"", b""])))
    except OSError as error:
        raise BadFile(f"a record's headers cannot be read ({error})") from None
    return headers


def _finish_record(stream: BinaryIO, unread: int) -> None:
    while unread and (chunk := stream.read(min(unread, BUFFER_BYTES))):
        unread -= len(chunk)
    end = stream.readline(2)
    if end in (b"", b"\r"):
        raise BadFile(CUT_SHORT)
    if end not in (b"\r\n", b"\n"):
        raise BadFile("a record does not end where its Content-Length says")
