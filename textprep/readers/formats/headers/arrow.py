"""Arrow's message headers, which say what a buffer unpacks to.

pyarrow does not show them, and we must know the size before it unpacks an oversized record.
"""

import io
import struct
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from textprep.readers.formats.columns import Packed

# Field numbers and codes, from Arrow's Message.fbs and File.fbs.
HEADER_TYPE, HEADER, BODY_SIZE = 1, 2, 3
DICTIONARY_BATCH, RECORD_BATCH, DICTIONARY_DATA = 2, 3, 1
ROWS, ARRAYS, BUFFERS, COMPRESSION = 0, 1, 2, 3
FOOTER_BLOCKS = (2, 3)
CODECS = ("lz4", "zstd")
CONTINUATION = b"\xff\xff\xff\xff"
MOST_HEADER_BYTES, MOST_OFFSET_BYTES = 64 << 20, 256 << 20
PADDING = 64  # the most that writers add to a buffer
WIDTHS = (1, 2, 4, 8, 16)


class _Table(NamedTuple):
    """A FlatBuffers table."""

    data: bytes
    start: int

    @classmethod
    def root(cls, data: bytes) -> "_Table":
        return cls(data, 0).follow(0)

    def read(self, code: str, position: int) -> int:
        value: int = struct.unpack_from("<" + code, self.data, position)[0]
        return value

    def follow(self, position: int) -> "_Table":
        return _Table(self.data, position + self.read("I", position))

    def place_of(self, field: int) -> int | None:
        slots = self.start - self.read("i", self.start)
        offset = (
            self.read("H", slots + 4 + 2 * field) if 4 + 2 * field < self.read("H", slots) else 0
        )
        return self.start + offset if offset else None

    def number(self, field: int, code: str) -> int:
        return 0 if (place := self.place_of(field)) is None else self.read(code, place)

    def child(self, field: int) -> "_Table | None":
        return None if (place := self.place_of(field)) is None else self.follow(place)

    def structs(self, field: int, codes: str) -> Iterator[tuple[int, ...]]:
        if vector := self.child(field):
            size = self.read("I", vector.start) * struct.calcsize("<" + codes)
            yield from struct.iter_unpack("<" + codes, self.data[vector.start + 4 :][:size])


class _Buffer(NamedTuple):
    start: int
    stored: int
    size: int
    codec: str | None


def batches_of(file: BinaryIO, is_stream: bool) -> Iterator[Packed]:
    """They end at any damage, which Arrow reports."""
    with suppress(struct.error, ValueError, IndexError, OverflowError):
        for message, body in _streamed(file) if is_stream else _listed(file):
            kind, batch = message.number(HEADER_TYPE, "B"), message.child(HEADER)
            if batch and kind == DICTIONARY_BATCH:
                batch = batch.child(DICTIONARY_DATA)
            if batch and kind in (DICTIONARY_BATCH, RECORD_BATCH):
                buffers, rows = list(_buffers(file, batch, body)), batch.number(ROWS, "q")
                counts = {count for count, _ in batch.structs(ARRAYS, "QQ")}
                total = sum(buffer.size for buffer in buffers)
                yield Packed(total, rows, partial(_largest_value, file, buffers, counts, rows))


def _message_at(file: BinaryIO, position: int) -> tuple[_Table | None, int]:
    """None at a stream's end; and where the body starts."""
    file.seek(position)
    if (word := file.read(4)) == CONTINUATION:
        word = file.read(4)
    (size,) = struct.unpack("<I", word)
    data = file.read(min(size, MOST_HEADER_BYTES))
    return _Table.root(data) if size else None, file.tell()


def _streamed(file: BinaryIO) -> Iterator[tuple[_Table, int]]:
    position, size = 0, file.seek(0, io.SEEK_END)
    while position < size:
        message, position = _message_at(file, position)
        if message:
            yield message, position
            position += message.number(BODY_SIZE, "Q")


def _listed(file: BinaryIO) -> Iterator[tuple[_Table, int]]:
    end = file.seek(0, io.SEEK_END) - len(b"sizeARROW1")
    file.seek(max(end, 0))
    size = min(struct.unpack("<I", file.read(4))[0], end)
    file.seek(end - size)
    footer = _Table.root(file.read(min(size, MOST_HEADER_BYTES)))
    for field in FOOTER_BLOCKS:
        for position, header_size, _ in footer.structs(field, "QI4xQ"):
            if position < end and (message := _message_at(file, position)[0]):
                yield message, position + header_size


def _buffers(file: BinaryIO, batch: _Table, body: int) -> Iterator[_Buffer]:
    compression, end = batch.child(COMPRESSION), file.seek(0, io.SEEK_END)
    for offset, stored in batch.structs(BUFFERS, "QQ"):
        if body + offset + stored > end or (compression and 0 < stored < 8):
            raise ValueError
        if not (compression and stored):
            yield _Buffer(body + offset, stored, stored, None)
            continue
        file.seek(body + offset)
        (size,) = struct.unpack("<q", file.read(8))  # -1 for one that was left as it is
        codec = CODECS[compression.number(0, "B")] if size >= 0 else None
        yield _Buffer(body + offset + 8, stored - 8, size if codec else stored - 8, codec)


def _largest_value(file: BinaryIO, buffers: list[_Buffer], counts: set[int], rows: int) -> int:
    """Strings' bytes follow their offsets. Any other buffer, but of numbers, is one value."""
    largest = 0
    for before, buffer in zip([None, *buffers], buffers, strict=False):
        if buffer.size <= largest:
            continue
        own = before and _longest_string(file, before, buffer.size)
        if not own and any(0 <= buffer.size - n * w <= PADDING for n in counts for w in WIDTHS):
            own = buffer.size // max(rows, 1) + 1
        largest = max(largest, own or buffer.size)
    return largest


def _longest_string(file: BinaryIO, offsets: _Buffer, size: int) -> int | None:
    """None unless these are the offsets of `size` bytes."""
    if not 0 < offsets.size <= MOST_OFFSET_BYTES:
        return None
    file.seek(offsets.start)
    data = file.read(offsets.stored)
    data = pa.decompress(data, offsets.size, offsets.codec) if offsets.codec else data
    for width in (8, 4):
        ends = np.frombuffer(data, f"<i{width}", len(data) // width)
        if len(ends) > 1 and 0 <= size - int(ends.max()) <= PADDING:
            return int(np.diff(ends).max())
    return None
