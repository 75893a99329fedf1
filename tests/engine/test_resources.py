import os

import pytest
from support import write

from textprep.engine import resources

V1 = "4:memory:/other\n3:cpu,cpuacct:/jobs/ours\n0::/\n"
V2 = "0::/jobs/ours\n"


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    """Sixteen of its cores are allowed to us."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    monkeypatch.setattr(resources, "PROCESS_CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(resources, "CGROUPS", tmp_path)
    for name in ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"):
        monkeypatch.delenv(name, raising=False)


def v1_quota(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("files", "usable"),
    [
        ({}, 16),
        ({"cgroup": V2, "jobs/ours/cpu.max": "max 100000\n"}, 16),
        ({"cgroup": V2, "jobs/ours/cpu.max": "400000 100000\n"}, 4),
        ({"cgroup": V2, "jobs/ours/cpu.max": "6400000 100000\n"}, 16),
        (
            {
                "cgroup": V2,
                "jobs/ours/cpu.max": "400000 100000\n",
                "jobs/cpu.max": "150000 50000\n",
            },
            3,
        ),
        ({"cgroup": V2, "jobs/theirs/cpu.max": "100000 100000\n"}, 16),
        ({"cgroup": "0::/\n", "cpu.max": "50000 100000\n"}, 1),
        ({"cgroup": V1, **v1_quota("cpu/jobs/ours", -1)}, 16),
        ({"cgroup": V1, **v1_quota("cpu/jobs/ours", 250000)}, 3),
        ({"cgroup": V1, **v1_quota("cpu", 200000)}, 2),  # a container sees its cgroup as the top
    ],
)
def test_a_cgroups_quota_counts(files, usable, tmp_path):
    for name, text in files.items():
        write(tmp_path / name, text.encode())
    assert resources.usable_cores() == usable


@pytest.mark.parametrize(
    ("per_task", "on_node", "usable"), [("", "6", 6), ("2", "6", 2), ("", "64", 16), ("x", "", 16)]
)
def test_slurms_share_counts(per_task, on_node, usable, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", per_task)
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", on_node)
    assert resources.usable_cores() == usable
