"""Reads the ids, masks and pieces of one split's shards, which it opens and closes on demand.

A *slot* is a place in a shard's rows laid end to end. It holds a token or padding.
"""

from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from textprep import storage
from textprep.arrays import Array, locate, offsets_of, spans
from textprep.dataset.formats import BadShard, shard_format
from textprep.dataset.manifest import File, PreferenceCounts, Shard
from textprep.dataset.shards import SIDE_COLUMNS, find_heads, index_schema, join_pieces
from textprep.dataset.versions import fingerprint_of
from textprep.loader.disk_cache import (
    MOST_CACHED_SLOTS,
    DiskCache,
    cache_pieces,
    read_cached_pieces,
)
from textprep.loader.parquet import ParquetShards, read_columns
from textprep.loader.stored import (
    DOWNLOADED_SHARDS,
    IDS,
    MASK,
    DatasetVersion,
    ReadPattern,
    StoredFile,
)

MAPPED_SHARDS = 128  # each takes a file descriptor
INDEXES = 64
ORIGINS = 4
GAP_SLOTS = 1 << 14  # reading this many in vain costs less than one more read

COLUMN_TYPES = {IDS: np.int64, MASK: np.bool_}


class Extents(NamedTuple):
    """Where a shard's pieces lie. What none of them covers is padding."""

    starts: Array
    ends: Array
    tokens_before: Array
    firsts: Array  # the numbers of the pieces that start a document


