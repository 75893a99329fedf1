"""Watching a command's processes from outside: their sockets, and their end."""

import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest


def run_traced(arguments, trace, calls, **options):
    """Runs textprep under strace, which writes these calls of all its processes to `trace`."""
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    strace = ["strace", "-f", "--seccomp-bpf", "-s", "0", "-e", f"trace={calls}", "-o", trace]
    command = list(map(str, [*strace, sys.executable, "-m", "textprep", *arguments]))
    output = arguments[arguments.index("-o") + 1]
    for _ in range(3):
        shutil.rmtree(output, ignore_errors=True)
        result = subprocess.run(command, capture_output=True, text=True, timeout=240, **options)
        # strace itself may fail when a process that it has just stopped is killed.
        if "strace: ptrace(" not in result.stderr or result.returncode == 0:
            break
    assert result.returncode == 0, result.stderr
    return result


def start_python(*arguments, **options):
    """In a process group of its own that hears Ctrl-C, as a terminal would start it."""
    return psutil.Popen(
        list(map(str, [sys.executable, *arguments])),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **options,
    )


def wait_until(condition, driver):
    while not condition():
        assert driver.poll() is None, driver.communicate()
        time.sleep(0.02)


def survivors(processes, seconds=0):
    """Those that are still alive after this long."""
    deadline = time.monotonic() + seconds
    while (alive := list(filter(_is_alive, processes))) and time.monotonic() < deadline:
        time.sleep(0.05)
    return alive


def _is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
