"""What a process may use of its machine: its cores and GPUs, and how it holds its memory."""

import ctypes
import gc
import math
import mmap
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"
PROCESS_CGROUPS = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")
TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3  # from glibc's malloc.h
PIECE_BYTES, PIECES = 30 << 20, 8


def usable_cores() -> int:
    """Often fewer than the machine has."""
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min([allowed, *_quotas(), *_slurm_share()])


def list_devices() -> list[str]:
    """The GPUs, each as `CUDA_VISIBLE_DEVICES` names it."""
    import torch  # only a job that needs a GPU asks

    count, visible = torch.cuda.device_count(), os.environ.get(VISIBLE_DEVICES)
    return visible.split(",")[:count] if visible else list(map(str, range(count)))


def _slurm_share() -> list[int]:
    """Not every site binds a job to the cores that it was given."""
    share = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE", "")
    return [int(share)] if share.isdecimal() and int(share) else []


def _quotas() -> Iterator[int]:
    """Limits on processor time, as Docker, Kubernetes and systemd set them, in whole cores."""
    for folder in _cgroup_folders():
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # versions 2 and 1
            with suppress(OSError, ValueError):  # no such file, or the quota is "max"
                text = " ".join((folder / name).read_text() for name in names)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield math.ceil(quota / period)


def _cgroup_folders() -> Iterator[Path]:
    """Ours and all above it: each one's limit applies, and a container may see only the top."""
    try:
        lines = os.fsdecode(PROCESS_CGROUPS.read_bytes()).splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            top = CGROUPS / "cpu" if controllers else CGROUPS
            path = PurePosixPath(name.lstrip("/"))
            yield from (top / cgroup for cgroup in (path, *path.parents))


@cache
def tune_heap() -> None:
    """Only for textprep's command and its workers. The `tunings` benchmark measures the gain."""
    # At its default, Python's collector takes a fifth of the time to start or to parse.
    gc.set_threshold(100_000)
    if not (libc := _glibc()):
        return
    # By default glibc hands back each batch's buffers, and the next batch faults them in anew.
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


def _glibc() -> ctypes.CDLL | None:
    libc = ctypes.CDLL(None)
    return libc if hasattr(libc, "gnu_get_libc_version") else None
