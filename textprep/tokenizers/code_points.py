"""Finds the documents with a code point that the fast engine and the reference treat differently.

The two are built on different Unicode versions. Each code point is tried on both when first seen.
The trial uses a vocabulary that merges across a character's edges and nowhere else, so that its ids
show every piece boundary, which a real vocabulary may hide in one context and show in another.
"""

import unicodedata
from collections import defaultdict
from functools import cache, cached_property

import numpy as np

from textprep.arrays import Array
from textprep.tokenizers.base import Engine, Tokenizer

AGREED, UNTRIED, DISPUTED = 0, 1, 2
NEIGHBOURS = "aA1! \n'"
CONTEXTS = "a{0}a A{0}A 1{0}1 !{0}! {0}  {0}\n{0}'s a{0}Aa A{0}aA 11{0}1 '{0}a"
MARK_CONTEXTS = " a{0}\u0316\u0301 a\u0301\u0334{0} a\u0345{0}"
# Ideographs and Hangul syllables have been letters since Unicode 2, and are most of a corpus's set.
ALWAYS_AGREED = (slice(0x80), slice(0x4E00, 0x9FA6), slice(0xAC00, 0xD7A4))
ASCII = bytes(range(0x80))


class CodePointGuard:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.verdicts = np.full(0x110000, UNTRIED, np.uint8)
        for span in ALWAYS_AGREED:
            self.verdicts[span] = AGREED

    def disputed_documents(self, texts: list[bytes]) -> list[int]:
        codes = _code_points(b"".join([text for text in texts if not text.isascii()]))
        verdicts = self.verdicts.take(codes)
        if not verdicts.any():
            return []
        self._try(np.unique(codes[verdicts == UNTRIED]).tolist())
        if not self.verdicts.take(codes).any():
            return []
        others = ((i, text) for i, text in enumerate(texts) if not text.isascii())
        return [i for i, text in others if self.verdicts.take(_code_points(text)).any()]

    @cached_property
    def _engines(self) -> tuple[Engine, Engine]:
        edges = [(near, far) for near in NEIGHBOURS.encode() for far in range(0x80, 0xF5)]
        pairs = [bytes([near, far] if far >= 0xC0 else [far, near]) for near, far in edges]
        trial = self.tokenizer.with_merges(pairs)
        return trial.fast_engine(False), trial.reference(False)

    def _try(self, codes: list[int]) -> None:
        for start in range(0, len(codes), 4096):
            some = codes[start : start + 4096]
            trials = [self._trial_text(chr(code)).encode() for code in some]
            fast, right = (engine(trials).to_arrays() for engine in self._engines)
            for code, ours, theirs in zip(some, fast, right, strict=True):
                # What an unknown mark combines with is unknown too, so no trial can clear it.
                unknown = self.tokenizer.normalizes and unicodedata.category(chr(code)) == "Cn"
                agreed = ours.tobytes() == theirs.tobytes() and not unknown
                self.verdicts[code] = AGREED if agreed else DISPUTED

    def _trial_text(self, character: str) -> str:
        if not self.tokenizer.normalizes:
            return CONTEXTS.format(character)
        return (CONTEXTS + MARK_CONTEXTS).format(character) + _compositions().get(character, "")


def _code_points(text: bytes) -> Array:
    """All but ASCII."""
    return np.frombuffer(text.translate(None, ASCII).decode().encode("utf-32-le"), np.uint32)


@cache
def _compositions() -> dict[str, str]:
    """For each character, the pairs that it ends and that NFC may join."""
    pairs: dict[str, str] = defaultdict(str)
    for code in range(0x20000):
        parts = unicodedata.decomposition(chr(code)).split()
        if len(parts) == 2 and not parts[0].startswith("<"):
            first, second = (chr(int(part, 16)) for part in parts)
            pairs[second] += f" {first}{second}"
    return pairs
