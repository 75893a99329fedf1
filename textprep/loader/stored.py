"""Ranges of the files that a manifest lists. A file is read whole only where that pays.

From a URL, a whole file is downloaded. On a disk it is memory-mapped.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from textprep import storage
from textprep.config.python_wording import naming_keywords
from textprep.dataset.folder import (
    MISSING,
    DamagedFile,
    blame_file,
    check_size,
    read_either,
    retired_path,
)
from textprep.dataset.formats import BadShard
from textprep.dataset.manifest import File, Layout
from textprep.dataset.versions import raise_if_gone
from textprep.errors import StorageError

IDS, MASK = "input_ids", "loss_mask"  # what a shard stores for each slot

DOWNLOADED_SHARDS = 4  # each may take its size in memory
SMALL_FILE_BYTES = 64 << 10  # up to here, a whole file costs no more than a part of it
REQUEST_WORTH_BYTES = 1 << 20  # what an object store sends in the time that a request takes
STEP_SLOTS = 1 << 16  # a reader in order may skip this many: padding, or other ranks' rows
# A shuffled order hardly ever takes this many steps in a row, or stays this long in few shards.
STEPS_IN_ORDER = 8
RECENT_READS = 32


class DatasetVersion(NamedTuple):
    """The version that a split belongs to."""

    folder: str
    layout: Layout
    id: str
    earlier_counts: list[int]  # how many shards the split had before each append

    @contextmanager
    def blame_file(self, file: File) -> Iterator[None]:
        """Whatever the block finds wrong with the file becomes one message."""
        try:
            yield
        except Exception:  # the other context managers are slow, so they wait for a failure
            with naming_keywords(), self._unless_gone(file), blame_file(self.folder, file):
                raise

    @contextmanager
    def _unless_gone(self, file: File) -> Iterator[None]:
        try:
            yield
        except DamagedFile as damage:
            if damage.cause == MISSING:
                raise_if_gone(self.folder, self.id, file)
            raise


class ReadPattern:
    """Tells from the latest reads whether one request for a whole file beats one for each read."""

    def __init__(self) -> None:
        self.is_all_wanted = False
        self._shards: deque[int] = deque(maxlen=RECENT_READS)
        self._position = 0
        self._steps = 0
        self._reads = 0

    def note(self, shard: int, start: int, end: int) -> None:
        """`start` and `end` count the slots of all shards, laid end to end."""
        is_step = self._position < end and start <= self._position + STEP_SLOTS
        self._steps = self._steps + 1 if is_step else 0
        self._position = end
        self._reads += 1
        self._shards.append(shard)

    @property
    def is_in_order(self) -> bool:
        return self._steps >= STEPS_IN_ORDER

    def wants_whole(self, file: File) -> bool:
        if self.is_all_wanted or file.bytes <= SMALL_FILE_BYTES or self.is_in_order:
            return True
        # As in a shuffle by blocks. A few rows are no reason to fetch a large file, though.
        is_long = self._reads >= max(RECENT_READS, file.bytes // REQUEST_WORTH_BYTES)
        return is_long and len(set(self._shards)) <= DOWNLOADED_SHARDS


class HeldBytes(NamedTuple):
    start: int
    data: memoryview


class StoredFile:
    """It keeps the bytes that it got last, be they a range or the whole file.

    Use it within `DatasetVersion.blame_file`. Its size is held to the manifest's by `whole`, and
    by any read of its last byte.
    """

    def __init__(self, folder: str, file: File, pattern: ReadPattern) -> None:
        self.folder, self.file, self._pattern = folder, file, pattern
        self._paths = [f"{folder}/{path}" for path in (file.path, retired_path(file.path))]
        self._held = HeldBytes(0, memoryview(b""))

    def _fetch(self, read: Callable[[str], memoryview]) -> memoryview:
        """It looks first where the file was last, since each miss costs a request."""
        path, data = read_either(lambda path: (path, read(path)), *self._paths)
        if path != self._paths[0]:
            self._paths = self._paths[::-1]
        return data

    @property
    def is_read_whole(self) -> bool:
        return len(self._held.data) == self.file.bytes or self._pattern.wants_whole(self.file)

    def whole(self) -> memoryview:
        data = self._held.data
        if len(data) != self.file.bytes:
            data = self._fetch(storage.view)
            check_size(self.file, len(data))
            self._held = HeldBytes(0, data)
        return data

    def read(self, start: int, end: int) -> memoryview:
        if start == end:
            return memoryview(b"")
        if not 0 <= start < end <= self.file.bytes:
            raise BadShard("it names bytes outside itself")
        held = self._held
        if start < held.start or end > held.start + len(held.data):
            if self.is_read_whole:
                return self.whole()[start:end]
            data = self._fetch(lambda path: _fetch_range(path, self.file, start, end))
            self._held = held = HeldBytes(0 if len(data) == self.file.bytes else start, data)
        return held.data[start - held.start : end - held.start]


def _fetch_range(path: str, file: File, start: int, end: int) -> memoryview:
    """These bytes, or the whole file from a server that ignores ranges.

    At the file's end it asks for one byte more, so the same request proves the file's size.
    """
    try:
        data = memoryview(storage.read(path, start, end + 1 if end == file.bytes else end))
    except storage.MissingFile:
        raise
    except StorageError:  # perhaps the file ends before `start`
        _check_listed_size(path, file)
        raise
    if len(data) not in (end - start, file.bytes):
        _check_listed_size(path, file)
        raise BadShard(f"a read of {end - start:,} bytes gave {len(data):,}")
    return data


def _check_listed_size(path: str, file: File) -> None:
    if entry := storage.status(path):
        check_size(file, entry.size)
