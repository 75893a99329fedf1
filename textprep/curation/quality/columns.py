"""A batch as the kernels take it, and their counts as measures."""

import numpy as np

from textprep.arrays import Array, Ragged, offsets_of
from textprep.curation.steps import Texts
from textprep.errors import DataError

PADDING = 32  # kernels load eight bytes at a time, and may look past the last text
MOST_BYTES = 4_000_000_000  # so that a place in a batch takes 32 bits


def padded(texts: Texts) -> Ragged:
    """The texts in one array, with `PADDING` after the last."""
    if "padded" not in texts.derived:
        offsets = offsets_of(list(map(len, texts.each)))
        if offsets[-1] > MOST_BYTES:
            raise DataError("--quality cannot measure a document of 4 GB. Split it.")
        joined = bytearray().join([*texts.each, bytes(PADDING)])
        texts.derived["padded"] = Ragged(np.frombuffer(joined, np.uint8), offsets)
    found: Ragged = texts.derived["padded"]
    return found


def counters(texts: Texts, *names: str) -> Array:
    """A record of zeros for each text, in which a kernel counts by name."""
    return np.zeros(len(texts.each), [(name, np.int64) for name in names])


def ratio(part: Array, whole: Array) -> Array:
    """The float that Python's `/` gives. With nothing to divide by it is NaN, which passes."""
    quotients: Array = np.divide(part, whole, out=np.full(len(part), np.nan), where=whole > 0)
    return quotients
