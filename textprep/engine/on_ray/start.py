"""Joins a running Ray, or starts a private one that listens on loopback and dials nothing."""

import logging
import os
import secrets
import signal
import site
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import psutil

from textprep.engine.resources import usable_cores
from textprep.errors import Unreachable, UsageError
from textprep.patching import replaced_environment

# Under `uv run`, Ray would otherwise build a new environment for every worker.
ENVIRONMENT = {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0", "RAY_USAGE_STATS_ENABLED": "0"}
CLUSTER_SWITCH = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
TOKEN_BY_DEFAULT = (2, 59)  # from this release on
PRIVATE_ENVIRONMENT = {
    CLUSTER_SWITCH: "0",  # loopback only, on Linux too
    "RAY_enable_metrics_collection": "0",  # nobody would read them
    "RAY_worker_niceness": "0",  # at the default, any other busy program all but stops the job
}
OBJECT_STORE_BYTES = 512 << 20  # only descriptors pass through it
LONGEST_TEMPORARY_FOLDER = 21  # Ray's socket paths below it must fit in 104 bytes
QUIET: dict[str, Any] = {"logging_level": logging.CRITICAL, "log_to_driver": False}


@contextmanager
def running_ray(address: str | None, workers: int | None) -> Iterator[bool]:
    """Yields whether the Ray is private."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield False  # the caller's own
        return
    is_private = address in (None, "local")
    with ExitStack() as stack:
        if is_private:
            if reason := _why_not_private():
                raise UsageError(f"{reason} Or pass --executor local.")
            _provide_token()
        stack.enter_context(replaced_environment(ENVIRONMENT))
        with _signals_kept():
            stack.enter_context(_private(workers) if is_private else _joined(address))
        yield is_private


@contextmanager
def _signals_kept() -> Iterator[None]:
    """`ray.init` puts in its own handlers."""
    handler, hook = signal.getsignal(signal.SIGTERM), sys.excepthook
    try:
        yield
    finally:
        sys.excepthook = hook
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


@contextmanager
def _joined(address: str | None) -> Iterator[None]:
    import ray

    fix = "Give the head's HOST:PORT with --address, or unset RAY_ADDRESS to run here."
    if "://" in str(address):
        raise UsageError(f"{address} is for `ray job submit` or Ray Client, not Ray Data. {fix}")
    host, _, port = str(address).rpartition(":")
    try:
        if address != "auto":  # Ray itself would keep trying for minutes
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        ray.init(address, **QUIET)
    except (OSError, ValueError, OverflowError, RuntimeError, ray.exceptions.RayError) as error:
        reason = str(error).strip().partition("\n")[0]
        failure = UsageError if isinstance(error, ValueError | OverflowError) else Unreachable
        raise failure(f"Cannot join the Ray at {address} ({reason}). {fix}") from None
    try:
        yield
    finally:
        ray.shutdown()


@cache  # the first answer, since it is we who import it next
def _ray_was_imported() -> bool:
    """Ray reads some of its environment only then."""
    return "ray" in sys.modules


def _why_not_private() -> str | None:
    """Why a Ray that started now would be open to others, and what to do about it."""
    if "ray" not in sys.modules or not _ray_was_imported():
        return None
    import ray

    release = tuple(map(int, ray.__version__.split(".")[:2]))
    mode = os.environ.get("RAY_AUTH_MODE", "token" if release >= TOKEN_BY_DEFAULT else "disabled")
    if mode.lower() != "token":
        fault, setting = "ask for no token", "RAY_AUTH_MODE=token"
    elif sys.platform == "linux" and not _keeps_to_loopback():
        fault, setting = "listen on every interface", f"{CLUSTER_SWITCH}=0"
    else:
        return None
    return (
        f"This program has imported Ray {ray.__version__}, so a Ray that textprep starts would "
        f"{fault}. Set {setting} before that import, or start a Ray of your own with ray.init()."
    )


def _keeps_to_loopback() -> bool:
    import ray.util

    # The variable may have been set too late. Without it, Ray would look for a route to answer.
    is_set = os.environ.get(CLUSTER_SWITCH, "").lower() in ("0", "false")
    return is_set and ip_address(ray.util.get_node_ip_address()).is_loopback


def _provide_token() -> None:
    """It stays in the environment: Ray holds on to it, and so any later Ray needs it too."""
    if os.environ.keys() & {"RAY_AUTH_TOKEN", "RAY_AUTH_TOKEN_PATH"}:
        return
    if (saved := Path.home() / ".ray/auth_token").exists():
        os.environ["RAY_AUTH_TOKEN_PATH"] = str(saved)
    else:  # Ray would write one to the user's home
        os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)


@contextmanager
def _private(workers: int | None) -> Iterator[None]:
    parent = tempfile.gettempdir()
    parent = parent if len(parent) <= LONGEST_TEMPORARY_FOLDER else "/tmp"
    mode = {} if _ray_was_imported() else {"RAY_AUTH_MODE": "token"}
    with (
        tempfile.TemporaryDirectory(
            prefix="ray-", dir=parent, ignore_cleanup_errors=True
        ) as folder,
        replaced_environment(PRIVATE_ENVIRONMENT | mode | {"RAY_TMPDIR": folder}),
    ):
        import ray

        # A head asks cloud metadata addresses where it runs, unless a file in its home tells it.
        # So it gets another home. The workers get the real one, with its credentials and caches.
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        real_home = {"HOME": str(Path.home())}
        children_before = {process.pid for process in psutil.Process().children()}
        try:
            with replaced_environment({"HOME": folder, "PYTHONUSERBASE": site.getuserbase()}):
                ray.init(
                    "local",
                    num_cpus=workers or usable_cores(),  # Ray's count ignores affinity and Slurm
                    include_dashboard=False,
                    object_store_memory=OBJECT_STORE_BYTES,
                    runtime_env={"env_vars": real_home},
                    **QUIET,
                )
            yield
        finally:
            _stop(children_before)


def _stop(children_before: set[int]) -> None:
    """`ray.shutdown` returns while workers still run, and they may be writing."""
    import ray

    started = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if child.pid not in children_before and child.name() in ("raylet", "gcs_server"):
                started += [child, *child.children(recursive=True)]
    ray.shutdown()
    for process in started:
        with suppress(psutil.Error):
            process.kill()
    deadline = time.monotonic() + 5
    for process in started:
        with suppress(psutil.Error):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.005)
