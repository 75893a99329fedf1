"""One range of one file: its content's hash and its records."""

import codecs
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from io import BufferedReader
from typing import BinaryIO, cast

from textprep import storage
from textprep.config.sections import Reading
from textprep.errors import DataError
from textprep.hashing import checksum, key_of
from textprep.sources import formats, streams
from textprep.sources.detection import detect, unpacked
from textprep.sources.formats import FORMATS, Records, Scan
from textprep.sources.formats.json_records import is_line_based
from textprep.sources.problems import BadFile
from textprep.sources.units import FileRange
from textprep.storage.paths import reporting


class RangeReader:
    def __init__(self, file_range: FileRange, settings: Reading) -> None:
        self.range, self.settings, self.path = file_range, settings, file_range.file.path
        self.open = storage.opener(self.path, file_range.file.size)
        self.start, self.end = 0, file_range.file.size
        self.row_groups: range | None = None
        self.rows_before = self.count = 0
        self.damage: BadFile | None = None
        with reporting("read", self.path):
            try:
                self.kind, self.head = detect(file_range.file.name, self.open, settings)
                meaning: object = (self.kind, self._narrow())
            except BadFile as damage:
                self.damage, meaning = damage, damage.cause
                self.start, self.end = file_range.start, file_range.end
            with self.open() as file:
                self.content_hash = checksum(storage.chunks(file, self.start, self.end))
        # The name matters only through what was detected from it.
        self.key = key_of(self.content_hash, meaning, file_range.start == 0)

    def _narrow(self) -> str:
        """Move the range onto record boundaries. Returns what else its reading depends on."""
        file_range, size = self.range, self.range.file.size
        if file_range.is_whole:
            return ""
        if not self.kind.is_cuttable:  # the name promised more: the first range reads it all
            self.end = size if file_range.start == 0 else 0
            return ""
        with self.open() as file:
            if self.kind.format == "parquet":
                from textprep.sources.formats.parquet import locate

                place = locate(file, file_range.start, file_range.end, size)
                self.row_groups, self.rows_before, self.start, self.end, structure = place
                return structure
            self.start = streams.next_line_start(file, file_range.start, size)
            self.end = streams.next_line_start(file, file_range.end, size)
        return ""

    def records(self, fields: tuple[str, ...]) -> Records:
        if self.damage:
            raise self.damage
        if self.start == self.end and self.range.start and not self.row_groups:
            return
        with reporting("read", self.path), ExitStack() as stack:
            file = stack.enter_context(self.open())
            is_binary = FORMATS[self.kind.format].magic
            stream = self._seekable(file, stack) if is_binary else self._as_text(file)
            format, encoding = self.kind.format, self.kind.encoding
            scan = Scan(stream, format, self.head, fields, self.settings, encoding, self.row_groups)
            try:
                yield from formats.records(scan)
            except MemoryError:  # never skipped: on a larger machine the file might be read
                raise DataError(
                    f"{storage.shown(self.path)} asks for more memory than there is. "
                    "It is corrupt, or its batches are too large: write it again."
                ) from None
            finally:
                self.count = scan.count

    def _seekable(self, file: BinaryIO, stack: ExitStack) -> BinaryIO:
        if not self.kind.compressions:
            return file
        copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(unpacked(file, self.kind.compressions), copy)
        copy.seek(0)
        return copy

    def _as_text(self, file: BinaryIO) -> BinaryIO:
        kind = self.kind
        stream = unpacked(streams.bounded(file, self.start, self.end), kind.compressions)
        if kind.encoding != "utf-8" or kind.cr_newlines:
            chunks: Iterator[bytes] = streams.as_utf8(streams.chunks_of(stream), kind.encoding)
            if kind.cr_newlines:
                chunks = streams.with_lf_newlines(chunks)
            stream = streams.stream_of(chunks)
        if self.start == 0 and cast(BufferedReader, stream).peek(3).startswith(codecs.BOM_UTF8):
            stream.read(3)
        return stream

    def place(self, record: int | None) -> str:
        """Such as "data/a.jsonl, line 7"."""
        if record is None:
            return storage.shown(self.path)
        if FORMATS[self.kind.format].magic:
            return f"{storage.shown(self.path)}, row {self.rows_before + record}"
        with self.open() as file:
            record += sum(chunk.count(b"\n") for chunk in storage.chunks(file, 0, self.start))
        by_line = {"json": is_line_based(self.head), "text": not self.settings.separator}.get(
            self.kind.format, True
        )
        return f"{storage.shown(self.path)}, {'line' if by_line else 'record'} {record}"

    def check_unchanged(self) -> None:
        if storage.never_changes(self.path):
            return
        file, now = self.range.file, storage.status(self.path)
        changed = now is None or (now.size, now.stamp) != (file.size, file.stamp)
        if not changed and storage.is_local(self.path) and not file.settled:
            with self.open() as stream:
                changed = self.content_hash != checksum(
                    storage.chunks(stream, self.start, self.end)
                )
        if changed:
            raise DataError(
                f"{storage.shown(self.path)} changed while it was being read. "
                "Wait until it is complete and run the command again."
            )
