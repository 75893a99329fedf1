"""Ray's exceptions as our messages. Only a fault in a task's own code keeps its traceback."""

from collections.abc import Iterator
from contextlib import contextmanager

from textprep.engine.cache.blocks import CacheMiss
from textprep.engine.on_ray.proof import SAME_TEXTPREP
from textprep.errors import ClusterFault, OutOfResources, TextprepError, UsageError

# For lost workers. Ray's default has no end, and a record that kills its worker does so every time.
MOST_RETRIES = 5


def last_line(error: BaseException) -> str:
    return str(error).strip().rpartition("\n")[2].strip().rstrip(".") or type(error).__name__


@contextmanager
def unwrapped() -> Iterator[None]:
    """Our own exceptions, without the traceback that Ray adds to their text."""
    try:
        yield
    except (TextprepError, CacheMiss) as error:
        raise getattr(error, "cause", error) from None


@contextmanager
def explained() -> Iterator[None]:
    from ray.exceptions import RayError

    try:
        with unwrapped():
            yield
    except RayError as error:
        if message := _explanation(error):
            raise message from None
        raise


def is_lost_worker(error: BaseException) -> bool:
    from ray import exceptions as kinds

    lost = kinds.WorkerCrashedError, kinds.NodeDiedError, kinds.LocalRayletDiedError
    return isinstance(_first_cause(error), lost)


def _explanation(error: BaseException) -> TextprepError | None:
    from ray import exceptions as kinds

    cause = _first_cause(error)
    name, again = type(cause).__name__, "finished work is kept."
    if isinstance(cause, kinds.WorkerCrashedError | kinds.OutOfMemoryError):
        return OutOfResources(
            f"A worker died {MOST_RETRIES + 1} times on one task ({name}), perhaps for lack of "
            f"memory. Run again with fewer --workers; {again}"
        )
    if isinstance(cause, MemoryError):
        return OutOfResources(
            f"A worker ran out of memory. Run again with fewer --workers; {again}"
        )
    if isinstance(cause, kinds.NodeDiedError | kinds.LocalRayletDiedError):
        return ClusterFault(
            f"One task lost its node {MOST_RETRIES + 1} times ({name}). Check why nodes are "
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
            f"A node cannot set up the job's runtime environment ({last_line(cause)}). Mend it, or "
            "install the packages on the nodes. Ray's runtime_env_setup logs have the details."
        )
    # The latter: what the worker was sent names something that its own modules lack.
    if isinstance(cause, ImportError) or "Can't get attribute" in str(cause):
        address = getattr(error, "ip", None)
        node = f"The node {address}" if address else "A node"
        return UsageError(f"{node} cannot run textprep ({last_line(cause)}). {SAME_TEXTPREP}")
    if isinstance(cause, kinds.RayError):
        return ClusterFault(
            f"Ray failed ({name}: {last_line(cause)}). Check the cluster, and run the command "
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
