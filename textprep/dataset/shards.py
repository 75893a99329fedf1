"""Shards of tokens, of records and of evaluation samples: their columns, writing and reading them.

Every shard has an index, a Parquet file that says where its documents lie and came from.
"""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import UNSET

from textprep.arrays import Array, arrow_table, numpy_column
from textprep.config.evaluation import Kind
from textprep.dataset.folder import blame_file, open_checked, stem_for
from textprep.dataset.formats import BadShard, shard_format
from textprep.dataset.manifest import File, Layout, Shard
from textprep.dataset.permit import Permit
from textprep.hashing import Buffer, sha256

# A row for each piece of each document.
TOKEN_INDEX = pa.schema(
    [
        ("start", pa.int64()),  # in the shard's rows laid end to end
        ("length", pa.int64()),
        ("offset", pa.int64()),  # of the piece in its document, added tokens included
        ("first", pa.bool_()),  # whether it is its document's first piece
        ("file", pa.dictionary(pa.int32(), pa.string())),
        ("record", pa.int64()),  # the line or row, from 1
        ("id", pa.large_string()),
    ]
)
# Its further columns, where rows have sides. A row's ids are these four sequences, in this order.
SEQUENCES = ("prompt", "chosen", "rejected", "completion")
SIDE_COLUMNS = pa.schema(
    {
        **{f"{name}_length": pa.int64() for name in SEQUENCES},
        "label": pa.bool_(),
        "margin": pa.float64(),
    }
)
INDEX_WITH_SIDES = pa.schema([*TOKEN_INDEX, *SIDE_COLUMNS])
# With --group-by: a piece's repository, and whether it goes on from the piece before it.
INDEX_WITH_GROUPS = pa.schema([*TOKEN_INDEX, ("group", pa.large_string()), ("joined", pa.bool_())])
INDEX_COUNTERS = ("start", "length", "offset", "record")

RECORD_SUFFIXES = {"parquet": ".parquet", "jsonl": ".jsonl.zst"}
# Row n of the index says where the shard's record n came from.
RECORD_INDEX = pa.schema(
    {
        "file": pa.dictionary(pa.int32(), pa.string()),
        "record": pa.int64(),  # the line or row, from 1
        "id": pa.large_string(),
    }
)

SAMPLES_PER_ROW_GROUP = 128  # a reader that jumps about decodes this many for one sample
IDS, NUMBER = pa.list_(pa.int32()), pa.int32()


class SampleColumns(NamedTuple):
    schema: pa.Schema  # the model's input comes first, then a column of the same length
    counted: tuple[str, ...]  # their ids are the ledger's tokens


def _sample_columns(counted: tuple[str, ...], **types: pa.DataType) -> SampleColumns:
    # Every position sees the first `prefix_length` ones, and its own block up to itself.
    return SampleColumns(pa.schema(types | {"prefix_length": NUMBER}), counted)


SAMPLE_COLUMNS: dict[Kind, SampleColumns] = {
    "generation": _sample_columns(
        ("token", "targets"),
        token=IDS,
        position_id=IDS,
        target_position_id=IDS,
        targets=pa.list_(IDS),
    ),
    "multiple-choice": _sample_columns(
        ("token", "choices"),
        token=IDS,
        position_id=IDS,
        choices=pa.list_(IDS),
        label=pa.string(),  # as JSON, since it may be any value
        block_starts=IDS,
    ),
    "language-model": _sample_columns(("targets",), tokens=IDS, targets=IDS, unscored=NUMBER),
}

