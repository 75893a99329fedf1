"""Records to documents, in batches of bounded size."""

from array import array
from collections.abc import Iterator
from itertools import compress
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
import pyarrow as pa

from textprep.arrays import Array, arrow_column
from textprep.config.base import SURROGATE, flag
from textprep.config.sections import Parsing
from textprep.readers.chat_fields import name_a_conversation
from textprep.readers.detection import TAR
from textprep.readers.formats.runs import Run
from textprep.readers.problems import BadRecord, too_large, undecodable
from textprep.readers.unit_reader import Found, FoundOrRun, UnitReader

# Each batch costs half a millisecond, and one twice as large costs more in page faults.
BATCH_BYTES = 8 << 20
BYTES_PER_DOCUMENT = 64
BYTES_PER_RECORD = 256
BATCH_FIELD_BYTES = 32 << 20
# The text fields that a batch may carry: each column's name, and the setting that names its field.
FIELDS = {"id": "id_field"}
ABSENT = object()
BULK_FILE = (
    "In an Elasticsearch bulk file, such as Wikipedia's CirrusSearch dump, every other line is "
    "like this one: allow for that with --max-rejected 1."
)
KINDS = {dict: "an object", list: "a list", int: "a number", float: "a number", bool: "a boolean"}


class Batch(NamedTuple):
    """Documents as columns, with a row for each.

    The texts stand apart as plain bytes, which is how every cleaner and encoder takes them. The
    table has the fields that were asked for (see `FIELDS`), and says where each document came from:

    - `file`: its file's number in the unit
    - `record`: its line or row, counted from where the unit starts in that file
    - `ordinal`: how many records of the unit come before it
    """

    texts: list[bytes]  # valid UTF-8
    table: pa.Table
    records: list[dict[str, Any]] | None = None  # as they were read, if they were asked for
    # With --chat: see `chat/batches.py`. Each text then has all that its messages say.
    conversations: list[Any] | None = None
    identities: list[bytes] | None = None  # what dedup compares, where that is not the text

    def place(self, index: int) -> tuple[int, int]:
        """A document's file and record."""
        return self.table["file"][index].as_py(), self.table["record"][index].as_py()

    def without(self, indices: set[int]) -> Self:
        kept = np.setdiff1d(np.arange(len(self.texts)), list(indices))
        return self._replace(
            texts=[self.texts[i] for i in kept],
            table=self.table.take(kept),
            records=self.records and [self.records[i] for i in kept],
            conversations=self.conversations and [self.conversations[i] for i in kept],
            identities=self.identities and [self.identities[i] for i in kept],
        )


class Rewritten(dict[str, Any]):
    """A record with a new text, or new messages, which remembers how it was read."""

    def __init__(self, record: dict[str, Any], field: str, value: object) -> None:
        super().__init__(record, **{field: value})
        self.as_read = record


def batches(
    reader: UnitReader, with_records: bool = False, records: Iterator[Found] | None = None
) -> Iterator[Batch]:
    """Of all of the reader's records, or of those that earlier steps hand on."""
    settings = reader.settings
    wanted = settings.wanted_fields()
    found = records or (reader.records(wanted, True) if with_records else reader.runs(wanted))
    asked = {column: setting for column, setting in FIELDS.items() if getattr(settings, setting)}
    while batch := _next_batch(found, reader, asked, with_records):
        yield batch


def _next_batch(
    records: Iterator[FoundOrRun],
    reader: UnitReader,
    asked: dict[str, str],
    with_records: bool,
) -> Batch | None:
    """Takes records until the batch is full. Those without a text are counted, or rejected."""
    settings, text_field = reader.settings, reader.settings.text_field
    texts: list[bytes] = []
    whole: list[dict[str, Any]] | None = [] if with_records else None
    files, numbers, ordinals = array("i"), array("q"), array("q")
    fields: dict[str, list[str | None]] = {column: [] for column in asked}
    # In an archive, a document's id is its member's name, unless --id-field names another.
    names_members = "id" not in asked and any(file.format == TAR for file in reader.files)
    if names_members:
        fields["id"] = []
    size = field_size = 0
    for file, number, record in records:
        if isinstance(record, Run):
            room = BATCH_BYTES - size, BATCH_FIELD_BYTES - field_size
            part = _take_documents(reader, file, record, *room)
            texts += part.texts
            files += array("i", [file]) * len(part.texts)
            numbers.frombytes(part.numbers.tobytes())
            ordinals.frombytes(part.ordinals.tobytes())
            if fields:
                fields["id"] += part.ids or [None] * len(part.texts)
            size, field_size = size + part.size, field_size + part.id_size
            if size >= BATCH_BYTES or field_size >= BATCH_FIELD_BYTES:
                break
            continue
        try:
            text = record[text_field].encode()
        except (KeyError, AttributeError, UnicodeEncodeError):
            text = _unusual_text(record, reader, file)
        values = _field_values(record, settings, asked) if asked else None
        if names_members and not isinstance(values, BadRecord):
            values = (values or {}) | {"id": reader.member_of(file)}
        if isinstance(text, BadRecord):
            reader.reject(file, number, text)
        elif isinstance(values, BadRecord):
            reader.reject(file, number, values)
        elif not text:
            reader.drop(file, number, values["id"] if values else None, "empty")
        else:
            texts.append(text)
            if whole is not None:
                whole.append(record.as_read if isinstance(record, Rewritten) else record)
                field_size += size_of(whole[-1])
            elif len(text) >= BATCH_BYTES:
                record.clear()  # the reader still holds it, at up to four bytes a character
            files.append(file)
            numbers.append(number)
            ordinals.append(reader.ordinal)
            size += len(text) + BYTES_PER_DOCUMENT
            for column, value in values.items() if values else ():
                fields[column].append(value)
                field_size += len((value or "").encode())
            if size >= BATCH_BYTES or field_size >= BATCH_FIELD_BYTES:
                break
    if not texts:
        return None
    places = {"file": files, "record": numbers, "ordinal": ordinals}
    columns = [arrow_column(np.asarray(column)) for column in places.values()]
    columns += [pa.array(column, pa.large_string()) for column in fields.values()]
    return Batch(texts, pa.Table.from_arrays(columns, [*places, *fields]), whole)


