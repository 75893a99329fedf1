"""Raw ids from byte 0, for nanoGPT and OLMo-core."""

from textprep.arrays import Array, bytes_of
from textprep.hashing import Buffer
from textprep.shards.formats import FLAT, Rows, ShardFormat, raw_ids
from textprep.shards.manifest import Layout


class Bin(ShardFormat):
    suffixes: tuple[str, ...] = (".bin",)
    defaults = FLAT

    def encode(self, rows: Rows, layout: Layout) -> dict[str, list[Buffer]]:
        return {self.suffixes[0]: [bytes_of(rows.ids)]}

    def ids(self, data: memoryview, layout: Layout) -> Array:
        return raw_ids(data, layout)


FORMAT = Bin()
