"""One writer a folder: by a file lock, or by a lease where the storage has no locks."""

import errno
import fcntl
import json
import math
import os
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import NamedTuple, Self

from textprep import storage
from textprep.errors import Busy, StorageError, TextprepError
from textprep.hashing import checksum, sha256
from textprep.storage.buckets import S3Store
from textprep.storage.failures import MissingFile, answer_in, report_errors, retry
from textprep.storage.paths import GCS_URLS, is_local, is_on_s3, shown
from textprep.storage.remote import RemoteStore

RENEW_SECONDS = 1.0
LEASE_SECONDS = 15.0
WRONG_VERSION = "1"
UNMET_CONDITIONS = ("PreconditionFailed", "NoSuchKey")


class NoLocks(Exception):
    """The disk has none."""


class NoConditions(Exception):
    """The server cannot compare versions."""


@contextmanager
def lock_for(folder: str, path: str) -> Iterator["Lock"]:
    """The best lock on `folder` that its storage offers. It is kept in the file `path`."""
    with ExitStack() as stack:
        lock = None
        if is_local(path):
            with suppress(NoLocks):
                lock = stack.enter_context(FileLock(folder, path))
        yield lock or stack.enter_context(Lease(folder, path))


class Lock:
    """As it stands, it keeps no one out: for a run that only reads."""

    def __init__(self, folder: str, path: str) -> None:
        self.folder, self.path = folder, path
        self.warning: str | None = None
        self.versions: dict[str, str | None] = {}  # what each path had when last seen

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def read(self, path: str) -> bytes | None:
        """Read the file that `replace` will replace."""
        data = storage.read_if_present(path)
        self.versions[path] = checksum([data or b""])
        return data

    def confirm(self) -> None:
        """Raise unless the lock is still ours."""

    def replace(self, path: str, data: bytes) -> None:
        self.confirm()
        # A network disk may be mounted so that its locks hold only within one machine.
        if checksum([storage.read_if_present(path) or b""]) != self.versions[path]:
            raise _overtaken(self.folder)
        storage.write(path, [data])
        self.versions[path] = checksum([data])


class FileLock(Lock):
    """The kernel lets go of it when its holder dies."""

    def __enter__(self) -> Self:
        with report_errors("lock", self.folder):
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
            self.descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            os.close(self.descriptor)
            is_held = error.errno in (errno.EAGAIN, errno.EACCES)
            raise (_busy(self.folder) if is_held else NoLocks()) from None
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.descriptor)

    def confirm(self) -> None:
        entry, held = storage.status(self.path), os.fstat(self.descriptor)
        if entry is None or entry.identity != (held.st_dev, held.st_ino):
            raise Busy(f"{shown(self.path)} was removed during the run. Run the command again.")


