"""A stage's items to Ray's tasks: in waves that fit the driver, and rounds that end together."""

from collections.abc import Iterator, Sequence

import msgspec

# A reply costs Ray 10 to 25 ms, so smaller items share one.
REPLY_SECONDS, REPLIES_PER_SECOND = 0.25, 40
# Ray Data hands out tasks ten times a second, and a worker idles until then. So a task is long,
# and replies as it goes. Tasks shrink toward the end, so that the workers finish together.
LONGEST_TASK_SECONDS = 20.0
ROUND_SHARE = 0.75  # of the work that is left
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
