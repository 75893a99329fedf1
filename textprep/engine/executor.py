"""Chooses where a stage runs, and runs it there: in this process, in a pool, or on Ray Data."""

import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Literal, Self, TypeAlias

import psutil

from textprep import compiling
from textprep.config.sections import RunSettings
from textprep.engine import warm
from textprep.engine.cache import CacheMiss
from textprep.engine.payload import TaskPayload, pack_payload
from textprep.engine.progress import ItemProgress, Listener, Progress, listening
from textprep.engine.resources import list_devices, usable_cores
from textprep.engine.tasks import (
    Item,
    MissingFiles,
    Outcomes,
    Requirements,
    Result,
    Shared,
    Task,
    run_task,
)
from textprep.errors import UsageError

if TYPE_CHECKING:
    from textprep.engine.local import LocalPool
    from textprep.engine.on_ray.executor import RayExecutor

ExecutorName: TypeAlias = Literal["inline", "local", "ray"]

POOL_START_SECONDS = 1.5  # for a worker to import what this process already has
MOST_THREADS = 4  # more would only wait for the interpreter's lock


class Executor:
    """The workers of one job. They start with the first stage that needs them."""

    def __init__(
        self,
        settings: RunSettings,
        progress: Progress,
        shared_folders: Sequence[str] = (),
        libraries: Sequence[str] = (),
    ) -> None:
        self.settings, self.progress = settings, progress
        self.shared_files: list[str] = []  # add to it before a stage that reads the input
        self.libraries = list(libraries)  # and to this, before a stage that uses another
        self.ray: RayExecutor | None = None
        self._pool: LocalPool | None = None
        self._required = Requirements(shared_folders, self.shared_files, self.libraries)
        self._address = settings.address or os.environ.get("RAY_ADDRESS") or None
        self._workers = settings.workers or usable_cores()  # on this machine
        self.warm_ups: list[compiling.WarmUp] = []  # in the order in which the job needs them
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        compiling.listeners.append(self._note_compiling)
        self._stack.callback(compiling.listeners.remove, self._note_compiling)
        return self

    def _note_compiling(self) -> None:
        self.progress.note_compiling()
        warm_ups, self.warm_ups = self.warm_ups, []
        if self.settings.executor != "inline" and not self.ray:
            self._stack.enter_context(compiling.compiling_ahead(warm_ups, self._workers - 1))

    def __exit__(self, *_: object) -> None:
        warm.forget()
        self._stack.close()

    @property
    def name(self) -> ExecutorName:
        """The heaviest that has been used. Every later stage runs there too."""
        return "ray" if self.ray else "local" if self._pool else "inline"

    @property
    def threads(self) -> int:
        """For work in this process."""
        return min(self._workers, MOST_THREADS)

    @property
    def memory_per_core(self) -> float:
        if self.ray:
            return self.ray.memory_per_core
        return psutil.virtual_memory().total / usable_cores()

    @property
    def prefers_ray(self) -> bool:
        """Whether work of any size goes to Ray."""
        if self.settings.executor != "auto":
            return self.settings.executor == "ray"
        ray = sys.modules.get("ray")
        return bool(self._address or (ray and ray.is_initialized()))

    def choose(self, seconds: Sequence[float]) -> ExecutorName:
        """Where work would run whose items take about these times. It starts nothing."""
        if self.name != "inline" or not seconds:
            return self.name
        if self.prefers_ray:
            return "ray"
        if self.settings.executor != "auto":
            return self.settings.executor
        saved = sum(seconds) - max(sum(seconds) / self._workers, max(seconds))
        return "local" if saved > POOL_START_SECONDS and _may_have_children() else "inline"

    def run_tasks(
        self,
        title: str,
        task: Callable[[Shared, Item], Result],
        shared: Shared,
        items: Sequence[Item],
        sizes: Sequence[int],
        seconds: Sequence[float],
        in_kernels: bool = False,
        needs_gpu: bool = False,
    ) -> Iterator[tuple[int, Result]]:
        """Each item's index and `task(shared, item)`, as they come.

        `sizes` has the bytes that each item reads, and `seconds` a rough time for each. Without a
        title it shows no progress. `in_kernels` says that the task releases the interpreter's lock.
        If the cache lacks files, it finishes what it can, and raises one `CacheMiss` for the rest.
        """
        if not items:
            return
        bar = ItemProgress(self.progress if title else Progress(), sizes)
        where = self.choose(seconds)
        if needs_gpu and where == "inline" and self.settings.executor == "auto":
            where = "local" if _may_have_children() else where
        match where:
            case "ray":
                ray, gpus = self.start_ray(), self.count_gpus() if needs_gpu else 0
                outcomes = ray.run(task, ray.pack(task, shared), items, seconds, gpus)
            case "local" if needs_gpu:
                payload = pack_payload((task, shared), self.libraries)
                outcomes = self._run_on_devices(task, payload, items, seconds, bar.update)
            case "local":
                payload = pack_payload((task, shared), self.libraries)
                outcomes = self._start_pool().run(task, payload, items, seconds, bar.update)
            case "inline":
                threads = self.threads if in_kernels else 1
                outcomes = _run_inline(task, shared, items, threads, bar.update)
        self.shared_files.clear()  # once they have been read, they are free to change
        if title:
            self.progress.start(title, sum(sizes))

        self._stack.callback(outcomes.close)  # at the latest, so that no task outlives the job
        missing = []
        with closing(outcomes):
            for index, outcome in outcomes:
                if isinstance(outcome, MissingFiles):
                    missing.append(outcome)
                else:
                    bar.finish(index)
                    yield index, outcome
        if missing:
            raise CacheMiss(missing[0].cache, {file for item in missing for file in item.files})

    def count_gpus(self) -> int:
        """How many workers a stage that needs a GPU gets. It refuses a job that would get none."""
        if self.prefers_ray:
            count = self.start_ray().count_gpus()
            lack = "The Ray cluster has no GPU. Add a node with one, and keep it up"
        else:
            count = len(list_devices())
            lack = "torch finds no GPU on this machine. Install its build for CUDA"
        if not count:
            raise UsageError(f"{lack}, or leave out --gpus.")
        return min(count, self.settings.workers or count)

    def _run_on_devices(
        self,
        task: Task,
        payload: TaskPayload,
        items: Sequence[object],
        seconds: Sequence[float],
        listener: Listener,
    ) -> Outcomes:
        """These workers end with the stage, and so give their GPUs back."""
        from textprep.engine.local import LocalPool

        devices = list_devices()[: self.count_gpus()]
        with closing(LocalPool(len(devices), devices)) as pool:
            yield from pool.run(task, payload, items, seconds, listener)

    def start_ray(self) -> "RayExecutor":
        if not self.ray:
            self.progress.start("Starting Ray", 0)
            from textprep.engine.on_ray.executor import connect

            self.ray = self._stack.enter_context(
                connect(self._address, self.settings.workers, self._required, self.progress)
            )
        return self.ray

    def _start_pool(self) -> "LocalPool":
        if not self._pool:
            if not _may_have_children():
                raise UsageError(
                    "This is a daemon process, such as a worker of multiprocessing.Pool, and may "
                    "start no processes. Pass --executor inline."
                )
            from textprep.engine.local import LocalPool

            self._pool = self._stack.enter_context(closing(LocalPool(self._workers)))
        return self._pool

    def release_workers(self) -> None:
        """Before work in this process that needs the pool's memory. A later stage gets new ones."""
        if self._pool:
            self._pool.stop(range(self._pool.size))


def _may_have_children() -> bool:
    return not multiprocessing.current_process().daemon


def _run_inline(
    task: Task, shared: object, items: Sequence[object], threads: int, listener: Listener
) -> Outcomes:
    def run_item(index: int) -> object:
        with listening(listener, index):
            return run_task(task, shared, items[index])

    if threads == 1:
        yield from enumerate(map(run_item, range(len(items))))
        return
    pool = ThreadPoolExecutor(threads)
    try:
        yield from enumerate(pool.map(run_item, range(len(items))))
    finally:
        pool.shutdown(cancel_futures=True)
