"""One writer a folder where there are no locks: a lease that its holder keeps renewing.

No two clocks are compared. A holder is alive if the lease changes, and dead once it has not for a
while. A holder that was only slow then finds its next renewal refused, and its manifest too, since
that replaces only the very version that it started from.
"""

import math
import secrets
import threading
import time
from contextlib import suppress
from typing import Self

from textprep import storage
from textprep.errors import TextprepError
from textprep.storage.conditional import ConditionalWrites, NoConditions
from textprep.storage.lock import Lock, busy, overtaken

RENEW_SECONDS = 1.0
LEASE_SECONDS = 15.0
WRONG_VERSION = "1"


class Lease(Lock):
    def __init__(self, folder: str, path: str, writes: ConditionalWrites) -> None:
        super().__init__(folder, path)
        self.writes, self.holder = writes, secrets.token_hex(16)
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
                f"The storage of {storage.shown(self.folder)} has neither locks nor conditional "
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
            raise overtaken(self.folder)

    def replace(self, path: str, data: bytes) -> None:
        self.confirm()
        if not self._swap(path, data):
            raise overtaken(self.folder)

    def _take(self) -> None:
        self._wait_out_the_holder()
        self.renewed_at = -math.inf
        # Some servers refuse the right version, which only a second write shows.
        if not (self._renew() and self._renew()):
            if self.versions[self.path] and self.versions[self.path] == self._version(self.path):
                raise NoConditions
            raise busy(self.folder)
        if self.writes.put(self.path, self.holder.encode(), WRONG_VERSION):  # others take any
            raise NoConditions

    def _wait_out_the_holder(self) -> None:
        first = head = self.writes.head(self.path)
        started = time.monotonic()
        while head and first and not self._is_ours():
            if head.version != first.version:
                raise busy(self.folder)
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
