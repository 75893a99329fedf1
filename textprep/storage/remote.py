"""Objects behind any fsspec URL. Every request is retried on its own, so no read starts over."""

import errno
import io
import random
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, TypeVar

import fsspec

from textprep.errors import TextprepError, UsageError, missing_extra
from textprep.hashing import Buffer
from textprep.storage.entry import Entry
from textprep.storage.paths import reporting

T = TypeVar("T")

RETRY_WAITS = (0.2, 0.5, 1.0, 2.0, 4.0, 8.0)
REQUEST_BYTES = 8 << 20
EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
# Times alone are left out: at one-second resolution they hide an edit.
VERSION_FIELDS = ("ETag", "etag", "generation", "md5Hash", "blob_id", "VersionId")
FINAL_ERRORS = (
    FileNotFoundError,
    FileExistsError,
    PermissionError,
    IsADirectoryError,
    NotADirectoryError,
    NotImplementedError,
    ValueError,
    TypeError,
)


def is_transient(error: Exception) -> bool:
    status = getattr(error, "status", None)
    if isinstance(status, int) and 400 <= status < 500:
        return status in (408, 429)
    return not (
        isinstance(error, (*FINAL_ERRORS, TextprepError))
        or getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EINVAL)
        or "Credentials" in type(error).__name__
    )


def retried(request: Callable[[], T]) -> T:
    for wait in RETRY_WAITS:
        try:
            return request()
        except Exception as error:
            if not is_transient(error):
                raise
        time.sleep(wait * random.uniform(0.5, 1.5))
    return request()


class RemoteStore:
    def __init__(self, url: str) -> None:
        self.protocol = url.partition("://")[0]
        try:
            self.fs = fsspec.core.url_to_fs(url)[0]
        except ImportError as error:
            if self.protocol in EXTRAS:
                raise missing_extra(EXTRAS[self.protocol], f"{self.protocol}://") from None
            raise UsageError(f"{self.protocol}:// needs another package: {error}") from None
        except ValueError as error:
            raise UsageError(f"{self.protocol}:// is not a storage URL: {error}.") from None

    def key(self, url: str) -> str:
        return str(self.fs._strip_protocol(url))

    def status(self, path: str) -> Entry | None:
        self.fs.invalidate_cache()
        try:
            return _entry(path, retried(lambda: self.fs.info(self.key(path))))
        except FileNotFoundError:
            return None

    def children(self, folder: str) -> list[Entry]:
        self.fs.invalidate_cache()
        key = self.key(folder).rstrip("/")
        listing = retried(lambda: self.fs.ls(key, detail=True))
        return [
            _entry(f"{folder}/{info['name'].rstrip('/').rpartition('/')[2]}", info)
            for info in listing
            if info["name"].strip("/") != key.strip("/")  # the folder's own placeholder
        ]

    def opener(self, path: str, size: int) -> Callable[[], BinaryIO]:
        download = _Download(self, path, size)
        return lambda: io.BufferedReader(_DownloadReader(download))

    def read(self, path: str, start: int, end: int | None) -> bytes:
        if start == end:
            return b""
        span = {} if (start, end) == (0, None) else {"start": start, "end": end}
        return bytes(retried(lambda: self.fs.cat_file(self.key(path), **span)))

    def view(self, path: str, start: int, end: int | None) -> memoryview:
        return memoryview(self.read(path, start, end))

    @contextmanager
    def staged(
        self, folder: str, buffers: Iterable[Buffer], durable: bool
    ) -> Iterator[Callable[[str], None]]:
        yield lambda name: self._put(f"{folder}/{name}", buffers)

    def _put(self, path: str, buffers: Iterable[Buffer]) -> None:
        data, key = b"".join(buffers), self.key(path)
        try:
            retried(lambda: self.fs.pipe_file(key, data))
        except FileNotFoundError:
            if self.protocol in EXTRAS:  # no such bucket, and making one is not our call
                raise
            retried(lambda: self.fs.makedirs(key.rpartition("/")[0], exist_ok=True))
            retried(lambda: self.fs.pipe_file(key, data))

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            retried(lambda: self.fs.rm_file(self.key(path)))

    def prune(self, folder: str) -> None:
        """An object store has no empty folders to remove."""


def _entry(path: str, info: dict[str, Any]) -> Entry:
    if info["type"] == "directory":
        return Entry(path, "folder")
    if info.get("size") is None:
        raise ValueError("the server does not tell its size, so a cut download would go unseen")
    size = int(info["size"])
    version = next((str(info[field]) for field in VERSION_FIELDS if info.get(field)), None)
    stamp = version and f"{size}:{version.strip(chr(34))}"
    return Entry(path, "file", size, stamp)


class _Download:
    """The ranges fetched so far. A unit is read twice, to hash and to parse, and fetched once."""

    def __init__(self, store: RemoteStore, path: str, size: int) -> None:
        self.store, self.path, self.size = store, path, size
        self.spool = tempfile.SpooledTemporaryFile(max_size=REQUEST_BYTES)  # noqa: SIM115
        self.spooled_at: dict[int, int] = {}

    def __del__(self) -> None:
        self.spool.close()

    def read(self, position: int, most: int) -> bytes:
        if position >= self.size:
            return b""
        start = position - position % REQUEST_BYTES
        end = min(start + REQUEST_BYTES, self.size)
        if start not in self.spooled_at:
            self._fetch(start, end)
        self.spool.seek(self.spooled_at[start] + position - start)
        return self.spool.read(min(most, end - position))

    def _fetch(self, start: int, end: int) -> None:
        data = self.store.read(self.path, start, end)
        if len(data) == self.size:  # a server that ignores ranges sends everything
            start = 0
        elif len(data) != end - start:
            raise OSError(f"got {len(data)} of {end - start} bytes; did the file just change?")
        spool_end = self.spool.seek(0, io.SEEK_END)
        self.spool.write(data)
        for offset in range(0, len(data), REQUEST_BYTES):
            self.spooled_at[start + offset] = spool_end + offset


class _DownloadReader(io.RawIOBase):
    def __init__(self, download: _Download) -> None:
        self.download, self.position = download, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.download.size)[whence]
        return self.position

    def readinto(self, buffer: Any) -> int:
        with reporting("read", self.download.path):
            data = self.download.read(self.position, len(buffer))
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)
