"""Opens a file that a manifest lists. Whatever is wrong with it becomes one message."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from textprep import storage
from textprep.errors import DataError
from textprep.hashing import sha256
from textprep.shards.formats import BadShard
from textprep.shards.manifest import File


class DamagedFile(DataError):
    """`cause` is the message without the file and the fix."""

    cause = ""


@contextmanager
def blaming(folder: str, file: File) -> Iterator[None]:
    try:
        yield
    except storage.MissingFile:
        cause, what = "missing", "is missing"
        fix = "If the dataset was refreshed, open it again (see --keep-versions). If not, mend"
    except (BadShard, pa.ArrowException, OSError, KeyError) as error:
        cause = str(error).strip().rstrip(".")
        what, fix = f"is damaged: {cause}", "Mend"
    else:
        return
    path = storage.shown(f"{folder}/{file.path}")
    damage = DamagedFile(f"{path} {what}. {fix} it with the same build command and --recheck.")
    damage.cause = cause
    raise damage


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
