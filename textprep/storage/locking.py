"""Chooses the best lock that a folder's storage offers."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from textprep import storage
from textprep.storage.lock import FileLock, Lock, NoLocks


def is_on_s3(path: str) -> bool:
    return path.startswith(("s3://", "s3a://"))


@contextmanager
def lock_for(folder: str, path: str) -> Iterator[Lock]:
    """A lock on `folder`, which is kept in the file `path`."""
    with ExitStack() as stack:
        lock = None
        if storage.is_local(path):
            with suppress(NoLocks):
                lock = stack.enter_context(FileLock(folder, path))
        yield lock or stack.enter_context(_lease(folder, path))


def _lease(folder: str, path: str) -> Lock:
    # These load fsspec, which a disk does not need.
    from textprep.storage.conditional import ByETag, ByGeneration, ConditionalWrites
    from textprep.storage.lease import Lease

    if is_on_s3(path):
        return Lease(folder, path, ByETag(path))
    if path.startswith(storage.GCS_URLS):
        return Lease(folder, path, ByGeneration(path))
    return Lease(folder, path, ConditionalWrites())
