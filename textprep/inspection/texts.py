"""A document's text, from an input whose bytes are still the manifest's.

A dropped one is shown as the step that dropped it saw it. Cheap edits are made again for that. The
user's own code is never run: its results come from the cache. Where a source has `pii`, every text
is masked before anything cuts an excerpt, so that no view shows an address.
"""

import os
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote_to_bytes

from msgspec import Struct

from textprep import storage
from textprep.chat.messages import BadConversation
from textprep.cleaning import MASKS, mask_private, masks_among
from textprep.config.base import SURROGATE
from textprep.config.inputs import PageReadingSettings, ParsingSettings, ReadingSettings
from textprep.config.jobs import Job
from textprep.dataset.manifest import Input, Manifest
from textprep.engine.cache import Block, Cache, CacheMiss, read_sealed
from textprep.errors import StorageError, TextprepError, UsageError
from textprep.inspection.drops import REJECTED, Drop
from textprep.inspection.input_locations import (
    HowRead,
    NotedFile,
    NotedStep,
    Stretch,
    read_locations,
)
from textprep.inspection.reasons import OF_CRAWLS
from textprep.readers.documents import Batch, field_as_text, place_table
from textprep.readers.fields import iter_texts
from textprep.readers.formats import Records
from textprep.readers.problems import BadFile, BadRecord, NoDocument
from textprep.readers.range_reader import RangeReader
from textprep.readers.units import FileRange, InputFile, Unit
from textprep.steps.base import Surroundings
from textprep.steps.conversations import conversation_in
from textprep.steps.decontamination.items import read_items, select_fields
from textprep.steps.extract.step import NoText, extract_text, has_markup, is_page
from textprep.steps.plan import Pass, make_steps
from textprep.steps.stored import StoredBlock, StoredReader

NO_NOTE = "this folder has no note of where its inputs lie; a build makes one"
TOO_COSTLY = "too much input would have to be read; `textprep inspect --id FILE:RECORD` shows it"
AS_READ = "the cache does not have the results of --apply"
MOST_FAILURES = 3  # each has had its retries, so a store that is down would take hours
UNREADABLE = "the record holds no text that can be read"
WITH_LINES = "it still has the lines that --dedup-lines removed"
REPLAYED_STEPS = ("clean", "quality")  # a note may come from anywhere, so it can name no others


class Text(NamedTuple):
    text: str | None = None
    why_not: str | None = None  # if there is no text
    id: str | None = None  # the list of rejected records has none
    note: str | None = None  # if it is not the text that was asked for


class _Unavailable(Exception):
    pass


class _Record(NamedTuple):
    fields: dict[str, Any]
    settings: ReadingSettings
    member: str | None
    schema: Any
    format: str | None


class _Cursor:
    """Moves forward through the numbered records of one range of a file."""

    def __init__(self, records: Iterator[tuple[int, _Record | BadRecord]]) -> None:
        self.records, self.asked, self.number = records, 0, 0
        self.record: _Record | BadRecord | None = None

    def find(self, number: int) -> _Record:
        self.asked = number
        while self.number < number and (following := next(self.records, None)):
            self.number, self.record = following
        if self.number != number or self.record is None:
            raise _NoRecord("the file has no such record")
        if isinstance(self.record, NoDocument):
            raise _NoRecord(UNREADABLE)
        if isinstance(self.record, BadRecord):
            raise _NoRecord("the record cannot be read")
        return self.record


class _NoRecord(Exception):
    pass


