"""A document's text as it was read, from an input whose bytes are still the manifest's.

The one edit is that of `pii`, before anything cuts an excerpt, so that no view shows an address.
"""

import os
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import unquote_to_bytes

from textprep import storage
from textprep.chat.messages import BadConversation
from textprep.cleaning.masking import masked
from textprep.config.base import SURROGATE
from textprep.config.sections import Reading
from textprep.dataset.manifest import AnyManifest, Input
from textprep.errors import StorageError, TextprepError
from textprep.inspection.drops import REJECTED, Drop
from textprep.inspection.whereabouts import HowRead, NotedFile, read_whereabouts
from textprep.readers.documents import field_as_text
from textprep.readers.formats import Records
from textprep.readers.problems import BadFile, BadRecord
from textprep.readers.range_reader import RangeReader
from textprep.readers.record_texts import chosen_texts
from textprep.readers.units import FileRange, InputFile
from textprep.steps.conversations import conversation_in
from textprep.steps.decontamination.records import items_in

NO_NOTE = "this folder has no note of where its inputs lie; a build makes one"
TOO_COSTLY = "too much input would have to be read; `textprep inspect --id FILE:RECORD` shows it"
MOST_FAILURES = 3  # each has had its retries, so a store that is down would take hours


class Text(NamedTuple):
    text: str | None = None
    why_not: str | None = None  # if there is no text
    id: str | None = None  # the list of rejected records has none


TextIn: TypeAlias = Callable[[dict[str, Any], RangeReader], Text]
RecordsIn: TypeAlias = Callable[[RangeReader, HowRead], Records]


class _Unavailable(Exception):
    pass


class Texts:
    """Asked in corpus order, it parses no range of a file twice. Any other order is only slower."""

    def __init__(
        self, folder: str, manifest: AnyManifest, most_bytes: float = float("inf")
    ) -> None:
        """It opens ranges of `most_bytes` in all."""
        self.note = read_whereabouts(folder, manifest)
        self.inputs = {file.path: file for file in manifest.inputs}
        self.text_in: TextIn = _document_in
        self.records_in: RecordsIn = lambda reader, how: reader.records(how.fields, how.is_whole)
        self.bytes_left = most_bytes
        self.failures = Counter[str]()  # in a row, by bucket or host
        self.place: tuple[str, int] | None = None  # the file and range that `cursor` is for
        self.cursor: _Cursor | Text = Text()  # or why there is none

    def name_of(self, typed: str) -> str | None:
        """An input's name in the manifest, from that name or from its path."""
        if typed in self.inputs:
            return typed
        noted = self.note.files if self.note else {}
        path = storage.absolute(typed)
        return next((name for name, file in noted.items() if _path_of(file) == path), None)

    def of(self, name: str, record: int) -> Text:
        if not self.note or name not in self.note.files:
            return Text(why_not=NO_NOTE)
        noted = self.note.files[name]
        number = bisect_left(noted.stretches, record, key=lambda own: own.lines_before) - 1
        within = record - noted.stretches[number].lines_before
        is_past = isinstance(self.cursor, _Cursor) and self.cursor.asked > within
        try:
            if self.place != (name, number) or is_past:
                self.place = name, number
                self.cursor = self._open(name, noted, number, self.note.how_read[noted.how_read])
            if not isinstance(self.cursor, _Cursor):
                return self.cursor
            found = self.cursor.text_of(within)
            return found._replace(text=masked(found.text)) if self._has_pii(self.cursor) else found
        except (_Unavailable, TextprepError) as error:
            cause = error.cause if isinstance(error, BadFile) else str(error).removesuffix(".")
            if noted.had_secret:
                cause += " (textprep keeps no password or query of a URL)"
            self.cursor = Text(why_not=cause)
            return self.cursor

    def with_text(self, drop: Drop) -> tuple[Drop, Text]:
        """A rejected record also gets its id, if that can be read."""
        text = Text() if drop.record is None else self.of(drop.file, drop.record)
        return drop._replace(id=text.id) if drop.reason == REJECTED else drop, text

    def _has_pii(self, cursor: "_Cursor") -> bool:
        return "pii" in cursor.reader.settings.clean

    def _open(self, name: str, noted: NotedFile, number: int, how_read: HowRead) -> "_Cursor":
        size = noted.stretches[number].end - noted.stretches[number].start
        if size > self.bytes_left:
            raise _Unavailable(TOO_COSTLY)
        store = "" if storage.is_local(noted.path) else "/".join(noted.path.split("/")[:3])
        if store and self.failures[store] >= MOST_FAILURES:
            raise _Unavailable(f"{store} failed {MOST_FAILURES} times in a row")
        try:
            cursor = _Cursor(self.inputs[name], noted, number, how_read, self)
        except StorageError:
            self.failures[store] += 1
            raise
        self.failures[store] = 0
        self.bytes_left -= size
        return cursor


