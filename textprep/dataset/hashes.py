"""The folder `hashes/`: what `--append` needs to find the copies of a dataset's documents.

The input and the cache may both be gone by then, so every build that appends or dedups writes it.
"""

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import UNSET

from textprep.dataset.folder import open_checked, stem_for
from textprep.dataset.manifest import File, HashFile
from textprep.dataset.permit import Permit
from textprep.hashing import sha256

HASHES = "hashes"
SIGNATURE = "signature"
# A row for each document that was written, in corpus order. Near-dedup adds `signature`.
SCHEMA = pa.schema(
    {
        "file": pa.dictionary(pa.int32(), pa.string()),
        "record": pa.int64(),
        "hash_high": pa.uint64(),  # the two halves of the XXH3-128 of the text, or conversation
        "hash_low": pa.uint64(),
    }
)


def write_hash_file(permit: Permit, table: pa.Table, step: str | None = None) -> HashFile:
    sink = pa.BufferOutputStream()
    pq.write_table(
        table,
        sink,
        compression="none",  # hashes do not compress
        use_dictionary=["file"],
        column_encoding={"record": "DELTA_BINARY_PACKED"},
        write_statistics=False,
    )
    data = memoryview(sink.getvalue()).cast("B")
    digest = sha256([data])
    path = f"{HASHES}/{stem_for(digest)}.parquet"
    with permit.staged([[data]]) as publish:
        publish([path])
    return HashFile(path, digest, len(data), step or UNSET)


def read_hash_file(folder: str, file: File) -> pa.Table:
    with open_checked(folder, file, hashed=True) as data:
        return pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