class Lease(Lock):
    """A file that its holder keeps renewing.

    No two clocks are compared. A holder is alive if the lease changes, and dead once it has not for
    a while. A holder that was only slow then finds its next renewal refused, and its manifest too,
    since that replaces only the very version that it started from.
    """

    def __init__(self, folder: str, path: str) -> None:
        super().__init__(folder, path)
        self.writes, self.holder = _best_writes(path), secrets.token_hex(16)
        self.renewals, self.renewed_at, self.is_lost = 0, -math.inf, False
        self.renewing, self.ended = threading.Lock(), threading.Event()
        self.thread = threading.Thread(target=self._keep_renewing, daemon=True)

    def __enter__(self) -> Self:
        try:
            self._take()
        except NoConditions:
            self.writes = ConditionalWrites()
            self._take()
        if not self.writes.is_atomic:
            self.warning = (
                f"The storage of {shown(self.folder)} has neither locks nor conditional "
                "writes. A second textprep there is refused, but one that starts at the very "
                "same time, or stands still for a while, may go unnoticed."
            )
        self.thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.ended.set()
        self.thread.join()
        with suppress(TextprepError):  # then it runs out
            self.confirm()
            storage.delete(self.path)

    def read(self, path: str) -> bytes | None:
        self.versions[path] = self._version(path)
        return storage.read_if_present(path)

    def confirm(self) -> None:
        with self.renewing:
            self.is_lost = self.is_lost or not self._renew()
        if self.is_lost:
            raise _overtaken(self.folder)

    def replace(self, path: str, data: bytes) -> None:
        self.confirm()
        if not self._swap(path, data):
            raise _overtaken(self.folder)

    def _take(self) -> None:
        self._wait_out_the_holder()
        self.renewed_at = -math.inf
        # Some servers refuse the right version, which only a second write shows.
        if not (self._renew() and self._renew()):
            if self.versions[self.path] and self.versions[self.path] == self._version(self.path):
                raise NoConditions
            raise _busy(self.folder)
        if self.writes.put(self.path, self.holder.encode(), WRONG_VERSION):  # others take any
            raise NoConditions

    def _wait_out_the_holder(self) -> None:
        first = head = self.writes.head(self.path)
        started = time.monotonic()
        while head and first and not self._is_ours():
            if head.version != first.version:
                raise _busy(self.folder)
            if max(head.seconds_old, time.monotonic() - started) > LEASE_SECONDS:
                break
            time.sleep(RENEW_SECONDS / 4)
            head = self.writes.head(self.path)
        self.versions[self.path] = head.version if head else None

    def _keep_renewing(self) -> None:
        while not self.ended.wait(RENEW_SECONDS) and not self.is_lost:
            with suppress(TextprepError):  # the next one may get through
                self.confirm()

    def _renew(self) -> bool:
        now = time.monotonic()
        if now - self.renewed_at < self.writes.least_pause:
            return self._is_ours()
        self.renewals += 1
        is_renewed = self._swap(self.path, f"{self.holder} {self.renewals}\n".encode())
        self.renewed_at = now
        return is_renewed

    def _is_ours(self) -> bool:
        return (storage.read_if_present(self.path) or b"").startswith(self.holder.encode())

    def _version(self, path: str) -> str | None:
        head = self.writes.head(path)
        return head.version if head else None

    def _swap(self, path: str, data: bytes) -> bool:
        """Replace the version that we last saw. False if someone else has replaced it."""
        if written := self.writes.put(path, data, self.versions[path]):
            self.versions[path] = written
            return True
        if (version := self._version(path)) in (None, self.versions[path]):
            return False
        # A write whose answer was lost is refused when it is retried, yet it took place.
        found = storage.read_if_present(path) or b""
        is_our_earlier_renewal = path == self.path and found.startswith(self.holder.encode())
        if found != data and not is_our_earlier_renewal:
            return False
        self.versions[path] = version
        return found == data or self._swap(path, data)


class Head(NamedTuple):
    version: str
    seconds_old: float = 0  # by the server's own clock, where it shows it


class ConditionalWrites:
    """Replaces a small file only if it is the version that we last saw.

    This serves any storage, by a look and then a write, between which another writer can slip.
    """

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
        with suppress(MissingFile), report_errors("look at", path):
            # gcsfs's `info` hides the headers, and may answer from a listing that it remembers.
            headers, body = retry(lambda: self.store.fs.call("GET", "b/{}/o/{}", *place))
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

        with report_errors("write", path):
            return retry(attempt)


class ByETag(ConditionalWrites):
    """S3, and the servers that imitate it."""

    is_atomic = True
    least_pause = 0.0

    def __init__(self, url: str) -> None:
        self.s3 = S3Store(url)
        self.quotes = ['"', ""]  # Ceph takes an ETag only without them. The first to work stays

    def head(self, path: str) -> Head | None:
        with suppress(MissingFile), report_errors("look at", path):
            about = retry(lambda: self.s3.call("head_object", path))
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

        with report_errors("write", path):
            version = retry(attempt)
        if version == "":
            raise NoConditions
        return version


def _best_writes(path: str) -> ConditionalWrites:
    if is_on_s3(path):
        return ByETag(path)
    return ByGeneration(path) if path.startswith(GCS_URLS) else ConditionalWrites()


def _no_bucket(path: str) -> StorageError:
    return StorageError(f"{shown(path)}: no such bucket. Create it.")


def _busy(folder: str) -> TextprepError:
    return Busy(
        f"Another textprep is writing to {shown(folder)}. "
        "Wait for it to end, or choose another output."
    )


def _overtaken(folder: str) -> TextprepError:
    return Busy(f"Another writer has taken over {shown(folder)}. Run the command again.")
