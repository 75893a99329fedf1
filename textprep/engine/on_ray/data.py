"""All that is handed to Ray Data, through its public names: a stage, or a step of a user's dataset.

A stage's items go out in waves that fit the driver. A wave is one dataset, each of whose rows is
one of Ray's tasks. A task is a list of batches, and sends a `Reply` after each.
"""

import heapq
import logging
import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import msgspec
import pyarrow as pa

from textprep.config.python_wording import naming_keywords
from textprep.engine import tasks
from textprep.engine.payload import TaskPayload, pack_payload
from textprep.engine.resources import tune_heap
from textprep.engine.tasks import EncodedBatch, Reply, in_batches, longest_first
from textprep.errors import TextprepError, UsageError
from textprep.patching import replaced
from textprep.storage import rate_limit

if TYPE_CHECKING:
    import ray.data

# A reply costs Ray 10 to 25 ms, so smaller items share one.
REPLY_SECONDS, REPLIES_PER_SECOND = 0.25, 40
# Ray Data hands out tasks ten times a second, and a worker idles until then. So a task is long,
# and replies as it goes. Tasks shrink toward the end, so that the workers finish together.
LONGEST_TASK_SECONDS = 20.0
ROUND_SHARE = 0.75  # of the work that is left
# Ray Data holds all of its input, so a longer stage is several of its jobs.
WAVE_ITEMS, WAVE_BYTES = 200_000, 128 << 20
MOST_UNBUDGETED_TASKS = 2000
MOST_WARM_STEPS = 8  # in one worker

Replies: TypeAlias = Generator[bytes, None, None]


def in_waves(items: Sequence[object]) -> Iterator[dict[int, msgspec.Raw]]:
    """The items, encoded, by their indexes."""
    wave, size = {}, 0
    for index, item in enumerate(items):
        wave[index] = msgspec.Raw(data := msgspec.msgpack.encode(item))
        size += len(data)
        if len(wave) == WAVE_ITEMS or size >= WAVE_BYTES:
            yield wave
            wave, size = {}, 0
    if wave:
        yield wave


def encode_tasks(
    wave: dict[int, msgspec.Raw], seconds: Sequence[float], workers: int
) -> list[bytes]:
    items = list(wave.items())
    return [
        msgspec.msgpack.encode([[items[number] for number in batch] for batch in task])
        for task in in_rounds([seconds[index] for index in wave], workers)
    ]


def in_rounds(seconds: Sequence[float], workers: int) -> Iterator[list[list[int]]]:
    """Items in batches that share a reply, in rounds of a task a worker."""
    waiting = longest_first(seconds)[::-1]
    left, reply_seconds = sum(seconds), max(REPLY_SECONDS, workers / REPLIES_PER_SECOND)
    while waiting:
        even = left / workers
        goal = min(max(ROUND_SHARE * even, min(REPLY_SECONDS, even)), LONGEST_TASK_SECONDS)
        # Each item goes to the task with the least so far.
        filling: list[list[int]] = [[] for _ in range(min(workers, len(waiting)))]
        loads = [(0.0, number) for number in range(len(filling))]
        while waiting:
            load, number = loads[0]
            if filling[number] and load + seconds[waiting[-1]] / 2 > goal:
                break
            filling[number].append(index := waiting.pop())
            heapq.heapreplace(loads, (load + seconds[index], number))
            left -= seconds[index]
        yield from (list(in_batches(task, seconds, reply_seconds)) for task in filling if task)


def run_on_ray_data(
    name: str, payload: TaskPayload, encoded_tasks: list[bytes], workers: int | None, gpus: int = 0
) -> Replies:
    """Closing the generator stops the tasks."""
    import ray.data

    def run(table: pa.Table) -> Iterator[pa.Table]:
        return _run_tasks(payload, table["task"].to_pylist())

    class RunOnGpu:
        """As an actor, since Ray ends a task's process once it has had a GPU, and its model too."""

        def __call__(self, table: pa.Table) -> Iterator[pa.Table]:
            yield from run(table)

    run.__name__ = RunOnGpu.__name__ = name  # shown in Ray's dashboard
    options: dict[str, Any] = {
        "batch_size": None,
        "compute": ray.data.TaskPoolStrategy(size=workers),
        "max_retries": tasks.MOST_RETRIES,
    }
    if gpus:
        most = min(gpus, len(encoded_tasks))
        options = {
            "batch_size": 1,
            # It starts with any that are free, as other jobs may hold the rest.
            "compute": ray.data.ActorPoolStrategy(min_size=1, max_size=most, initial_size=most),
            "num_gpus": 1,
            "max_task_retries": tasks.MOST_RETRIES,
        }
    with _quiet_data():
        with _data_settings(len(encoded_tasks)):
            rows = [{"task": task} for task in encoded_tasks]
            dataset = ray.data.from_items(rows, override_num_blocks=len(rows)).map_batches(
                RunOnGpu if gpus else run, batch_format="pyarrow", **options
            )
        yield from _read_replies(dataset)


