"""Results of finished tasks, so that the driver need not ask again. Losing it only costs time."""

import math
import re
import sqlite3
import time
import weakref
from collections.abc import Iterator
from typing import TypeVar

import msgspec

from textprep import storage
from textprep.dataset.folder import is_managed, stem_for
from textprep.engine.cache import KEPT, SCRATCH, read_sealed, write_sealed
from textprep.sequences import no_temporary_room

T = TypeVar("T")
FLUSH_SECONDS = 1.0
FILE_ENTRIES = 50_000  # the most in one file, which is read and written whole
HELD_KIB = 200_000
CACHE_FILE = re.compile(rf"(?:{KEPT}|{SCRATCH}/\w+/\w+)/[0-9a-f]{{32}}\.\w+")


class Memo:
    """A journal of small files while a job runs, and as few files as can be once it has ended."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.paths = [entry.path for entry in storage.children(folder) if is_managed(entry.path)]
        self.unsaved: dict[str, msgspec.Raw] = {}
        self.started, self.flushed_at = time.monotonic(), 0.0

        # With no name, SQLite keeps a database in memory, and moves the excess to a temporary file.
        self._database = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._database.close)
        self._sql("PRAGMA journal_mode = OFF")
        self._sql(f"PRAGMA cache_size = -{HELD_KIB}")
        self._sql("CREATE TABLE entries (key TEXT UNIQUE, is_used INTEGER, value BLOB)")
        for path in self.paths:
            for key, value in (read_sealed(path, dict[str, msgspec.Raw]) or {}).items():
                self._sql("REPLACE INTO entries VALUES (?, 0, ?)", key, bytes(value))

    def _sql(self, statement: str, *values: object) -> sqlite3.Cursor:
        try:
            return self._database.execute(statement, values)
        except sqlite3.OperationalError as error:
            raise no_temporary_room(error) from None

    def get(self, key: str, kind: type[T]) -> T | None:
        if not (row := self._sql("SELECT value FROM entries WHERE key = ?", key).fetchone()):
            return None
        try:
            value = msgspec.json.decode(row[0], type=kind)
        except msgspec.ValidationError:  # from another release
            return None
        self._sql("UPDATE entries SET is_used = 1 WHERE key = ?", key)
        return value

    def put(self, key: str, value: object) -> None:
        data = msgspec.json.encode(value)
        self.unsaved[key] = msgspec.Raw(data)
        self._sql("REPLACE INTO entries VALUES (?, 1, ?)", key, data)
        # Ever more rarely, so that a long job's journal is a thousand files and not a million.
        now = time.monotonic()
        is_due = now - self.flushed_at > max(FLUSH_SECONDS, (now - self.started) / 100)
        if is_due or len(self.unsaved) >= FILE_ENTRIES:
            self.flush()

    def keep(self, prefix: str) -> None:
        """Count the entries whose keys start so as used, for a stage that this run skips."""
        self._sql("UPDATE entries SET is_used = 1 WHERE instr(key, ?) = 1", prefix)

    def _files_by_key(self) -> Iterator[tuple[str, list[str]]]:
        for key, value in self._sql("SELECT key, value FROM entries"):
            yield key, CACHE_FILE.findall(value.decode())

    def cache_files(self) -> set[str]:
        """The files that any entry names."""
        return {file for _, files in self._files_by_key() for file in files}

    def forget(self, files: set[str]) -> None:
        """Remove the entries that name any of these cache files."""
        for key in [key for key, named in self._files_by_key() if files.intersection(named)]:
            self._sql("DELETE FROM entries WHERE key = ?", key)

    def flush(self) -> None:
        if self.unsaved:
            self._append(self.unsaved)
        self.unsaved, self.flushed_at = {}, time.monotonic()

    def compact(self) -> None:
        """Keep what this run used."""
        count, used = self._sql("SELECT count(), total(is_used) FROM entries").fetchone()
        is_compact = used == count and len(self.paths) <= math.ceil(count / FILE_ENTRIES)
        if is_compact and not self.unsaved:
            return
        superseded = len(self.paths)
        entries = self._sql("SELECT key, value FROM entries WHERE is_used")
        while some := entries.fetchmany(FILE_ENTRIES):
            self._append({key: msgspec.Raw(value) for key, value in some})
        self.unsaved = {}
        for _ in range(superseded):
            storage.delete(self.paths.pop(0))

    def _append(self, entries: dict[str, msgspec.Raw]) -> None:
        numbers = (path.rpartition("/")[2].partition("-")[0] for path in reversed(self.paths))
        number = int(next(filter(str.isdigit, numbers), "0")) + 1
        path = f"{self.folder}/{number:08d}-{stem_for(number)}.json"
        write_sealed(path, entries)
        self.paths.append(path)