class SplitReader:
    def __init__(self, version: DatasetVersion, shards: list[Shard]) -> None:
        self.version, self.shards = version, shards
        self.folder, self.layout = version.folder, version.layout
        self.format = shard_format(version.layout.format)
        self.row_edges = offsets_of([shard.rows for shard in shards])
        self.token_edges = offsets_of([shard.tokens for shard in shards])
        self.document_edges = offsets_of([shard.documents for shard in shards])
        self.columns = [IDS, MASK] if version.layout.has_mask else [IDS]
        self._slot_edges = offsets_of(list(map(self.slot_count, range(len(shards)))))
        is_local = storage.is_local(version.folder)
        most_mapped = MAPPED_SHARDS // len(self.columns)  # a mask's file takes a descriptor too
        most_open = most_mapped if is_local else DOWNLOADED_SHARDS
        self._pattern, self._disk_cache = ReadPattern(), DiskCache()
        # Mapping a file for one row takes twice as long as reading that row.
        if is_local and len(shards) <= 2 * most_mapped:
            self._pattern.is_all_wanted = True
        self._id_file = lru_cache(most_open)(lambda n: self._stored_file(shards[n]))
        self._mask_file = lru_cache(most_open)(lambda n: self._stored_file(shards[n].companions[0]))
        self._all_ids = lru_cache(DOWNLOADED_SHARDS)(self._read_all_ids)
        self._parquet = ParquetShards(self._id_file, self._slots_before, self._disk_cache)
        self._checked_paths: set[str] = set()  # the raw files whose size and header are right
        self.extents = lru_cache(INDEXES)(self._read_extents)
        self.sides = lru_cache(INDEXES)(lambda shard: self.read_index(shard, SIDE_COLUMNS.names))
        self._all_entries = lru_cache(ORIGINS)(self._read_all_entries)
        self.origins = lru_cache(ORIGINS)(self._read_origins)

    def __reduce__(self) -> tuple[Any, ...]:
        return SplitReader, (self.version, self.shards)

    def for_shard(self, shard: int) -> "SplitReader":
        return SplitReader(self.version, [self.shards[shard]])

    def expect_all(self) -> None:
        """Say that every row will be read, so that no file is fetched in parts."""
        self._pattern.is_all_wanted = True

    def describe(self, samples: str) -> str:
        """For a sampler's state, which must not fit other samples of the same shards."""
        return samples

    def shard_count_of(self, fingerprint: object) -> int | None:
        """How many shards the split had in that version, if it has only been appended to since."""
        for count in [len(self.shards), *reversed(self.version.earlier_counts)]:
            if fingerprint_of(self.shards[:count]) == fingerprint:
                return count
        return None

    def slot_count(self, shard: int) -> int:
        record, seq_len = self.shards[shard], self.layout.seq_len
        return record.rows * seq_len if seq_len else record.tokens

    def read_slots(self, shard: int, start: int, end: int, column: str = IDS) -> Array:
        """A copy of these ids, or of their loss mask, padding included."""
        if column == IDS:
            before = int(self._slot_edges[shard])
            self._pattern.note(shard, before + start, before + end)
        dtype = COLUMN_TYPES[column]
        if self.layout.format == "parquet":
            with self.version.blame_file(self.shards[shard]):
                parts = self._parquet.parts(shard, start, end, column)
                return np.concatenate([np.empty(0, dtype), *parts])
        if column == IDS and not self.format.is_raw:
            return self._all_ids(shard)[start:end].astype(dtype)
        return self._raw_values(shard, start, end, column).astype(dtype)

    def read_ranges(self, shard: int, starts: Array, ends: Array, column: str = IDS) -> list[Array]:
        """`read_slots` for each of several ascending ranges. Neighbours are read at once."""
        after_gaps = np.flatnonzero(starts[1:] - ends[:-1] > GAP_SLOTS) + 1
        parts = []
        for first, last in pairwise([0, *after_gaps.tolist(), len(starts)] if len(starts) else []):
            base = int(starts[first])
            values = self.read_slots(shard, base, int(ends[last - 1]), column)
            parts += [values[starts[n] - base : ends[n] - base] for n in range(first, last)]
        return parts

    def read_tokens(self, shard: int, start: int, end: int) -> Array:
        """Like `read_slots`, but padding is neither counted nor returned."""
        if self.shards[shard].tokens == self.slot_count(shard):
            return self.read_slots(shard, start, end)
        starts, _, tokens_before, _ = self.extents(shard)
        wanted = np.array(list(spans(tokens_before, start, end)), np.int64).reshape(-1, 3)
        pieces, firsts, lasts = wanted.T
        parts = self.read_ranges(shard, starts[pieces] + firsts, starts[pieces] + lasts)
        return np.concatenate([np.empty(0, np.int64), *parts])

    def pieces_in(self, shard: int, row: int) -> list[tuple[int, int]]:
        """The slots at which each piece of a row starts and ends, which may be in other rows."""
        if (pieces := read_cached_pieces(self._disk_cache, shard, row)) is not None:
            return pieces
        starts, ends, _, _ = self.extents(shard)
        if self._pays_to_cache(shard):
            rows = self.piece_range(shard, np.arange(self.shards[shard].rows))
            cache_pieces(self._disk_cache, shard, rows, (starts, ends))
        first, last = self.piece_range(shard, row)
        return list(zip(starts[first:last].tolist(), ends[first:last].tolist(), strict=True))

    def _pays_to_cache(self, shard: int) -> bool:
        """Where the indexes do not all stay in memory, a shuffle would decode one for each row."""
        has_room = not self._disk_cache.is_full and self.slot_count(shard) <= MOST_CACHED_SLOTS
        return has_room and len(self.shards) > INDEXES and not self._pattern.is_in_order

    def piece_range(self, shard: int, row: int | Array) -> tuple[Any, Any]:
        """The number of a row's first piece, and of the one after its last."""
        if not (seq_len := self.layout.seq_len):
            return row, row + 1
        starts, ends, _, _ = self.extents(shard)
        return ends.searchsorted(row * seq_len, "right"), starts.searchsorted((row + 1) * seq_len)

    def read_index(self, shard: int, columns: list[str]) -> pa.Table:
        """It has an entry for each piece, and a repository's files are one."""
        if not self.layout.has_groups:
            return self._read_entries(shard, columns)
        with self.version.blame_file(self.shards[shard].index):
            return join_pieces(self._all_entries(shard)[0]).select(columns)

    def _read_entries(self, shard: int, columns: list[str]) -> pa.Table:
        file = self.shards[shard].index
        with self.version.blame_file(file):
            table = read_columns(self._stored_file(file), columns)
            if not table.schema.equals(pa.schema(map(index_schema(self.layout).field, columns))):
                raise BadShard("it lacks the columns of an index")
            return table

    def _read_all_entries(self, shard: int) -> tuple[pa.Table, Array]:
        """With the number of each piece's first."""
        table = self._read_entries(shard, index_schema(self.layout).names)
        return table, np.append(find_heads(table), len(table))

    def files_in(self, shard: int, piece: int) -> list[dict[str, Any]]:
        """The entries of the index that a piece is made of, which lie end to end."""
        table, heads = self._all_entries(shard)
        return list(table[heads[piece] : heads[piece + 1]].to_pylist())

    def _stored_file(self, file: File) -> StoredFile:
        return StoredFile(self.folder, file, self._pattern)

    def _read_origins(self, shard: int) -> pa.Table:
        return self.read_index(shard, ["offset", "file", "record", "id"])

    def _read_extents(self, shard: int) -> Extents:
        record, table = self.shards[shard], self.read_index(shard, ["start", "length", "first"])
        starts, lengths, is_first = (column.to_numpy() for column in table.columns)
        ends = starts + lengths
        gaps = np.append(starts, self.slot_count(shard))
        gaps[1:] -= ends
        if (
            min(gaps.min(), lengths.min(initial=0)) < 0
            or (lengths.sum(), is_first.sum()) != (record.tokens, record.documents)
            or (not self.layout.seq_len and len(starts) != record.rows)
        ):
            with self.version.blame_file(record.index):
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
        with self.version.blame_file(self.shards[shard]):
            ids = self.format.ids(self._id_file(shard).whole(), self.layout)
            if len(ids) != self.slot_count(shard):
                raise BadShard("it has another number of ids than the manifest says")
            return ids

    def _raw_values(self, shard: int, start: int, end: int, column: str) -> Array:
        stored = self._id_file(shard) if column == IDS else self._mask_file(shard)
        dtype = np.dtype(self.layout.dtype if column == IDS else np.uint8)
        header_bytes = stored.file.bytes - self.slot_count(shard) * dtype.itemsize
        with self.version.blame_file(stored.file):
            if stored.file.path not in self._checked_paths:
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
        self._checked_paths.add(stored.file.path)

    def _is_header(self, stored: StoredFile, size: int) -> bool:
        """With one id after them, these first bytes must be a shard of that one id."""
        end = min(size + np.dtype(self.layout.dtype).itemsize, stored.file.bytes)
        return len(self.format.ids(stored.read(0, end), self.layout)) == (end > size)