def _run_tasks(payload: TaskPayload, encoded_tasks: list[bytes]) -> Iterator[pa.Table]:
    """In a worker."""
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # a task has one core
    tune_heap()
    reply = Reply()

    def pass_on(notice: str) -> None:  # a worker's standard error reaches nobody
        reply.notice = notice

    with replaced(rate_limit, tell=pass_on):
        try:
            task, shared, paths = payload.open()
            for encoded in encoded_tasks:
                for batch in msgspec.msgpack.decode(encoded, type=list[EncodedBatch]):
                    paths.check()
                    reply.run(task, shared, batch)
                    yield _as_table(reply)
                    reply = Reply()
        except TextprepError as error:
            reply.fail(error)
            yield _as_table(reply)


def run_user_dataset(dataset: "ray.data.Dataset", payload: TaskPayload) -> Replies:
    """The dataset keeps its settings, and Ray's errors in it are the user's to see."""

    def textprep_input(table: pa.Table) -> pa.Table:
        return _as_table(_run_on_rows(payload, table))

    yield from _read_replies(
        dataset.map_batches(textprep_input, batch_size=None, batch_format="pyarrow")
    )


def _run_on_rows(payload: TaskPayload, table: pa.Table) -> Reply:
    """In a worker."""
    reply = Reply()
    try:
        function, shared, paths = payload.open()
        paths.check()
        for result in function(shared, table) if len(table) else ():
            reply.add(0, result)
    except TextprepError as error:
        reply.fail(error)
    return reply


def _as_table(reply: Reply) -> pa.Table:
    return pa.table({"reply": pa.array([msgspec.msgpack.encode(reply)], pa.large_binary())})


def _read_replies(dataset: Any) -> Replies:
    batches = dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)
    with closing(iter(batches)) as tables:
        for table in tables:
            yield from table["reply"].to_pylist() if len(table) else []


@contextmanager
def _quiet_data() -> Iterator[None]:
    import ray.data  # noqa: F401  # it sets up its logger

    logger = logging.getLogger("ray.data")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


@contextmanager
def _data_settings(task_count: int) -> Iterator[None]:
    """A dataset copies the settings when it is made. The caller's own keep theirs."""
    import ray.data

    context = ray.data.DataContext.get_current()
    settings: dict[str, object] = {
        "enable_progress_bars": False,
        "enable_rich_progress_bars": False,
        "print_on_execution_start": False,
        "enable_auto_log_stats": False,
        "target_max_block_size": 1,  # every reply leaves its task at once
        # Ray Data keeps a stage on one core for the second that it takes to be granted a budget.
        # Without one it submits all tasks at once, which suits all but the longest stages.
        "op_resource_reservation_enabled": task_count > MOST_UNBUDGETED_TASKS,
    }
    # None of them decides a result, so a later Ray may drop any.
    known = {name: value for name, value in settings.items() if name in vars(context)}
    with replaced(context, **known), replaced(context.execution_options, preserve_order=False):
        yield


class TableStep(Protocol):
    """It is made on the driver. A worker keeps its copy, with whatever that has loaded."""

    @property
    def libraries(self) -> list[str]: ...

    def __call__(self, table: pa.Table) -> Iterator[pa.Table]:
        """From an Arrow table with rows to any number of tables."""


def with_step(dataset: "ray.data.Dataset", step: TableStep) -> "ray.data.Dataset":
    """For `textprep.ray`. A worker proves its releases for this step as for any task."""
    import ray.data

    if not isinstance(dataset, ray.data.Dataset):
        raise UsageError(
            f"This step takes a Ray dataset, not {type(dataset).__name__}. "
            "Make one with textprep.ray.read."
        )
    payload = pack_payload(step, step.libraries)

    def run(table: pa.Table) -> Iterator[pa.Table]:
        if len(table):
            with naming_keywords():
                opened = _open_step(
                    payload.source, tuple(payload.releases.items()), payload.pickled
                )
                yield from opened(table)

    run.__name__ = f"textprep.{type(step).__name__}"  # shown in Ray's plans and dashboard
    return dataset.map_batches(run, batch_size=None, batch_format="pyarrow")


@lru_cache(MOST_WARM_STEPS)
def _open_step(
    source: str, releases: tuple[tuple[str, str | None], ...], pickled: bytes
) -> TableStep:
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # a task has one core
    step: TableStep = TaskPayload(source, dict(releases), pickled).open()
    return step
