"""Puts a shard and its index in the dataset folder, under a name that their content decides."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pyarrow as pa

from textprep import storage
from textprep.dataset.folder import stem_for
from textprep.dataset.index import encode_index
from textprep.dataset.manifest import File, Shard
from textprep.hashing import Buffer, sha256


def write_shard(
    folder: str,
    split: str,
    identity: object,
    contents: Mapping[str, list[Buffer]],
    index: pa.Table,
    rows: int,
) -> Shard:
    """`identity` tells apart two shards that happen to be equal. `contents` is by suffix."""
    parts = [(split, suffix, buffers) for suffix, buffers in contents.items()]
    parts.append(("index", ".parquet", [encode_index(index)]))
    files = []
    with ExitStack() as stack:
        # Hashing goes on while this thread waits for the disk.
        hasher = stack.enter_context(ThreadPoolExecutor(1))
        hashing = hasher.map(sha256, [buffers for _, _, buffers in parts])
        staged = [
            stack.enter_context(storage.staged(f"{folder}/{at}", data)) for at, _, data in parts
        ]
        hashes = list(hashing)
        stem = stem_for(split, identity, hashes)
        for (place, suffix, buffers), digest, publish in zip(parts, hashes, staged, strict=True):
            publish(stem + suffix)
            files.append(File(f"{place}/{stem}{suffix}", digest, sum(map(len, buffers))))
    main, *companions, index_file = files
    return Shard(
        main.path,
        main.sha256,
        main.bytes,
        rows=rows,
        tokens=int(index["length"].to_numpy().sum()),
        documents=index["first"].combine_chunks().true_count,
        index=index_file,
        companions=companions,
    )
