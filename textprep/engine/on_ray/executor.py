"""Maps a function over descriptors with Ray Data, whose order and blocks never reach the output."""

import secrets
import sys
import threading
import typing
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import msgspec

from textprep.engine.headway import Listener
from textprep.engine.on_ray.batching import encoded_tasks, waves
from textprep.engine.on_ray.cluster_check import ask_every_node
from textprep.engine.on_ray.failures import explained, is_lost_worker
from textprep.engine.on_ray.mailbox import Channel, receiving_mail
from textprep.engine.on_ray.proof import Parcel, parcel_of
from textprep.engine.on_ray.sharing import View, marked, view_of
from textprep.engine.on_ray.start import running
from textprep.engine.on_ray.submitting import (
    Replies,
    through_own_dataset,
    through_plain_tasks,
    through_ray_data,
)
from textprep.engine.on_ray.waiting import all_cpus_are_taken, telling_of_waits
from textprep.engine.on_ray.worker import Reply
from textprep.engine.progress import Progress
from textprep.engine.tasks import Needs, Result
from textprep.errors import ClusterFault

# On a cluster that we join, the driver and each worker take this long to load Ray Data.
DATA_START_SECONDS = 1.0
HEADWAY_SECONDS = 3.0
MAIL_PER_SECOND = 200  # from all workers together

CURRENT: ContextVar["RayExecutor"] = ContextVar("executor")  # for actors


Outcomes = Generator[tuple[int, Any], None, None]


@contextmanager
def connected(
    address: str | None, workers: int | None, needs: Needs, progress: Progress
) -> Iterator["RayExecutor"]:
    with ExitStack() as stack:
        is_private = stack.enter_context(running(address, workers))
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", message=".*ray_remote_args")
        warnings.filterwarnings("ignore", module=r"ray\.")
        # A private Ray has only as many cores as workers.
        executor = RayExecutor(None if is_private else workers, needs, progress, stack)
        if not is_private:
            executor.meet_cluster()
        stack.callback(CURRENT.reset, CURRENT.set(executor))
        yield executor


class RayExecutor:
    def __init__(
        self, workers: int | None, needs: Needs, progress: Progress, stack: ExitStack
    ) -> None:
        self.workers, self.needs, self.progress, self.stack = workers, needs, progress, stack
        self.is_joined = False
        self.markers: list[str] = []
        self.has_had_cpus = threading.Event()

    def meet_cluster(self) -> None:
        """For a Ray that is not our own: its nodes may differ from this one, or be busy."""
        self.is_joined = True
        self.markers = self.stack.enter_context(marked(self.needs.folders))
        with explained():
            ask_every_node(self.parcel(self.view()))
            if not all_cpus_are_taken():
                self.has_had_cpus.set()

    def view(self) -> View:
        return view_of(self.markers, self.needs.files if self.is_joined else [])

    def parcel(self, work: object) -> Parcel:
        return parcel_of(work, self.needs.libraries)

    @property
    def parallelism(self) -> int:
        import ray

        return self.workers or max(int(ray.cluster_resources().get("CPU", 1)), 1)

    @property
    def memory_per_core(self) -> float:
        import ray

        resources = ray.cluster_resources()
        return float(resources.get("memory", 0) / max(resources.get("CPU", 1), 1))

    def map(
        self,
        function: Callable[[Any, Any], Any],
        context: object,
        items: Sequence[object],
        seconds: Sequence[float],
        listener: Listener,
    ) -> Iterator[tuple[int, Any]]:
        seconds_between = max(HEADWAY_SECONDS, self.parallelism / MAIL_PER_SECOND)
        channel = Channel(secrets.token_hex(8), seconds_between)
        parcel = self.parcel((function, context, self.view(), channel))
        stage = _RunningStage(self, function, parcel, seconds, listener)
        outcomes = self._watched(stage.outcomes(items), channel, stage.hear)
        # Closed at the latest with the connection, so that no task starts after a failure.
        return self.stack.enter_context(closing(outcomes))

    def map_dataset(
        self,
        dataset: Any,
        function: Callable[[Any, Any], Iterator[Result]],
        context: object,
        kind: type[Result],
    ) -> Iterator[Result]:
        """Run the user's dataset. `function` gets each of its blocks, as an Arrow table."""
        parcel = self.parcel((function, context, self.view()))
        with closing(through_own_dataset(dataset, parcel)) as replies:
            for data in replies:
                reply = msgspec.msgpack.decode(data, type=Reply)
                reply.raise_error()
                yield from (msgspec.msgpack.decode(raw, type=kind) for _, raw in reply.results)

    def _watched(self, outcomes: Outcomes, channel: Channel, listener: Listener) -> Outcomes:
        watch = telling_of_waits(self.progress, self.has_had_cpus)
        with (
            explained(),
            receiving_mail(channel, self.progress, listener),
            watch if self.is_joined else nullcontext(),
        ):
            yield from outcomes

    def replies(self, name: str, parcel: Parcel, tasks: list[bytes], seconds: float) -> Replies:
        """`seconds` is the work of all tasks together. Closing the generator stops them."""
        if self.is_joined and _is_too_brief_for_ray_data(seconds):
            return through_plain_tasks(name, parcel, tasks, self.parallelism)
        return through_ray_data(name, parcel, tasks, self.workers)


def _is_too_brief_for_ray_data(seconds: float) -> bool:
    return seconds < DATA_START_SECONDS and "ray.data" not in sys.modules


class _RunningStage:
    """Sends out a stage's items, and sees that each is answered once."""

    def __init__(
        self,
        executor: RayExecutor,
        function: Callable[[Any, Any], Any],
        parcel: Parcel,
        seconds: Sequence[float],
        listener: Listener,
    ) -> None:
        self.executor, self.parcel, self.seconds = executor, parcel, seconds
        self.name, self.listener = function.__name__, listener
        self.decode = msgspec.msgpack.Decoder(typing.get_type_hints(function)["return"]).decode
        self.furthest: dict[int, float] = {}  # of the items that have told of their headway

    def hear(self, index: int, share: float) -> None:
        self.furthest[index] = max(share, self.furthest.get(index, 0))
        self.listener(index, share)

    def outcomes(self, items: Sequence[object]) -> Outcomes:
        for waiting in waves(items):
            while waiting:
                before = self.furthest.copy()
                try:
                    yield from self._attempt(waiting)
                except Exception as error:
                    # A long file may outlast any number of pre-empted workers, if each adds to it.
                    now = self.furthest.copy()
                    has_advanced = any(
                        now[index] != before.get(index) for index in now.keys() & waiting
                    )
                    if not (has_advanced and is_lost_worker(error)):
                        raise

    def _attempt(self, waiting: dict[int, msgspec.Raw]) -> Outcomes:
        """Takes each item out of `waiting` as it is answered."""
        tasks = encoded_tasks(waiting, self.seconds, self.executor.parallelism)
        seconds = sum(self.seconds[index] for index in waiting)
        with closing(self.executor.replies(self.name, self.parcel, tasks, seconds)) as replies:
            for data in replies:
                self.executor.has_had_cpus.set()
                reply = msgspec.msgpack.decode(data, type=Reply)
                results = [(index, self.decode(raw)) for index, raw in reply.results]
                for index, outcome in [*results, *reply.lacking]:
                    if waiting.pop(index, None) is not None:  # a retried task may answer twice
                        yield index, outcome
                reply.raise_error()
        if waiting:
            raise ClusterFault(f"Ray lost {len(waiting)} results. Run the command again.")
