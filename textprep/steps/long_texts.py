"""A long text is scored in parts, so that a library's memory and counters stay within bounds."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeAlias

Scores: TypeAlias = dict[str, float]  # by label

# CLD2's counters overflow from about 10 MB, and fastText holds up to 30 bytes for each byte.
PART_BYTES = 1 << 20


def parts_of(text: bytes) -> Iterator[bytes]:
    """Each is valid UTF-8, and ends at a space if its second half has one. There is always one."""
    start = 0
    while len(text) - start > PART_BYTES:
        end = text.rfind(b" ", start + PART_BYTES // 2, start + PART_BYTES)
        if end < 0:
            end = start + PART_BYTES
            while text[end] & 0xC0 == 0x80:  # within a character
                end -= 1
        yield text[start:end]
        start = end
    yield text[start:]


def averaged(parts: Iterable[tuple[Scores, int]]) -> Scores:
    """Each part has its scores and its weight. A label that a part lacks has 0 there."""
    parts = list(parts)
    if len(parts) == 1:
        return parts[0][0]
    total = sum(weight for _, weight in parts) or 1
    sums: Scores = defaultdict(float)
    for scores, weight in parts:
        for label, score in scores.items():
            sums[label] += score * weight
    return {label: weighted / total for label, weighted in sums.items()}
