"""How many cores this process may use, which is often fewer than the machine has."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

OWN_CGROUPS = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min([allowed, *_quotas(), *_slurm_share()])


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
        lines = os.fsdecode(OWN_CGROUPS.read_bytes()).splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, own = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            top = CGROUPS / "cpu" if controllers else CGROUPS
            path = PurePosixPath(own.lstrip("/"))
            yield from (top / cgroup for cgroup in (path, *path.parents))