class ItemTexts(Texts):
    """Those of the benchmarks' items. An item's fields stand on lines of their own."""

    def __init__(
        self, folder: str, manifest: AnyManifest, most_bytes: float = float("inf")
    ) -> None:
        super().__init__(folder, manifest, most_bytes)
        self.note = self.note and self.note.benchmarks
        self.inputs = {file.path: file for one in manifest.benchmarks or () for file in one.inputs}
        fields = manifest.settings.get("decontaminate_field", ())
        self.records_in = lambda reader, _: items_in(reader, fields)
        self.text_in = lambda record, _: Text(
            "\n".join(own for _, own in chosen_texts(record, fields))
        )
        self.settings = [source.settings for source in manifest.sources] or [manifest.settings]

    def _has_pii(self, cursor: "_Cursor") -> bool:
        """An item stands beside the document that holds it, and so would give its address away."""
        return any("pii" in settings.get("clean", ()) for settings in self.settings)


def _document_in(record: dict[str, Any], reader: RangeReader) -> Text:
    settings = reader.settings
    id = field_as_text(record, settings, "id_field") if settings.id_field else reader.member
    id = None if isinstance(id, BadRecord) else id
    if settings.chat:
        return _conversation_in(record, reader)._replace(id=id)
    text = field_as_text(record, settings, "text_field")
    if isinstance(text, BadRecord):
        return Text(why_not=f"the record has no field {settings.text_field!r}", id=id)
    return Text(text or "", id=id)


def _conversation_in(record: dict[str, Any], reader: RangeReader) -> Text:
    try:
        found = conversation_in(record, reader.settings.messages_field, reader.schema)
    except BadConversation:
        return Text(why_not="the record has no valid conversation")
    return Text(SURROGATE.sub("\ufffd", found.transcript()))


def _path_of(noted: NotedFile) -> str:
    return os.fsdecode(unquote_to_bytes(noted.path))


class _Cursor:
    """Moves forward through one range of a file."""

    def __init__(
        self, read: Input, noted: NotedFile, number: int, how_read: HowRead, texts: Texts
    ) -> None:
        self.path, self.text_in = _path_of(noted), texts.text_in
        entry = storage.status(self.path)
        if entry is None or entry.kind != "file":
            raise _Unavailable(f"{storage.shown(self.path)} is no longer there")
        if entry.size != read.bytes:
            raise self._changed()
        self.stamp = entry.stamp
        status = entry.size, entry.stamp, entry.settled
        declared = noted.table, noted.settings, noted.members
        file = InputFile(os.fsencode(self.path), read.path, *status, *declared)
        stretch = noted.stretches[number]
        settings = Reading.model_construct(None, **how_read.settings)
        self.reader = RangeReader(FileRange(file, stretch.start, stretch.end), settings)
        if self.reader.content_hash != read.xxh128[number]:
            raise self._changed()
        self.records = texts.records_in(self.reader, how_read)
        self.asked = self.number = 0
        self.record: dict[str, Any] | BadRecord = {}

    def text_of(self, number: int) -> Text:
        self.asked = number
        while self.number < number and (following := next(self.records, None)):
            self.number, self.record = following
        self._check_unchanged()
        if self.number != number:
            return Text(why_not="the file has no such record")
        if isinstance(self.record, BadRecord):
            return Text(why_not="the record cannot be read")
        return self.text_in(self.record, self.reader)

    def _check_unchanged(self) -> None:
        """Since it was hashed. A remote file is parsed from the very bytes that were."""
        if storage.is_local(self.path):
            now = storage.status(self.path)
            if now is None or now.stamp != self.stamp:
                raise self._changed()

    def _changed(self) -> _Unavailable:
        return _Unavailable(f"{storage.shown(self.path)} has changed since the build")
