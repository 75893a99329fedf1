"""Runs stages on Ray Data, whose order and blocks never reach the output, and hosts actors."""

import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, Self

import msgspec

from textprep.engine.on_ray import cluster, data
from textprep.engine.on_ray.start import running_ray
from textprep.engine.payload import TaskPayload, pack_payload
from textprep.engine.progress import Progress
from textprep.engine.tasks import Outcomes, Reply, Requirements, Result, Task, result_type
from textprep.errors import ClusterFault

CURRENT: ContextVar["RayExecutor"] = ContextVar("executor")  # for actors


@contextmanager
def connect(
    address: str | None, workers: int | None, required: Requirements, progress: Progress
) -> Iterator["RayExecutor"]:
    with ExitStack() as stack:
        is_private = stack.enter_context(running_ray(address, workers))
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", message=".*ray_remote_args")
        warnings.filterwarnings("ignore", module=r"ray\.")
        # A private Ray has only as many cores as workers.
        executor = RayExecutor(None if is_private else workers, required, progress)
        if not is_private:
            executor.check_cluster(stack.enter_context(cluster.marking(required.folders)))
        stack.callback(CURRENT.reset, CURRENT.set(executor))
        yield executor


class RayExecutor:
    def __init__(self, workers: int | None, required: Requirements, progress: Progress) -> None:
        self.workers, self.required, self.progress = workers, required, progress
        self.is_joined = False
        self.markers: list[str] = []
        self.has_had_cpus = threading.Event()

    def check_cluster(self, markers: list[str]) -> None:
        """For a Ray that we have joined: its nodes may differ from this one, or be busy."""
        self.is_joined, self.markers = True, markers
        with cluster.explaining_failures():
            cluster.check_every_node(pack_payload(self._paths(), self.required.libraries))
            if not cluster.all_cpus_are_taken():
                self.has_had_cpus.set()

    def _paths(self) -> cluster.SharedPaths:
        return cluster.stamp_paths(self.markers, self.required.files if self.is_joined else [])

    def pack(self, *work: object) -> TaskPayload:
        """It opens to the parts of `work`, and then the paths that a worker must check."""
        return pack_payload((*work, self._paths()), self.required.libraries)

    @property
    def parallelism(self) -> int:
        import ray

        return self.workers or max(int(ray.cluster_resources().get("CPU", 1)), 1)

    @property
    def memory_per_core(self) -> float:
        import ray

        resources = ray.cluster_resources()
        return float(resources.get("memory", 0) / max(resources.get("CPU", 1), 1))

    def count_gpus(self) -> int:
        import ray

        return int(ray.cluster_resources().get("GPU", 0))

    def run(
        self,
        task: Task,
        payload: TaskPayload,
        items: Sequence[object],
        seconds: Sequence[float],
        gpus: int = 0,
    ) -> Outcomes:
        """`payload` is from `pack(task, shared)`. Closing the generator stops the tasks.

        With `gpus`, they run on so many workers, each of which has one.
        """
        waits = cluster.reporting_waits(self.progress, self.has_had_cpus)
        with cluster.explaining_failures(), waits if self.is_joined else nullcontext():
            for wave in data.in_waves(items):
                yield from self._run_wave(task, payload, wave, seconds, gpus)

    def _run_wave(
        self,
        task: Task,
        payload: TaskPayload,
        waiting: dict[int, msgspec.Raw],
        seconds: Sequence[float],
        gpus: int,
    ) -> Outcomes:
        """Sees that each item is answered once."""
        encoded = data.encode_tasks(waiting, seconds, gpus or self.parallelism)
        kind = result_type(task)
        with closing(
            data.run_on_ray_data(task.__name__, payload, encoded, self.workers, gpus)
        ) as replies:
            for reply in map(Reply.decode, replies):
                self.has_had_cpus.set()
                if reply.notice:
                    self.progress.notice(reply.notice)
                for index, outcome in reply.outcomes(kind):
                    if waiting.pop(index, None) is not None:  # a retried task may answer twice
                        yield index, outcome
        if waiting:
            raise ClusterFault(f"Ray lost {len(waiting)} results. Run the command again.")

    def map_dataset(
        self,
        dataset: Any,
        function: Callable[[Any, Any], Iterator[Result]],
        shared: object,
        kind: type[Result],
    ) -> Iterator[Result]:
        """Run the user's dataset. `function` gets each of its blocks, as an Arrow table."""
        with closing(data.run_user_dataset(dataset, self.pack(function, shared))) as replies:
            for reply in map(Reply.decode, replies):
                yield from (result for _, result in reply.outcomes(kind))


class ActorLost(Exception):
    """An actor has died, and its state with it."""


class Actors:
    """`count` instances of a class, spread over the cluster until the `with` block ends.

    They are for work that keeps its state from call to call.
    """

    def __init__(self, kind: type, count: int) -> None:
        import ray

        # Defined here, it travels whole. So a node that lacks textprep says so, and does not die.
        class Host:
            def make(self, maker: Any, payload: Any) -> None:
                self.instance = maker(payload)

            def call(self, method: str, *arguments: object) -> Any:
                return getattr(self.instance, method)(*arguments)

        self.payload = CURRENT.get().pack(kind)
        # No CPU is reserved: one core must be enough for any number of them.
        remote: Any = ray.remote(num_cpus=0, scheduling_strategy="SPREAD")(Host)
        self.handles = [remote.remote() for _ in range(count)]

    def __enter__(self) -> Self:
        try:
            _wait_for([handle.make.remote(_make_instance, self.payload) for handle in self.handles])
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        import ray

        for handle in self.handles:
            ray.kill(handle)

    def call(self, method: str, arguments: Iterable[tuple[object, ...]]) -> list[Any]:
        """Call the method of every actor at once, each with its own arguments."""
        pairs = zip(self.handles, arguments, strict=True)
        return _wait_for([handle.call.remote(method, *given) for handle, given in pairs])


def _wait_for(calls: list[Any]) -> list[Any]:
    import ray
    from ray.exceptions import NodeDiedError, ObjectLostError, OutOfMemoryError, RayActorError

    with cluster.explaining_failures():
        try:
            return list(ray.get(calls))
        except (RayActorError, NodeDiedError, ObjectLostError, OutOfMemoryError):
            raise ActorLost from None


def _make_instance(payload: TaskPayload) -> object:
    kind, paths = payload.open()
    paths.check()
    return kind()
