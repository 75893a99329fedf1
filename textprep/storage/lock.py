"""One writer a folder."""

import errno
import fcntl
import os
from typing import Self

from textprep import storage
from textprep.errors import Busy, TextprepError
from textprep.hashing import checksum
from textprep.storage.paths import reporting


def busy(folder: str) -> TextprepError:
    return Busy(
        f"Another textprep is writing to {storage.shown(folder)}. "
        "Wait for it to end, or choose another output."
    )


def overtaken(folder: str) -> TextprepError:
    return Busy(f"Another writer has taken over {storage.shown(folder)}. Run the command again.")


class NoLocks(Exception):
    """The disk has none."""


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
            raise overtaken(self.folder)
        storage.write(path, [data])
        self.versions[path] = checksum([data])


class FileLock(Lock):
    """The kernel lets go of it when its holder dies."""

    def __enter__(self) -> Self:
        with reporting("lock", self.folder):
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
            self.descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            os.close(self.descriptor)
            is_held = error.errno in (errno.EAGAIN, errno.EACCES)
            raise (busy(self.folder) if is_held else NoLocks()) from None
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.descriptor)

    def confirm(self) -> None:
        entry, held = storage.status(self.path), os.fstat(self.descriptor)
        if entry is None or entry.identity != (held.st_dev, held.st_ino):
            raise Busy(
                f"{storage.shown(self.path)} was removed during the run. Run the command again."
            )
