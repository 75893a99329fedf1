"""Records to documents, in batches of bounded size."""

from array import array
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from itertools import compress
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
import pyarrow as pa

from textprep.arrays import Array, arrow_table
from textprep.config.base import SURROGATE, flag
from textprep.config.inputs import ParsingSettings
from textprep.readers.fields import looks_like_conversation
from textprep.readers.formats import Run
from textprep.readers.problems import BadRecord, too_large, undecodable
from textprep.readers.unit_reader import Found, FoundOrRun, Held, Provenance, UnitReader
from textprep.readers.urls import domain_in

# Each batch costs half a millisecond, and one twice as large costs more in page faults.
BATCH_BYTES = 8 << 20
BYTES_PER_DOCUMENT = 64
BYTES_PER_RECORD = 256
BATCH_FIELD_BYTES = 32 << 20
READ_AHEAD_BYTES = 8 << 20
PLACE_COLUMNS = ("file", "record", "ordinal")  # of a batch's table
NO_FIELDS: Mapping[str, list[Any]] = {}
ABSENT = object()
BULK_FILE = (
    "In an Elasticsearch bulk file, such as Wikipedia's CirrusSearch dump, every other line is "
    "like this one: allow for that with --max-rejected 1."
)
KINDS = {dict: "an object", list: "a list", int: "a number", float: "a number", bool: "a boolean"}


class Batch(NamedTuple):
    """Documents as columns, with a row for each.

    The texts stand apart as plain bytes, which is how every cleaner and encoder takes them. The
    table says where each document came from, and may have its `id`:

    - `file`: its file's number in the unit
    - `record`: its line or row, counted from where the unit starts in that file
    - `ordinal`: how many records of the unit come before it
    """

    texts: list[bytes]  # valid UTF-8
    table: pa.Table
    # The rest is there only for the steps and encoders that need it.
    records: list[dict[str, Any]] | None = None  # whose texts are as they were before this batch
    provenances: list[Provenance] | None = None
    fields: Mapping[str, list[Any]] = NO_FIELDS  # the measures of steps, by the steps' names
    domains: list[str | None] | None = None
    file_names: Sequence[str] = ()  # of the unit
    # For messages: see `steps/conversations.py`. Each text then has all that they say.
    conversations: list[Any] | None = None
    identities: list[bytes] | None = None  # what dedup compares, where that is not the text
    is_edited: bool = False

    def place(self, index: int) -> tuple[int, int]:
        """A document's file and record."""
        return self.table["file"][index].as_py(), self.table["record"][index].as_py()

    def without(self, indices: set[int]) -> Self:
        return self.take(np.setdiff1d(np.arange(len(self.texts)), list(indices)))

    def take(self, kept: Array | range) -> Self:
        def pick(values: Any) -> Any:
            return values and [values[index] for index in kept]

        return self._replace(
            texts=pick(self.texts),
            table=self.table.take(np.asarray(kept)),
            records=pick(self.records),
            provenances=pick(self.provenances),
            domains=pick(self.domains),
            fields={name: pick(values) for name, values in self.fields.items()},
            conversations=pick(self.conversations),
            identities=pick(self.identities),
        )


class Rewritten(dict[str, Any]):
    """A record with a new text, or new messages, which remembers how it was read."""

    def __init__(self, record: dict[str, Any], field: str, value: object) -> None:
        super().__init__(with_field(record, field, value))
        self.as_read: dict[str, Any] = getattr(record, "as_read", record)


def with_field(record: dict[str, Any], field: str, value: object) -> dict[str, Any]:
    """A copy. A field such as `a.b` goes into the object `a`, unless that is something else."""
    outer, _, inner = field.partition(".")
    if field in record or not inner or not isinstance(record.get(outer), dict | None):
        return record | {field: value}
    return record | {outer: with_field(record.get(outer) or {}, inner, value)}


def with_fields(record: dict[str, Any], fields: dict[str, Any]) -> dict[str, Any]:
    """A copy, which is `Rewritten` if the record is."""
    longer = copy(record)
    longer.update(fields)
    return longer


def read_ahead(
    reader: UnitReader, records: Iterator[Found], most_records: int | None = None
) -> Iterator[list[Held]]:
    """For a step that takes many records at once. `UnitReader.revisit` gives them back."""
    held, size = [], 0
    for found in records:
        held.append((found, reader.ordinal, reader.provenance(found[0])))
        size += size_of(found[2])
        if size >= READ_AHEAD_BYTES or len(held) == most_records:
            yield held
            held, size = [], 0
    if held:
        yield held


