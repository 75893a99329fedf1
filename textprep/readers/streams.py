"""Byte streams: a range of a file, decompressed, in UTF-8, and in lines of bounded length.

Compression is known by content, and read through every member or frame. A cut one is an error.
"""

import bz2
import codecs
import io
import lzma
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, BinaryIO

from zlib_ng import gzip_ng, zlib_ng

from textprep.readers.problems import BadFile

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

BUFFER_BYTES = 1 << 20

COMPRESSION_SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz")
MAGIC = {
    "gzip": re.compile(rb"\x1f\x8b"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),  # or a skippable frame
    "bzip2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),
    "xz": re.compile(rb"\xfd7zXZ\x00"),
}
LONGEST_WINDOW: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}
DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "zstd": lambda: zstd.ZstdDecompressor(options=LONGEST_WINDOW),
    "bzip2": bz2.BZ2Decompressor,
    "xz": lzma.LZMADecompressor,
}
CORRUPTION: tuple[Any, ...] = (OSError, zlib_ng.error, lzma.LZMAError, zstd.ZstdError)
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16's, which it starts with
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}

# What cannot be decoded becomes the byte FF, so that it fails later, with its record's number.
codecs.register_error("textprep-mark", lambda error: ("\udcff", getattr(error, "end", 0)))


def open_range(file: BinaryIO, start: int, end: int) -> BinaryIO:
    file.seek(start)
    return io.BufferedReader(_Range(file, end - start), BUFFER_BYTES)


class _Range(io.RawIOBase):
    def __init__(self, file: Any, size: int) -> None:
        self.file, self.left = file, size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self.file.readinto(memoryview(buffer)[: self.left])
        self.left -= size
        return size


def read_chunks(file: BinaryIO) -> Iterator[bytes]:
    while chunk := file.read(BUFFER_BYTES):
        yield chunk


def chunks_to_stream(chunks: Iterator[bytes]) -> BinaryIO:
    return io.BufferedReader(_Chunks(chunks), BUFFER_BYTES)


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self.chunks, self.rest = filter(None, chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self.rest = self.rest or memoryview(next(self.chunks, b""))
        size = min(len(buffer), len(self.rest))
        buffer[:size], self.rest = self.rest[:size], self.rest[size:]
        return size


def peek(file: BinaryIO, size: int) -> tuple[bytes, BinaryIO]:
    """A stream's first bytes, and a stream that still starts with them."""
    head = file.read(size)
    if len(head) < size:
        return head, io.BufferedReader(io.BytesIO(head))
    return head, chunks_to_stream(chain([head], read_chunks(file)))


def detect_compression(head: bytes) -> str | None:
    return next((name for name, magic in MAGIC.items() if magic.match(head)), None)


def decompress(file: BinaryIO, compressions: Iterable[str]) -> BinaryIO:
    """The outermost compression comes first."""
    for compression in compressions:
        file = chunks_to_stream(_decompress_chunks(file, compression))
    return file


def _decompress_chunks(file: BinaryIO, compression: str) -> Iterator[bytes]:
    try:
        if compression == "gzip":  # zlib-ng is twice as fast as the standard library
            yield from read_chunks(gzip_ng.GzipFile(fileobj=file, mode="rb"))
        else:
            yield from _read_frames(file, DECOMPRESSORS[compression])
    except EOFError:
        raise BadFile(f"the {compression} archive is cut short") from None
    except CORRUPTION as error:
        if getattr(error, "errno", None):  # the disk's fault, not the file's
            raise
        raise BadFile(f"the {compression} archive is corrupt ({error})") from None


def _read_frames(file: BinaryIO, new_decompressor: Callable[[], Any]) -> Iterator[bytes]:
    """The standard library's bzip2 and xz files stop in silence at a damaged second frame."""
    frame = new_decompressor()
    while True:
        data = b""
        if frame.eof:
            data = frame.unused_data.lstrip(b"\0")  # padding may follow a frame
            while not data:
                if not (data := file.read(BUFFER_BYTES)):
                    return
                data = data.lstrip(b"\0")
            frame = new_decompressor()
        elif frame.needs_input and not (data := file.read(BUFFER_BYTES >> 2)):
            raise EOFError
        yield frame.decompress(data, BUFFER_BYTES)


def detect_encoding(head: bytes, default: str) -> str:
    for mark, encoding in BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    if default in ("utf-8", "utf-8-sig", "utf-16") and len(head) >= 4:
        zeros = head[0::2].count(0), head[1::2].count(0)
        if max(zeros) > len(head) / 4 and min(zeros) < max(zeros) / 20:  # mostly ASCII in UTF-16
            return "utf-16-be" if zeros[0] > zeros[1] else "utf-16-le"
    return {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}.get(
        default, default
    )


def to_utf8(chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)("textprep-mark")
    for chunk in chunks:
        yield decoder.decode(chunk).encode(errors="surrogateescape")
    yield decoder.decode(b"", final=True).encode(errors="surrogateescape")


def normalize_newlines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    after_cr = False
    for chunk in filter(None, chunks):
        rest = chunk.removeprefix(b"\n") if after_cr else chunk
        after_cr = chunk.endswith(b"\r")
        yield rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def find_line_start(file: BinaryIO, position: int, size: int) -> int:
    """The first position from `position` on at which a line starts."""
    if position == 0 or position >= size:
        return min(position, size)
    file.seek(position - 1)
    while (piece := file.readline(BUFFER_BYTES)) and not piece.endswith(b"\n"):
        pass
    return file.tell()


def read_lines(
    stream: BinaryIO, limit: int, stop_after_first: bool = False
) -> Iterator[bytes | None]:
    """Lines with their ends; None for a line above `limit`, which is never held whole."""
    while line := stream.readline(limit + 1):
        if len(line) <= limit:
            yield line
        else:
            ended = line.endswith(b"\n")
            del line
            yield None
            while not ended and (piece := stream.readline(BUFFER_BYTES)):
                ended = piece.endswith(b"\n")
        if stop_after_first:
            return
