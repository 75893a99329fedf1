"""One writer a folder."""

import errno
import fcntl
import os
from typing import Self

from textprep import storage
from textprep.errors import Busy, TextprepError
from textprep.storage.paths import reporting


def busy(folder: str) -> TextprepError:
    return Busy(
        f"Another textprep is writing to {storage.shown(folder)}. "
        "Wait for it to end, or choose another output."
    )


class Lock:
    """As it stands, no protection: for storage that offers none."""

    def __init__(self, folder: str, path: str) -> None:
        self.folder, self.path = folder, path
        self.warning: str | None = None

    def __enter__(self) -> Self:
        self.warn_unprotected()
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def warn_unprotected(self) -> None:
        self.warning = (
            f"The storage of {storage.shown(self.folder)} has neither locks nor conditional "
            "writes. Make sure that only one textprep writes there at a time."
        )

    def read(self, path: str) -> bytes | None:
        """Read the file that `replace` will replace."""
        return storage.read_if_present(path)

    def confirm(self) -> None:
        """Raise unless the lock is still ours."""

    def replace(self, path: str, data: bytes) -> None:
        self.confirm()
        storage.write(path, [data])


class FileLock(Lock):
    """The kernel lets go of it when its holder dies."""

    def __enter__(self) -> Self:
        with reporting("lock", self.folder):
            os.makedirs(os.path.dirname(self.path), exist_ok=True)
            self.descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o666)
            try:
                fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                if error.errno in (errno.EAGAIN, errno.EACCES):
                    os.close(self.descriptor)
                    raise busy(self.folder) from None
                self.warn_unprotected()
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.descriptor)

    def confirm(self) -> None:
        entry, held = storage.status(self.path), os.fstat(self.descriptor)
        if entry is None or entry.identity != (held.st_dev, held.st_ino):
            raise Busy(
                f"{storage.shown(self.path)} was removed during the run. Run the command again."
            )
