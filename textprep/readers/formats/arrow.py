"""Arrow IPC, as a file (Feather) or as a stream (what `datasets` saves)."""

import io
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO, NamedTuple

import pyarrow as pa

from textprep.readers.formats import Records, Scan
from textprep.readers.formats.columnar import PackedSize, batches_to_records, reporting_damage
from textprep.readers.problems import BadFile

END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"

# Field numbers and codes, from Arrow's Message.fbs and File.fbs.
HEADER_TYPE, HEADER, BODY_SIZE = 1, 2, 3
DICTIONARY_BATCH, RECORD_BATCH, DICTIONARY_DATA = 2, 3, 1
ROWS, BUFFERS, COMPRESSION = 0, 2, 3
FOOTER_BLOCKS = (2, 3)
CONTINUATION = b"\xff\xff\xff\xff"
MOST_HEADER_BYTES = 64 << 20


def records(scan: Scan) -> Records:
    with reporting_damage("Arrow"):
        is_stream = not scan.head.startswith(b"ARROW1")
        for batch in _read_batch_sizes(scan.stream, is_stream):
            batch.check(scan.settings.max_record_size)
        if not is_stream:
            reader = pa.ipc.open_file(scan.stream)
            batches = map(reader.get_batch, range(reader.num_record_batches))
            yield from batches_to_records(batches, reader.schema, scan)
            return
        size = scan.stream.seek(0, io.SEEK_END)
        scan.stream.seek(max(size - len(END_OF_STREAM), 0))
        if scan.stream.read() != END_OF_STREAM:  # Arrow takes a cut between batches for the end
            raise BadFile("the Arrow stream is cut short")
        scan.stream.seek(0)
        while scan.stream.tell() < size:  # streams may be joined end to end
            reader = pa.ipc.open_stream(scan.stream)
            first = scan.count
            for number, record in batches_to_records(reader, reader.schema, scan):
                scan.count = first + number
                yield scan.count, record


class _Table(NamedTuple):
    """A FlatBuffers table, which is what a message's header is made of."""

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
        slot = 4 + 2 * field
        offset = self.read("H", slots + slot) if slot < self.read("H", slots) else 0
        return self.start + offset if offset else None

    def number(self, field: int, code: str) -> int:
        return 0 if (place := self.place_of(field)) is None else self.read(code, place)

    def child(self, field: int) -> "_Table | None":
        return None if (place := self.place_of(field)) is None else self.follow(place)

    def structs(self, field: int, codes: str) -> Iterator[tuple[int, ...]]:
        if vector := self.child(field):
            size = self.read("I", vector.start) * struct.calcsize("<" + codes)
            yield from struct.iter_unpack("<" + codes, self.data[vector.start + 4 :][:size])


def _read_batch_sizes(file: BinaryIO, is_stream: bool) -> Iterator[PackedSize]:
    """From the messages' headers. They end at any damage, which Arrow reports."""
    with suppress(struct.error, ValueError, IndexError, OverflowError):
        for message, body in _stream_messages(file) if is_stream else _file_messages(file):
            kind, batch = message.number(HEADER_TYPE, "B"), message.child(HEADER)
            if batch and kind == DICTIONARY_BATCH:
                batch = batch.child(DICTIONARY_DATA)
            if batch and kind in (DICTIONARY_BATCH, RECORD_BATCH):
                yield _measure_batch(file, batch, body)


def _measure_batch(file: BinaryIO, batch: _Table, body: int) -> PackedSize:
    is_compressed, file_size = batch.child(COMPRESSION), file.seek(0, io.SEEK_END)
    stored = unpacked = 0
    for offset, size in batch.structs(BUFFERS, "QQ"):
        if body + offset + size > file_size or (is_compressed and 0 < size < 8):
            raise ValueError
        stored += size
        if is_compressed and size:  # it starts with its unpacked size, or -1 if left as it is
            file.seek(body + offset)
            size = max(size, *struct.unpack("<q", file.read(8)))
        unpacked += size
    return PackedSize(min(stored, file_size), unpacked, batch.number(ROWS, "q"))


def _read_message(file: BinaryIO, position: int) -> tuple[_Table | None, int]:
    """None at a stream's end; and where the body starts."""
    file.seek(position)
    if (word := file.read(4)) == CONTINUATION:
        word = file.read(4)
    (size,) = struct.unpack("<I", word)
    data = file.read(min(size, MOST_HEADER_BYTES))
    return _Table.root(data) if size else None, file.tell()


def _stream_messages(file: BinaryIO) -> Iterator[tuple[_Table, int]]:
    position, size = 0, file.seek(0, io.SEEK_END)
    while position < size:
        message, position = _read_message(file, position)
        if message:
            yield message, position
            position += message.number(BODY_SIZE, "Q")


def _file_messages(file: BinaryIO) -> Iterator[tuple[_Table, int]]:
    end = file.seek(0, io.SEEK_END) - len(b"sizeARROW1")
    file.seek(max(end, 0))
    size = min(struct.unpack("<I", file.read(4))[0], end)
    file.seek(end - size)
    footer = _Table.root(file.read(min(size, MOST_HEADER_BYTES)))
    for field in FOOTER_BLOCKS:
        for position, header_size, _ in footer.structs(field, "QI4xQ"):
            if position < end and (message := _read_message(file, position)[0]):
                yield message, position + header_size
