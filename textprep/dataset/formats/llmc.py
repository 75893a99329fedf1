"""What llm.c and modded-nanogpt read: a header of 256 int32 values, then the ids."""

import struct

from textprep.arrays import Array, bytes_of
from textprep.dataset.formats import FLAT, BadShard, Rows, ShardFormat, raw_ids
from textprep.dataset.manifest import Layout
from textprep.errors import DataError
from textprep.hashing import Buffer

HEADER = struct.Struct("<3i1012x")  # magic, version, token count
MAGIC_AND_VERSION = {"uint16": (20240520, 1), "uint32": (20240801, 7)}
MOST_TOKENS = (1 << 31) - 1


class Llmc(ShardFormat):
    suffixes = (".bin",)
    defaults = FLAT | {"bos": True, "eos": False}
    needs_large_shards = True
    most_tokens = MOST_TOKENS

    def encode(self, rows: Rows, layout: Layout) -> dict[str, list[Buffer]]:
        if len(rows.ids) > MOST_TOKENS:
            raise DataError(
                f"A shard would have {len(rows.ids):,} tokens, and an llmc header counts up to "
                f"{MOST_TOKENS:,}. Lower --shard-size, or cut up the longest documents."
            )
        header = HEADER.pack(*MAGIC_AND_VERSION[layout.dtype], len(rows.ids))
        return {".bin": [header, bytes_of(rows.ids)]}

    def ids(self, data: memoryview, layout: Layout) -> Array:
        expected = MAGIC_AND_VERSION.get(layout.dtype)
        if len(data) < HEADER.size or HEADER.unpack_from(data)[:2] != expected:
            raise BadShard(f"it is not an llmc file of {layout.dtype} ids")
        return raw_ids(data[HEADER.size :], layout)


FORMAT = Llmc()
