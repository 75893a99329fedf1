"""Objects behind any fsspec URL. Every request is retried on its own, so no read starts over."""

import random
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, BinaryIO, TypeVar

import fsspec

from textprep.errors import UsageError, missing_extra
from textprep.hashing import Buffer
from textprep.storage.download import Download
from textprep.storage.entry import Entry
from textprep.storage.failures import answer_in, is_transient
from textprep.storage.rate_limit import Patience

T = TypeVar("T")

RETRY_WAITS = (0.2, 0.5, 1.0, 2.0, 4.0, 8.0)
REQUEST_BYTES = 8 << 20
EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
# Times alone are left out: at one-second resolution they hide an edit.
VERSION_FIELDS = ("ETag", "etag", "generation", "md5Hash", "blob_id", "VersionId")


def retried(request: Callable[[], T]) -> T:
    """Waits for a rate limit have a bound of their own, and use up no retry."""
    waits, patience = iter(RETRY_WAITS), Patience()
    while True:
        try:
            return request()
        except Exception as error:
            if (answer := answer_in(error)).status == 429:
                patience.wait(answer.headers)
            elif is_transient(error) and (wait := next(waits, None)) is not None:
                time.sleep(wait * random.uniform(0.5, 1.5))
            else:
                raise


class RemoteStore:
    def __init__(self, url: str, **options: object) -> None:
        self.protocol = url.partition(":")[0]
        try:
            self.fs = fsspec.core.url_to_fs(url, **options)[0]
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
            return entry_of(path, retried(lambda: self._info(path)))
        except FileNotFoundError:
            return None

    def _info(self, path: str) -> Any:
        return self.fs.info(self.key(path))

    def children(self, folder: str) -> list[Entry]:
        self.fs.invalidate_cache()
        key = self.key(folder).rstrip("/")
        listing = retried(lambda: self.fs.ls(key, detail=True))
        return [
            entry_of(f"{folder}/{info['name'].rstrip('/').rpartition('/')[2]}", info)
            for info in listing
            if info["name"].strip("/") != key.strip("/")  # the folder's own placeholder
        ]

    def opener(self, path: str, size: int) -> Callable[[], BinaryIO]:
        return Download(path, size, partial(self.read, path), REQUEST_BYTES).open

    def read(self, path: str, start: int, end: int | None) -> bytes:
        # The Hub's buckets would read ahead.
        options = {"cache_type": "none"} if self.protocol == "hf" else {}
        return self._fetch(path, start, end, **options)

    def _fetch(self, path: str, start: int, end: int | None, **options: object) -> bytes:
        if start == end:
            return b""
        if (start, end) != (0, None):
            options |= {"start": start, "end": end}
        return bytes(retried(lambda: self.fs.cat_file(self.key(path), **options)))

    def view(self, path: str, start: int, end: int | None) -> memoryview:
        return memoryview(self.read(path, start, end))

    @contextmanager
    def staged(
        self, folder: str, buffers: Iterable[Buffer], durable: bool
    ) -> Iterator[Callable[[str], None]]:
        yield lambda name: self._put(f"{folder}/{name}", buffers)

    def _put(self, path: str, buffers: Iterable[Buffer]) -> None:
        self._create(path, partial(self.fs.pipe_file, self.key(path), b"".join(buffers)))

    def _create(self, path: str, request: Callable[[], object]) -> None:
        try:
            retried(request)
        except FileNotFoundError:
            if self.protocol in EXTRAS:  # no such bucket, and making one is not our call
                raise
            retried(lambda: self.fs.makedirs(self.key(path).rpartition("/")[0], exist_ok=True))
            retried(request)

    def move(self, source: str, target: str) -> None:
        self.fs.invalidate_cache()  # a copy in parts goes by the source's size
        try:
            self._create(target, partial(self.fs.cp_file, self.key(source), self.key(target)))
        except NotImplementedError:  # SFTP has no copy
            self._put(target, [self.read(source, 0, None)])
        self.delete(source)

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            retried(lambda: self.fs.rm_file(self.key(path)))

    def prune(self, folder: str) -> None:
        """An object store has no empty folders to remove."""


def entry_of(path: str, info: dict[str, Any]) -> Entry:
    if info["type"] == "directory":
        return Entry(path, "folder")
    if info.get("size") is None:
        raise ValueError("the server does not tell its size, so a cut download would go unseen")
    size = int(info["size"])
    version = next((str(info[field]) for field in VERSION_FIELDS if info.get(field)), None)
    stamp = version and f"{size}:{version.strip(chr(34))}"
    return Entry(path, "file", size, stamp)