def read_preference(reader: SplitReader, counts: PreferenceCounts, number: int) -> dict[str, Any]:
    """A row that has sides."""
    shard, row = locate(reader.row_edges, number)
    ids = reader.read_slots(shard, *reader.pieces_in(shard, row)[0])
    [described], names = reader.sides(shard).slice(row, 1).to_pylist(), ("prompt", *counts.sides)
    edges = offsets_of([described[f"{name}_length"] for name in names])
    if edges[-1] != len(ids):
        with reader.version.blame_file(reader.shards[shard].index):
            raise BadShard("its prompts and sides do not add up to its rows")
    found: dict[str, Any] = {
        f"{n}_ids": ids[a:b] for n, (a, b) in zip(names, pairwise(edges), strict=True)
    }
    if "completion" in names:
        found["label"] = described["label"]
    if counts.with_margin:
        found["margin"] = described["margin"] or 0.0
    return found


class SourceReader(SplitReader):
    """One source's part of a mix's split, as if the shards held nothing else.

    Its pieces are laid out anew, shard by shard. With `concat` they lie end to end. Otherwise those
    of one row stay together, and a row that has none of them is left out.
    """

    def __init__(
        self, whole: SplitReader, source: str, is_concat: bool, shards: list[Shard] | None = None
    ) -> None:
        """Without `shards`, it reads every index to count the source's rows."""
        self.whole, self.source, self.is_concat = whole, source, is_concat
        self._source_pieces = lru_cache(INDEXES)(self._find_pieces)
        shards = shards or list(map(self._count_shard, range(len(whole.shards))))
        super().__init__(whole.version, shards)

    def __reduce__(self) -> tuple[Any, ...]:
        return SourceReader, (self.whole, self.source, self.is_concat, self.shards)

    def for_shard(self, shard: int) -> "SourceReader":
        return SourceReader(
            self.whole.for_shard(shard), self.source, self.is_concat, [self.shards[shard]]
        )

    def expect_all(self) -> None:
        self.whole.expect_all()

    def describe(self, samples: str) -> str:
        return f"{samples} of the source {self.source}"

    def _find_pieces(self, shard: int) -> Array:
        """Their numbers in the whole shard. A file's name starts with its source's."""
        files = self.whole.read_index(shard, ["file"])["file"].combine_chunks()
        is_of_source = [name.startswith(f"{self.source}/") for name in files.dictionary.to_pylist()]
        return np.flatnonzero(np.array(is_of_source)[files.indices.to_numpy()])

    def _lay_out(self, shard: int) -> tuple[Array, Array]:
        """The new start of each piece, and its length."""
        extents, pieces = self.whole.extents(shard), self._source_pieces(shard)
        lengths, seq_len = (extents.ends - extents.starts)[pieces], self.whole.layout.seq_len
        starts = offsets_of(lengths)[:-1]
        if seq_len and not self.is_concat:
            old_rows = extents.starts[pieces] // seq_len
            _, firsts, rows = np.unique(old_rows, return_index=True, return_inverse=True)
            starts = rows * seq_len + starts - starts[firsts][rows]
        return starts, lengths

    def _count_shard(self, shard: int) -> Shard:
        (starts, lengths), seq_len = self._lay_out(shard), self.whole.layout.seq_len
        slots = int((starts + lengths).max(initial=0))
        is_first = np.isin(self._source_pieces(shard), self.whole.extents(shard).firsts)
        return replace(
            self.whole.shards[shard],
            rows=(slots + seq_len - 1) // seq_len if seq_len else len(starts),
            tokens=int(lengths.sum()),
            documents=int(is_first.sum()),
        )

    def read_index(self, shard: int, columns: list[str]) -> pa.Table:
        table = self.whole.read_index(shard, columns).take(self._source_pieces(shard))
        if "start" in columns:
            table = table.set_column(columns.index("start"), "start", [self._lay_out(shard)[0]])
        return table

    def files_in(self, shard: int, piece: int) -> list[dict[str, Any]]:
        return self.whole.files_in(shard, int(self._source_pieces(shard)[piece]))

    def read_slots(self, shard: int, start: int, end: int, column: str = IDS) -> Array:
        padding = (self.layout.pad_id or 0) if column == IDS else False
        values: Array = np.full(end - start, padding, COLUMN_TYPES[column])
        starts, ends, _, _ = self.extents(shard)
        pieces = slice(ends.searchsorted(start, "right"), starts.searchsorted(end))
        firsts, lasts = np.maximum(starts[pieces], start), np.minimum(ends[pieces], end)
        old_starts = self.whole.extents(shard).starts[self._source_pieces(shard)[pieces]]
        moved_by = old_starts - starts[pieces]
        parts = self.whole.read_ranges(shard, firsts + moved_by, lasts + moved_by, column)
        for first, part in zip(firsts - start, parts, strict=True):
            values[first : first + len(part)] = part
        return values
