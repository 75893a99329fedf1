"""A stage's items to Ray's tasks: in waves that fit the driver, and rounds that end together."""

import heapq
from collections.abc import Iterator, Sequence

import msgspec

# A reply costs Ray 10 to 25 ms, so smaller items share one.
REPLY_SECONDS, REPLIES_PER_SECOND = 0.25, 40
# Ray Data hands out tasks ten times a second, and a worker idles until then. So a task is long,
# and replies as it goes. Tasks shrink toward the end, so that the workers finish together.
LONGEST_TASK_SECONDS = 20.0
ROUND_SHARE = 0.75  # of the work that is left
LAST_ITEMS = 4  # for each worker. These go longest first, for the same reason
# Ray Data holds all of its input, so a longer stage is several of its jobs.
WAVE_ITEMS, WAVE_BYTES = 200_000, 128 << 20


def waves(items: Sequence[object]) -> Iterator[dict[int, msgspec.Raw]]:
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


def encoded_tasks(
    wave: dict[int, msgspec.Raw], seconds: Sequence[float], workers: int
) -> list[bytes]:
    """Each is a list of batches, and a batch is a list of indexes with their items."""
    items = list(wave.items())
    return [
        msgspec.msgpack.encode([[items[number] for number in batch] for batch in task])
        for task in in_rounds([seconds[index] for index in wave], workers)
    ]


def in_rounds(seconds: Sequence[float], workers: int) -> Iterator[list[list[int]]]:
    """Items in batches that share a reply, in rounds of a task a worker."""
    waiting = _in_working_order(seconds, workers)[::-1]
    left, reply_seconds = sum(seconds), max(REPLY_SECONDS, workers / REPLIES_PER_SECOND)
    while waiting:
        even = left / workers
        goal = min(max(ROUND_SHARE * even, min(REPLY_SECONDS, even)), LONGEST_TASK_SECONDS)
        # Each item goes to the task with the least so far, so neighbours finish at about one time.
        tasks: list[list[int]] = [[] for _ in range(min(workers, len(waiting)))]
        loads = [(0.0, number) for number in range(len(tasks))]
        while waiting:
            load, number = loads[0]
            if tasks[number] and load + seconds[waiting[-1]] / 2 > goal:
                break
            tasks[number].append(index := waiting.pop())
            heapq.heapreplace(loads, (load + seconds[index], number))
            left -= seconds[index]
        yield from (_batches(task, seconds, reply_seconds) for task in tasks if task)


def _in_working_order(seconds: Sequence[float], workers: int) -> list[int]:
    """Mostly as they come, so that the start of a corpus can be written before its end is read."""
    long = 2 * sum(seconds) / max(len(seconds), 1)
    usual = [index for index in range(len(seconds)) if seconds[index] <= long]
    first = [index for index in range(len(seconds)) if seconds[index] > long]
    middle, last = usual[: -LAST_ITEMS * workers], usual[-LAST_ITEMS * workers :]
    for part in (first, last):
        part.sort(key=lambda index: -seconds[index])
    return first + middle + last


def _batches(task: list[int], seconds: Sequence[float], reply_seconds: float) -> list[list[int]]:
    batches: list[list[int]] = []
    batch_seconds = reply_seconds
    for index in task:
        if batch_seconds >= reply_seconds:
            batches.append([])
            batch_seconds = 0.0
        batches[-1].append(index)
        batch_seconds += seconds[index]
    return batches
