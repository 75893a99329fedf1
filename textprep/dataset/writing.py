"""Puts a shard and its index in the dataset folder, under a name that their content decides."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from textprep.dataset.folder import stem_for
from textprep.dataset.index import encode_index
from textprep.dataset.manifest import File, Shard
from textprep.dataset.permit import Permit
from textprep.hashing import Buffer, sha256


def write_shard(
    permit: Permit,
    split: str,
    identity: object,
    contents: Mapping[str, list[Buffer]],
    index: pa.Table,
    rows: int,
) -> Shard:
    """`identity` tells apart two shards that happen to be equal. `contents` is by suffix.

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
        tokens=int(index["length"].to_numpy().sum()) if has_tokens else 0,
        documents=index["first"].combine_chunks().true_count if has_tokens else rows,
        index=index_file,
        companions=companions,
    )
