"""A batch as the kernels take it, and their counts as measures."""

import numpy as np

from textprep.arrays import Array, Ragged, offsets_of
from textprep.errors import DataError
from textprep.jit import kernel
from textprep.steps.quality.characters import LETTER, character_before, character_traits
from textprep.steps.quality.lines import tidy_line_ends
from textprep.steps.steps import Texts

PADDING = 32  # kernels load eight bytes at a time, and may look past the last text
MOST_BYTES = 4_000_000_000  # so that a place in a batch takes 32 bits


def padded(texts: Texts) -> Ragged:
    """The texts in one array, with tidy line ends, and with `PADDING` after the last."""
    if "padded" not in texts.derived:
        offsets = offsets_of(list(map(len, texts.each)))
        if offsets[-1] > MOST_BYTES:
            raise DataError("--quality cannot measure a document of 4 GB. Split it.")
        joined = np.frombuffer(bytearray().join([*texts.each, bytes(PADDING)]), np.uint8)
        tidy_line_ends(joined, offsets, character_traits())
        texts.derived["padded"] = Ragged(joined, offsets)
    found: Ragged = texts.derived["padded"]
    return found


def middle_letters(texts: Texts) -> Array:
    """The code point of the last letter that starts in the first half of each text, or 0."""
    return _middle_letters(*padded(texts), character_traits())


@kernel
def _middle_letters(text: Array, offsets: Array, traits: Array) -> Array:
    codes = np.zeros(len(offsets) - 1, np.uint32)
    for document in range(len(codes)):
        start, at = offsets[document], (offsets[document] + offsets[document + 1]) // 2
        while at > start and not codes[document]:
            code, at = character_before(text, at)
            codes[document] = code if traits[code] & LETTER else 0
    return codes


def counters(texts: Texts, *names: str) -> Array:
    """A record of zeros for each text, in which a kernel counts by name."""
    return np.zeros(len(texts.each), [(name, np.int64) for name in names])


def ratio(part: Array, whole: Array) -> Array:
    """The float that Python's `/` gives. With nothing to divide by it is NaN, which passes."""
    quotients: Array = np.divide(part, whole, out=np.full(len(part), np.nan), where=whole > 0)
    return quotients
