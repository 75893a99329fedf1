"""Ranges of the files that a manifest lists. A file is read whole only where that pays.

From a URL, a whole file is downloaded. On a disk it is memory-mapped.
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from textprep import storage
from textprep.config.python_wording import naming_keywords
from textprep.dataset import checked
from textprep.dataset.folder import read_either, retired_path
from textprep.dataset.formats import BadShard
from textprep.dataset.manifest import File, Layout
from textprep.dataset.versions import raise_if_gone
from textprep.loader.footer import Chunk, chunks_of

IDS, MASK = "input_ids", "loss_mask"  # what a shard stores for each slot

DOWNLOADED_SHARDS = 4  # each may take its size in memory
SMALL_FILE_BYTES = 64 << 10  # up to here, a whole file costs no more than a part of it
REQUEST_WORTH_BYTES = 1 << 20  # what an object store sends in the time that a request takes
STEP_SLOTS = 1 << 16  # a reader in order may skip this many: padding, or other ranks' rows
# A shuffled order hardly ever takes this many steps in a row, or stays this long in few shards.
STEPS_IN_ORDER = 8
RECENT_READS = 32


class Home(NamedTuple):
    """The version that a split belongs to."""

    folder: str
    layout: Layout
    version: str
    earlier_counts: list[int]  # how many shards the split had before each append

    @contextmanager
    def blaming(self, file: File) -> Iterator[None]:
        """Whatever the block finds wrong with the file becomes one message."""
        try:
            yield
        except Exception:  # the other context managers are slow, so they wait for a failure
            with naming_keywords(), self._unless_gone(file), checked.blaming(self.folder, file):
                raise

    @contextmanager
    def _unless_gone(self, file: File) -> Iterator[None]:
        try:
            yield
        except checked.DamagedFile as damage:
            if damage.cause == checked.MISSING:
                raise_if_gone(self.folder, self.version, file)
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


class Held(NamedTuple):
    start: int
    data: memoryview


class StoredFile:
    """It keeps the bytes that it got last, be they a range or the whole file.

    Use it within `Home.blaming`. Its size is held to the manifest's by `whole`, and by any read
    of its last byte.
    """

    def __init__(self, folder: str, file: File, pattern: ReadPattern) -> None:
        self.file, self._pattern = file, pattern
        self._paths = [f"{folder}/{path}" for path in (file.path, retired_path(file.path))]
        self._held = Held(0, memoryview(b""))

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
            checked.check_size(self.file, len(data))
            self._held = Held(0, data)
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
            data = self._fetch(lambda path: checked.fetch_range(path, self.file, start, end))
            self._held = held = Held(0 if len(data) == self.file.bytes else start, data)
        return held.data[start - held.start : end - held.start]

    def parquet(self) -> pq.ParquetFile:
        if self.is_read_whole or storage.is_local(self._paths[0]):
            return pq.ParquetFile(pa.BufferReader(self.whole()), pre_buffer=False)
        return pq.ParquetFile(storage.ranged_file(self.file.bytes, self.read), pre_buffer=False)

    def chunks(self, file: pq.ParquetFile) -> list[list[Chunk]]:
        """`file` is what `parquet` has just returned, so its footer is at hand."""
        groups = chunks_of(self.read, self.file.bytes)
        if len(groups) != file.num_row_groups:
            raise BadShard("its footer does not list each row group once")
        return groups

    def columns(self, names: list[str]) -> pa.Table:
        """Of a Parquet file without lists. pyarrow alone would make a request for each column."""
        file = self.parquet()
        if self.is_read_whole:
            return file.read(names, use_threads=False)
        tables = [file.read_row_groups([], names)]
        for number, chunks in enumerate(self.chunks(file)):
            if wanted := [chunk for chunk in chunks if chunk.column in names]:
                self.read(min(own.start for own in wanted), max(own.end for own in wanted))
            tables.append(file.read_row_group(number, names, use_threads=False))
        return pa.concat_tables(tables)
