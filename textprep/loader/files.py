"""One split's shards and indexes, opened on demand and closed when others are needed."""

from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from textprep import storage
from textprep.arrays import Array, offsets_of
from textprep.dataset.formats import BadShard, shard_format
from textprep.dataset.index import SCHEMA
from textprep.dataset.manifest import File, Shard
from textprep.dataset.versions import fingerprint_of
from textprep.loader.edges import spans
from textprep.loader.parquet_shards import ParquetShards
from textprep.loader.row_pieces import MOST_SLOTS, stash_pieces, stashed_pieces
from textprep.loader.stash import Stash
from textprep.loader.stored import DOWNLOADED_SHARDS, IDS, MASK, Home, ReadPattern, StoredFile

MAPPED_SHARDS = 128  # each takes a file descriptor
INDEXES = 64
ORIGINS = 4
GAP_SLOTS = 1 << 14  # reading this many in vain costs less than one more read

COLUMN_TYPES = {IDS: np.int64, MASK: np.bool_}
# Their ids are the file's last bytes, as they are in memory. So any range of them can be fetched.
RAW_FORMATS = ("npy", "megatron", "nanotron", "llmc", "bin")


class Extents(NamedTuple):
    """Where a shard's pieces lie. What none of them covers is padding."""

    starts: Array
    ends: Array
    tokens_before: Array
    firsts: Array  # the numbers of the pieces that start a document


