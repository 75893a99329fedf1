"""A text's lines as `dedup_lines` counts and removes them.

A line ends at a newline. The whitespace around it is no part of it, and a blank one has no number.
"""

from collections.abc import Container
from itertools import count

from xxhash import xxh3_128_digest


def lines_of(text: str) -> list[str]:
    return list(filter(None, map(str.strip, text.split("\n"))))


def hash_lines(text: bytes) -> bytes:
    """16 bytes for each."""
    return b"".join(map(xxh3_128_digest, map(str.encode, lines_of(text.decode()))))


def remove_lines(text: str, numbers: Container[int]) -> str:
    """Each goes with its newline. All else stays as it is."""
    counter = count()
    lines = text.split("\n")
    return "\n".join([line for line in lines if not line.strip() or next(counter) not in numbers])
