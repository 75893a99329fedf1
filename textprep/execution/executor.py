"""Runs a plain function over descriptors: in a loop, or on Ray Data once that pays."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Self, TypeVar

from textprep.config.sections import Running
from textprep.execution.on_ray.cluster_check import Shared
from textprep.execution.progress import Progress

if TYPE_CHECKING:
    from textprep.execution.on_ray.executor import RayExecutor

Context = TypeVar("Context")
Item = TypeVar("Item")
Result = TypeVar("Result")

RAY_START_SECONDS = 5.0
MOST_THREADS = 4  # more would only wait for the interpreter's lock


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


class Executor:
    def __init__(self, settings: Running, shared_folders: Sequence[str] = ()) -> None:
        self.settings = settings
        # Every worker must see these as the driver does.
        self.shared_folders, self.shared_files = shared_folders, list[str]()
        self.address = settings.address or os.environ.get("RAY_ADDRESS") or None
        self.ray: RayExecutor | None = None
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def name(self) -> str:
        return "ray" if self.ray else "inline"

    @property
    def threads(self) -> int:
        """For work in this process."""
        return min(self.settings.workers or usable_cores(), MOST_THREADS)

    def would_use_ray(self, seconds: Sequence[float]) -> bool:
        """`seconds` has a rough time for each item of the work at hand."""
        if self.ray or not seconds or self.settings.executor == "inline":
            return self.ray is not None
        ray = sys.modules.get("ray")
        if self.settings.executor == "ray" or self.address or (ray and ray.is_initialized()):
            return True
        workers = self.settings.workers or usable_cores()
        return sum(seconds) - max(sum(seconds) / workers, *seconds) > RAY_START_SECONDS

    def prepare(self, seconds: Sequence[float], progress: Progress) -> None:
        if self.would_use_ray(seconds):
            self.start_ray(progress)

    def start_ray(self, progress: Progress) -> "RayExecutor":
        if not self.ray:
            progress.start("Starting Ray", 0)
            from textprep.execution.on_ray.executor import connected

            self.ray = self._stack.enter_context(
                connected(
                    self.address,
                    self.settings.workers,
                    Shared(self.shared_folders, self.shared_files),
                )
            )
        return self.ray

    def map(
        self,
        function: Callable[[Context, Item], Result],
        context: Context,
        items: Sequence[Item],
        seconds: Sequence[float],
        in_kernels: bool = False,
    ) -> Iterator[tuple[int, Result]]:
        """Each item's index and result, in any order. Both are types that msgspec can carry.

        Work that is mostly `in_kernels` releases the interpreter's lock, so threads help it.
        """
        if self.ray:
            return self.ray.map(function, context, items, seconds)
        if not in_kernels or self.threads == 1:
            return enumerate(map(partial(function, context), items))
        pool = ThreadPoolExecutor(self.threads)
        self._stack.callback(pool.shutdown, cancel_futures=True)
        return enumerate(pool.map(partial(function, context), items))
