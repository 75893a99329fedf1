"""Hands encoded tasks to Ray, through its public interface alone, and yields their replies."""

import logging
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from typing import Any, TypeAlias

from textprep.engine.on_ray import failures
from textprep.engine.on_ray.proof import Parcel
from textprep.engine.on_ray.worker import run_batch, run_on_own_rows, run_task
from textprep.patching import replaced

Replies: TypeAlias = Generator[bytes, None, None]

MOST_UNBUDGETED_TASKS = 2000


def through_ray_data(name: str, parcel: Parcel, tasks: list[bytes], workers: int | None) -> Replies:
    import ray.data

    def run(table: Any) -> Any:
        return run_batch(parcel, table)

    run.__name__ = name  # shown in Ray's dashboard
    with _quiet_data():
        with _data_settings(len(tasks)):
            rows = [{"task": task} for task in tasks]
            dataset = ray.data.from_items(rows, override_num_blocks=len(rows)).map_batches(
                run,
                batch_size=None,
                batch_format="pyarrow",
                max_retries=failures.MOST_RETRIES,
                **_concurrency(workers),
            )
        yield from _replies_in(dataset)


def through_own_dataset(dataset: Any, parcel: Parcel) -> Replies:
    """The user's dataset keeps its settings, and Ray's errors in it are the user's to see."""

    def textprep_input(table: Any) -> Any:
        return run_on_own_rows(parcel, table)

    yield from _replies_in(
        dataset.map_batches(textprep_input, batch_size=None, batch_format="pyarrow")
    )


def _replies_in(dataset: Any) -> Replies:
    batches = dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)
    with closing(iter(batches)) as tables:
        for table in tables:
            yield from table["reply"].to_pylist() if len(table) else []


def through_plain_tasks(name: str, parcel: Parcel, tasks: list[bytes], workers: int) -> Replies:
    """For a stage that would be over before Ray Data had started."""
    import ray

    run: Any = ray.remote(max_retries=failures.MOST_RETRIES)(run_task).options(name=name)
    waiting, running = tasks[::-1], list[Any]()
    try:
        while waiting or running:
            while waiting and len(running) < workers:
                running.append(run.remote(parcel, waiting.pop()))
            [done], running = ray.wait(running)
            yield from ray.get(done)
    finally:
        for call in running:
            ray.cancel(call)


def _concurrency(workers: int | None) -> dict[str, Any]:
    """Under Ray Data's cap, a worker idles between tasks. A node's cores cap without that."""
    import ray.data

    nodes = [node for node in ray.nodes() if node["Alive"]]
    if len(nodes) == 1 and nodes[0]["Resources"].get("CPU", 0) == workers:
        return {"label_selector": {"ray.io/node-id": nodes[0]["NodeID"]}}
    return {"compute": ray.data.TaskPoolStrategy(size=workers)}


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
def _data_settings(tasks: int) -> Iterator[None]:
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
        "op_resource_reservation_enabled": tasks > MOST_UNBUDGETED_TASKS,
    }
    # None of them decides a result, so a later Ray may drop any.
    known = {name: value for name, value in settings.items() if name in vars(context)}
    with replaced(context, **known), replaced(context.execution_options, preserve_order=False):
        yield
