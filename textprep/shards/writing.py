"""Puts a shard and its index in the dataset folder, under a name that their content decides."""

from collections.abc import Mapping

import pyarrow as pa

from textprep import storage
from textprep.hashing import Buffer, sha256
from textprep.shards.folder import stem_for
from textprep.shards.index import encode_index
from textprep.shards.manifest import File, Shard


def write_shard(
    folder: str,
    split: str,
    identity: object,
    contents: Mapping[str, list[Buffer]],
    index: pa.Table,
    rows: int,
) -> Shard:
    """`identity` tells apart two shards that happen to be equal. `contents` is by suffix."""
    templates = {f"{split}/{{}}{suffix}": buffers for suffix, buffers in contents.items()}
    templates["index/{}.parquet"] = [encode_index(index)]
    hashes = [sha256(buffers) for buffers in templates.values()]
    stem = stem_for(split, identity, hashes)
    files = []
    for (template, buffers), digest in zip(templates.items(), hashes, strict=True):
        files.append(File(template.format(stem), digest, sum(map(len, buffers))))
        storage.write(f"{folder}/{files[-1].path}", buffers)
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
