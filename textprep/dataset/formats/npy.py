"""A real `.npy`: `(rows, seq_len)`, or flat where documents are not packed."""

import io

import numpy as np

from textprep.arrays import Array, bytes_of
from textprep.dataset.formats import BadShard, Rows, ShardFormat, raw_ids
from textprep.dataset.manifest import Layout
from textprep.hashing import Buffer

MAGIC = b"\x93NUMPY\x01\x00"


class Npy(ShardFormat):
    suffixes = (".npy",)
    takes_mask = True

    def encode(self, rows: Rows, layout: Layout) -> dict[str, list[Buffer]]:
        ids = rows.ids.reshape(-1, layout.seq_len) if layout.seq_len else rows.ids
        header = io.BytesIO()
        np.lib.format.write_array_header_1_0(header, np.lib.format.header_data_from_array_1_0(ids))
        return {".npy": [header.getvalue(), bytes_of(ids)], **rows.mask_file}

    def ids(self, data: memoryview, layout: Layout) -> Array:
        if data[:8] != MAGIC:
            raise BadShard("it is not an npy file")
        return raw_ids(data[10 + int.from_bytes(data[8:10], "little") :], layout)


FORMAT = Npy()
