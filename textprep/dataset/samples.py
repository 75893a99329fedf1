"""Shards of evaluation samples: their columns, their index, and what must hold of both."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from textprep.arrays import Array
from textprep.config.evaluation import Kind
from textprep.dataset.formats import BadShard
from textprep.dataset.index import decode_index
from textprep.dataset.manifest import Samples, Shard
from textprep.hashing import Buffer

ROWS_PER_GROUP = 128  # a reader that jumps about decodes this many for one sample
IDS, NUMBER = pa.list_(pa.int32()), pa.int32()


class Columns(NamedTuple):
    schema: pa.Schema  # the model's input comes first, then a column of the same length
    counted: tuple[str, ...]  # their ids are the ledger's tokens


def _columns(counted: tuple[str, ...], **types: pa.DataType) -> Columns:
    # Every position sees the first `prefix_length` ones, and its own block up to itself.
    return Columns(pa.schema(types | {"prefix_length": NUMBER}), counted)


COLUMNS: dict[Kind, Columns] = {
    "generation": _columns(
        ("token", "targets"),
        token=IDS,
        position_id=IDS,
        target_position_id=IDS,
        targets=pa.list_(IDS),
    ),
    "multiple-choice": _columns(
        ("token", "choices"),
        token=IDS,
        position_id=IDS,
        choices=pa.list_(IDS),
        label=pa.string(),  # as JSON, since it may be any value
        block_starts=IDS,
    ),
    "language-model": _columns(("targets",), tokens=IDS, targets=IDS, unscored=NUMBER),
}

# A row for each record, or for each part of one whose windows lie in several shards.
INDEX = pa.schema(
    [
        ("start", pa.int64()),  # its first row in the shard
        ("samples", pa.int64()),
        ("length", pa.int64()),  # the ledger's tokens
        ("offset", pa.int64()),  # its samples in earlier shards
        ("first", pa.bool_()),
        ("file", pa.dictionary(pa.int32(), pa.string())),
        ("record", pa.int64()),
        ("words", pa.int64()),  # of a whole language-model document
    ]
)
INDEX_WITH_IDS = INDEX.append(pa.field("id", pa.large_string()))


def encode_samples(table: pa.Table) -> Buffer:
    sink = pa.BufferOutputStream()
    pq.write_table(
        table, sink, row_group_size=ROWS_PER_GROUP, compression="zstd", write_statistics=False
    )
    return memoryview(sink.getvalue()).cast("B")


def check_samples(samples: Samples, shard: Shard, contents: list[memoryview]) -> None:
    file, index = pq.ParquetFile(pa.BufferReader(contents[0])), decode_index(contents[-1])
    if not file.schema_arrow.equals(COLUMNS[samples.kind].schema):
        raise BadShard(f"its columns are not those of {samples.kind} samples")
    if file.metadata.num_rows != shard.rows:
        raise BadShard(f"its shape is not the manifest's: it has {file.metadata.num_rows:,} rows")
    groups = (file.read_row_group(n, use_threads=False) for n in range(file.num_row_groups))
    tokens = sum(_checked_tokens(samples, group) for group in groups)
    if tokens != shard.tokens:
        raise BadShard(f"it has {tokens:,} tokens where the manifest has {shard.tokens:,}")
    if not any(map(index.schema.equals, (INDEX, INDEX_WITH_IDS))):
        raise BadShard("its index has other columns")
    starts, counts, lengths, firsts = (
        index[name].to_numpy() for name in ("start", "samples", "length", "first")
    )
    if (counts.sum(), lengths.sum(), firsts.sum()) != (shard.rows, tokens, shard.documents):
        raise BadShard("its index does not add up to the manifest's rows, tokens and documents")
    if (counts < 0).any() or (starts != counts.cumsum() - counts).any():
        raise BadShard("its index has records that overlap or lie outside it")


def _checked_tokens(samples: Samples, table: pa.Table) -> int:
    values = {name: _innermost(name, table[name]) for name in table.column_names}
    if any((own < 0).any() for name, own in values.items() if name != "label"):
        raise BadShard("it holds a negative id or position")
    lengths = _lengths(table[0])
    if (lengths > samples.max_seq_length).any() or (lengths != _lengths(table[1])).any():
        raise BadShard("a sample is too long, or its columns differ in length")
    if any(
        (values[name] >= lengths).any() for name in values.keys() & {"prefix_length", "unscored"}
    ):
        raise BadShard("a sample's mask leaves no position to predict from")
    if samples.kind == "multiple-choice":
        sizes, single = _lengths(pc.list_flatten(table["choices"])), samples.is_single_token
        blocks = 1 if single else _lengths(table["choices"])
        if (single and (sizes != 1).any()) or (_lengths(table["block_starts"]) != blocks).any():
            raise BadShard("its choices do not agree with its blocks and is_single_token")
    return sum(len(values[name]) for name in COLUMNS[samples.kind].counted)


def _lengths(column: pa.ChunkedArray) -> Array:
    return np.asarray(pc.list_value_length(column))


def _innermost(name: str, column: pa.ChunkedArray) -> Array:
    if column.null_count:
        raise BadShard(f"its column {name} has missing values")
    if pa.types.is_list(column.type):
        return _innermost(name, pc.list_flatten(column))
    return np.asarray(column)
