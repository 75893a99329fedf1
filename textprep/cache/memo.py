"""Receipts of finished tasks, so that the driver need not ask again. Losing it only costs time."""

import re
import time
from typing import TypeVar

import msgspec

from textprep import storage
from textprep.cache.folder import KEPT
from textprep.cache.sealed import read_sealed, write_sealed
from textprep.dataset.folder import is_own, stem_for

T = TypeVar("T")
FLUSH_SECONDS = 1.0
CACHE_FILE = re.compile(rf"{KEPT}/[0-9a-f]{{32}}\.\w+")


class Memo:
    """A journal of small files while a job runs, and one file once it has ended."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.paths = [entry.path for entry in storage.children(folder) if is_own(entry.path)]
        self.stored: dict[str, msgspec.Raw] = {}
        for path in self.paths:
            self.stored |= read_sealed(path, dict[str, msgspec.Raw]) or {}
        self.used: set[str] = set()
        self.unsaved: dict[str, msgspec.Raw] = {}
        self.started, self.flushed_at = time.monotonic(), 0.0

    def get(self, key: str | None, kind: type[T]) -> T | None:
        if key is None or key not in self.stored:
            return None
        try:
            value = msgspec.json.decode(self.stored[key], type=kind)
        except msgspec.ValidationError:  # from another release
            return None
        self.used.add(key)
        return value

    def put(self, key: str | None, value: object) -> None:
        if key is not None:
            self.stored[key] = self.unsaved[key] = msgspec.Raw(msgspec.json.encode(value))
            self.used.add(key)
            # Ever more rarely, so that a long job's journal is a thousand files and not a million.
            now = time.monotonic()
            if now - self.flushed_at > max(FLUSH_SECONDS, (now - self.started) / 100):
                self.flush()

    def keep(self, prefix: str) -> None:
        """Count the entries whose keys start so as used, for a stage that this run skips."""
        self.used |= {key for key in self.stored if key.startswith(prefix)}

    def cache_files(self) -> set[str]:
        """The files that any entry names."""
        return {file for raw in self.stored.values() for file in _files_named(raw)}

    def forget(self, files: set[str]) -> None:
        """Remove the entries that name any of these cache files."""
        for key, raw in list(self.stored.items()):
            if files.intersection(_files_named(raw)):
                del self.stored[key]
                self.used.discard(key)

    def flush(self) -> None:
        if self.unsaved:
            self._append(self.unsaved)
        self.unsaved, self.flushed_at = {}, time.monotonic()

    def compact(self) -> None:
        """Keep what this run used."""
        if self.unsaved or len(self.paths) > 1 or self.used != self.stored.keys():
            self._append({key: self.stored[key] for key in sorted(self.used)})
            self.unsaved = {}
            while len(self.paths) > 1:
                storage.delete(self.paths.pop(0))

    def _append(self, entries: dict[str, msgspec.Raw]) -> None:
        numbers = (path.rpartition("/")[2].partition("-")[0] for path in reversed(self.paths))
        number = int(next(filter(str.isdigit, numbers), "0")) + 1
        path = f"{self.folder}/{number:08d}-{stem_for(number)}.json"
        write_sealed(path, entries)
        self.paths.append(path)


def _files_named(entry: msgspec.Raw) -> list[str]:
    return CACHE_FILE.findall(bytes(entry).decode())
