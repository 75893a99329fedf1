"""What nanotron and datatrove read: raw ids, each document's end, and three lines about them."""

import numpy as np

from textprep.arrays import bytes_of
from textprep.dataset.formats import Rows
from textprep.dataset.formats.bin import Bin
from textprep.dataset.manifest import Layout
from textprep.hashing import Buffer


def short_count(tokens: int) -> str:
    """Three digits and a metric prefix: 12,900,000 is "12.9 MT"."""
    digits, _, power = f"{tokens:.2e}".partition("e")
    thousands, shift = divmod(int(power), 3)
    return f"{float(digits) * 10**shift:.{2 - shift}f} {' kMGTPE'[thousands].strip()}T"


class Nanotron(Bin):
    suffixes = (".ds", ".ds.index", ".ds.metadata")
    names_tokenizer = True
    takes_mask = False

    def encode(self, rows: Rows, layout: Layout) -> dict[str, list[Buffer]]:
        count = len(rows.ids)
        # The format knows no gaps, so padding counts with the document before it.
        ends = np.append(rows.starts[1:], count).astype("<u8")
        metadata = f"{layout.tokenizer_name}|{rows.ids.itemsize}\n{count}\n{short_count(count)}"
        return super().encode(rows, layout) | {
            ".ds.index": [bytes_of(ends)],
            ".ds.metadata": [metadata.encode()],
        }


FORMAT = Nanotron()
