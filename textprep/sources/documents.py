"""Records to cleaned documents, in batches of bounded size."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from textprep.arrays import arrow_column
from textprep.cleaning import clean
from textprep.config.base import SURROGATE
from textprep.config.sections import Parsing
from textprep.sources.problems import BadRecord, too_large, undecodable
from textprep.sources.unit_reader import UnitReader

# Each batch costs half a millisecond, and one twice as large costs more in page faults.
BATCH_BYTES = 8 << 20
BYTES_PER_DOCUMENT = 64
BATCH_FIELD_BYTES = 32 << 20
ABSENT = object()
KINDS = {dict: "an object", list: "a list", int: "a number", float: "a number", bool: "a boolean"}


class Batch(NamedTuple):
    """Documents as columns, with a row for each.

    The texts stand apart as plain bytes, which is how every cleaner and encoder takes them. The
    table has the fields that were asked for (`id`), and says where each document came from:

    - `file`: its file's number in the unit
    - `record`: its line or row, counted from where the unit starts in that file
    - `row`: how many records of the unit come before it
    """

    texts: list[bytes]  # valid UTF-8
    table: pa.Table

    def place(self, index: int) -> tuple[int, int]:
        """A document's file and record."""
        return self.table["file"][index].as_py(), self.table["record"][index].as_py()

    def without(self, indices: set[int]) -> Self:
        kept = np.setdiff1d(np.arange(len(self.texts)), list(indices))
        return self._replace(texts=[self.texts[i] for i in kept], table=self.table.take(kept))


def batches(reader: UnitReader) -> Iterator[Batch]:
    documents = _documents(reader)
    while batch := _next_batch(documents, reader.settings):
        reader.tally.text_bytes += sum(map(len, batch.texts))
        yield batch


# A text, and its file, record, row and id. A plain tuple, since there may be millions a second.
_Document = tuple[bytes, int, int, int, str | None]


def _next_batch(documents: Iterator[_Document], settings: Parsing) -> Batch | None:
    taken, size, field_size = [], 0, 0
    for document in documents:
        taken.append(document)
        size += len(document[0]) + BYTES_PER_DOCUMENT
        if identifier := document[-1]:
            field_size += len(identifier.encode())
        if size >= BATCH_BYTES or field_size >= BATCH_FIELD_BYTES:
            break
    if not taken:
        return None
    texts, files, records, rows, ids = zip(*taken, strict=True)
    columns = {
        "file": arrow_column(np.array(files, np.int32)),
        "record": arrow_column(np.array(records, np.int64)),
        "row": arrow_column(np.array(rows, np.int64)),
    }
    if settings.id_field:
        columns["id"] = pa.array(ids, pa.large_string())
    table = pa.Table.from_arrays(list(columns.values()), list(columns))
    return Batch(clean(list(texts), settings.clean), table)


def _documents(reader: UnitReader) -> Iterator[_Document]:
    """The records that have a text. The others are counted, or rejected."""
    text_field, id_field = reader.settings.text_field, reader.settings.id_field
    for file, number, record in reader.records(reader.settings.wanted_fields()):
        identifier = identifier_of(record, id_field) if id_field else None
        try:
            text = record[text_field].encode()
        except (KeyError, AttributeError, UnicodeEncodeError):
            text = _unusual_text(record, reader, file)
        if isinstance(text, BadRecord):
            reader.reject(file, number, text)
        elif isinstance(identifier, BadRecord):
            reader.reject(file, number, identifier)
        elif not text:
            reader.tally.empty += 1
        else:
            yield text, file, number, reader.tally.records - 1, identifier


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


def _unusual_text(record: dict[str, Any], reader: UnitReader, file: int) -> bytes | BadRecord:
    name, limit = reader.settings.text_field, reader.settings.max_record_size
    value = _look_up(record, name)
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
