"""One split's shards and indexes, opened on demand and closed when others are needed."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from textprep import storage
from textprep.arrays import Array, offsets_of
from textprep.config.python_wording import naming_keywords
from textprep.dataset import checked
from textprep.dataset.formats import BadShard, shard_format
from textprep.dataset.index import SCHEMA, decode_index
from textprep.dataset.manifest import File, Layout, Shard
from textprep.dataset.versions import fingerprint_of, raise_if_gone

MAPPED_SHARDS = 128  # each takes a file descriptor
DOWNLOADED_SHARDS = 4  # each takes its size in memory
INDEXES = 64
ORIGINS = 4
ROW_GROUPS = 16

IDS, MASK = "input_ids", "loss_mask"
COLUMN_TYPES = {IDS: np.int64, MASK: np.bool_}


class Home(NamedTuple):
    """The version that a split belongs to."""

    folder: str
    layout: Layout
    version: str
    earlier_counts: list[int]  # how many shards the split had before each append


class Extents(NamedTuple):
    """Where a shard's pieces lie. What none of them covers is padding."""

    starts: Array
    ends: Array
    tokens_before: Array
    firsts: Array  # the numbers of the pieces that start a document


class RowGroups(NamedTuple):
    file: pq.ParquetFile
    edges: Array  # in the shard's rows laid end to end


def locate(edges: Array, number: int) -> tuple[int, int]:
    """The part that holds item `number`, and the item's number in that part."""
    part = int(edges.searchsorted(number, "right")) - 1
    return part, number - int(edges[part])


def spans(edges: Array, start: int, end: int) -> Iterator[tuple[int, int, int]]:
    """Each part that `[start, end)` touches, with the range in that part's own numbers."""
    while start < end:
        part, own_start = locate(edges, start)
        length = min(end, int(edges[part + 1])) - start
        yield part, own_start, own_start + length
        start += length


