"""The real driver over a simulated cluster, for corpora that no benchmark could read.

The inputs and shards are empty files of the right sizes. All of the driver's own work is real, down
to the bytes that it would hand to Ray. Ray's own memory and time are not in these figures.

Usage: python benchmarks/scale.py FOLDER TERABYTES    (a second run there is a refresh)
"""

import json
import os
import resource
import sys
import time
import typing
from contextlib import nullcontext, suppress
from pathlib import Path

import msgspec
from bench import Bench, Lines
from measure import timed
from simulated_tasks import Tasks

import textprep
from textprep import storage
from textprep.engine import exchange
from textprep.engine.on_ray import cluster, data, executor
from textprep.engine.tasks import Reply

TERABYTES = 1, 10, 100
FILE_BYTES = 10**9  # of JSON Lines, which are cut into the most units
CORES = 2000


def scale(bench: Bench) -> Lines:
    for terabytes in TERABYTES:
        for name in ("build", "unchanged"):
            run = timed([sys.executable, __file__, bench.scratch / f"{terabytes}TB", terabytes])
            yield f"{terabytes} TB, {name}", describe(json.loads(run.stdout))


def describe(figures: dict[str, float]) -> str:
    return (
        "{shards:,} shards, {tasks:,} tasks; the driver takes {seconds:,.0f} s, "
        "{memory_mb:,.0f} MB and {temporary_mb:,.0f} MB of temporary files; "
        "{driver_requests:,} requests by it and {task_requests:,} by tasks; "
        "the card has {card_bytes:,} bytes"
    ).format_map(figures)


class SimulatedRay(executor.RayExecutor):
    parallelism = CORES

    def __init__(self, tasks: Tasks) -> None:
        super().__init__(None, None, None)
        self.tasks, self.answered, self.seconds, self.temporary_bytes = tasks, 0, 0.0, 0

    def pack(self, *work):
        return work

    def run_on_ray_data(self, name, payload, encoded_tasks, workers, gpus):
        item_type = list(typing.get_type_hints(payload[0]).values())[1]
        decode = msgspec.msgpack.Decoder(list[list[tuple[int, item_type]]]).decode
        self.temporary_bytes = max(self.temporary_bytes, _temporary_bytes())
        for task in encoded_tasks:
            started, reply = time.process_time(), Reply()
            for batch in decode(task):
                for index, item in batch:
                    reply.add(index, getattr(self.tasks, name)(item))
            self.answered += len(reply.results)
            encoded = msgspec.msgpack.encode(reply)
            self.seconds += time.process_time() - started
            yield encoded


def _temporary_bytes() -> int:
    """Of this process's open files that have no name."""
    size = 0
    for descriptor in os.listdir("/dev/fd"):
        with suppress(OSError):
            status = os.fstat(int(descriptor))
            size += 0 if status.st_nlink else status.st_size
    return size


def _make_inputs(folder: Path, count: int) -> None:
    folder.mkdir(parents=True)
    for number in range(count):
        with (folder / f"CC-MAIN-2026-10_part-{number:06d}.jsonl").open("wb") as file:
            file.truncate(FILE_BYTES)
    time.sleep(0.1)  # a file that has just been written is not trusted to stay as it is


def simulate(folder: Path, terabytes: float) -> dict[str, float]:
    if not folder.exists():
        _make_inputs(folder / "in", round(terabytes * 1e12 / FILE_BYTES))
    tasks = Tasks(str(output := folder / "out"))
    ray, requests, backend = SimulatedRay(tasks), [0], storage._backend

    def counting(path):
        requests[0] += 1
        return backend(path)

    def collate(cache, lists: list[exchange.Stored]) -> dict[int, list[exchange.Bundle]]:
        return tasks.collate(lists)

    def connect(*_):
        for part in range(256):  # as the tasks would leave them
            (output / ".textprep" / tasks.scratch / f"{part:02x}").mkdir(parents=True)
        return nullcontext(ray)

    collate.__annotations__ = exchange.collate.__annotations__
    storage._backend, exchange.collate = counting, collate
    executor.connect, data.run_on_ray_data = connect, ray.run_on_ray_data
    cluster.explaining_failures = nullcontext  # it would import Ray
    started = time.process_time()
    settings = {"near_dedup": True, "shuffle": True, "shard_size": "1GB", "executor": "ray"}
    summary = textprep.build(folder / "in", output, progress=True, **settings)
    for part in (output / ".textprep" / tasks.scratch).glob("*"):
        part.rmdir()
    return {
        "seconds": time.process_time() - started - ray.seconds,
        "memory_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6,
        "temporary_mb": max(ray.temporary_bytes, _temporary_bytes()) / 1e6,
        "driver_requests": requests[0],
        "task_requests": tasks.requests,
        "tasks": ray.answered,
        "shards": summary.splits["train"].shards,
        "card_bytes": (output / "README.md").stat().st_size,
    }


if __name__ == "__main__":
    print(json.dumps(simulate(Path(sys.argv[1]).absolute(), float(sys.argv[2]))))
