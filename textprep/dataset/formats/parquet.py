"""Parquet with zstd: `input_ids`, `length` before padding, and the row's `document_lengths`.

A dataset with a loss mask also has `loss_mask`.
"""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from textprep.arrays import Array, offsets_of
from textprep.dataset.formats import BadShard, Rows, ShardFormat
from textprep.dataset.manifest import Layout
from textprep.hashing import Buffer

ROW_GROUP_TOKENS = 1 << 20
# Without nulls, Arrow writes lists at twice the speed.
IDS = pa.list_(pa.field("element", pa.int32(), nullable=False))
COLUMNS = {"input_ids": IDS, "length": pa.int32(), "document_lengths": IDS}
SCHEMA = pa.schema(pa.field(name, kind, nullable=False) for name, kind in COLUMNS.items())
FLAGS = pa.list_(pa.field("element", pa.bool_(), nullable=False))
MASK = pa.field("loss_mask", FLAGS, nullable=False)


def _document_lengths(rows: Rows, row_offsets: Array) -> tuple[Array, Array]:
    """The pieces' lengths once they are cut at every row's end, and each row's first piece."""
    starts = np.union1d(rows.starts, row_offsets[:-1])
    piece_ends = (rows.starts + rows.lengths)[np.searchsorted(rows.starts, starts, "right") - 1]
    lengths = np.minimum(piece_ends, np.append(starts[1:], len(rows.ids))) - starts
    return lengths, np.searchsorted(starts, row_offsets)


def _lists(values: Array, offsets: Array) -> pa.ListArray:
    own, starts = values[offsets[0] : offsets[-1]], (offsets - offsets[0]).astype(np.int32)
    if values.dtype == np.bool_:
        return pa.ListArray.from_arrays(starts, own, FLAGS)
    return pa.ListArray.from_arrays(starts, own.astype(np.int32), IDS)


class Parquet(ShardFormat):
    suffixes = (".parquet",)
    version = (1, pa.__version__)
    takes_mask = True

    def suffixes_for(self, layout: Layout) -> tuple[str, ...]:
        return self.suffixes

    def encode(self, rows: Rows, layout: Layout) -> dict[str, list[Buffer]]:
        offsets = rows.row_offsets(layout.seq_len)
        lengths, firsts = _document_lengths(rows, offsets)
        filled = np.diff(offsets_of(lengths)[firsts]).astype(np.int32)
        edges = np.searchsorted(offsets, np.arange(0, len(rows.ids), ROW_GROUP_TOKENS))
        sink, schema = pa.BufferOutputStream(), SCHEMA if rows.mask is None else SCHEMA.append(MASK)
        with pq.ParquetWriter(
            sink, schema, compression="zstd", use_dictionary=False, write_statistics=False
        ) as writer:
            for first, last in pairwise(np.union1d(edges, [len(offsets) - 1])):
                columns = [
                    _lists(rows.ids, offsets[first : last + 1]),
                    filled[first:last],
                    _lists(lengths, firsts[first : last + 1]),
                ]
                if rows.mask is not None:
                    columns.append(_lists(rows.mask, offsets[first : last + 1]))
                writer.write_table(pa.table(columns, schema=schema), row_group_size=last - first)
        return {".parquet": [memoryview(sink.getvalue()).cast("B")]}

    def ids(self, data: memoryview, layout: Layout) -> Array:
        parts = [np.empty(0, layout.dtype)]
        file = pq.ParquetFile(pa.BufferReader(data))
        for group in range(file.num_row_groups):
            ids = file.read_row_group(group, ["input_ids"])[0].combine_chunks().flatten().to_numpy()
            if ids.min(initial=0) < 0 or ids.max(initial=0) > np.iinfo(layout.dtype).max:
                raise BadShard(f"it holds an id outside {layout.dtype}")
            parts.append(ids.astype(layout.dtype))
        return np.concatenate(parts)

    def mask(self, files: Mapping[str, memoryview]) -> Array:
        file = pq.ParquetFile(pa.BufferReader(files[".parquet"]))
        if MASK not in file.schema_arrow:
            raise BadShard(f"it has no column {MASK.name}")
        batches = file.iter_batches(1024, columns=[MASK.name])
        return np.concatenate([own[0].flatten().to_numpy(zero_copy_only=False) for own in batches])

    def check(self, files: Mapping[str, memoryview], rows: Rows, layout: Layout) -> None:
        offsets = rows.row_offsets(layout.seq_len)
        lengths, firsts = _document_lengths(rows, offsets)
        file = pq.ParquetFile(pa.BufferReader(files[".parquet"]))
        for column in ["input_ids", MASK.name] if layout.has_mask else ["input_ids"]:
            batches = file.iter_batches(1024, columns=[column])
            widths = np.concatenate([batch[0].value_lengths().to_numpy() for batch in batches])
            if not np.array_equal(widths, np.diff(offsets)):
                raise BadShard("its rows do not have the manifest's shape")
        table = file.read(["length", "document_lengths"])
        if not (
            table[1].combine_chunks().equals(_lists(lengths, firsts))
            and np.array_equal(table[0], np.diff(offsets_of(lengths)[firsts]))
        ):
            raise BadShard("its lengths disagree with its index")


FORMAT = Parquet()
