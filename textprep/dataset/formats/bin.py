"""Raw ids from byte 0, for nanoGPT and OLMo-core."""

from textprep.arrays import Array, bytes_of
from textprep.dataset.formats import FLAT, Rows, ShardFormat, raw_ids
from textprep.dataset.manifest import Layout
from textprep.hashing import Buffer


class Bin(ShardFormat):
    suffixes: tuple[str, ...] = (".bin",)
    defaults = FLAT
    takes_mask = True

    def encode(self, rows: Rows, layout: Layout) -> dict[str, list[Buffer]]:
        return {self.suffixes[0]: [bytes_of(rows.ids)], **rows.mask_file}

    def ids(self, data: memoryview, layout: Layout) -> Array:
        return raw_ids(data, layout)


FORMAT = Bin()
