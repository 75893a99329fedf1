"""A remote file as a seekable one. A unit is read twice, to hash and to parse, and fetched once."""

import io
import tempfile
from collections.abc import Callable
from typing import Any, BinaryIO, cast

from textprep.hashing import Buffer
from textprep.storage.paths import reporting

PAGE_BYTES = 64 << 10
# For a look at a file's head or footer, or for a line's end. The rest may be another unit's.
GLANCE_BYTES = 256 << 10


class Download:
    """The pages fetched so far, in a temporary file."""

    def __init__(
        self, path: str, size: int, fetch: Callable[[int, int], bytes], request_bytes: int
    ) -> None:
        self.path, self.size, self.fetch, self.request_bytes = path, size, fetch, request_bytes
        self.spool = tempfile.SpooledTemporaryFile(max_size=request_bytes)  # noqa: SIM115
        self.spooled_at: dict[int, int] = {}  # by a page's place in the file
        # What is sure to be read. One request for a small file costs less than two.
        self.expected = range(size if size <= request_bytes else 0)
        self.last_request = range(0)

    def __del__(self) -> None:
        self.spool.close()

    def open(self) -> BinaryIO:
        return io.BufferedReader(_Reader(self))

    def read(self, position: int, most: int) -> bytes:
        if position >= self.size:
            return b""
        page = position - position % PAGE_BYTES
        if page not in self.spooled_at:
            self._request(page, self._end_of_request(page, position))
        self.spool.seek(self.spooled_at[page] + position - page)
        return self.spool.read(min(most, min(page + PAGE_BYTES, self.size) - position))

    def _end_of_request(self, start: int, position: int) -> int:
        if position in self.expected:
            wanted = self.expected.stop - start
        elif start == self.last_request.stop:  # a reader that goes on may go on for long
            wanted = max(2 * len(self.last_request), GLANCE_BYTES)
        else:
            wanted = GLANCE_BYTES
        end = start + PAGE_BYTES
        while end < start + min(wanted, self.request_bytes) and end not in self.spooled_at:
            end += PAGE_BYTES
        return min(end, self.size)

    def _request(self, start: int, end: int) -> None:
        data = self.fetch(start, end)
        if len(data) == self.size:  # a server that ignores ranges sends everything
            start = 0
        elif len(data) != end - start:
            raise OSError(f"got {len(data)} of {end - start} bytes; did the file just change?")
        spool_end = self.spool.seek(0, io.SEEK_END)
        self.spool.write(data)
        for offset in range(0, len(data), PAGE_BYTES):
            self.spooled_at[start + offset] = spool_end + offset
        self.last_request = range(start, end)


def expect(file: BinaryIO, start: int, end: int) -> None:
    """Let a remote file fetch this range in large requests, and nothing beyond it."""
    if isinstance(reader := getattr(file, "raw", None), _Reader):
        reader.download.expected = range(start, end)


def ranged_file(size: int, fetch: Callable[[int, int], Buffer]) -> BinaryIO:
    """A file whose every read is one `fetch(start, end)`, with nothing read ahead or kept."""
    return cast(BinaryIO, _Ranges(size, fetch))


class _Seekable(io.RawIOBase):
    def __init__(self, size: int) -> None:
        self.size, self.position = size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position


class _Ranges(_Seekable):
    def __init__(self, size: int, fetch: Callable[[int, int], Buffer]) -> None:
        super().__init__(size)
        self.fetch = fetch

    def readinto(self, buffer: Any) -> int:
        start = min(self.position, self.size)
        data = self.fetch(start, min(start + len(buffer), self.size))
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)


class _Reader(_Seekable):
    def __init__(self, download: Download) -> None:
        super().__init__(download.size)
        self.download = download

    def readinto(self, buffer: Any) -> int:
        with reporting("read", self.download.path):
            data = self.download.read(self.position, len(buffer))
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)
