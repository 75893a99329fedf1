"""Times whole commands, and records the peak memory of each of their processes."""

import shutil
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


class Failed(Exception):
    pass


@dataclass
class Run:
    seconds: float
    driver_mb: float
    worker_mb: float
    stdout: str


def _peak_mb(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def timed(command: Iterable[object]) -> Run:
    subprocess.run(["sync"], check=True)  # so that no run pays for the writes of the one before
    peaks: dict[int, float] = {}
    ended = threading.Event()
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=stdout, stderr=stderr)

        def watch() -> None:
            while not ended.wait(0.4):
                with suppress(psutil.Error, OSError, IndexError):
                    for member in [process, *psutil.Process(process.pid).children(recursive=True)]:
                        peaks[member.pid] = _peak_mb(member.pid)

        threading.Thread(target=watch).start()
        status = process.wait()
        seconds = time.perf_counter() - started
        ended.set()
        stdout.seek(0)
        stderr.seek(0)
        if status:
            raise Failed(f"{command} failed:\n{stderr.read()[-3000:]}")
        return Run(
            seconds, peaks.pop(process.pid, 0), max(peaks.values(), default=0), stdout.read()
        )


def compare(cases: dict[str, Callable[[Path], Run]], out: Path, repeat: int) -> dict[str, Run]:
    """Each case's median. The cases take turns, so that a slow minute hits them all."""
    runs: dict[str, list[Run]] = {name: [] for name in cases}
    for _ in range(repeat):
        for name, case in cases.items():
            shutil.rmtree(out, ignore_errors=True)
            runs[name].append(case(out))
    shutil.rmtree(out, ignore_errors=True)
    return {
        name: Run(
            statistics.median(run.seconds for run in repeats),
            max(run.driver_mb for run in repeats),
            max(run.worker_mb for run in repeats),
            repeats[-1].stdout,
        )
        for name, repeats in runs.items()
    }
