"""One writer a folder on S3: a lease that its holder keeps renewing, by conditional writes.

No two clocks are compared. A holder is alive if the lease changes, and dead once the server's own
clock says that it has not for a while. A holder that was only slow then finds its next renewal
refused, and its manifest too, since that replaces only the very version that it started from.
"""

import errno
import secrets
import threading
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any, Self

from textprep import storage
from textprep.errors import Busy, StorageError, TextprepError
from textprep.storage.failures import answer_in
from textprep.storage.lock import Lock, busy
from textprep.storage.paths import reporting
from textprep.storage.remote import retried
from textprep.storage.s3 import S3

RENEW_SECONDS = 1.0
LEASE_SECONDS = 15.0
UNMET_CONDITIONS = ("PreconditionFailed", "NoSuchKey")


class _NoConditions(Exception):
    pass


class Lease(Lock):
    def __enter__(self) -> Self:
        self.s3, self.holder = S3(self.path), secrets.token_hex(16)
        self.versions: dict[str, str | None] = {}  # the ETag that each path had when last seen
        self.renewals, self.is_lost = 0, False
        self.renewing, self.ended = threading.Lock(), threading.Event()
        self.thread = threading.Thread(target=self._keep_renewing, daemon=True)
        try:
            self._wait_out_the_holder()
            self.confirm(busy(self.folder))
            if self._put(self.path, b"trial", IfMatch='"0"'):  # some servers ignore the header
                raise _NoConditions
        except _NoConditions:
            self.warn_unprotected()
            storage.delete(self.path)
        else:
            self.thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self.warning:
            self.ended.set()
            self.thread.join()
            with suppress(TextprepError):  # then it runs out
                self.confirm()
                storage.delete(self.path)

    def read(self, path: str) -> bytes | None:
        head = self._head(path)
        self.versions[path] = head and head["ETag"]
        return storage.read_if_present(path)

    def confirm(self, failure: TextprepError | None = None) -> None:
        if self.warning:
            return
        with self.renewing:
            self.renewals += 1
            body = f"{self.holder} {self.renewals}\n".encode()
            self.is_lost = self.is_lost or not self._swap(self.path, body)
        if self.is_lost:
            raise failure or self._overtaken()

    def replace(self, path: str, data: bytes) -> None:
        self.confirm()
        if self.warning:
            storage.write(path, [data])
        elif not self._swap(path, data):
            raise self._overtaken()

    def _overtaken(self) -> TextprepError:
        return Busy(
            f"Another writer has taken over {storage.shown(self.folder)}. Run the command again."
        )

    def _wait_out_the_holder(self) -> None:
        first = head = self._head(self.path)
        while head and first:
            if head["ETag"] != first["ETag"]:
                raise busy(self.folder)
            now = parsedate_to_datetime(head["ResponseMetadata"]["HTTPHeaders"]["date"])
            if (now - head["LastModified"]).total_seconds() > LEASE_SECONDS:
                break
            time.sleep(RENEW_SECONDS / 4)
            head = self._head(self.path)
        self.versions[self.path] = head and head["ETag"]

    def _keep_renewing(self) -> None:
        while not self.ended.wait(RENEW_SECONDS) and not self.is_lost:
            with suppress(TextprepError):  # the next one may get through
                self.confirm()

    def _swap(self, path: str, data: bytes) -> bool:
        """Replace the version that we last saw. False if someone else has replaced it."""
        version = self.versions[path]
        condition = {"IfMatch": version} if version else {"IfNoneMatch": "*"}
        if written := self._put(path, data, **condition):
            self.versions[path] = written
            return True
        if not (head := self._head(path)) or head["ETag"] == version:
            return False
        # A write whose answer was lost is refused when it is retried, yet it took place.
        found = storage.read_if_present(path) or b""
        is_our_earlier_renewal = path == self.path and found.startswith(self.holder.encode())
        if found != data and not is_our_earlier_renewal:
            return False
        self.versions[path] = head["ETag"]
        return found == data or self._swap(path, data)

    def _head(self, path: str) -> Any:
        with suppress(storage.MissingFile), reporting("look at", path):
            return retried(lambda: self.s3.call("head_object", path))
        return None

    def _put(self, path: str, data: bytes, **condition: str) -> str | None:
        """The new ETag, or None if the condition does not hold."""

        def attempt() -> str | None:
            try:
                return str(self.s3.call("put_object", path, Body=data, **condition)["ETag"])
            except OSError as error:
                status, _, code = answer_in(error)
                if code == "NoSuchBucket":
                    raise StorageError(
                        f"{storage.shown(path)}: no such bucket. Create it."
                    ) from None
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
            raise _NoConditions
        return version
