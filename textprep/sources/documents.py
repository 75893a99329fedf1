"""Records to cleaned documents, in batches of bounded size."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from textprep.cleaning import clean
from textprep.config.base import SURROGATE
from textprep.sources.problems import BadRecord, too_large, undecodable
from textprep.sources.unit_reader import UnitReader

# Each batch costs half a millisecond, and one twice as large costs more in page faults.
BATCH_BYTES = 8 << 20
BYTES_PER_DOCUMENT = 64
ABSENT = object()
KINDS = {dict: "an object", list: "a list", int: "a number", float: "a number", bool: "a boolean"}


@dataclass
class Batch:
    texts: list[bytes] = field(default_factory=list)  # valid UTF-8, never empty
    parts: list[int] = field(default_factory=list)
    records: list[int] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)  # records of the unit before it
    ids: list[str | None] = field(default_factory=list)  # empty without an id field

    def remove(self, indices: set[int]) -> None:
        for column in vars(self).values():
            column[:] = [value for index, value in enumerate(column) if index not in indices]


def batches(reader: UnitReader) -> Iterator[Batch]:
    for batch in _raw_batches(reader):
        batch.texts = clean(batch.texts, reader.settings.clean)
        reader.tally.text_bytes += sum(map(len, batch.texts))
        yield batch


def _raw_batches(reader: UnitReader) -> Iterator[Batch]:
    text_field, id_field = reader.settings.text_field, reader.settings.id_field
    batch, size = Batch(), 0
    for part, number, record in reader.records(reader.settings.wanted_fields()):
        identifier = identifier_of(record, id_field) if id_field else None
        try:
            text = record[text_field].encode()
        except (KeyError, AttributeError, UnicodeEncodeError):
            text = _unusual_text(record, reader, part)
        if isinstance(text, BadRecord):
            reader.reject(part, number, text)
        elif isinstance(identifier, BadRecord):
            reader.reject(part, number, identifier)
        elif not text:
            reader.tally.empty += 1
        else:
            batch.texts.append(text)
            batch.parts.append(part)
            batch.records.append(number)
            batch.rows.append(reader.tally.records - 1)
            if id_field:
                batch.ids.append(identifier)
            size += len(text) + BYTES_PER_DOCUMENT
            if size >= BATCH_BYTES:
                yield batch
                batch, size = Batch(), 0
    if batch.texts:
        yield batch


def _look_up(record: dict[str, Any], name: str) -> Any:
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


def _unusual_text(record: dict[str, Any], reader: UnitReader, part: int) -> bytes | BadRecord:
    name, limit = reader.settings.text_field, reader.settings.max_record_size
    value = _look_up(record, name)
    if isinstance(value, bytes):
        try:
            if not value.isascii():
                value.decode()
        except UnicodeDecodeError as error:
            return undecodable(value, error, reader.parts[part].kind.encoding)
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
    if value is ABSENT:
        return missing_field(record, name, "Name the text with --text-field.")
    kind = KINDS.get(type(value), f"of type {type(value).__name__}")
    return BadRecord(f"field {name!r} is {kind}, not text", "Name the text with --text-field.")


def identifier_of(record: dict[str, Any], name: str) -> str | BadRecord | None:
    value = _look_up(record, name)
    if value is ABSENT:
        return missing_field(record, name, "Name another with --id-field.")
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return None if value is None else SURROGATE.sub("\ufffd", str(value))
