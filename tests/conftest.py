import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest
from hypothesis import HealthCheck, settings
from support import texts, write

from textprep.pipeline import plan, tokenizing

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
os.environ.pop("RAY_ADDRESS", None)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("TEXTPREP_NO_SKIPS"):
        report.outcome = "failed"
    return report


@pytest.fixture(autouse=True)
def _keep_encoder(monkeypatch):
    """Loading an encoder anew for each of hundreds of builds would double the run's time."""
    monkeypatch.setattr(tokenizing.Tokenize, "close", lambda _: None)


@pytest.fixture
def fresh_encoder():
    tokenizing.forget_encoder()
    yield
    tokenizing.forget_encoder()


@pytest.fixture
def small_units(monkeypatch):
    """Every file is its own unit, and one above 30 kB is cut in several."""
    monkeypatch.setattr(plan, "SMALL_FILE_BYTES", 0)
    monkeypatch.setattr(plan, "UNIT_BYTES", 20_000)


@pytest.fixture
def corpus(tmp_path):
    for number in range(5):
        write(tmp_path / "corpus" / f"{number}.jsonl", texts(40, seed=number))
    return tmp_path / "corpus"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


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


@pytest.fixture
def ray_address(running_ray):
    return running_ray.address


@pytest.fixture(scope="module")
def on_ray(running_ray):
    """Joined for a whole module, as a program of the user's would be. Jobs then run on it."""
    import ray

    ray.init(running_ray.address, logging_level="ERROR", log_to_driver=False)
    yield running_ray
    ray.shutdown()


@pytest.fixture(scope="session")
def running_ray():
    """One stock Ray for the whole run."""
    port = free_port()
    shared = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(16),
    }
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # so that it asks no cloud
        environment = os.environ | shared | {"HOME": home, "RAY_USAGE_STATS_ENABLED": "0"}
        command = [Path(sys.executable).with_name("ray"), "start", "--head", "--block"]
        command += [f"--port={port}", "--num-cpus=2", "--include-dashboard=false"]
        command += [f"--temp-dir={home}/ray", "--object-store-memory=200000000"]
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
