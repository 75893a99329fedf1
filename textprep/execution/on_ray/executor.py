"""Maps a function over descriptors with Ray Data, whose order and blocks never reach the output."""

import logging
import os
import threading
import typing
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any

import msgspec

from textprep import errors
from textprep.errors import TextprepError
from textprep.execution.heap import tune_heap
from textprep.execution.on_ray.cluster_check import ask_every_node
from textprep.execution.on_ray.failures import MOST_RETRIES, explained
from textprep.execution.on_ray.notices import sending_notices, showing_notices
from textprep.execution.on_ray.proof import Parcel, parcel_of
from textprep.execution.on_ray.sharing import View, marked, view_of
from textprep.execution.on_ray.start import running
from textprep.execution.on_ray.waiting import all_cpus_are_taken, telling_of_waits
from textprep.execution.progress import Progress
from textprep.execution.tasks import Lacking, Needs, attempt

# A reply costs Ray 10 to 25 ms, so smaller items share one.
REPLY_SECONDS, REPLIES_PER_SECOND = 0.25, 40
# Ray Data hands out tasks ten times a second, and a worker idles until then. So a task is long,
# and replies as it goes. Tasks shrink toward the end, so that the workers finish together.
LONGEST_TASK_SECONDS = 20.0
ROUND_SHARE = 0.75  # of the work that is left
MOST_UNBUDGETED_TASKS = 2000

CURRENT: ContextVar["RayExecutor"] = ContextVar("executor")  # for actors


Outcomes = Generator[tuple[int, Any], None, None]


class _Reply(msgspec.Struct):
    results: list[tuple[int, msgspec.Raw]]
    lacking: list[tuple[int, Lacking]]
    error: tuple[str, str] | None = None

    def add(self, index: int, outcome: object) -> None:
        if isinstance(outcome, Lacking):
            self.lacking.append((index, outcome))
        else:
            self.results.append((index, msgspec.Raw(msgspec.msgpack.encode(outcome))))


@contextmanager
def connected(
    address: str | None, workers: int | None, needs: Needs, progress: Progress
) -> Iterator["RayExecutor"]:
    with ExitStack() as stack:
        is_private = stack.enter_context(running(address, workers))
        stack.enter_context(warnings.catch_warnings())
        stack.enter_context(_quiet_data())
        # A private Ray has only as many cores as workers.
        executor = RayExecutor(None if is_private else workers, needs, progress, stack)
        if not is_private:
            executor.meet_cluster()
        stack.callback(CURRENT.reset, CURRENT.set(executor))
        yield executor


@contextmanager
def _quiet_data() -> Iterator[None]:
    from ray.data import DataContext

    warnings.filterwarnings("ignore", message=".*ray_remote_args")
    warnings.filterwarnings("ignore", module=r"ray\.")
    logger, before = logging.getLogger("ray.data"), DataContext.get_current()
    level, context = logger.level, before.copy()
    context.enable_progress_bars = context.enable_rich_progress_bars = False
    context.print_on_execution_start = context.enable_auto_log_stats = False
    context.execution_options.preserve_order = False
    context.target_max_block_size = 1  # every reply leaves its task at once
    logger.setLevel(logging.CRITICAL)
    DataContext._set_current(context)
    try:
        yield
    finally:
        DataContext._set_current(before)
        logger.setLevel(level)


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

    def _concurrency(self) -> dict[str, Any]:
        """Under Ray Data's cap, a worker idles between tasks. A node's cores cap without that."""
        import ray.data

        nodes = [node for node in ray.nodes() if node["Alive"]]
        if len(nodes) == 1 and nodes[0]["Resources"].get("CPU", 0) == self.workers:
            return {"label_selector": {"ray.io/node-id": nodes[0]["NodeID"]}}
        return {"compute": ray.data.TaskPoolStrategy(size=self.workers)}

    def map(
        self,
        function: Callable[[Any, Any], Any],
        context: object,
        items: Sequence[object],
        seconds: Sequence[float],
    ) -> Iterator[tuple[int, Any]]:
        parcel = self.parcel((function, context, self.view()))
        outcomes = self._watched(self._map(function, parcel, items, seconds))
        # Closed at the latest with the connection, so that no task starts after a failure.
        return self.stack.enter_context(closing(outcomes))

    def _watched(self, outcomes: Outcomes) -> Outcomes:
        watch = telling_of_waits(self.progress, self.has_had_cpus)
        with (
            explained(),
            showing_notices(self.progress),
            watch if self.is_joined else nullcontext(),
        ):
            yield from outcomes

    def _map(
        self,
        function: Callable[[Any, Any], Any],
        parcel: Parcel,
        items: Sequence[object],
        seconds: Sequence[float],
    ) -> Outcomes:
        import ray.data

        if not items:
            return
        tasks = [
            {"task": msgspec.msgpack.encode([[(i, items[i]) for i in batch] for batch in task])}
            for task in _tasks(seconds, self.parallelism)
        ]
        # Ray Data keeps a stage on one core for the second that it takes to be granted a budget.
        # Without one it submits all tasks at once, which suits all but the longest stages.
        context_of_data = ray.data.DataContext.get_current()
        context_of_data.op_resource_reservation_enabled = len(tasks) > MOST_UNBUDGETED_TASKS
        dataset = ray.data.from_items(tasks, override_num_blocks=len(tasks)).map_batches(
            _named(partial(_run_task, parcel), function.__name__),
            batch_size=None,
            batch_format="pyarrow",
            max_retries=MOST_RETRIES,
            **self._concurrency(),
        )
        result_type = typing.get_type_hints(function)["return"]
        waiting = set(range(len(items)))
        try:
            for reply in _replies(dataset):
                self.has_had_cpus.set()
                results = [
                    (index, msgspec.msgpack.decode(raw, type=result_type))
                    for index, raw in reply.results
                ]
                for index, outcome in [*results, *reply.lacking]:
                    if index in waiting:  # a retried task may answer twice
                        waiting.remove(index)
                        yield index, outcome
                if reply.error:
                    raise getattr(errors, reply.error[0], TextprepError)(reply.error[1])
            if waiting:
                raise TextprepError(f"Ray lost {len(waiting)} results. Run the command again.")
        finally:
            if executor := getattr(dataset, "_current_executor", None):
                executor.shutdown(force=False)