def text_batches(
    reader: UnitReader, with_records: bool = False, records: Iterator[Found] | None = None
) -> Iterator[Batch]:
    """Of all of the reader's records, or of those that earlier steps hand on."""
    settings = reader.settings
    wanted = settings.wanted_fields()
    found = records or (reader.records(wanted, True) if with_records else reader.runs(wanted))
    while batch := _next_batch(found, reader, with_records):
        yield batch


def _next_batch(
    records: Iterator[FoundOrRun],
    reader: UnitReader,
    with_records: bool,
) -> Batch | None:
    """Takes records until the batch is full. Those without a text are counted, or rejected."""
    settings, text_field = reader.settings, reader.settings.text_field
    texts: list[bytes] = []
    whole: list[dict[str, Any]] | None = [] if with_records else None
    files, numbers, ordinals = array("i"), array("q"), array("q")
    # In an archive, a document's id is its member's name or URL, unless --id-field names another.
    has_ids, ids = settings.id_field or reader.has_archives, list[str | None]()
    size = field_size = 0
    for file, number, record in records:
        if isinstance(record, Run):
            room = BATCH_BYTES - size, BATCH_FIELD_BYTES - field_size
            part = _take_documents(reader, file, record, *room)
            texts += part.texts
            files += array("i", [file]) * len(part.texts)
            numbers.frombytes(part.numbers.tobytes())
            ordinals.frombytes(part.ordinals.tobytes())
            if has_ids:
                ids += part.ids or [None] * len(part.texts)
            size, field_size = size + part.size, field_size + part.id_size
            if size >= BATCH_BYTES or field_size >= BATCH_FIELD_BYTES:
                break
            continue
        try:
            text = record[text_field].encode()
        except (KeyError, AttributeError, UnicodeEncodeError):
            text = _unusual_text(record, reader, file)
        id = id_of(reader, file, record) if has_ids else None
        if isinstance(text, BadRecord):
            reader.reject(file, number, text)
        elif isinstance(id, BadRecord):
            reader.reject(file, number, id)
        elif not text:
            reader.drop(file, number, id, "empty")
        else:
            texts.append(text)
            if whole is not None:
                whole.append(record)
                field_size += size_of(record)
            elif len(text) >= BATCH_BYTES:
                record.clear()  # the reader still holds it, at up to four bytes a character
            files.append(file)
            numbers.append(number)
            ordinals.append(reader.ordinal)
            size += len(text) + BYTES_PER_DOCUMENT
            if has_ids:
                ids.append(id)
                field_size += len((id or "").encode())
            if size >= BATCH_BYTES or field_size >= BATCH_FIELD_BYTES:
                break
    if not texts:
        return None
    return Batch(texts, place_table(files, numbers, ordinals, ids if has_ids else None), whole)


def place_table(
    files: Sequence[int],
    records: Sequence[int],
    ordinals: Sequence[int],
    ids: Sequence[str | None] | None = None,
) -> pa.Table:
    """The table of a `Batch`."""
    columns = {
        "file": np.asarray(files, np.int32),
        "record": np.asarray(records, np.int64),
        "ordinal": np.asarray(ordinals, np.int64),
    }
    if ids is not None:
        columns["id"] = pa.array(ids, pa.large_string())
    return arrow_table(columns)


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
    id = None if isinstance(id, BadRecord) else id
    reader.drop(file, number, id, reason, note, domain_in(record))


def id_of(reader: UnitReader, file: int, record: dict[str, Any]) -> str | BadRecord | None:
    """Of the latest record."""
    if reader.settings.id_field:
        return field_as_text(record, reader.settings, "id_field")
    return reader.member_of(file)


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


def text_of(record: dict[str, Any], reader: UnitReader, file: int) -> str | BadRecord:
    """For a step that needs it before the record joins a batch."""
    text = record.get(reader.settings.text_field)
    if isinstance(text, str) and reader.provenance(file).format in ("warc", "html"):
        return text  # it has been decoded from bytes, so it has no lone surrogate
    encoded = _unusual_text(record, reader, file)
    return encoded if isinstance(encoded, BadRecord) else encoded.decode()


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
    if "chosen" in record and "rejected" in record:
        fix += " For pairs of answers, pass --preferences."
    elif "completion" in record or looks_like_conversation([*record]):
        fix += " For conversations, pass --chat."
    if value is ABSENT:
        return missing_field(record, name, fix)
    kind = KINDS.get(type(value), f"of type {type(value).__name__}")
    return BadRecord(f"field {name!r} is {kind}, not text", fix)


def field_as_text(
    record: dict[str, Any], settings: ParsingSettings, setting: str
) -> str | BadRecord | None:
    """The value of the field that a setting, such as "id_field", names."""
    name = getattr(settings, setting)
    value = look_up(record, name)
    if value is ABSENT:
        return missing_field(record, name, f"Name another with {flag(setting)}.")
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return None if value is None else SURROGATE.sub("\ufffd", str(value))
