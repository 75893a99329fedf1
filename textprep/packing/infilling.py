"""Fill in the middle: which texts are rewritten, where they are cut, and the order of the parts.

All is drawn from hashes of the text. The cuts fall between characters, and the parts are encoded
apart, since a model must go on from the middle of a token too: Bavarian et al. 2022.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from msgspec import Struct
from xxhash import xxh3_64_intdigest, xxh3_128_intdigest

from textprep.arrays import Array

DRAW_BITS = 42  # three draws come from one hash of 128


class FimRule(Struct, frozen=True):
    share: float
    spm_share: float
    layout: str
    seed: int
    markers: tuple[int, ...]  # see `FIM_MARKERS`

    def is_chosen(self, text: bytes) -> bool:
        return xxh3_64_intdigest(text, self.seed) < self.share * 2**64

    def cut(self, text: bytes) -> tuple[list[bytes], bool]:
        """The prefix, the middle and the suffix. Also whether the suffix comes first."""
        drawn = xxh3_128_intdigest(text, self.seed ^ 1)
        *places, mode = (drawn >> n * DRAW_BITS & (1 << DRAW_BITS) - 1 for n in range(3))
        characters = text.decode()
        edges = sorted(place * (len(characters) + 1) >> DRAW_BITS for place in places)
        parts = [characters[start:end].encode() for start, end in pairwise([0, *edges, None])]
        return parts, mode < self.spm_share * 2**DRAW_BITS

    def arrange(self, prefix: Array, middle: Array, suffix: Array, is_spm: bool) -> list[Array]:
        pre, suf, mid, *end = np.array(self.markers, np.uint32).reshape(-1, 1)
        if not is_spm:
            return [pre, prefix, suf, suffix, mid, middle, *end]
        if self.layout == "dolma":
            return [suf, suffix, pre, prefix, mid, middle, *end]
        return [pre, suf, suffix, mid, prefix, middle, *end]


def cut_into_chunks(text: bytes, token_sizes: Array, most_tokens: int) -> Iterator[bytes]:
    """Of about that many tokens, ending with a line where they can. `token_sizes` are in bytes."""
    ends = np.cumsum(token_sizes, dtype=np.float64)
    ends *= len(text) / max(ends[-1], 1) if len(ends) else 1  # exact where tokens spell their text
    start = token = 0
    while token + most_tokens < len(ends):
        end = place_to_cut(text, start, int(ends[token + most_tokens - 1]))
        if end >= len(text):
            break
        yield text[start:end]
        start, token = end, int(ends.searchsorted(end, "right"))
    yield text[start:]


def place_to_cut(text: bytes, start: int, limit: int) -> int:
    """After the last line that ends in the second half, or else between two characters."""
    if end := text.rfind(b"\n", (start + limit) // 2, limit) + 1:
        return end
    end = max(limit, start + 1)
    while end < len(text) and text[end] & 0xC0 == 0x80:
        end += 1
    return end