class InputTexts:
    """Asked in corpus order, it parses no range of a file twice. Any other order is only slower."""

    def __init__(self, folder: str, manifest: Manifest, most_bytes: float = float("inf")) -> None:
        """It opens ranges of `most_bytes` in all."""
        self.note = read_locations(folder, manifest)
        self.inputs = {file.path: file for file in manifest.inputs}
        self.bytes_left = most_bytes
        self.failures = Counter[str]()  # in a row, by bucket or host
        # For the input, as 0, and for each step whose results are stored, from 1: the file and
        # range that was opened last, and its cursor or why there is none.
        self.opened: dict[int, tuple[tuple[str, int], _Cursor | str]] = {}

    def name_of(self, typed: str) -> str | None:
        """An input's name in the manifest, from that name or from its path."""
        if typed in self.inputs:
            return typed
        noted = self.note.files if self.note else {}
        path = storage.absolute(typed)
        return next((name for name in noted if _decode_path(noted[name].path) == path), None)

    def with_text(self, drop: Drop) -> tuple[Drop, Text]:
        """A rejected record also gets its id, if that can be read."""
        if drop.record is None:
            return drop, Text()
        text = self.of(drop.file, drop.record, drop.reason, drop.step)
        return drop._replace(id=text.id) if drop.reason == REJECTED else drop, text

    def of(
        self, name: str, record: int, reason: str | None = None, step: int | None = None
    ) -> Text:
        """As the step with this reason, or this number, saw it. Without either, as it was read."""
        if not self.note or name not in self.note.files:
            return Text(why_not=NO_NOTE)
        how = self.note.how_read[self.note.files[name].how_read]
        before = _steps_before(how.steps, reason, step)
        if reason in OF_CRAWLS:  # which is known without reading the file
            return Text(why_not=UNREADABLE)
        stored = [number for number, earlier in enumerate(before) if earlier.is_stored]
        try:
            try:
                found = self._find(name, record, len(stored))
                text = self._text_in(found, how, before[max(stored, default=-1) + 1 :])
            except (_Unavailable, _NoRecord):
                if not stored:
                    raise
                found = self._find(name, record, 0)
                if all(before[number].edit for number in stored):  # an extraction can be redone
                    text = self._text_in(found, how, before)
                else:
                    text = self._text_in(found, how, _steps_before(before))._replace(note=AS_READ)
        except (_Unavailable, _NoRecord) as cause:
            return Text(why_not=str(cause))
        if any("dedup_lines" in (s.edit or ()) for s in before[max(stored, default=0) :]):
            text = text._replace(note=text.note or WITH_LINES)
        return text._replace(text=mask_private(text.text, self._masks(how)))

    def _find(self, name: str, record: int, stored_steps: int) -> _Record:
        """In the input, or among the results of the last of so many steps that store theirs."""
        assert self.note
        noted = self.note.files[name]
        number = bisect_left(noted.stretches, record, key=lambda part: part.lines_before) - 1
        stretch, how = noted.stretches[number], self.note.how_read[noted.how_read]
        place, cursor = self.opened.get(stored_steps, (None, ""))
        within = record - stretch.lines_before
        try:
            if place != (name, number) or (isinstance(cursor, _Cursor) and cursor.asked > within):
                blocks = _find_stored(how, stretch, stored_steps - 1) if stored_steps else None
                size = (
                    stretch.end - stretch.start if blocks is None else sum(b.bytes for b in blocks)
                )
                if size > self.bytes_left:
                    raise _Unavailable(TOO_COSTLY)
                if blocks is None:
                    cursor = self._open_input(self.inputs[name], noted, number, how)
                else:
                    cursor = _Cursor(_read_stored(how, stretch, blocks))
                self.bytes_left -= size
            if isinstance(cursor, _Cursor):
                self.opened[stored_steps] = (name, number), cursor
                return cursor.find(within)
        except (_Unavailable, TextprepError, CacheMiss) as error:
            cursor = error.cause if isinstance(error, BadFile) else str(error).removesuffix(".")
            if noted.had_secret:
                cursor += " (textprep keeps no password or query of a URL)"
            self.opened[stored_steps] = (name, number), cursor
        raise _Unavailable(cursor)

    def _open_input(self, read: Input, noted: NotedFile, number: int, how: HowRead) -> _Cursor:
        store = "" if storage.is_local(noted.path) else "/".join(noted.path.split("/")[:3])
        if store and self.failures[store] >= MOST_FAILURES:
            raise _Unavailable(f"{store} failed {MOST_FAILURES} times in a row")
        try:
            reader = _open_unchanged(read, noted, number, how)
        except StorageError:
            self.failures[store] += 1
            raise
        self.failures[store] = 0
        return _InputCursor(reader, self._records_in(reader, how))

    def _records_in(self, reader: RangeReader, how: HowRead) -> Records:
        return reader.records(how.fields, how.is_whole)

    def _text_in(self, record: _Record, how: HowRead, steps: list[NotedStep]) -> Text:
        fields, settings = record.fields, record.settings
        id = field_as_text(fields, settings, "id_field") if settings.id_field else record.member
        id = None if isinstance(id, BadRecord) else id
        batch = Batch([], place_table([0], [0], [0]))
        if settings.reads_messages:
            try:
                chat = conversation_in(fields, settings, record.schema)
            except BadConversation:
                return Text(why_not="the record has no valid conversation", id=id)
            chat = chat.with_each_text(lambda text: SURROGATE.sub("\ufffd", text))
            batch = _replay(batch._replace(texts=[b""], conversations=[chat]), settings, steps)
            return Text((batch.conversations or [chat])[0].transcript(), id=id)
        text = field_as_text(fields, settings, "text_field")
        if isinstance(text, BadRecord):
            return Text(why_not=f"the record has no field {settings.text_field!r}", id=id)
        for number, step in enumerate(steps):
            if step.edit and "extract" in step.edit:
                text, steps = _extract_again(text or "", record.format, step.edit), steps[number:]
        batch = _replay(batch._replace(texts=[(text or "").encode()]), settings, steps)
        return Text(batch.texts[0].decode(), id=id)

    def _masks(self, how: HowRead) -> Sequence[str]:
        return masks_among([how.settings, *(step.edit or {} for step in how.steps)])