class ShardFiles:
    def __init__(self, home: Home, shards: list[Shard]) -> None:
        self.home, self.shards = home, shards
        self.folder, self.layout = home.folder, home.layout
        self.format = shard_format(home.layout.format)
        self.row_edges = offsets_of([shard.rows for shard in shards])
        self.token_edges = offsets_of([shard.tokens for shard in shards])
        self.document_edges = offsets_of([shard.documents for shard in shards])
        self.columns = [IDS, MASK] if home.layout.has_mask else [IDS]
        most_mapped = MAPPED_SHARDS // len(self.columns)  # a mask's file takes a descriptor too
        most_open = most_mapped if storage.is_local(home.folder) else DOWNLOADED_SHARDS
        self._opened = lru_cache(most_open)(self._open)
        self._mask_file = lru_cache(most_open)(self._open_mask_file)
        self._row_group = lru_cache(ROW_GROUPS * len(self.columns))(self._read_row_group)
        self.extents = lru_cache(INDEXES)(self._read_extents)
        self.origins = lru_cache(ORIGINS)(self._read_origins)

    def __reduce__(self) -> tuple[Any, ...]:
        return ShardFiles, (self.home, self.shards)

    def only(self, shard: int) -> "ShardFiles":
        return ShardFiles(self.home, [self.shards[shard]])

    def described(self, samples: str) -> str:
        """For a sampler's state, which must not fit other samples of the same shards."""
        return samples

    def shards_in(self, fingerprint: object) -> int | None:
        """How many shards the split had in that version, if it has only been appended to since."""
        for count in [len(self.shards), *reversed(self.home.earlier_counts)]:
            if fingerprint_of(self.shards[:count]) == fingerprint:
                return count
        return None

    @contextmanager
    def _reading(self, file: File) -> Iterator[memoryview]:
        try:
            with checked.opened(self.folder, file, hashed=False) as data:
                yield data
        except checked.DamagedFile as damage:
            if damage.cause == checked.MISSING:
                raise_if_gone(self.folder, self.home.version, file)
            raise

    def slot_count(self, shard: int) -> int:
        record, seq_len = self.shards[shard], self.layout.seq_len
        return record.rows * seq_len if seq_len else record.tokens

    def slots(self, shard: int, start: int, end: int, column: str = IDS) -> Array:
        """A copy of these ids, or of their loss mask, padding included."""
        opened, dtype = self._opened(shard), COLUMN_TYPES[column]
        if not isinstance(opened, RowGroups):
            values = opened if column == IDS else self._mask_file(shard)
            return values[start:end].astype(dtype)
        wanted = spans(opened.edges, start, end)
        parts = [self._row_group(shard, group, column)[a:b] for group, a, b in wanted]
        return np.concatenate([np.empty(0, dtype), *parts])

    def tokens(self, shard: int, start: int, end: int) -> Array:
        """Like `slots`, but padding is neither counted nor returned."""
        if self.shards[shard].tokens == self.slot_count(shard):
            return self.slots(shard, start, end)
        starts, _, tokens_before, _ = self.extents(shard)
        wanted = spans(tokens_before, start, end)
        return np.concatenate(
            [self.slots(shard, starts[n] + a, starts[n] + b) for n, a, b in wanted]
        )

    @naming_keywords()
    def index(self, shard: int, columns: list[str]) -> pa.Table:
        with self._reading(self.shards[shard].index) as data:
            table = decode_index(data, columns)
            if not table.schema.equals(pa.schema(map(SCHEMA.field, columns))):
                raise BadShard("it lacks the columns of an index")
            return table

    def _read_origins(self, shard: int) -> pa.Table:
        return self.index(shard, ["offset", "file", "record", "id"])

    @naming_keywords()
    def _read_extents(self, shard: int) -> Extents:
        record, table = self.shards[shard], self.index(shard, ["start", "length", "first"])
        starts, lengths, is_first = (column.to_numpy() for column in table.columns)
        ends = starts + lengths
        edges = np.r_[0, np.column_stack([starts, ends]).ravel(), self.slot_count(shard)]
        if (
            (np.diff(edges) < 0).any()
            or (lengths.sum(), is_first.sum()) != (record.tokens, record.documents)
            or (not self.layout.seq_len and len(starts) != record.rows)
        ):
            cause = "its pieces disagree with the manifest"
            raise checked.damaged(self.folder, record.index, cause)
        return Extents(starts, ends, offsets_of(lengths), np.flatnonzero(is_first))

    @naming_keywords()
    def _open(self, shard: int) -> Array | RowGroups:
        with self._reading(self.shards[shard]) as data:
            if self.layout.format == "parquet":
                return self._open_parquet(shard, data)
            ids = self.format.ids(data, self.layout)
            if len(ids) != self.slot_count(shard):
                raise BadShard("it has another number of ids than the manifest says")
            return ids

    @naming_keywords()
    def _open_mask_file(self, shard: int) -> Array:
        with self._reading(self.shards[shard].companions[0]) as data:
            if len(data) != self.slot_count(shard):
                raise BadShard("it masks another number of ids than the manifest says")
            return np.frombuffer(data, np.uint8)

    def _open_parquet(self, shard: int, data: memoryview) -> RowGroups:
        file = pq.ParquetFile(pa.BufferReader(data), pre_buffer=False)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        rows = offsets_of([group.num_rows for group in groups])
        if rows[-1] != self.shards[shard].rows:
            raise BadShard("it has another number of rows than the manifest says")
        if self.layout.seq_len:
            return RowGroups(file, rows * self.layout.seq_len)
        return RowGroups(file, self.extents(shard).tokens_before[rows])

    @naming_keywords()
    def _read_row_group(self, shard: int, group: int, column: str) -> Array:
        opened = self._opened(shard)
        assert isinstance(opened, RowGroups)
        with checked.blaming(self.folder, self.shards[shard]):
            table = opened.file.read_row_group(group, [column], use_threads=False)
            values: Array = table[column].combine_chunks().flatten().to_numpy(zero_copy_only=False)
            if len(values) != opened.edges[group + 1] - opened.edges[group]:
                raise BadShard("its rows do not have the manifest's shape")
            return values
