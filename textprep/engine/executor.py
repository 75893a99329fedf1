"""Runs a plain function over descriptors: in a loop, or on Ray Data once that pays."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Generic, Literal, Self

import psutil

from textprep.config.sections import Running
from textprep.engine import warm
from textprep.engine.cores import usable_cores
from textprep.engine.headway import Headway, Listener, listening
from textprep.engine.on_ray.start import why_not_private
from textprep.engine.progress import Progress
from textprep.engine.tasks import Context, Item, Lacking, Needs, Result, attempt, successes

if TYPE_CHECKING:
    from textprep.engine.on_ray.executor import RayExecutor

RAY_START_SECONDS = 5.0
MOST_THREADS = 4  # more would only wait for the interpreter's lock


@dataclass(frozen=True)
class Stage(Generic[Context, Item, Result]):
    """One function, called with the same context for each of many items.

    The item and the result travel through msgspec, which takes their types from the function's
    annotations. A task may run twice, so doing so must be harmless.
    """

    title: str  # for the progress bar
    task: Callable[[Context, Item], Result]
    bytes_per_second: float = 400e6  # a rough rate on one core
    in_kernels: bool = False  # kernels release the interpreter's lock, so threads help


class Executor:
    def __init__(
        self,
        settings: Running,
        progress: Progress,
        shared_folders: Sequence[str] = (),
        libraries: Sequence[str] = (),
    ) -> None:
        self.settings, self.progress = settings, progress
        self.shared_files: list[str] = []  # add to it before a stage that reads the input
        self.libraries = list(libraries)  # and to this, before a stage that uses another
        self.needs = Needs(shared_folders, self.shared_files, self.libraries)
        self.address = settings.address or os.environ.get("RAY_ADDRESS") or None
        self.ray: RayExecutor | None = None
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        warm.forget()
        self._stack.close()

    @property
    def name(self) -> str:
        return "ray" if self.ray else "inline"

    @property
    def is_on_this_machine(self) -> bool:
        """Whether it runs inline or on a private Ray, and not on one that it joins."""
        if self.ray:
            return not self.ray.is_joined
        ray = sys.modules.get("ray")
        would_join = self.address not in (None, "local") or bool(ray and ray.is_initialized())
        return self.settings.executor == "inline" or not would_join

    @property
    def threads(self) -> int:
        """For work in this process."""
        return min(self.settings.workers or usable_cores(), MOST_THREADS)

    @property
    def memory_per_core(self) -> float:
        if self.ray:
            return self.ray.memory_per_core
        return psutil.virtual_memory().total / usable_cores()

    def choose(self, seconds: Sequence[float]) -> Literal["inline", "local", "ray"]:
        """Where work would run whose items take about these times. It starts nothing."""
        return "ray" if self.would_use_ray(seconds) else "inline"

    def would_use_ray(self, seconds: Sequence[float]) -> bool:
        """`seconds` has a rough time for each item of the work at hand."""
        if self.ray or not seconds or self.settings.executor == "inline":
            return self.ray is not None
        ray = sys.modules.get("ray")
        if self.settings.executor == "ray" or self.address or (ray and ray.is_initialized()):
            return True
        workers = self.settings.workers or usable_cores()
        if sum(seconds) - max(sum(seconds) / workers, *seconds) <= RAY_START_SECONDS:
            return False
        return self._may_start_ray

    @cached_property
    def _may_start_ray(self) -> bool:
        if reason := why_not_private():
            self.progress.notice(f"Running in this process alone, which is slower. {reason}")
        return not reason

    def start_ray(self) -> "RayExecutor":
        if not self.ray:
            self.progress.start("Starting Ray", 0)
            from textprep.engine.on_ray.executor import connected

            self.ray = self._stack.enter_context(
                connected(self.address, self.settings.workers, self.needs, self.progress)
            )
        return self.ray

    def run(
        self,
        stage: Stage[Context, Item, Result],
        context: Context,
        items: Sequence[Item],
        sizes: Sequence[int],
    ) -> list[Result]:
        """A result for each item, in their order. `sizes` has the bytes that each item reads."""
        results = dict(self.stream(stage, context, items, sizes))
        return [results[index] for index in range(len(items))]

    def stream(
        self,
        stage: Stage[Context, Item, Result],
        context: Context,
        items: Sequence[Item],
        sizes: Sequence[int],
        seconds: Sequence[float] | None = None,
    ) -> Iterator[tuple[int, Result]]:
        """Each item's index and result as it comes. `seconds` replaces the stage's own guess."""
        seconds = seconds or [size / stage.bytes_per_second for size in sizes]
        return self.run_tasks(
            stage.title, stage.task, context, items, sizes, seconds, stage.in_kernels
        )

    def run_tasks(
        self,
        title: str,
        task: Callable[[Context, Item], Result],
        shared: Context,
        items: Sequence[Item],
        sizes: Sequence[int],
        seconds: Sequence[float],
        in_kernels: bool = False,
    ) -> Iterator[tuple[int, Result]]:
        """Each item's index and result as it comes. Without a title it shows no progress."""
        if not items:
            return
        if self.would_use_ray(seconds):
            self.start_ray()
        if title:
            self.progress.start(title, sum(sizes))
        headway = Headway(self.progress if title else Progress(), sizes)
        results = self.map(task, shared, items, seconds, in_kernels, headway.hear)
        self.shared_files.clear()  # once they have been read, they are free to change
        for index, result in results:
            headway.finish(index)
            yield index, result

    def map(
        self,
        task: Callable[[Context, Item], Result],
        context: Context,
        items: Sequence[Item],
        seconds: Sequence[float],
        in_kernels: bool = False,
        listener: Listener = lambda index, share: None,
    ) -> Iterator[tuple[int, Result]]:
        """Like `stream`, but it neither starts Ray nor shows progress."""
        if self.ray:
            return successes(self.ray.map(task, context, items, seconds, listener))

        def attempt_one(numbered: tuple[int, Item]) -> Result | Lacking:
            with listening(partial(listener, numbered[0])):
                return attempt(task, context, numbered[1])

        if not in_kernels or self.threads == 1:
            return successes(enumerate(map(attempt_one, enumerate(items))))
        pool = ThreadPoolExecutor(self.threads)
        self._stack.callback(pool.shutdown, cancel_futures=True)
        return successes(enumerate(pool.map(attempt_one, enumerate(items))))
