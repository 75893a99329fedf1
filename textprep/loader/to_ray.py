"""A split's shards as a Ray dataset. Each task reads one shard."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import ray.data

from textprep.dataset.manifest import PreferenceCounts
from textprep.loader.split_reader import SplitReader, read_preference

BATCH_IDS, BATCH_ROWS = 2 << 20, 1024


def to_ray(reader: SplitReader) -> ray.data.Dataset:
    seq_len = reader.layout.seq_len
    return _map_shards(
        reader, lambda shard: _full_rows(shard, seq_len) if seq_len else _documents(shard)
    )


def preferences_to_ray(reader: SplitReader, counts: PreferenceCounts) -> ray.data.Dataset:
    def read_rows(shard: SplitReader) -> Iterator[pa.Table]:
        rows = (read_preference(shard, counts, row) for row in range(shard.shards[0].rows))
        while some := list(islice(rows, BATCH_ROWS)):
            yield pa.Table.from_pylist(some)

    return _map_shards(reader, read_rows)


def _map_shards(
    reader: SplitReader, read: Callable[[SplitReader], Iterator[Any]]
) -> ray.data.Dataset:
    filled = np.flatnonzero(np.diff(reader.row_edges))

    def read_shards(numbers: dict[str, Any]) -> Iterator[Any]:
        for number in numbers["id"]:
            shard = reader.for_shard(filled[number])
            shard.expect_all()
            yield from read(shard)

    numbers = ray.data.range(len(filled), override_num_blocks=max(len(filled), 1))
    rows: ray.data.Dataset = numbers.map_batches(read_shards, batch_size=None)
    return rows


def _full_rows(shard: SplitReader, seq_len: int) -> Iterator[dict[str, Any]]:
    slots, step = shard.slot_count(0), max(BATCH_IDS // seq_len, 1) * seq_len
    for start in range(0, slots, step):
        end = min(start + step, slots)
        yield {
            column: shard.read_slots(0, start, end, column).reshape(-1, seq_len)
            for column in shard.columns
        }


def _documents(shard: SplitReader) -> Iterator[pa.Table]:
    """Rows of any length, which no two-dimensional array could hold."""
    edges = shard.extents(0).tokens_before
    firsts = np.flatnonzero(np.diff(edges[:-1] // BATCH_IDS, prepend=-1)).tolist()
    for first, end in zip(firsts, [*firsts[1:], len(edges) - 1], strict=True):
        offsets, lists = edges[first : end + 1] - edges[first], {}
        for column in shard.columns:
            values = shard.read_slots(0, int(edges[first]), int(edges[end]), column)
            lists[column] = pa.LargeListArray.from_arrays(offsets, values)
        yield pa.table(lists)
