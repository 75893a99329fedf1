"""One source's part of a mix's split, as if the shards held nothing else.

Its pieces are laid out anew, shard by shard. With `concat` they lie end to end. Otherwise those of
one row stay together, and a row that has none of them is left out.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from textprep.arrays import Array, offsets_of
from textprep.dataset.manifest import Shard
from textprep.loader.files import COLUMN_TYPES, INDEXES, ShardFiles
from textprep.loader.stored import IDS


class SourceFiles(ShardFiles):
    def __init__(
        self, whole: ShardFiles, source: str, is_concat: bool, shards: list[Shard] | None = None
    ) -> None:
        """Without `shards`, it reads every index to count the source's rows."""
        self.whole, self.source, self.is_concat = whole, source, is_concat
        self._own_pieces = lru_cache(INDEXES)(self._find_pieces)
        super().__init__(whole.home, shards or list(map(self._counted, range(len(whole.shards)))))

    def __reduce__(self) -> tuple[Any, ...]:
        return SourceFiles, (self.whole, self.source, self.is_concat, self.shards)

    def only(self, shard: int) -> "SourceFiles":
        return SourceFiles(
            self.whole.only(shard), self.source, self.is_concat, [self.shards[shard]]
        )

    def expect_all(self) -> None:
        self.whole.expect_all()

    def described(self, samples: str) -> str:
        return f"{samples} of the source {self.source}"

    def _find_pieces(self, shard: int) -> Array:
        """Their numbers in the whole shard. A file's name starts with its source's."""
        files = self.whole.index(shard, ["file"])["file"].combine_chunks()
        is_own = [name.startswith(f"{self.source}/") for name in files.dictionary.to_pylist()]
        return np.flatnonzero(np.array(is_own)[files.indices.to_numpy()])

    def _laid_out(self, shard: int) -> tuple[Array, Array]:
        """The new start of each piece, and its length."""
        extents, own = self.whole.extents(shard), self._own_pieces(shard)
        lengths, seq_len = (extents.ends - extents.starts)[own], self.whole.layout.seq_len
        starts = offsets_of(lengths)[:-1]
        if seq_len and not self.is_concat:
            old_rows = extents.starts[own] // seq_len
            _, firsts, rows = np.unique(old_rows, return_index=True, return_inverse=True)
            starts = rows * seq_len + starts - starts[firsts][rows]
        return starts, lengths

    def _counted(self, shard: int) -> Shard:
        (starts, lengths), seq_len = self._laid_out(shard), self.whole.layout.seq_len
        slots = int((starts + lengths).max(initial=0))
        is_first = np.isin(self._own_pieces(shard), self.whole.extents(shard).firsts)
        return replace(
            self.whole.shards[shard],
            rows=(slots + seq_len - 1) // seq_len if seq_len else len(starts),
            tokens=int(lengths.sum()),
            documents=int(is_first.sum()),
        )

    def index(self, shard: int, columns: list[str]) -> pa.Table:
        table = self.whole.index(shard, columns).take(self._own_pieces(shard))
        if "start" in columns:
            table = table.set_column(columns.index("start"), "start", [self._laid_out(shard)[0]])
        return table

    def slots(self, shard: int, start: int, end: int, column: str = IDS) -> Array:
        padding = (self.layout.pad_id or 0) if column == IDS else False
        values: Array = np.full(end - start, padding, COLUMN_TYPES[column])
        starts, ends, _, _ = self.extents(shard)
        pieces = slice(ends.searchsorted(start, "right"), starts.searchsorted(end))
        firsts, lasts = np.maximum(starts[pieces], start), np.minimum(ends[pieces], end)
        old_starts = self.whole.extents(shard).starts[self._own_pieces(shard)[pieces]]
        moved_by = old_starts - starts[pieces]
        parts = self.whole.ranges(shard, firsts + moved_by, lasts + moved_by, column)
        for first, part in zip(firsts - start, parts, strict=True):
            values[first : first + len(part)] = part
        return values