class _Documents(NamedTuple):
    texts: list[bytes]
    ids: list[str | None] | None
    numbers: Array
    ordinals: Array
    size: int  # what they add to a batch
    id_size: int


def _take_documents(reader: UnitReader, file: int, run: Run, room: int, id_room: int) -> _Documents:
    """From a run, up to the same document at which single records would have filled the batch."""
    lengths = np.fromiter(map(len, run.texts), np.int64, len(run.texts))
    has_text = lengths > 0
    sizes = np.cumsum((lengths + BYTES_PER_DOCUMENT) * has_text)
    id_lengths = np.array([len((id or "").encode()) for id in run.ids]) if run.ids else 0
    id_sizes = np.cumsum(id_lengths * has_text)
    filling = min(sizes.searchsorted(room), id_sizes.searchsorted(id_room))
    count = min(int(filling) + 1, len(lengths))

    ordinals = np.arange(reader.tally.records, reader.tally.records + count)
    taken, has_text = reader.take(run, count), has_text[:count]
    texts, ids = taken.texts, taken.ids
    if not has_text.all():
        for index in np.flatnonzero(~has_text).tolist():
            reader.drop(file, int(taken.numbers[index]), ids[index] if ids else None, "empty")
        texts, ids = list(filter(None, texts)), ids and list(compress(ids, texts))
    size, id_size = int(sizes[count - 1]), int(id_sizes[count - 1])
    return _Documents(texts, ids, taken.numbers[has_text], ordinals[has_text], size, id_size)


def size_of(record: dict[str, Any]) -> int:
    """Roughly, in bytes. Packing it is far quicker than a walk through it in Python."""
    try:
        return len(msgspec.msgpack.encode(record)) + BYTES_PER_RECORD
    except (TypeError, ValueError, OverflowError):  # such as a huge integer
        return len(repr(record)) + BYTES_PER_RECORD


def drop_record(reader: UnitReader, found: Found, reason: str, note: str | None = None) -> None:
    """The latest record goes, whether or not it has a text or an id."""
    file, number, record = found
    id = id_of(reader, file, record)
    reader.drop(file, number, None if isinstance(id, BadRecord) else id, reason, note)


def id_of(reader: UnitReader, file: int, record: dict[str, Any]) -> str | BadRecord | None:
    """Of the latest record."""
    if reader.settings.id_field:
        return field_as_text(record, reader.settings, "id_field")
    return reader.member_of(file)


def _field_values(
    record: dict[str, Any], settings: Parsing, asked: dict[str, str]
) -> dict[str, str | None] | BadRecord:
    values = {}
    for column, setting in asked.items():
        value = field_as_text(record, settings, setting)
        if isinstance(value, BadRecord):
            return value
        values[column] = value
    return values


def look_up(record: dict[str, Any], name: str) -> Any:
    if name in record:
        return record[name]
    value: Any = record
    for step in name.split("."):
        if value is None:
            return None
        if not isinstance(value, dict) or step not in value:
            return ABSENT
        value = value[step]
    return value


def missing_field(record: dict[str, Any], name: str, fix: str) -> BadRecord:
    names = []
    for key, value in record.items():
        names += (
            [f"{key}.{inner}" for inner in value] if isinstance(value, dict) and value else [key]
        )
    listed = ", ".join(repr(key[:40]) for key in names[:20]) or "none"
    return BadRecord(f"no field {name!r}; the fields are {listed}", fix)


def _unusual_text(record: dict[str, Any], reader: UnitReader, file: int) -> bytes | BadRecord:
    name, limit = reader.settings.text_field, reader.settings.max_record_size
    value = look_up(record, name)
    if isinstance(value, bytes):
        try:
            if not value.isascii():
                value.decode()
        except UnicodeDecodeError as error:
            return undecodable(value, error, reader.files[file].kind.encoding)
        return value if len(value) <= limit else too_large(limit)
    if isinstance(value, str):
        try:
            return value.encode()
        except UnicodeEncodeError:
            value, replaced = SURROGATE.subn("\ufffd", value)
            reader.tally.surrogates += replaced
            return str(value).encode()
    if value is None:
        return b""
    if value is ABSENT and record.keys() == {"index"}:
        return missing_field(record, name, BULK_FILE)
    fix = "Name the text with --text-field."
    if "completion" in record or name_a_conversation([*record]):
        fix += " For conversations, pass --chat."
    if value is ABSENT:
        return missing_field(record, name, fix)
    kind = KINDS.get(type(value), f"of type {type(value).__name__}")
    return BadRecord(f"field {name!r} is {kind}, not text", fix)


def field_as_text(
    record: dict[str, Any], settings: Parsing, setting: str
) -> str | BadRecord | None:
    """The value of the field that a setting, such as "id_field", names."""
    name = getattr(settings, setting)
    value = look_up(record, name)
    if value is ABSENT:
        return missing_field(record, name, f"Name another with {flag(setting)}.")
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return None if value is None else SURROGATE.sub("\ufffd", str(value))