class ItemTexts(InputTexts):
    """Those of the benchmarks' items. An item's fields stand on lines of their own."""

    def __init__(self, folder: str, manifest: Manifest, most_bytes: float = float("inf")) -> None:
        super().__init__(folder, manifest, most_bytes)
        # An item stands beside the document that holds it, and so would give its address away.
        of_corpus = self.note.how_read if self.note else []
        used = {name for how in of_corpus for name in InputTexts._masks(self, how)}
        self.masks = [name for name in MASKS if name in used]
        self.note = self.note and self.note.benchmarks
        self.inputs = {file.path: file for b in manifest.benchmarks or () for file in b.inputs}
        self.usual_fields = manifest.settings.get("decontaminate_field", ())

    def _fields(self, how: HowRead) -> list[str]:
        return list(how.settings.get("decontaminate_field", self.usual_fields))

    def _records_in(self, reader: RangeReader, how: HowRead) -> Records:
        return read_items(reader, self._fields(how))

    def _text_in(self, record: _Record, how: HowRead, steps: list[NotedStep]) -> Text:
        chosen = select_fields(record.fields, self._fields(how))
        return Text("\n".join(text for _, text in iter_texts(chosen)))

    def _masks(self, how: HowRead) -> Sequence[str]:
        return self.masks


def _steps_before(
    steps: list[NotedStep], reason: str | None = None, step: int | None = None
) -> list[NotedStep]:
    if step is not None:
        return steps[:step]
    if reason in (None, REJECTED, "empty"):  # as it was read. For a page, that is its text
        extracting = [n for n, noted in enumerate(steps) if "extract" in (noted.edit or ())]
        return steps[: max(extracting, default=-1) + 1] if reason is None else []
    reasons = [*(noted.reason for noted in steps), name := str(reason).partition(".")[0]]
    return steps[: reasons.index(name)]  # all of them, for a reason such as `too_short`


def _replay(batch: Batch, settings: ReadingSettings, steps: list[NotedStep]) -> Batch:
    around = Surroundings(Job.model_construct(chat=settings.reads_messages))
    tables = [step.edit for step in steps if step.edit and next(iter(step.edit)) in REPLAYED_STEPS]
    edits = [edit for table in tables for edit in make_steps(table, None, around)]
    return Pass(settings.section(ParsingSettings), edits).run(batch, (), lambda step: step.load())[
        0
    ]


def _extract_again(html: str, format: str | None, edit: dict[str, Any]) -> str:
    if not (is_page(format, edit["takes_fields"]) and has_markup(html, format)):
        return html
    try:
        return extract_text(html, edit["extract"])
    except (NoText, UsageError):
        raise _NoRecord("no text can be extracted from the page here") from None


def _settings_of(how: HowRead) -> ReadingSettings:
    has_extractor = any("extract" in (step.edit or ()) for step in how.steps)
    kind = PageReadingSettings if has_extractor else ReadingSettings
    return kind.model_construct(None, **how.settings)


def _decode_path(encoded: str) -> str:
    return os.fsdecode(unquote_to_bytes(encoded))


def _open_unchanged(read: Input, noted: NotedFile, number: int, how: HowRead) -> RangeReader:
    path, stretch = _decode_path(noted.path), noted.stretches[number]
    entry = storage.status(path)
    if entry is None or entry.kind != "file":
        raise _Unavailable(f"{storage.shown(path)} is no longer there")
    if entry.size != read.bytes:
        raise _changed(path)
    status = (entry.size, entry.stamp, entry.settled)
    declared = (noted.table, noted.settings, noted.members)
    file = InputFile(os.fsencode(path), read.path, *status, *declared)
    settings = _settings_of(how)
    reader = RangeReader(FileRange(file, stretch.start, stretch.end), settings)
    if reader.content_hash != read.xxh128[number]:
        raise _changed(path)
    return reader


def _changed(path: str) -> _Unavailable:
    return _Unavailable(f"{storage.shown(path)} has changed since the build")


class _InputCursor(_Cursor):
    def __init__(self, reader: RangeReader, records: Records) -> None:
        def describe(record: dict[str, Any] | BadRecord) -> _Record | BadRecord:
            if isinstance(record, BadRecord):
                return record
            return _Record(
                record, reader.settings, reader.member, reader.schema, reader.record_format
            )

        super().__init__((number, describe(record)) for number, record in records)
        self.file = reader.range.file

    def find(self, number: int) -> _Record:
        try:
            return super().find(number)
        finally:
            # A remote file is parsed from the very bytes that were hashed.
            if storage.is_local(self.file.path):
                now = storage.status(self.file.path)
                if now is None or now.stamp != self.file.stamp:
                    raise _changed(self.file.path)


class _StoredResult(Struct):
    """The part of `passes.unit_task.Encoded` that is needed here."""

    maker: str
    blocks: list[Block]


def _find_stored(how: HowRead, stretch: Stretch, step: int) -> list[Block]:
    file, maker = stretch.stored[step]
    result = read_sealed(f"{_decode_path(how.cache)}/{file}", _StoredResult)
    if not result or result.maker != maker:
        raise _Unavailable(AS_READ)
    return result.blocks


def _read_stored(
    how: HowRead, stretch: Stretch, blocks: list[Block]
) -> Iterator[tuple[int, _Record]]:
    cache = Cache(_decode_path(how.cache), "")
    settings = _settings_of(how)
    reader = StoredReader(Unit([]), settings, cache, list(map(StoredBlock, blocks)), "")
    for file_number, number, record in reader.records(()):
        if file_number == stretch.file_number:
            member, schema, format, _ = reader.provenance(file_number)
            yield number, _Record(record, settings, member, schema, format)
