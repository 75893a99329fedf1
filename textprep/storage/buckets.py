"""S3 and GCS, whose keys only look like paths. Every object is in one folder's listing."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any, BinaryIO

from textprep.storage import remote
from textprep.storage.entry import Entry
from textprep.storage.failures import needs_login
from textprep.storage.remote import RemoteStore, entry_of

# Else gcsfs prints a traceback for each refusal, above our message.
logging.getLogger("gcsfs").addHandler(logging.NullHandler())


class BucketStore(RemoteStore):
    def status(self, path: str) -> Entry | None:
        entry = super().status(path)
        if entry and _is_empty_file(entry) and self.is_folder(path):
            return Entry(path, "folder")
        return entry

    def opener(self, path: str, size: int) -> Callable[[], BinaryIO]:
        if self.protocol in ("s3", "s3a"):
            return super().opener(path, size)
        # An object with `Content-Encoding: gzip` has its size and ranges only as it is stored. GCS
        # unpacks it for a client that takes no gzip, and aiohttp would for one that does.
        session = self.fs.session_kwargs
        headers = session.get("headers", {}) | {"Accept-Encoding": "gzip"}
        as_stored = session | {"headers": headers, "auto_decompress": False}
        return RemoteStore(path, session_kwargs=as_stored).opener(path, size)

    def is_folder(self, path: str) -> bool:
        try:
            return any(self._listing(f"{path}/"))
        except Exception as error:
            if needs_login(error):  # one may be allowed to read an object, and not to list
                return False
            raise

    def children(self, folder: str) -> list[Entry]:
        entries = list(self._entries(f"{folder}/"))
        folders = {entry.path for entry in entries if entry.kind == "folder"}
        # Hadoop and consoles mark a folder with an empty object of its name.
        return [entry for entry in entries if not (_is_empty_file(entry) and entry.path in folders)]

    def _entries(self, prefix: str) -> Iterator[Entry]:
        for name, info in self._listing(prefix):
            if name:
                yield entry_of(prefix + name, info)
            elif info["type"] == "directory":  # as on a disk, `in//x` lies in `in`
                yield from self._entries(f"{prefix}/")

    def _listing(self, prefix: str) -> Iterator[tuple[str, dict[str, Any]]]:
        """What follows a prefix that ends in one slash or more, up to the next slash."""
        folder = prefix.rstrip("/")
        listing = self._on_s3 if self.protocol in ("s3", "s3a") else self._on_gcs
        with suppress(FileNotFoundError):
            yield from listing(self.key(folder), prefix[len(folder) :])

    def _on_s3(self, folder: str, slashes: str) -> Iterator[tuple[str, dict[str, Any]]]:
        """s3fs's own `ls` strips the slashes that tell these prefixes apart."""
        bucket, key, _ = self.fs.split_path(folder)
        prefix = key + slashes if key else slashes[1:]
        query = {"Bucket": bucket, "Prefix": prefix, "Delimiter": "/"}
        while True:
            page = remote.retried(partial(self.fs.call_s3, "list_objects_v2", **query))
            for found in page.get("CommonPrefixes", []):
                yield found["Prefix"][len(prefix) : -1], {"type": "directory"}
            for found in page.get("Contents", []):
                yield found["Key"][len(prefix) :], found | {"type": "file", "size": found["Size"]}
            if not page.get("IsTruncated"):
                return
            query["ContinuationToken"] = page["NextContinuationToken"]

    def _on_gcs(self, folder: str, slashes: str) -> Iterator[tuple[str, dict[str, Any]]]:
        self.fs.invalidate_cache()
        for info in remote.retried(lambda: self.fs.ls(folder, detail=True, prefix=slashes[1:])):
            if _bare_key(info["name"]) != _bare_key(folder):
                yield info["name"].rpartition("/")[2], info
            elif info["type"] == "directory":  # else `ls` found no folder, and gave the object
                yield "", info


def _bare_key(name: str) -> str:
    """gcsfs strips the slashes from both ends of a folder's key."""
    return name.partition("/")[2].strip("/")


def _is_empty_file(entry: Entry) -> bool:
    return entry.kind == "file" and entry.size == 0
