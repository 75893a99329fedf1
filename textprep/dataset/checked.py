"""Opens a file that a manifest lists. Whatever is wrong with it becomes one message."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from textprep import storage
from textprep.dataset.formats import BadShard
from textprep.dataset.manifest import File
from textprep.errors import DataError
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
        fix = (
            "If the dataset was refreshed, open it again (see `textprep pin` and --keep-versions). "
            "If not, mend"
        )
        raise _failure(folder, file, MISSING, f"is missing. {fix}") from None
    except (BadShard, pa.ArrowException, OSError, KeyError) as error:
        raise damaged(folder, file, str(error).strip().rstrip(".")) from None


@contextmanager
def opened(folder: str, file: File, *, hashed: bool) -> Iterator[memoryview]:
    """Its size is always checked. What the block finds wrong with it is blamed on it too."""
    with blaming(folder, file):
        data = storage.view(f"{folder}/{file.path}")
        if len(data) != file.bytes:
            raise BadShard(f"{len(data):,} bytes where {file.bytes:,} were written")
        if hashed and sha256([data]) != file.sha256:
            raise BadShard("its SHA-256 is not the manifest's")
        yield data
