"""Opens a file that a manifest lists. Whatever is wrong with it becomes one message."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from textprep import storage
from textprep.dataset.folder import view_file
from textprep.dataset.formats import BadShard
from textprep.dataset.manifest import File
from textprep.errors import DataError, StorageError
from textprep.hashing import sha256

MISSING = "missing"


class DamagedFile(DataError):
    """`cause` is the message without the file and the fix."""

    cause = ""


def damaged(folder: str, file: File, cause: str) -> DamagedFile:
    return _failure(folder, file, cause, f"is damaged: {cause}. Mend")


def _failure(folder: str, file: File, cause: str, opening: str) -> DamagedFile:
    path = storage.shown(f"{folder}/{file.path}")
    failure = DamagedFile(f"{path} {opening} it with the same build command and --recheck.")
    failure.cause = cause
    return failure


@contextmanager
def blaming(folder: str, file: File) -> Iterator[None]:
    try:
        yield
    except storage.MissingFile:
        fix = "If `textprep gc` has deleted its version, open the dataset again. If not, mend"
        raise _failure(folder, file, MISSING, f"is missing. {fix}") from None
    except (BadShard, pa.ArrowException, OSError, KeyError, UnicodeDecodeError) as error:
        raise damaged(folder, file, str(error).strip().rstrip(".")) from None


@contextmanager
def opened(folder: str, file: File, *, hashed: bool) -> Iterator[memoryview]:
    """Its size is always checked. What the block finds wrong with it is blamed on it too."""
    with blaming(folder, file):
        data = view_file(folder, file.path)
        check_size(file, len(data))
        if hashed and sha256([data]) != file.sha256:
            raise BadShard("its SHA-256 is not the manifest's")
        yield data


def check_size(file: File, size: int) -> None:
    if size != file.bytes:
        raise BadShard(f"{size:,} bytes where {file.bytes:,} were written")


def fetch_range(path: str, file: File, start: int, end: int) -> memoryview:
    """These bytes, or the whole file from a server that ignores ranges. Use it within `blaming`.

    At the file's end it asks for one byte more, so the same request proves the file's size.
    """
    try:
        data = memoryview(storage.read(path, start, end + 1 if end == file.bytes else end))
    except storage.MissingFile:
        raise
    except StorageError:  # perhaps the file ends before `start`
        _check_listed_size(path, file)
        raise
    if len(data) not in (end - start, file.bytes):
        _check_listed_size(path, file)
        raise BadShard(f"a read of {end - start:,} bytes gave {len(data):,}")
    return data


def _check_listed_size(path: str, file: File) -> None:
    if entry := storage.status(path):
        check_size(file, entry.size)
