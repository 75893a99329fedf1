"""A random choice among texts as they stream past, in bounded memory.

Each passage of a text draws a number, and those with the lowest numbers stay. A short text is one
passage. A long one is several, so that a single book cannot be the whole sample.
"""

from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple, TypeAlias

LEAST_PASSAGES = 250  # in a full sample
LEAST_PASSAGE_BYTES = 200

Document: TypeAlias = tuple[int, int, int]  # its file's number, its range's start, and its record


class Passage(NamedTuple):
    lot: float
    document: Document
    start: int  # in the document's text
    text: bytes


class Pool:
    """Keeps the passages with the lowest lots, until they have `size` bytes."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.offered_bytes = 0
        self._passages: list[Passage] = []
        self._bytes = 0

    def add(self, passage: Passage) -> None:
        self._passages.append(passage)
        self._bytes += len(passage.text)
        self.offered_bytes += len(passage.text)
        if self._bytes > 2 * self.size:
            self.chosen()

    def chosen(self) -> list[Passage]:
        self._passages.sort(key=attrgetter("lot"))
        self._bytes = 0
        for count, passage in enumerate(self._passages):
            if self._bytes >= self.size:
                del self._passages[count:]
                break
            self._bytes += len(passage.text)
        return self._passages


def passages_of(text: bytes, sample_size: int) -> Iterator[tuple[int, bytes]]:
    """Each with its start. They are cut before a space or a newline wherever there is one."""
    most, start = max(sample_size // LEAST_PASSAGES, LEAST_PASSAGE_BYTES), 0
    while len(text) - start > most:
        earliest, latest = start + most // 2, start + most
        end = max(text.rfind(b" ", earliest, latest), text.rfind(b"\n", earliest, latest))
        if end < 0:
            end = latest
            while text[end] & 0xC0 == 0x80:  # within a character
                end -= 1
        yield start, text[start:end]
        start = end
    if text:
        yield start, text[start:]


def joined(passages: Iterable[Passage]) -> list[bytes]:
    """In corpus order. Neighbours become one text again, so a whole document has its true ids."""
    texts: list[list[bytes]] = []
    reached = None
    for _, document, start, text in sorted(passages, key=attrgetter("document", "start")):
        if (document, start) != reached:
            texts.append([])
        texts[-1].append(text)
        reached = document, start + len(text)
    return list(map(b"".join, texts))
