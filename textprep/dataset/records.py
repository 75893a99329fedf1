"""Shards of records, as Parquet or JSON Lines: their index, and what must hold of both."""

import pyarrow as pa
import pyarrow.parquet as pq

from textprep.dataset.formats import BadShard
from textprep.dataset.index import decode_index
from textprep.dataset.manifest import Manifest, Shard

SUFFIXES = {"parquet": ".parquet", "jsonl": ".jsonl.zst"}
# Row n of the index says where the shard's record n came from.
INDEX = pa.schema(
    {
        "file": pa.dictionary(pa.int32(), pa.string()),
        "record": pa.int64(),  # the line or row, from 1
        "id": pa.large_string(),
    }
)
CHUNK_BYTES = 4 << 20


def described(schema: pa.Schema) -> dict[str, str]:
    """For the manifest: each column's type, in Arrow's words."""
    sink = pa.BufferOutputStream()
    pq.ParquetWriter(sink, schema).close()  # Parquet renames the parts of lists and maps
    return {field.name: str(field.type) for field in pq.read_schema(sink.getvalue())}


def check_records(manifest: Manifest, shard: Shard, contents: list[memoryview]) -> None:
    index = decode_index(contents[-1])
    if not index.schema.equals(INDEX):
        raise BadShard("its index has other columns")
    is_parquet = manifest.format == "parquet"
    count = _rows_in(contents[0], manifest) if is_parquet else _lines_in(contents[0])
    if not count == len(index) == shard.rows == shard.documents:
        raise BadShard(
            f"it has {count:,} records, its index {len(index):,} and the manifest {shard.rows:,}"
        )


def _rows_in(data: memoryview, manifest: Manifest) -> int:
    file = pq.ParquetFile(pa.BufferReader(data))
    if described(file.schema_arrow) != manifest.fields:
        raise BadShard("its columns are not the manifest's")
    return sum(len(file.read_row_group(group)) for group in range(file.num_row_groups))


def _lines_in(data: memoryview) -> int:
    stream = pa.CompressedInputStream(pa.BufferReader(data), "zstd")
    return sum(chunk.count(b"\n") for chunk in iter(lambda: stream.read(CHUNK_BYTES), b""))
