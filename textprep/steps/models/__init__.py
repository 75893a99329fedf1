"""Models that give a text a score for each of their labels: `cld2`, `fasttext`, `transformer`.

A model is described on the driver and travels to the workers, where `load()` gives an object with
`scores(text, least)`. This file has what they share. Their libraries are an extra, which a worker
on another machine may lack too.
"""

import socket
from collections import defaultdict
from collections.abc import Iterable, Iterator
from importlib import import_module, metadata
from typing import Any, TypeAlias

from textprep.errors import missing_extra

Scores: TypeAlias = dict[str, float]  # by label

EXTRA = "curate"
# A longer text is scored in parts.
# CLD2's counters overflow from about 10 MB, and fastText holds up to 30 bytes for each byte.
PART_BYTES = 1 << 20


def library_release(library: str, flag: str, extra: str = EXTRA) -> str:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        raise missing_extra(extra, flag) from None


def import_library(module: str, flag: str, extra: str = EXTRA) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise missing_extra(extra, f"On {this_machine()}, {flag}") from None


def this_machine() -> str:
    return f"the machine {socket.gethostname()}"


def split_long_text(text: bytes) -> Iterator[bytes]:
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


def average_scores(parts: Iterable[tuple[Scores, int]]) -> Scores:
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
