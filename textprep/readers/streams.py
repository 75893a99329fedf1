"""Byte streams: a range of a file, any encoding as UTF-8, and bounded lines."""

import codecs
import io
from collections.abc import Iterator
from itertools import chain
from typing import Any, BinaryIO

BUFFER_BYTES = 1 << 20
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16's, which it starts with
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}

# What cannot be decoded becomes the byte FF, so that it fails later, with its record's number.
codecs.register_error("textprep-mark", lambda error: ("\udcff", getattr(error, "end", 0)))


def encoding_of(head: bytes, default: str) -> str:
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


def stream_of(chunks: Iterator[bytes]) -> BinaryIO:
    return io.BufferedReader(_Chunks(chunks), BUFFER_BYTES)


def chunks_of(file: BinaryIO) -> Iterator[bytes]:
    while chunk := file.read(BUFFER_BYTES):
        yield chunk


def peeked(file: BinaryIO, size: int) -> tuple[bytes, BinaryIO]:
    """A stream's first bytes, and a stream that still starts with them."""
    head = file.read(size)
    if len(head) < size:
        return head, io.BufferedReader(io.BytesIO(head))
    return head, stream_of(chain([head], chunks_of(file)))


def as_utf8(chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)("textprep-mark")
    for chunk in chunks:
        yield decoder.decode(chunk).encode(errors="surrogateescape")
    yield decoder.decode(b"", final=True).encode(errors="surrogateescape")


def with_lf_newlines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    after_cr = False
    for chunk in filter(None, chunks):
        rest = chunk.removeprefix(b"\n") if after_cr else chunk
        after_cr = chunk.endswith(b"\r")
        yield rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def bounded(file: BinaryIO, start: int, end: int) -> BinaryIO:
    file.seek(start)
    return io.BufferedReader(_Range(file, end - start), BUFFER_BYTES)


def next_line_start(file: BinaryIO, position: int, size: int) -> int:
    """The first position from `position` on at which a line starts."""
    if position == 0 or position >= size:
        return min(position, size)
    file.seek(position - 1)
    while (piece := file.readline(BUFFER_BYTES)) and not piece.endswith(b"\n"):
        pass
    return file.tell()


def lines_of(stream: BinaryIO, limit: int, only_one: bool = False) -> Iterator[bytes | None]:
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
        if only_one:
            return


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


class _Range(io.RawIOBase):
    def __init__(self, file: Any, size: int) -> None:
        self.file, self.left = file, size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self.file.readinto(memoryview(buffer)[: self.left])
        self.left -= size
        return size
