"""Every read and write of corpus, cache and dataset, on a disk or behind an fsspec URL.

Paths go in, with bytes to write. Bytes and listings come out, or a `StorageError` that names the
path. A write replaces its file in one step. `_backend` picks the class that does the work, and
`locks` keeps a second writer out of a folder.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO

from textprep.errors import StorageError
from textprep.hashing import Buffer
from textprep.redaction import public_url
from textprep.storage.buckets import BucketStore, GcsStore, S3Store
from textprep.storage.failures import MissingFile, report_errors
from textprep.storage.local import TEMPORARY_NAME, LocalDisk
from textprep.storage.paths import (
    GCS_URLS,
    Entry,
    absolute,
    is_local,
    is_on_s3,
    never_changes,
    shown,
)
from textprep.storage.remote import RemoteStore, WebStore, expect, ranged_file

__all__ = [
    "TEMPORARY_NAME",
    "Entry",
    "MissingFile",
    "absolute",
    "is_local",
    "never_changes",
    "public_url",
    "ranged_file",
    "shown",
]

CHUNK_BYTES = 1 << 20


def _backend(path: str) -> LocalDisk | RemoteStore:
    if is_local(path):
        return LocalDisk()
    if is_on_s3(path):
        return S3Store(path)
    if path.startswith(GCS_URLS):
        return GcsStore(path)
    if path.startswith("hf://") and not path.startswith("hf://buckets/"):
        from textprep.storage.hub import HubStore  # which loads huggingface_hub

        return HubStore(path)
    return WebStore(path) if path.startswith(("http://", "https://")) else RemoteStore(path)


def status(path: str) -> Entry | None:
    with report_errors("look at", path):
        return _backend(path).status(path)


def is_also_folder(file: str) -> bool:
    """In a bucket, `a` and `a/x` may both exist. `status` then tells of the file alone."""
    with report_errors("list", file):
        return isinstance(store := _backend(file), BucketStore) and store.is_folder(file)


def children(folder: str) -> list[Entry]:
    """A folder's entries by name; none if it does not exist."""
    try:
        with report_errors("list", folder):
            return sorted(_backend(folder).children(folder), key=lambda entry: entry.path)
    except MissingFile:
        return []


def files_under(folder: str, skip: Callable[[Entry], bool] = lambda _: False) -> dict[str, Entry]:
    """Everything but folders, at any depth, by path relative to `folder`."""
    found, seen, waiting = {}, set(), [folder]
    while waiting:
        for entry in children(waiting.pop()):
            if skip(entry):
                continue
            if entry.kind != "folder":
                found[entry.path[len(folder) + 1 :]] = entry
            elif entry.identity is None or entry.identity not in seen:
                seen.add(entry.identity)
                waiting.append(entry.path)
    return found


def opener(path: str, size: int) -> Callable[[], BinaryIO]:
    """A way to open a file, seekable, many times. Remote bytes are fetched once for all."""
    with report_errors("read", path):
        open_file = _backend(path).opener(path, size)

    def reported() -> BinaryIO:
        with report_errors("read", path):
            return open_file()

    return reported


def read(path: str, start: int = 0, end: int | None = None) -> bytes:
    with report_errors("read", path):
        return _backend(path).read(path, start, end)


def read_if_present(path: str) -> bytes | None:
    try:
        return read(path)
    except MissingFile:
        return None


def view(path: str, start: int = 0, end: int | None = None) -> memoryview:
    """Like `read`, but memory-mapped on a disk."""
    with report_errors("read", path):
        return _backend(path).view(path, start, end)


def chunks(file: BinaryIO, start: int, end: int) -> Iterator[bytes]:
    expect(file, start, end)
    file.seek(start)
    while start < end and (chunk := file.read(min(CHUNK_BYTES, end - start))):
        start += len(chunk)
        yield chunk


def write(path: str, buffers: Iterable[Buffer], *, durable: bool = True) -> None:
    """Replace `path` in one step. Files that carry a checksum need not be `durable`."""
    folder, _, name = path.rpartition("/")
    with (
        report_errors("write", path),
        _backend(path).staged(folder or "/", buffers, durable) as publish,
    ):
        publish(name)


@contextmanager
def staged(folder: str, buffers: Iterable[Buffer]) -> Iterator[Callable[[str], None]]:
    """Write a file durably, and name it later."""
    with (
        report_errors("write to", folder),
        _backend(folder).staged(folder, buffers, True) as publish,
    ):
        yield publish


def write_together(folder: str, files: Mapping[str, bytes]) -> None:
    """Replace several small files, in order. After a failure they are as they were."""
    old = {name: read_if_present(f"{folder}/{name}") for name in files}
    replaced = []
    try:
        with ExitStack() as stack:
            ready = {
                name: stack.enter_context(staged(folder, [data]))
                for name, data in files.items()
                if data != old[name]
            }
            for name, publish in ready.items():
                replaced.append(name)
                publish(name)
    except BaseException:
        for name in replaced:
            with suppress(StorageError):
                if (data := old[name]) is None:
                    delete(f"{folder}/{name}")
                else:
                    write(f"{folder}/{name}", [data])
        raise


def move(source: str, target: str) -> None:
    """Within one disk or store, replacing `target`. The file is always whole under either name."""
    with report_errors("move", source):
        _backend(source).move(source, target)


def delete(path: str) -> None:
    with report_errors("delete", path):
        _backend(path).delete(path)


def prune(folder: str) -> None:
    """Remove a folder if it is empty."""
    _backend(folder).prune(folder)