# A row for each record, or for each part of one whose windows lie in several shards.
SAMPLE_INDEX = pa.schema(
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
SAMPLE_INDEX_WITH_IDS = SAMPLE_INDEX.append(pa.field("id", pa.large_string()))


def write_shard(
    permit: Permit,
    split: str,
    identity: object,
    contents: Mapping[str, list[Buffer]],
    index: pa.Table,
    rows: int,
) -> Shard:
    """Puts a shard and its index in the folder, under a name that their content decides.

    `identity` tells apart two shards that happen to be equal. `contents` is by suffix.
    An index without the columns `length` and `first` is of whole records, which have no tokens.
    """
    parts = [(split, suffix, buffers) for suffix, buffers in contents.items()]
    parts.append(("index", ".parquet", [encode_index(index)]))
    data = [buffers for _, _, buffers in parts]
    with ThreadPoolExecutor(1) as hasher:
        hashing = hasher.map(sha256, data)  # it goes on while this thread waits for the disk
        with permit.staged(data) as publish:
            hashes = list(hashing)
            stem = stem_for(split, identity, hashes)
            paths = [f"{place}/{stem}{suffix}" for place, suffix, _ in parts]
            publish(paths)
    files = [
        File(path, digest, sum(map(len, buffers)))
        for path, digest, buffers in zip(paths, hashes, data, strict=True)
    ]
    main, *companions, index_file = files
    has_tokens = "length" in index.column_names
    return Shard(
        main.path,
        main.sha256,
        main.bytes,
        rows=rows,
        tokens=int(numpy_column(index["length"]).sum()) if has_tokens else 0,
        documents=_count_firsts(index) if has_tokens else rows,
        index=index_file,
        companions=companions,
        joined_documents=_count_firsts(join_pieces(index))
        if "joined" in index.column_names
        else UNSET,
    )


def _count_firsts(index: pa.Table) -> int:
    return int(index["first"].combine_chunks().true_count)


def index_schema(layout: Layout) -> pa.Schema:
    if layout.has_sides:
        return INDEX_WITH_SIDES
    return INDEX_WITH_GROUPS if layout.has_groups else TOKEN_INDEX


def find_heads(index: pa.Table) -> Array:
    """The numbers of the entries that are joined to none before them in the shard."""
    if "joined" not in index.column_names:
        return np.arange(len(index))
    return np.union1d(np.flatnonzero(~index["joined"].to_numpy()), np.arange(min(len(index), 1)))


def join_pieces(index: pa.Table) -> pa.Table:
    """As a model sees them: a repository's files are one piece, whose id is its name."""
    if "joined" not in index.column_names:
        return index
    heads = find_heads(index)
    joined = index.take(heads)
    is_group = joined["group"].is_valid().to_numpy()
    columns = dict(zip(joined.column_names, joined.columns, strict=True)) | {
        "length": np.add.reduceat(index["length"].to_numpy(), heads),
        "offset": np.where(is_group, 0, joined["offset"]),
        "first": np.where(is_group, ~joined["joined"].to_numpy(), joined["first"]),
        "id": joined["group"].fill_null(joined["id"]),
    }
    return arrow_table(columns, TOKEN_INDEX)


def encode_index(table: pa.Table) -> Buffer:
    counters = [name for name in INDEX_COUNTERS if name in table.column_names]
    encodings = dict.fromkeys(counters, "DELTA_BINARY_PACKED")
    return _encode_table(table.combine_chunks(), use_dictionary=["file"], column_encoding=encodings)


def encode_samples(table: pa.Table) -> Buffer:
    return _encode_table(table, row_group_size=SAMPLES_PER_ROW_GROUP)


def _encode_table(table: pa.Table, **options: object) -> Buffer:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd", write_statistics=False, **options)
    return memoryview(sink.getvalue()).cast("B")


def describe_fields(schema: pa.Schema) -> dict[str, str]:
    """For the manifest: each column's type, in Arrow's words."""
    sink = pa.BufferOutputStream()
    pq.ParquetWriter(sink, schema).close()  # Parquet renames the parts of lists and maps
    return {field.name: str(field.type) for field in pq.read_schema(sink.getvalue())}


def decode_index(data: Buffer, columns: list[str] | None = None) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(data)).read(columns, use_threads=False)


def read_index(folder: str, shard: Shard, columns: list[str] | None = None) -> pa.Table:
    with open_checked(folder, shard.index, hashed=True) as data:
        return decode_index(data, columns)


def read_tokens(folder: str, shard: Shard, layout: Layout) -> tuple[Array, Array | None]:
    """The flat ids, and the loss mask if there is one. Only the files' sizes are checked."""
    format = shard_format(layout.format)
    with ExitStack() as stack:
        files = {}
        for suffix, file in zip(format.suffixes_for(layout), shard.files, strict=False):
            files[suffix] = stack.enter_context(open_checked(folder, file, hashed=False))
        with blame_file(folder, shard):
            ids = format.ids(files[format.suffixes[0]], layout)
        return ids, format.mask(files) if layout.has_mask else None


def padding_after(starts: Array, lengths: Array, slot_count: int) -> Array:
    """For each piece of an index, the slots up to the next piece or the shard's end."""
    gaps: Array = np.append(starts[1:], slot_count) - starts - lengths
    if starts[0] or (gaps < 0).any() or (lengths <= 0).any():
        raise BadShard("its index has pieces that overlap or lie outside it")
    return gaps
