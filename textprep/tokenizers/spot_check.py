"""Holds a seeded sample of the fast engine's real output to the reference, in every batch."""

import random

import numpy as np

from textprep.arrays import Array
from textprep.tokenizers.encoder import Encoded, Encoder

SHARE = 0.0005
LEAST_BYTES = 300
LOOK_AHEAD = 1000


class SpotCheck:
    def __init__(self, encoder: Encoder, seed: str) -> None:
        self.encoder, self.random = encoder, random.Random(seed)
        self.checked_bytes = 0

    def mismatch(self, texts: list[bytes], encoded: Encoded) -> int | None:
        """The index of a document whose ids are wrong."""
        sizes = np.fromiter(map(len, texts), np.int64, len(texts))
        sizes[encoded.by_reference] = 0
        ends, total = np.cumsum(sizes), int(sizes.sum())
        if not total:
            return None
        budget = max(int(total * SHARE), LEAST_BYTES)
        goal, tried = self.checked_bytes + min(budget, total), set()
        while self.checked_bytes < goal:
            index = int(ends.searchsorted(self.random.randrange(total), "right"))
            if index in tried:
                break
            tried.add(index)
            left = max(goal - self.checked_bytes, LEAST_BYTES)
            if not self._agrees(texts[index], encoded.ids.at(index), left):
                return index
        return None

    def _agrees(self, text: bytes, ids: Array, budget: int) -> bool:
        if len(text) <= budget + LEAST_BYTES:
            return np.array_equal(ids, self._reference(text))
        size = budget // 3
        starts = 0, self.random.randrange(len(text) - size), len(text) - size
        return all(self._excerpt_agrees(text, ids, start, start + size) for start in starts)

    def _excerpt_agrees(self, text: bytes, ids: Array, start: int, end: int) -> bool:
        first, last = self._cut_from(text, start), self._cut_from(text, end)
        if first is None or last is None or first == last:
            # With no safe cut the real ids cannot be lined up, so both encode the excerpt anew.
            excerpt = text[start:end].decode(errors="ignore").encode()
            return np.array_equal(
                self.encoder.encode([excerpt]).ids.values, self._reference(excerpt)
            )
        expected = self._reference(text[first:last])
        if first == 0:
            return np.array_equal(ids[: len(expected)], expected)
        if last == len(text):
            return np.array_equal(ids[len(ids) - len(expected) :], expected)
        # Nearly always near the same share of the ids as of the text.
        guess = len(ids) * first // len(text)
        reaches = (len(expected) + len(ids) // share for share in (64, 8, 1))
        return any(
            expected.tobytes() in ids[max(guess - r, 0) : guess + r].tobytes() for r in reaches
        )

    def _cut_from(self, text: bytes, position: int) -> int | None:
        if position in (0, len(text)):
            return position
        safe_cut = self.encoder.tokenizer.safe_cut
        cut = safe_cut and safe_cut.search(text, position, position + LOOK_AHEAD)
        return cut.end() if cut else None

    def _reference(self, text: bytes) -> Array:
        self.checked_bytes += len(text) or 1
        return self.encoder.reference([text]).values
