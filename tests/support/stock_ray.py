"""A Ray head as users start one."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class RunningRay(NamedTuple):
    address: str
    head: psutil.Process

    def kill_workers(self):
        family = self.head.children(recursive=True)
        workers = [p for p in family if p.name().startswith(("ray::IDLE", "ray::MapBatches"))]
        for worker in workers:
            worker.kill()
        return workers


@contextmanager
def stock_ray(cpus):
    port = free_port()
    shared = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(16),
    }
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # so that it asks no cloud
        environment = os.environ | shared | {"HOME": home, "RAY_USAGE_STATS_ENABLED": "0"}
        environment["RAY_worker_niceness"] = "0"  # or the other tests would starve its tasks
        command = [Path(sys.executable).with_name("ray"), "start", "--head", "--block"]
        command += [f"--port={port}", f"--num-cpus={cpus}", "--include-dashboard=false"]
        command += ["--num-gpus=2"]  # logical ones, which Ray hands out as it would real ones
        command += [f"--temp-dir={home}/ray", "--object-store-memory=200000000"]
        # Every head counts up from the same port by default, so two at once would collide.
        command += ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
        log = Path(home, "log")
        with log.open("wb") as output:
            head = psutil.Popen(command, env=environment, stdout=output, stderr=subprocess.STDOUT)
        try:
            while "Ray runtime started" not in log.read_text():
                assert head.poll() is None, log.read_text()
                time.sleep(0.2)
            with pytest.MonkeyPatch.context() as patch:
                for name, value in shared.items():
                    patch.setenv(name, value)
                yield RunningRay(f"127.0.0.1:{port}", head)
        finally:
            for process in [head, *head.children(recursive=True)] if head.poll() is None else []:
                with suppress(psutil.Error):
                    process.kill()
            head.wait()
