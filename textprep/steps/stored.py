"""Records in the cache: those that `curate` will write, and the documents between two passes.

A record is packed as MessagePack, extended so that every value comes back exactly. A time in
nanoseconds comes back as an Arrow scalar, since Python's own types would round it.
"""

from collections.abc import Callable, Container, Iterator, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any
from uuid import UUID

import msgpack
import numpy as np
import pyarrow as pa
from msgspec import Struct

from textprep.arrays import Array
from textprep.chat.conversations import with_conversation
from textprep.chat.preferences import with_preference
from textprep.config.base import SURROGATE
from textprep.config.inputs import ParsingSettings, ReadingSettings
from textprep.engine.cache import RECORDS, Block, Cache, StoredTable, read_bytes, read_table
from textprep.engine.gathering import Gathered
from textprep.readers.documents import ABSENT, Batch, Rewritten, look_up, with_field, with_fields
from textprep.readers.unit_reader import Found, FoundOrRun, Provenance, UnitReader
from textprep.readers.units import Unit
from textprep.selection.measures import AnyMeasure
from textprep.steps.lines import remove_lines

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
PLAIN_TYPES: list[tuple[Any, Any]] = [
    (Mapping, dict),
    (list | tuple, list),
    (str, str),
    (float, float),
]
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
    # The user's own functions return such values.
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    for kind, plain in PLAIN_TYPES:
        if isinstance(value, kind):
            return plain(value)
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


def unpack_rows(records: Gathered, rows: range) -> list[dict[str, Any]]:
    unpacker = msgpack.Unpacker(ext_hook=_value_of, strict_map_key=False, max_buffer_size=0)
    unpacker.feed(
        records.columns[RECORDS][records.offsets[rows.start] : records.offsets[rows.stop]].data
    )
    return list(unpacker)


def _value_of(number: int, data: bytes) -> Any:
    kind = STORED[number]
    if isinstance(kind, pa.DataType):
        return pa.scalar(int(data), kind)
    return FROM_TEXT[kind](data.decode())


def current_records(
    batch: Batch, parsing: ParsingSettings, are_final: bool = False
) -> list[dict[str, Any]]:
    """The batch's records, with their texts as they are now, and the fields of its steps."""
    assert batch.records is not None
    records, field = batch.records, parsing.main_field
    if batch.conversations and batch.is_edited and parsing.preferences:
        pairs = zip(records, batch.conversations, strict=True)
        records = [with_preference(*pair, are_final and parsing.plain_strings) for pair in pairs]
    elif batch.conversations and batch.is_edited:
        pairs = zip(records, batch.conversations, strict=True)
        edited = [with_conversation(record, field, chat) for record, chat in pairs]
        records = [Rewritten(record, field, look_up(record, field)) for record in edited]
    elif not parsing.reads_messages and (batch.is_edited or any(batch.texts)):
        texts = map(bytes.decode, batch.texts)
        records = [
            with_field(record, field, text) for record, text in zip(records, texts, strict=True)
        ]
    if not batch.fields:
        return records
    rows = zip(records, *batch.fields.values(), strict=True)
    return [with_fields(record, dict(zip(batch.fields, row, strict=True))) for record, *row in rows]


def pack_exactly(value: object) -> bytes:
    """For a later step, which must find even a lone surrogate as it was."""
    packed = msgpack.packb(
        value, default=_packable, strict_types=True, unicode_errors="surrogatepass"
    )
    return bytes(packed)


def unpack_exactly(stream: Any) -> Iterator[Any]:
    def value_of(number: int, data: bytes) -> Any:
        value = _value_of(number, data)
        # As a reader gives it. Python has no type for a time of day in nanoseconds.
        is_converted = isinstance(value, pa.Scalar) and not pa.types.is_time(value.type)
        return value.as_py() if is_converted else value

    options = {"strict_map_key": False, "unicode_errors": "surrogatepass", "max_buffer_size": 0}
    yield from msgpack.Unpacker(stream, ext_hook=value_of, read_size=1 << 20, **options)


