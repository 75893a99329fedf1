"""What took long to decode, in a temporary file. It costs one descriptor, however much it holds.

It keeps the pieces of each row, which spares a shuffle the shards' indexes, and Parquet's masks.
"""

import os
import shutil
import struct
import tempfile
import threading
import weakref
from contextlib import suppress

import numpy as np

from textprep.arrays import Array, bytes_of
from textprep.hashing import Buffer

DISK_CACHE_BYTES = 2 << 30
SHARE_OF_FREE_SPACE = 1 / 32  # a node may run dozens of readers, and each has its own file


Pairs = tuple[Array, Array]
PAIR = struct.Struct("<II")
MOST_CACHED_SLOTS = 1 << 31  # of a shard whose numbers are sure to fit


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
            if place + len(data) > min(DISK_CACHE_BYTES, free * SHARE_OF_FREE_SPACE):
                return None
            self._size += len(data)
        return place if os.pwrite(self.descriptor, data, place) == len(data) else None


class DiskCache:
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


def cache_pieces(disk_cache: DiskCache, shard: int, rows: Pairs, pieces: Pairs) -> None:
    """A shard's entry has two numbers for each row: its first piece, and the one after its last.

    Two numbers for each piece follow: the slots at which it starts and ends.
    """
    row_count = len(rows[0])
    pairs = np.empty((row_count + len(pieces[0]), 2), "<u4")
    pairs[:row_count, 0], pairs[:row_count, 1] = rows
    pairs[row_count:, 0], pairs[row_count:, 1] = pieces
    pairs[:row_count] += row_count  # so a row's numbers count pairs from the entry's start
    disk_cache.put(shard, bytes_of(pairs))


def read_cached_pieces(disk_cache: DiskCache, shard: int, row: int) -> list[tuple[int, int]] | None:
    """Where each piece of a row starts and ends in the shard, or None if it is not cached."""
    if (entry := disk_cache.read(shard, row * PAIR.size, (row + 1) * PAIR.size)) is None:
        return None
    first, last = PAIR.unpack(entry)
    pairs = disk_cache.read(shard, first * PAIR.size, last * PAIR.size)
    return None if pairs is None else list(PAIR.iter_unpack(pairs))
