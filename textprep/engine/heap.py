"""For processes that are textprep's own: its command, and its Ray workers.

The `tunings` suite in benchmarks/ measures what this gains.
"""

import ctypes
import gc
import mmap
from functools import cache

TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
PIECE_BYTES, PIECES = 30 << 20, 8


def _glibc() -> ctypes.CDLL | None:
    libc = ctypes.CDLL(None)
    return libc if hasattr(libc, "gnu_get_libc_version") else None


@cache
def tune_heap() -> None:
    """By default glibc hands back each batch's buffers, and the next batch faults them in anew."""
    # At its default, Python's collector takes a fifth of the time to start or to parse.
    gc.set_threshold(100_000)
    if not (libc := _glibc()):
        return
    libc.mallopt(MMAP_THRESHOLD, 32 << 20)
    libc.mallopt(TRIM_THRESHOLD, (PIECES + 1) * PIECE_BYTES)
    # Huge pages speed up the encoder's cache. Freed untouched, these are the heap's next room.
    libc.malloc.restype = ctypes.c_void_p
    size = ctypes.c_size_t(PIECE_BYTES)
    pieces = [libc.malloc(size) or 0 for _ in range(PIECES)]
    for piece in pieces:
        libc.madvise(ctypes.c_void_p(piece - piece % mmap.PAGESIZE), size, mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(piece))


def release_heap() -> None:
    """Before a stage whose memory lies elsewhere."""
    if libc := _glibc():
        libc.malloc_trim(0)
