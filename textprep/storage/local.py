"""Files on a mounted disk."""

import errno
import fcntl
import mmap
import os
import re
import secrets
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from textprep.hashing import Buffer
from textprep.storage.paths import Entry

TEMPORARY_NAME = re.compile(r"\.textprep-[0-9a-f]{16}\.tmp")

# A second write within one tick of the file system's clock leaves the times unchanged.
FINE_TICK_NS = 20_000_000
COARSE_TICK_NS = 2_000_000_000

CHUNK_BYTES = 8 << 20  # a multiple of every disk's block size
DIRECT = getattr(os, "O_DIRECT", 0)


class LocalDisk:
    def status(self, path: str) -> Entry | None:
        try:
            info = os.stat(path)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                raise
            return Entry(path, "broken link") if os.path.islink(path) else None
        identity = (info.st_dev, info.st_ino)
        if stat.S_ISDIR(info.st_mode):
            return Entry(path, "folder", identity=identity)
        if not stat.S_ISREG(info.st_mode):
            return Entry(path, "special file")
        # ctime cannot be set back, so it shows an edit that restores size and mtime.
        stamp = f"{info.st_ino}:{info.st_size}:{info.st_mtime_ns}:{info.st_ctime_ns}"
        tick = FINE_TICK_NS if info.st_ctime_ns % 1_000_000_000 else COARSE_TICK_NS
        settled = abs(time.time_ns() - info.st_ctime_ns) > tick
        return Entry(path, "file", info.st_size, stamp, settled, identity)

    def children(self, folder: str) -> list[Entry]:
        paths = (os.path.join(folder, name) for name in os.listdir(folder))
        return [entry for path in paths if (entry := self.status(path))]

    def opener(self, path: str, size: int) -> Callable[[], BinaryIO]:
        return lambda: open(path, "rb")

    def read(self, path: str, start: int, end: int | None) -> bytes:
        with open(path, "rb") as file:
            file.seek(start)
            return file.read(-1 if end is None else end - start)

    def view(self, path: str, start: int, end: int | None) -> memoryview:
        with open(path, "rb") as file:
            if not os.fstat(file.fileno()).st_size:
                return memoryview(b"")
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))[start:end]

    @contextmanager
    def staged(
        self, folder: str, buffers: Iterable[Buffer], durable: bool
    ) -> Iterator[Callable[[str], None]]:
        def publish(name: str) -> None:
            """`name` may also be a whole path, on the same disk."""
            path = os.path.join(folder, name)
            if durable:
                os.fsync(file.fileno())
            file.close()
            if os.path.dirname(path) != folder and os.path.exists(temporary):
                _make_folder(os.path.dirname(path))
            os.replace(temporary, path)
            if durable:
                _sync_folder(os.path.dirname(path))

        _make_folder(folder)
        temporary = os.path.join(folder, f".textprep-{secrets.token_hex(8)}.tmp")
        try:
            with open(temporary, "xb") as file:
                if durable:
                    write_directly(file, buffers)
                else:
                    file.writelines(buffers)
                file.flush()
                yield publish
        finally:
            with suppress(OSError):
                os.unlink(temporary)

    def move(self, source: str, target: str) -> None:
        _make_folder(folder := os.path.dirname(target))
        try:
            os.replace(source, target)
        except OSError as error:
            if error.errno != errno.EXDEV:  # a folder may be a link to another disk
                raise
            with self.staged(folder, [self.view(source, 0, None)], True) as publish:
                publish(target)
            self.delete(source)
        _sync_folder(folder)
        _sync_folder(os.path.dirname(source))

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(path)

    def prune(self, folder: str) -> None:
        with suppress(OSError):
            os.rmdir(folder)


def _make_folder(folder: str) -> None:
    if not os.path.isdir(folder):
        _make_folder(os.path.dirname(folder))
        os.makedirs(folder, exist_ok=True)
        _sync_folder(os.path.dirname(folder))


def _sync_folder(folder: str) -> None:
    """A new name is on the disk only once its folder is."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some mounts cannot sync a folder
            raise
    finally:
        os.close(descriptor)


def write_directly(file: BinaryIO, buffers: Iterable[Buffer]) -> None:
    """To an empty file, past the page cache. What does not fill a last chunk goes the usual way.

    Through the page cache, large writes would cost a second of processor time a gigabyte, and push
    out the cached blocks that are still to be read. The `tunings` suite in benchmarks/ measures it.
    """
    chunk, filled = _aligned_memory(), 0
    for buffer in buffers:
        rest = memoryview(buffer)
        while rest:
            size = min(len(rest), CHUNK_BYTES - filled)
            chunk[filled : filled + size], rest = rest[:size], rest[size:]
            filled = (filled + size) % CHUNK_BYTES
            if not filled:
                file.write(chunk[_try_direct_write(file.fileno(), chunk) :])
                file.flush()
    file.write(chunk[:filled])


def _aligned_memory() -> memoryview:
    memory = mmap.mmap(-1, CHUNK_BYTES, mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # in small pages, a chunk is many small requests
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(memory)


def _try_direct_write(descriptor: int, chunk: memoryview) -> int:
    """Nothing, where the file system has no such writes."""
    flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, flags | DIRECT)
        return os.write(descriptor, chunk)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
        return 0
    finally:
        fcntl.fcntl(descriptor, fcntl.F_SETFL, flags)
