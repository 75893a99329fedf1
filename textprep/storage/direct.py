"""Large writes that must reach the disk go straight there.

Through the page cache they would cost a second of processor time a gigabyte, and push out the
cached blocks that are still to be read. The `tunings` suite in benchmarks/ measures the gain.
"""

import errno
import fcntl
import mmap
import os
from collections.abc import Iterable
from contextlib import suppress
from typing import BinaryIO

from textprep.hashing import Buffer

CHUNK_BYTES = 8 << 20  # a multiple of every disk's block size
DIRECT = getattr(os, "O_DIRECT", 0)


def write_directly(file: BinaryIO, buffers: Iterable[Buffer]) -> None:
    """To an empty file. What does not fill a last chunk is written the usual way."""
    chunk, filled = _aligned_memory(), 0
    for buffer in buffers:
        rest = memoryview(buffer)
        while rest:
            size = min(len(rest), CHUNK_BYTES - filled)
            chunk[filled : filled + size], rest = rest[:size], rest[size:]
            filled = (filled + size) % CHUNK_BYTES
            if not filled:
                file.write(chunk[_written_directly(file.fileno(), chunk) :])
                file.flush()
    file.write(chunk[:filled])


def _aligned_memory() -> memoryview:
    memory = mmap.mmap(-1, CHUNK_BYTES, mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # in small pages, a chunk is many small requests
        memory.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(memory)


def _written_directly(descriptor: int, chunk: memoryview) -> int:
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
