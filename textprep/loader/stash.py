"""What took long to decode, in a temporary file. It costs one descriptor, however much it holds."""

import os
import shutil
import tempfile
import threading
import weakref
from contextlib import suppress

from textprep.hashing import Buffer

MOST_BYTES = 2 << 30
SHARE_OF_FREE_SPACE = 1 / 32  # a node may run dozens of readers, and each has its own file


class _File:
    """It has no name, so it goes with its process, even after a crash."""

    def __init__(self) -> None:
        file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, file.close)
        self.descriptor, self._size, self._lock = file.fileno(), 0, threading.Lock()

    def append(self, data: Buffer) -> int | None:
        """Where the data now lies, or None if there is no room for it."""
        free = shutil.disk_usage(tempfile.gettempdir()).free
        with self._lock:
            place = self._size
            if place + len(data) > min(MOST_BYTES, free * SHARE_OF_FREE_SPACE):
                return None
            self._size += len(data)
        return place if os.pwrite(self.descriptor, data, place) == len(data) else None


class Stash:
    """It only grows. So a forked worker can read its parent's file, while it writes to its own."""

    def __init__(self) -> None:
        self.is_full = False
        self._files: dict[int, _File] = {}  # by process
        self._places: dict[object, tuple[_File, int]] = {}

    def read(self, key: object, start: int, end: int) -> bytes | None:
        """A range of what was put under this key, or None if nothing was."""
        if (found := self._places.get(key)) is None:
            return None
        file, place = found
        return os.pread(file.descriptor, end - start, place + start)

    def put(self, key: object, data: Buffer) -> None:
        """Without room it keeps nothing, and the caller goes on decoding."""
        with suppress(OSError):  # the temporary folder may be full, or read-only
            file = self._files.get(os.getpid()) or self._files.setdefault(os.getpid(), _File())
            if (place := file.append(data)) is not None:
                self._places[key] = file, place
                return
        self.is_full = True
