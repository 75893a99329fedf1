"""Replaces a small file only if it is the version that we last saw, as well as its storage can."""

import errno
import json
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import NamedTuple

from textprep import storage
from textprep.errors import StorageError
from textprep.hashing import sha256
from textprep.storage.failures import answer_in
from textprep.storage.paths import reporting
from textprep.storage.remote import RemoteStore, retried
from textprep.storage.s3 import S3

UNMET_CONDITIONS = ("PreconditionFailed", "NoSuchKey")


class NoConditions(Exception):
    """The server cannot compare versions."""


class Head(NamedTuple):
    version: str
    seconds_old: float = 0  # by the server's own clock, where it shows it


class ConditionalWrites:
    """For any storage: a look and then a write, between which another writer can slip."""

    is_atomic = False
    least_pause = 3.0  # seconds between two writes of one file

    def head(self, path: str) -> Head | None:
        data = storage.read_if_present(path)
        return Head(sha256([data])) if data else None

    def put(self, path: str, data: bytes, version: str | None) -> str | None:
        """A `version` of None asks for no file. Returns the new one, or None if that is unknown."""
        head = self.head(path)
        if (head and head.version) != version:
            return None
        storage.write(path, [data])
        return sha256([data])


class ByGeneration(ConditionalWrites):
    """Google Cloud Storage."""

    is_atomic = True
    least_pause = 1.5  # it allows one a second

    def __init__(self, url: str) -> None:
        self.store = RemoteStore(url)

    def head(self, path: str) -> Head | None:
        place = self.store.key(path).split("/", 1)
        with suppress(storage.MissingFile), reporting("look at", path):
            # gcsfs's `info` hides the headers, and may answer from a listing that it remembers.
            headers, body = retried(lambda: self.store.fs.call("GET", "b/{}/o/{}", *place))
            about = json.loads(body)
            age = parsedate_to_datetime(headers["Date"]) - datetime.fromisoformat(about["updated"])
            return Head(str(about["generation"]), age.total_seconds())
        return None

    def put(self, path: str, data: bytes, version: str | None) -> str | None:
        from gcsfs.retry import GenerationMismatchError

        key, generation = self.store.key(path), int(version or 0)

        def attempt() -> str | None:
            try:
                about = self.store.fs.pipe_file(key, data, if_generation_match=generation)
            except FileNotFoundError:
                raise _no_bucket(path) from None
            except (FileExistsError, GenerationMismatchError):
                return None
            return str(about["generation"]) if isinstance(about, dict) else None

        with reporting("write", path):
            return retried(attempt)


class ByETag(ConditionalWrites):
    """S3, and the servers that imitate it."""

    is_atomic = True
    least_pause = 0.0

    def __init__(self, url: str) -> None:
        self.s3 = S3(url)
        self.quotes = ['"', ""]  # Ceph takes an ETag only without them. The first to work stays

    def head(self, path: str) -> Head | None:
        with suppress(storage.MissingFile), reporting("look at", path):
            about = retried(lambda: self.s3.call("head_object", path))
            now = parsedate_to_datetime(about["ResponseMetadata"]["HTTPHeaders"]["date"])
            return Head(about["ETag"].strip('"'), (now - about["LastModified"]).total_seconds())
        return None

    def put(self, path: str, data: bytes, version: str | None) -> str | None:
        if not version:
            return self._put(path, data, IfNoneMatch="*")
        for quote in self.quotes:
            if written := self._put(path, data, IfMatch=f"{quote}{version}{quote}"):
                self.quotes = [quote]
                return written
        return None

    def _put(self, path: str, data: bytes, **condition: str) -> str | None:
        def attempt() -> str | None:
            try:
                etag = self.s3.call("put_object", path, Body=data, **condition)["ETag"]
                return str(etag).strip('"')
            except OSError as error:
                status, _, code = answer_in(error)
                if code == "NoSuchBucket":
                    raise _no_bucket(path) from None
                if code in UNMET_CONDITIONS:
                    return None
                if code == "NotImplemented":
                    return ""
                if status != 409:
                    raise
            # It met another request in flight, which says nothing about who holds the lease.
            raise OSError(errno.EBUSY, "S3 keeps answering that another request is in the way")

        with reporting("write", path):
            version = retried(attempt)
        if version == "":
            raise NoConditions
        return version


def _no_bucket(path: str) -> StorageError:
    return StorageError(f"{storage.shown(path)}: no such bucket. Create it.")
