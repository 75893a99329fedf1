"""Objects behind any fsspec URL. Every request is retried on its own, so no read starts over."""

import io
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, BinaryIO, cast

from textprep.errors import UsageError, missing_extra
from textprep.hashing import Buffer
from textprep.storage.failures import answer_in, report_errors, retry
from textprep.storage.paths import Entry

REQUEST_BYTES = 8 << 20
PAGE_BYTES = 64 << 10
# For a look at a file's head or footer, or for a line's end. The rest may be another unit's.
GLANCE_BYTES = 256 << 10
EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
# Times alone are left out: at one-second resolution they hide an edit.
VERSION_FIELDS = ("ETag", "etag", "generation", "md5Hash", "blob_id", "VersionId")


class RemoteStore:
    def __init__(self, url: str, **options: object) -> None:
        import fsspec  # here, since a disk does not need it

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
            return entry_of(path, retry(lambda: self._info(path)))
        except FileNotFoundError:
            return None

    def _info(self, path: str) -> Any:
        return self.fs.info(self.key(path))

    def children(self, folder: str) -> list[Entry]:
        self.fs.invalidate_cache()
        key = self.key(folder).rstrip("/")
        listing = retry(lambda: self.fs.ls(key, detail=True))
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
        return bytes(retry(lambda: self.fs.cat_file(self.key(path), **options)))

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
            retry(request)
        except FileNotFoundError:
            if self.protocol in EXTRAS:  # no such bucket, and making one is not our call
                raise
            retry(lambda: self.fs.makedirs(self.key(path).rpartition("/")[0], exist_ok=True))
            retry(request)

    def move(self, source: str, target: str) -> None:
        self.fs.invalidate_cache()  # a copy in parts goes by the source's size
        try:
            self._create(target, partial(self.fs.cp_file, self.key(source), self.key(target)))
        except NotImplementedError:  # SFTP has no copy
            self._put(target, [self.read(source, 0, None)])
        self.delete(source)

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            retry(lambda: self.fs.rm_file(self.key(path)))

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


class WebStore(RemoteStore):
    """Files on a web server, whose sizes and ranges must both count the same bytes."""

    def _info(self, path: str) -> Any:
        from fsspec.asyn import sync

        try:
            info = self.fs.info(path)
        except FileNotFoundError as error:
            # fsspec reports every failure so: also a 401, a 429 or a lost connection.
            cause = error.__cause__
            if isinstance(cause, Exception) and answer_in(cause).status not in (404, 410):
                raise cause from None
            raise
        if info["size"] is None:  # a file that is stored with gzip has a size only in that form
            return info | {"size": sync(self.fs.loop, self._gzipped_size, path), "gzipped": True}
        return info

    async def _gzipped_size(self, path: str) -> int | None:
        session, options = await self.fs.set_session(), self.fs.kwargs | self._accepting("gzip")
        async with session.get(self.fs.encode_url(path), **options) as response:
            response.raise_for_status()
            is_gzipped = response.headers.get("Content-Encoding") in ("gzip", "x-gzip")
            return response.content_length if is_gzipped else None

    def _accepting(self, encoding: str) -> dict[str, Any]:
        headers = self.fs.kwargs.get("headers", {}) | {"Accept-Encoding": encoding}
        return {"headers": headers, "auto_decompress": encoding == "identity"}

    def opener(self, path: str, size: int) -> Callable[[], BinaryIO]:
        """A gzipped file comes as it is stored. Its reader sees that from the first bytes."""
        encoding = "gzip" if retry(lambda: self._info(path)).get("gzipped") else "identity"
        fetch = partial(self._fetch, path, **self._accepting(encoding))
        return Download(path, size, fetch, REQUEST_BYTES).open

    def read(self, path: str, start: int, end: int | None) -> bytes:
        return self._fetch(path, start, end, **self._accepting("identity"))


class Download:
    """A remote file as a seekable one. The pages fetched so far are in a temporary file.

    So a unit, which is read once to hash it and once to parse it, is fetched only once.
    """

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
        return io.BufferedReader(_SeekableFile(self.size, self._read, self))

    def _read(self, position: int, end: int) -> bytes:
        """At most to the end of a page."""
        if position == end:
            return b""
        page = position - position % PAGE_BYTES
        if page not in self.spooled_at:
            with report_errors("read", self.path):
                self._request(page, self._end_of_request(page, position))
        self.spool.seek(self.spooled_at[page] + position - page)
        return self.spool.read(min(end, page + PAGE_BYTES) - position)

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
    if isinstance(raw := getattr(file, "raw", None), _SeekableFile) and raw.download:
        raw.download.expected = range(start, end)


def ranged_file(size: int, fetch: Callable[[int, int], Buffer]) -> BinaryIO:
    """A file whose every read is one `fetch(start, end)`, with nothing read ahead or kept."""
    return cast(BinaryIO, _SeekableFile(size, fetch))


class _SeekableFile(io.RawIOBase):
    """`fetch(start, end)` may give fewer bytes than it is asked for."""

    def __init__(
        self, size: int, fetch: Callable[[int, int], Buffer], download: Download | None = None
    ) -> None:
        self.size, self.fetch, self.download, self.position = size, fetch, download, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.position = offset + (0, self.position, self.size)[whence]
        return self.position

    def readinto(self, buffer: Any) -> int:
        start = min(self.position, self.size)
        data = self.fetch(start, min(start + len(buffer), self.size))
        buffer[: len(data)] = data
        self.position += len(data)
        return len(data)
