"""A shard's index: where each piece of each document lies, and where it came from."""

import pyarrow as pa
import pyarrow.parquet as pq

from textprep.hashing import Buffer

SCHEMA = pa.schema(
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
COUNTERS = dict.fromkeys(("start", "length", "offset", "record"), "DELTA_BINARY_PACKED")


def encode_index(table: pa.Table) -> Buffer:
    sink = pa.BufferOutputStream()
    pq.write_table(
        table.combine_chunks(),
        sink,
        compression="zstd",
        use_dictionary=["file"],
        column_encoding={name: COUNTERS[name] for name in COUNTERS if name in table.column_names},
        write_statistics=False,
    )
    return memoryview(sink.getvalue()).cast("B")


def decode_index(data: Buffer, columns: list[str] | None = None) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(data)).read(columns, use_threads=False)
