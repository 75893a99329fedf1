"""A record as bytes in the cache: MessagePack, extended so that every value comes back exactly.

A time in nanoseconds comes back as an Arrow scalar, since Python's own types would round it.
"""

from collections.abc import Callable, Iterator
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgpack
import pyarrow as pa

from textprep.config.base import SURROGATE
from textprep.engine.cache.blocks import IDS
from textprep.engine.cache.gathering import Gathered

SLICE_BYTES, SLICE_ROWS = 8 << 20, 1 << 17

# Each is stored as its number here, and a short text.
FROM_TEXT: dict[type, Callable[[str], object]] = {
    int: int,  # only one beyond 64 bits
    Decimal: Decimal,
    UUID: UUID,
    datetime: datetime.fromisoformat,
    date: date.fromisoformat,
    time: time.fromisoformat,
    timedelta: lambda text: timedelta(microseconds=int(text)),
}
NANOSECONDS = [pa.timestamp("ns"), pa.timestamp("ns", "UTC"), pa.time64("ns"), pa.duration("ns")]
STORED = [*FROM_TEXT, *NANOSECONDS]


class Packer:
    def __init__(self) -> None:
        self.surrogates = 0  # how many lone ones were replaced, as they are in a text
        self._pack = msgpack.Packer(default=_packable, strict_types=True).pack

    def pack(self, record: dict[str, Any]) -> bytes:
        """Raises `TypeError` or `ValueError` for a record that no file could hold."""
        try:
            return bytes(self._pack(record))
        except UnicodeEncodeError:
            return bytes(self._pack(self._without_surrogates(record)))

    def _without_surrogates(self, value: Any) -> Any:
        if isinstance(value, str):
            value, count = SURROGATE.subn("\ufffd", value)
            self.surrogates += count
        elif isinstance(value, list | tuple):
            return list(map(self._without_surrogates, value))
        elif isinstance(value, dict):
            mended = dict(map(self._without_surrogates, value.items()))
            if len(mended) < len(value):
                raise ValueError("two of its names differ only in lone surrogates")
            return mended
        return value


def _packable(value: Any) -> Any:
    if type(value) in FROM_TEXT:
        is_span = isinstance(value, timedelta)
        return _extension(type(value), value // timedelta(microseconds=1) if is_span else value)
    if isinstance(value, pa.Scalar) and value.type in NANOSECONDS:
        return _extension(value.type, value.value)
    if hasattr(value, "nanosecond"):  # pandas' Timestamp, which pyarrow gives for that unit
        return _extension(pa.timestamp("ns", value.tzinfo and "UTC"), value.as_unit("ns").value)
    if isinstance(value, timedelta) and hasattr(value, "value"):  # and its Timedelta
        return _extension(pa.duration("ns"), value.value)
    raise TypeError(f"it holds a value of the type {type(value).__name__}")


def _extension(kind: object, value: object) -> msgpack.ExtType:
    return msgpack.ExtType(STORED.index(kind), str(value).encode())


def slices_of(
    records: Gathered, most_bytes: int = SLICE_BYTES, most_rows: int = SLICE_ROWS
) -> Iterator[range]:
    """Runs of rows that are small enough to unpack at once. A larger record is a run by itself."""
    start, offsets = 0, records.offsets
    while start < len(records.table):
        fitting = int(offsets.searchsorted(offsets[start] + most_bytes, "right")) - 1
        end = min(max(fitting, start + 1), start + most_rows)
        yield range(start, end)
        start = end


def unpacked_rows(records: Gathered, rows: range) -> list[dict[str, Any]]:
    unpacker = msgpack.Unpacker(ext_hook=_value_of, strict_map_key=False, max_buffer_size=0)
    unpacker.feed(
        records.columns[IDS][records.offsets[rows.start] : records.offsets[rows.stop]].data
    )
    return list(unpacker)


def _value_of(number: int, data: bytes) -> Any:
    kind = STORED[number]
    if isinstance(kind, pa.DataType):
        return pa.scalar(int(data), kind)
    return FROM_TEXT[kind](data.decode())