class DocumentPacker:
    """Packs the documents of one batch, for `StoredReader`. Each schema is packed only once."""

    def __init__(self, main_field: str) -> None:
        self.main_field, self.schema = main_field, None

    def pack(self, place: tuple[int, ...], source: Provenance, record: dict[str, Any]) -> bytes:
        """`place` is a row of a batch's table. Raises as `Packer` does."""
        had = None  # a conversation's form depends on the fields that it had when it was read
        if isinstance(record, Rewritten):
            names = [*record.as_read, self.main_field]
            had = [name for name in names if look_up(record.as_read, name) is not ABSENT]
        schema: bool | bytes = source.schema is not None
        if schema and source.schema is not self.schema:
            schema = source.schema.serialize().to_pybytes()
        packed = pack_exactly([*place, *source._replace(schema=schema), had, record])
        self.schema = source.schema
        return packed


class StoredBlock(Struct, array_like=True):
    """Its column has compressed documents. Its table has a row for each, as every block's has."""

    block: Block
    dropped: list[StoredTable] = []  # the drop lists' documents
    line_edits: StoredTable | None = None  # see `LineEdits`
    late_fields: dict[str, tuple[AnyMeasure, list[StoredTable]]] = {}  # see `Step.is_late`

    @property
    def identity(self) -> object:
        late = [
            (name, [table.checksum for table in tables])
            for name, (_, tables) in self.late_fields.items()
        ]
        dropped = [table.checksum for table in self.dropped]
        return self.block.identity, dropped, self.line_edits and self.line_edits.checksum, late


def stored_records(cache: Cache, block: Block) -> Iterator[dict[str, Any]]:
    return (row[-1] for row in _unpack_block(cache, block))


def _unpack_block(cache: Cache, block: Block) -> Iterator[list[Any]]:
    data = pa.py_buffer(read_bytes(cache, block.columns[RECORDS]))
    return unpack_exactly(pa.input_stream(data, "zstd"))


class StoredReader(UnitReader):
    """Reads the documents that a unit's last pass has kept, in place of its files."""

    def __init__(
        self,
        unit: Unit,
        settings: ReadingSettings,
        cache: Cache,
        blocks: list[StoredBlock],
        key: str,
    ) -> None:
        super().__init__(unit, settings)
        self.cache, self.blocks, self._key = cache, blocks, key

    @cached_property
    def key(self) -> str:
        return self._key

    @property
    def has_archives(self) -> bool:
        return True  # it may have, and to know would mean to open the files

    def records(self, fields: tuple[str, ...], is_whole: bool = False) -> Iterator[Found]:
        for stored in self.blocks:
            lists = (read_table(self.cache, table)["document"] for table in stored.dropped)
            dropped = {number for numbers in lists for number in numbers.to_pylist()}
            lost_lines: dict[int, Array] = {}
            if stored.line_edits:
                edits = read_table(self.cache, stored.line_edits)
                lines = edits["lines"].combine_chunks()
                of_each = np.split(lines.values.to_numpy(), lines.offsets.to_numpy()[1:-1])
                lost_lines = dict(zip(edits["document"].to_pylist(), of_each, strict=True))
            yield from self._read_block(stored, dropped, lost_lines)

    def _read_late_fields(self, stored: StoredBlock) -> dict[str, list[Any]]:
        if not stored.late_fields:
            return {}
        ordinals = read_table(self.cache, stored.block.table)["ordinal"].to_numpy()
        return {
            name: measure.read(self.cache, tables, ordinals).to_pylist()
            for name, (measure, tables) in stored.late_fields.items()
        }

    def _read_block(
        self, stored: StoredBlock, dropped: Container[int], lost_lines: Mapping[int, Array]
    ) -> Iterator[Found]:
        schema, field, late = None, self.settings.main_field, self._read_late_fields(stored)
        for number, row in enumerate(_unpack_block(self.cache, stored.block)):
            file, record_number, ordinal, member, declared, format, partition, had, record = row
            if isinstance(declared, bytes):
                schema = _read_schema(declared)
            if number in dropped:
                continue
            if number in lost_lines:
                text = remove_lines(look_up(record, field), set(lost_lines[number].tolist()))
                record = with_field(record, field, text)
            for name, values in late.items():
                record[name] = values[number]
            if had is not None:
                record = Rewritten(record, field, look_up(record, field))
                record.as_read = dict.fromkeys(had)
            self.ordinal = ordinal
            self.revisited = Provenance(member, schema if declared else None, format, partition)
            yield file, record_number, record

    def runs(self, fields: tuple[str, ...]) -> Iterator[FoundOrRun]:
        return self.records(fields)

    def tally_files(self) -> None:
        pass

    def check_unchanged(self) -> None:
        pass


def _read_schema(data: bytes) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(data))
