"""Chooses the best lock that a folder's storage offers."""

from textprep import storage
from textprep.storage.lock import FileLock, Lock


def is_on_s3(path: str) -> bool:
    return path.startswith(("s3://", "s3a://"))


def lock_for(folder: str, path: str) -> Lock:
    """A lock on `folder`, which is kept in the file `path`."""
    if is_on_s3(path):
        from textprep.storage.lease import Lease  # it loads fsspec, which a disk does not need

        return Lease(folder, path)
    return FileLock(folder, path) if storage.is_local(path) else Lock(folder, path)
