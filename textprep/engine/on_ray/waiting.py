"""Says when tasks wait for CPUs. They still go to Ray, since that is what an autoscaler acts on."""

import threading
import time
from contextlib import AbstractContextManager

from textprep.engine.on_ray.watching import watching
from textprep.engine.progress import Progress

LOOK_SECONDS, REPEAT_SECONDS = 1.0, 60.0
GRACE_SECONDS = 5.0  # a job that has just ended keeps its CPUs for a moment


def all_cpus_are_taken() -> bool:
    """Ask before our own tasks take any."""
    import ray

    deadline = time.monotonic() + GRACE_SECONDS
    while ray.cluster_resources().get("CPU") and ray.available_resources().get("CPU", 0) < 1:
        if time.monotonic() > deadline:
            return True
        time.sleep(0.1)
    return False


def telling_of_waits(
    progress: Progress, has_had_cpus: threading.Event
) -> AbstractContextManager[None]:
    """Until `has_had_cpus` is set, CPUs that are in use are taken to be another job's."""
    told, told_at = None, 0.0

    def look() -> None:
        nonlocal told, told_at
        reason = _reason(has_had_cpus.is_set())
        if reason and (reason != told or time.monotonic() - told_at > REPEAT_SECONDS):
            progress.notice(f"Waiting for CPUs: {reason}")
            told_at = time.monotonic()
        told = reason

    return watching(look, LOOK_SECONDS)


def _reason(has_had_cpus: bool) -> str | None:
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
