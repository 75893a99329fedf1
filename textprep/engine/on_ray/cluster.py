"""What can be wrong with a cluster, and how the user hears of it.

A node may see other folders than the driver, there may be no free CPU, and Ray itself may fail.
"""

import os
import secrets
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any, NamedTuple

from textprep import storage
from textprep.engine import tasks
from textprep.engine.cache import CacheMiss
from textprep.engine.payload import SAME_TEXTPREP, TaskPayload, this_node
from textprep.engine.progress import Progress
from textprep.errors import (
    ClusterFault,
    OutOfResources,
    StorageError,
    TextprepError,
    UsageError,
    nearest_class,
)
from textprep.storage.paths import never_changes

NODE_SECONDS = 600  # a node may first have to build its runtime environment
LOOK_SECONDS, REPEAT_SECONDS = 1.0, 60.0
GRACE_SECONDS = 5.0  # a job that has just ended keeps its CPUs for a moment


class SharedPaths(NamedTuple):
    """What the driver sees. A worker must not see other files that have the same paths."""

    markers: tuple[str, ...]  # a file of this run in each folder that workers write to
    stamps: tuple[tuple[str, str | None], ...]  # some files that they read, and the status of each

    def check(self) -> None:
        """Raise unless this process sees the same."""
        _check_once(self)
        # On a disk it costs nothing to look again, and a disk can be unmounted.
        _check_markers(filter(storage.is_local, self.markers))


def stamp_paths(markers: Iterable[str], files: Iterable[str]) -> SharedPaths:
    # A Hub commit is the same everywhere, and the Hub rations its answers.
    files = [path for path in files if not never_changes(path)]
    stamps = [(path, entry.stamp) for path in files if (entry := storage.status(path))]
    return SharedPaths(tuple(markers), tuple(stamps))


@contextmanager
def marking(folders: Iterable[str]) -> Iterator[list[str]]:
    """Yields a marker in each folder."""
    name = f".textprep-{secrets.token_hex(8)}.tmp"
    markers = [f"{folder}/{name}" for folder in dict.fromkeys(folders)]
    try:
        for marker in markers:
            storage.write(marker, [b"x"], durable=False)
        yield markers
    finally:
        for marker in markers:
            with suppress(StorageError):
                storage.delete(marker)


@lru_cache(maxsize=8)
def _check_once(paths: SharedPaths) -> None:
    try:
        _check_markers(paths.markers)
        for path, stamp in paths.stamps:
            _check_file(path, stamp)
    except StorageError as error:
        raise nearest_class(error)(f"{this_node()}: {error}") from None


def _check_markers(markers: Iterable[str]) -> None:
    for marker in markers:
        if not storage.status(marker):
            raise _not_shared(marker.rpartition("/")[0])


def _check_file(path: str, stamp: str | None) -> None:
    if not (entry := storage.status(path)):
        raise _not_shared(path)
    if entry.stamp != stamp:  # a reader would take that for an edit in mid-run
        raise UsageError(
            f"{this_node()} has its own copy of {storage.shown(path)}, or the file is being "
            "written. Put the input on a disk that every node mounts at the same path, or on "
            "object storage."
        )


def _not_shared(path: str) -> UsageError:
    return UsageError(
        f"{this_node()} does not see {storage.shown(path)} as the driver does. Put the input, "
        "--output and --cache-dir on a disk that every node mounts at the same path, or on object "
        "storage."
    )


def refuse_job_folder(path: str) -> None:
    """`ray job submit` runs in a copy of the working folder that Ray later deletes."""
    if "/runtime_resources/working_dir_files/" in os.path.realpath(path) and storage.is_local(path):
        raise UsageError(
            f"{storage.shown(path)} is inside the job's temporary copy of its working folder, "
            "which the workers do not share. Give an absolute path on a shared disk, or a URL."
        )


