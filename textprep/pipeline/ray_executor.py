"""Maps a function over descriptors with Ray Data. Neither its order nor its blocks reach the output."""

import logging
import os
import typing
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any

import msgspec

from textprep import errors
from textprep.errors import TextprepError
from textprep.pipeline import ray_start

# A task costs Ray 10 to 25 ms, so smaller items share one.
TASK_SECONDS = 0.3
TASKS_PER_WORKER = 4
# For lost workers. Ray's default has no end, and a record that kills its worker does so every time.
MOST_RETRIES = 5


class _Reply(msgspec.Struct):
    results: list[tuple[int, msgspec.Raw]]
    error: tuple[str, str] | None = None


@contextmanager
def connected(
    address: str | None, workers: int | None, shared: Sequence[str]
) -> Iterator["RayExecutor"]:
    with ExitStack() as stack:
        stack.enter_context(ray_start.running(address, workers))
        stack.enter_context(_quiet_data())
        yield RayExecutor(workers, stack)


@contextmanager
def _quiet_data() -> Iterator[None]:
    from ray.data import DataContext

    logger, before = logging.getLogger("ray.data"), DataContext.get_current()
    level, context = logger.level, before.copy()
    context.enable_progress_bars = context.enable_rich_progress_bars = False
    context.print_on_execution_start = context.enable_auto_log_stats = False
    context.execution_options.preserve_order = False
    logger.setLevel(logging.CRITICAL)
    DataContext._set_current(context)
    try:
        yield
    finally:
        DataContext._set_current(before)
        logger.setLevel(level)


class RayExecutor:
    def __init__(self, workers: int | None, stack: ExitStack) -> None:
        self.workers, self.stack = workers, stack

    @property
    def parallelism(self) -> int:
        import ray

        return self.workers or max(int(ray.cluster_resources().get("CPU", 1)), 1)

    def map(
        self,
        function: Callable[[Any, Any], Any],
        context: object,
        items: Sequence[object],
        seconds: Sequence[float],
    ) -> Iterator[tuple[int, Any]]:
        # Closed at the latest with the connection, so that no task starts after a failure.
        return self.stack.enter_context(closing(self._map(function, context, items, seconds)))

    def _map(
        self,
        function: Callable[[Any, Any], Any],
        context: object,
        items: Sequence[object],
        seconds: Sequence[float],
    ) -> typing.Generator[tuple[int, Any], None, None]:
        import ray.data

        if not items:
            return
        tasks = [
            {"task": msgspec.msgpack.encode([(index, items[index]) for index in indices])}
            for indices in _bundles(seconds, self.parallelism)
        ]
        dataset = ray.data.from_items(tasks, override_num_blocks=len(tasks)).map_batches(
            _named(partial(_run_task, function, context), function.__name__),
            batch_size=None,
            batch_format="pyarrow",
            compute=ray.data.TaskPoolStrategy(size=self.workers),
            max_retries=MOST_RETRIES,
        )
        result_type = typing.get_type_hints(function)["return"]
        try:
            for bundle in dataset.iter_internal_ref_bundles():
                for block in ray.get(list(bundle.block_refs)):
                    for data in block["reply"].to_pylist() if len(block) else []:
                        reply = msgspec.msgpack.decode(data, type=_Reply)
                        for index, result in reply.results:
                            yield index, msgspec.msgpack.decode(result, type=result_type)
                        if reply.error:
                            raise getattr(errors, reply.error[0], TextprepError)(reply.error[1])
        except (ray.exceptions.WorkerCrashedError, ray.exceptions.OutOfMemoryError) as error:
            raise TextprepError(
                f"A worker died {MOST_RETRIES + 1} times on one task ({type(error).__name__}), "
                "perhaps for lack of memory. Run again with fewer --workers; finished work is kept."
            ) from None
        finally:
            if executor := getattr(dataset, "_current_executor", None):
                executor.shutdown(force=False)


def _named(function: Any, name: str) -> Any:
    function.__name__ = name  # shown in Ray's dashboard
    return function


def _bundles(seconds: Sequence[float], workers: int) -> Iterator[list[int]]:
    """The longest first, so that the last tasks to end are short."""
    goal = min(TASK_SECONDS, sum(seconds) / (TASKS_PER_WORKER * workers))
    bundle, total = [], 0.0
    for index in sorted(range(len(seconds)), key=lambda index: -seconds[index]):
        bundle.append(index)
        total += seconds[index]
        if total >= goal:
            yield bundle
            bundle, total = [], 0.0
    if bundle:
        yield bundle


def _run_task(function: Callable[[Any, Any], Any], context: object, batch: Any) -> Any:
    import pyarrow as pa

    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # a task has one core
    item_type = list(typing.get_type_hints(function).values())[1]
    replies = []
    for task in batch["task"].to_pylist():
        reply = _Reply([])
        try:
            for index, raw in msgspec.msgpack.decode(task, type=list[tuple[int, msgspec.Raw]]):
                result = function(context, msgspec.msgpack.decode(raw, type=item_type))
                reply.results.append((index, msgspec.Raw(msgspec.msgpack.encode(result))))
        except TextprepError as error:  # a value, so that Ray neither retries nor wraps it
            reply.error = type(error).__name__, str(error)
        replies.append(msgspec.msgpack.encode(reply))
    return pa.table({"reply": pa.array(replies, pa.large_binary())})