def _named(function: Any, name: str) -> Any:
    function.__name__ = name  # shown in Ray's dashboard
    return function


def _replies(dataset: Any) -> Iterator[_Reply]:
    import ray

    for bundle in dataset.iter_internal_ref_bundles():
        for block in ray.get(list(bundle.block_refs)):
            for data in block["reply"].to_pylist() if len(block) else []:
                yield msgspec.msgpack.decode(data, type=_Reply)


def _tasks(seconds: Sequence[float], workers: int) -> Iterator[list[list[int]]]:
    """Items, the longest first, in batches that share a reply, in rounds of a task a worker."""
    waiting = sorted(range(len(seconds)), key=lambda index: seconds[index])
    left, reply_seconds = sum(seconds), max(REPLY_SECONDS, workers / REPLIES_PER_SECOND)
    while waiting:
        even = left / workers
        goal = min(max(ROUND_SHARE * even, min(REPLY_SECONDS, even)), LONGEST_TASK_SECONDS)
        for _ in range(workers):
            task: list[list[int]] = []
            task_seconds = batch_seconds = 0.0
            while waiting and (not task or task_seconds + seconds[waiting[-1]] / 2 <= goal):
                if not task or batch_seconds >= reply_seconds:
                    task.append([])
                    batch_seconds = 0.0
                task[-1].append(index := waiting.pop())
                task_seconds += seconds[index]
                batch_seconds += seconds[index]
            left -= task_seconds
            if task:
                yield task


def _run_task(parcel: Parcel, rows: Any) -> Iterator[Any]:
    import pyarrow as pa

    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # a task has one core
    tune_heap()
    for reply in _work_through(parcel, rows["task"].to_pylist()):
        yield pa.table({"reply": pa.array([msgspec.msgpack.encode(reply)], pa.large_binary())})


def _work_through(parcel: Parcel, tasks: list[bytes]) -> Iterator[_Reply]:
    reply = _Reply([], [])
    try:
        function, context, view = parcel.open()
        item_type = list(typing.get_type_hints(function).values())[1]
        for task in tasks:
            for batch in msgspec.msgpack.decode(task, type=list[list[tuple[int, msgspec.Raw]]]):
                view.check()
                for index, raw in batch:
                    item = msgspec.msgpack.decode(raw, type=item_type)
                    with sending_notices():
                        reply.add(index, attempt(function, context, item))
                yield reply
                reply = _Reply([], [])
    except TextprepError as error:  # a value, so that Ray neither retries nor wraps it
        reply.error = type(error).__name__, str(error)
        yield reply