def check_every_node(payload: TaskPayload) -> None:
    """Those that are there at the start, so that no work is in vain. It holds `SharedPaths`."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    # Soft, so that a node which has just been lost is no reason to stop.
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    check: Any = ray.remote(num_cpus=0)(_check_node)
    places = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=True) for node in nodes)
    calls = [check.options(scheduling_strategy=place).remote(payload) for place in places]
    for node, call in zip(nodes, calls, strict=True):
        try:
            with _unwrapping():
                ray.get(call, timeout=NODE_SECONDS)
        except (ray.exceptions.RayTaskError, ray.exceptions.GetTimeoutError) as error:
            raise UsageError(
                f"The node {node['NodeManagerAddress']} cannot run textprep ({_last_line(error)}). "
                f"{SAME_TEXTPREP}"
            ) from None


def _check_node(payload: TaskPayload) -> None:
    payload.open().check()


def all_cpus_are_taken() -> bool:
    """Ask before our own tasks take any."""
    import ray

    deadline = time.monotonic() + GRACE_SECONDS
    while ray.cluster_resources().get("CPU") and ray.available_resources().get("CPU", 0) < 1:
        if time.monotonic() > deadline:
            return True
        time.sleep(0.1)
    return False


@contextmanager
def reporting_waits(progress: Progress, has_had_cpus: threading.Event) -> Iterator[None]:
    """Says when tasks wait for CPUs. They still go to Ray, since an autoscaler acts on them.

    Until `has_had_cpus` is set, CPUs that are in use are taken to be another job's.
    """
    ended = threading.Event()

    def watch() -> None:
        told, told_at = None, 0.0
        while not ended.is_set():
            reason = _reason_to_wait(has_had_cpus.is_set())
            if reason and (reason != told or time.monotonic() - told_at > REPEAT_SECONDS):
                progress.notice(f"Waiting for CPUs: {reason}")
                told_at = time.monotonic()
            told = reason
            ended.wait(LOOK_SECONDS)

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()  # a look after Ray's shutdown would start a new Ray


def _reason_to_wait(has_had_cpus: bool) -> str | None:
    import ray

    try:
        cpus = ray.cluster_resources().get("CPU")
    except ray.exceptions.RayError:  # the stage itself reports a cluster that has gone
        return None
    if not cpus:
        return "the Ray cluster has none. The job goes on when a worker node joins."
    if not has_had_cpus:
        return "other work holds all that the Ray cluster has. `ray status` shows their use."
    return None


@contextmanager
def explaining_failures() -> Iterator[None]:
    """Ray's exceptions as our messages. Only a fault in a task's own code keeps its traceback."""
    from ray.exceptions import RayError

    try:
        with _unwrapping():
            yield
    except RayError as error:
        if message := _explanation(error):
            raise message from None
        raise


@contextmanager
def _unwrapping() -> Iterator[None]:
    """Our own exceptions, without the traceback that Ray adds to their text."""
    try:
        yield
    except (TextprepError, CacheMiss) as error:
        raise getattr(error, "cause", error) from None


def _explanation(error: BaseException) -> TextprepError | None:
    from ray import exceptions as kinds

    cause = _first_cause(error)
    name, again = type(cause).__name__, "finished work is kept."
    if isinstance(cause, kinds.WorkerCrashedError | kinds.OutOfMemoryError):
        return tasks.worker_died(name)
    if isinstance(cause, MemoryError):
        return tasks.out_of_memory()
    if isinstance(cause, kinds.NodeDiedError | kinds.LocalRayletDiedError):
        return ClusterFault(
            f"One task lost its node {tasks.MOST_RETRIES + 1} times ({name}). Check why nodes are "
            f"leaving the cluster, and run the command again; {again}"
        )
    if isinstance(cause, kinds.ObjectLostError | kinds.RayActorError):
        return ClusterFault(
            f"Ray lost a process or its results ({name}), and cannot make them again. Check why "
            f"nodes or workers are dying, and run the command again; {again}"
        )
    if isinstance(cause, kinds.ObjectStoreFullError | kinds.OutOfDiskError):
        return OutOfResources(
            f"A node has no room for Ray's own data ({name}). Free its object store and the disk "
            f"of Ray's temporary folder, and run the command again; {again}"
        )
    if isinstance(cause, kinds.RuntimeEnvSetupError):
        return UsageError(
            f"A node cannot set up the job's runtime environment ({_last_line(cause)}). Mend it, "
            "or install the packages on the nodes. Ray's runtime_env_setup logs have the details."
        )
    # The latter: what the worker was sent names something that its own modules lack.
    if isinstance(cause, ImportError) or "Can't get attribute" in str(cause):
        address = getattr(error, "ip", None)
        node = f"The node {address}" if address else "A node"
        return UsageError(f"{node} cannot run textprep ({_last_line(cause)}). {SAME_TEXTPREP}")
    if isinstance(cause, kinds.RayError):
        return ClusterFault(
            f"Ray failed ({name}: {_last_line(cause)}). Check the cluster, and run the command "
            f"again; {again}"
        )
    return None


def _first_cause(error: BaseException) -> BaseException:
    """Ray and Ray Data each wrap what a task raised."""
    from ray import exceptions as kinds

    inner: object = None
    if isinstance(error, kinds.RayTaskError):
        inner = error.cause
    elif isinstance(error, kinds.RaySystemError):
        inner = error.client_exc
    elif isinstance(error, kinds.UserCodeException):
        inner = error.__cause__
    return _first_cause(inner) if isinstance(inner, BaseException) else error


def _last_line(error: BaseException) -> str:
    return str(error).strip().rpartition("\n")[2].strip().rstrip(".") or type(error).__name__