class ShardFiles:
    def __init__(self, home: Home, shards: list[Shard]) -> None:
        self.home, self.shards = home, shards
        self.folder, self.layout = home.folder, home.layout
        self.format = shard_format(home.layout.format)
        self.row_edges = offsets_of([shard.rows for shard in shards])
        self.token_edges = offsets_of([shard.tokens for shard in shards])
        self.document_edges = offsets_of([shard.documents for shard in shards])
        self.columns = [IDS, MASK] if home.layout.has_mask else [IDS]
        self._slot_edges = offsets_of(list(map(self.slot_count, range(len(shards)))))
        is_local = storage.is_local(home.folder)
        most_mapped = MAPPED_SHARDS // len(self.columns)  # a mask's file takes a descriptor too
        most_open = most_mapped if is_local else DOWNLOADED_SHARDS
        self._pattern, self._stash = ReadPattern(), Stash()
        # Mapping a file for one row takes twice as long as reading that row.
        if is_local and len(shards) <= 2 * most_mapped:
            self._pattern.is_all_wanted = True
        self._id_file = lru_cache(most_open)(lambda n: self._stored(shards[n]))
        self._mask_file = lru_cache(most_open)(lambda n: self._stored(shards[n].companions[0]))
        self._all_ids = lru_cache(DOWNLOADED_SHARDS)(self._read_all_ids)
        self._parquet = ParquetShards(self._id_file, self._slots_before, self._stash)
        self._checked: set[str] = set()  # the raw files whose size and header are right
        self.extents = lru_cache(INDEXES)(self._read_extents)
        self.origins = lru_cache(ORIGINS)(self._read_origins)

    def __reduce__(self) -> tuple[Any, ...]:
        return ShardFiles, (self.home, self.shards)

    def only(self, shard: int) -> "ShardFiles":
        return ShardFiles(self.home, [self.shards[shard]])

    def expect_all(self) -> None:
        """Say that every row will be read, so that no file is fetched in parts."""
        self._pattern.is_all_wanted = True

    def described(self, samples: str) -> str:
        """For a sampler's state, which must not fit other samples of the same shards."""
        return samples

    def shards_in(self, fingerprint: object) -> int | None:
        """How many shards the split had in that version, if it has only been appended to since."""
        for count in [len(self.shards), *reversed(self.home.earlier_counts)]:
            if fingerprint_of(self.shards[:count]) == fingerprint:
                return count
        return None

    def slot_count(self, shard: int) -> int:
        record, seq_len = self.shards[shard], self.layout.seq_len
        return record.rows * seq_len if seq_len else record.tokens

    def slots(self, shard: int, start: int, end: int, column: str = IDS) -> Array:
        """A copy of these ids, or of their loss mask, padding included."""
        if column == IDS:
            before = int(self._slot_edges[shard])
            self._pattern.note(shard, before + start, before + end)
        dtype = COLUMN_TYPES[column]
        if self.layout.format == "parquet":
            with self.home.blaming(self.shards[shard]):
                parts = self._parquet.parts(shard, start, end, column)
                return np.concatenate([np.empty(0, dtype), *parts])
        if column == IDS and self.layout.format not in RAW_FORMATS:
            return self._all_ids(shard)[start:end].astype(dtype)
        return self._raw_values(shard, start, end, column).astype(dtype)

    def ranges(self, shard: int, starts: Array, ends: Array, column: str = IDS) -> list[Array]:
        """`slots` for each of several ascending ranges. Those near each other are read at once."""
        after_gaps = np.flatnonzero(starts[1:] - ends[:-1] > GAP_SLOTS) + 1
        parts = []
        for first, last in pairwise([0, *after_gaps.tolist(), len(starts)] if len(starts) else []):
            base = int(starts[first])
            values = self.slots(shard, base, int(ends[last - 1]), column)
            parts += [values[starts[n] - base : ends[n] - base] for n in range(first, last)]
        return parts

    def tokens(self, shard: int, start: int, end: int) -> Array:
        """Like `slots`, but padding is neither counted nor returned."""
        if self.shards[shard].tokens == self.slot_count(shard):
            return self.slots(shard, start, end)
        starts, _, tokens_before, _ = self.extents(shard)
        wanted = np.array(list(spans(tokens_before, start, end)), np.int64).reshape(-1, 3)
        pieces, firsts, lasts = wanted.T
        parts = self.ranges(shard, starts[pieces] + firsts, starts[pieces] + lasts)
        return np.concatenate([np.empty(0, np.int64), *parts])

    def pieces_in(self, shard: int, row: int) -> list[tuple[int, int]]:
        """The slots at which each piece of a row starts and ends, which may be in other rows."""
        if (pieces := stashed_pieces(self._stash, shard, row)) is not None:
            return pieces
        starts, ends, _, _ = self.extents(shard)
        if self._pays_to_stash(shard):
            rows = self.piece_range(shard, np.arange(self.shards[shard].rows))
            stash_pieces(self._stash, shard, rows, (starts, ends))
        first, last = self.piece_range(shard, row)
        return list(zip(starts[first:last].tolist(), ends[first:last].tolist(), strict=True))

    def _pays_to_stash(self, shard: int) -> bool:
        """Where the indexes do not all stay in memory, a shuffle would decode one for each row."""
        has_room = not self._stash.is_full and self.slot_count(shard) <= MOST_SLOTS
        return has_room and len(self.shards) > INDEXES and not self._pattern.is_in_order

    def piece_range(self, shard: int, row: int | Array) -> tuple[Any, Any]:
        """The number of a row's first piece, and of the one after its last."""
        if not (seq_len := self.layout.seq_len):
            return row, row + 1
        starts, ends, _, _ = self.extents(shard)
        return ends.searchsorted(row * seq_len, "right"), starts.searchsorted((row + 1) * seq_len)

    def index(self, shard: int, columns: list[str]) -> pa.Table:
        file = self.shards[shard].index
        with self.home.blaming(file):
            table = self._stored(file).columns(columns)
            if not table.schema.equals(pa.schema(map(SCHEMA.field, columns))):
                raise BadShard("it lacks the columns of an index")
            return table

    def _stored(self, file: File) -> StoredFile:
        return StoredFile(self.folder, file, self._pattern)

    def _read_origins(self, shard: int) -> pa.Table:
        return self.index(shard, ["offset", "file", "record", "id"])

    def _read_extents(self, shard: int) -> Extents:
        record, table = self.shards[shard], self.index(shard, ["start", "length", "first"])
        starts, lengths, is_first = (column.to_numpy() for column in table.columns)
        ends = starts + lengths
        gaps = np.append(starts, self.slot_count(shard))
        gaps[1:] -= ends
        if (
            min(gaps.min(), lengths.min(initial=0)) < 0
            or (lengths.sum(), is_first.sum()) != (record.tokens, record.documents)
            or (not self.layout.seq_len and len(starts) != record.rows)
        ):
            with self.home.blaming(record.index):
                raise BadShard("its pieces disagree with the manifest")
        return Extents(starts, ends, offsets_of(lengths), np.flatnonzero(is_first))

    def _slots_before(self, shard: int, rows: Array) -> Array:
        if rows[-1] != self.shards[shard].rows or (np.diff(rows) < 0).any():
            raise BadShard("it has another number of rows than the manifest says")
        if self.layout.seq_len:
            return rows * self.layout.seq_len
        slots: Array = self.extents(shard).tokens_before[rows]
        return slots

    def _read_all_ids(self, shard: int) -> Array:
        with self.home.blaming(self.shards[shard]):
            ids = self.format.ids(self._id_file(shard).whole(), self.layout)
            if len(ids) != self.slot_count(shard):
                raise BadShard("it has another number of ids than the manifest says")
            return ids

    def _raw_values(self, shard: int, start: int, end: int, column: str) -> Array:
        stored = self._id_file(shard) if column == IDS else self._mask_file(shard)
        dtype = np.dtype(self.layout.dtype if column == IDS else np.uint8)
        header_bytes = stored.file.bytes - self.slot_count(shard) * dtype.itemsize
        with self.home.blaming(stored.file):
            if stored.file.path not in self._checked:
                self._check_raw(stored, header_bytes, column)
            first, last = header_bytes + start * dtype.itemsize, header_bytes + end * dtype.itemsize
            return np.frombuffer(stored.read(first, last), dtype)

    def _check_raw(self, stored: StoredFile, header_bytes: int, column: str) -> None:
        """What lies before the manifest's number of values must be a header and nothing more."""
        size = stored.file.bytes
        stored.read(max(size - 1, 0), size)  # this proves the size
        if column == MASK:
            if header_bytes:
                raise BadShard("it masks another number of ids than the manifest says")
        elif header_bytes < 0 or not self._is_header(stored, header_bytes):
            raise BadShard("it has another number of ids than the manifest says")
        self._checked.add(stored.file.path)

    def _is_header(self, stored: StoredFile, size: int) -> bool:
        """With one id after them, these first bytes must be a shard of that one id."""
        end = min(size + np.dtype(self.layout.dtype).itemsize, stored.file.bytes)
        return len(self.format.ids(stored.read(0, end), self.layout)) == (end > size)
