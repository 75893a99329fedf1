"""What all executors share: one call of a stage's function, and a worker's reply to a batch.

Items and results travel through msgspec, which takes their types from the function's annotations.
A task may run twice, so doing so must be harmless.
"""

import typing
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from msgspec import Raw, Struct, msgpack

from textprep import errors
from textprep.engine import warm
from textprep.engine.cache import Cache, CacheMiss, reporting_all_misses
from textprep.engine.progress import Listener, listening
from textprep.errors import OutOfResources, TextprepError, nearest_class

Shared = TypeVar("Shared")
Item = TypeVar("Item")
Result = TypeVar("Result")

Task: TypeAlias = Callable[[Any, Any], Any]  # from what all items share, and an item, to its result
EncodedBatch: TypeAlias = list[tuple[int, Raw]]  # items, each with its index in the stage
Outcomes: TypeAlias = Generator[tuple[int, Any], None, None]  # a result, or `MissingFiles`

# For lost workers. There must be an end, since a record that kills its worker does so every time.
MOST_RETRIES = 5
FEWER_WORKERS = "Run again with fewer --workers; finished work is kept."


class Requirements(NamedTuple):
    """What a worker must have as the driver does, beyond what every job needs."""

    folders: Sequence[str]  # that it writes to
    files: Sequence[str]  # some of those that the next stage reads
    libraries: Sequence[str]


class MissingFiles(Struct):
    """In place of a result: all that the cache lacks for one item."""

    cache: Cache
    files: set[str]


def run_task(
    task: Callable[[Shared, Item], Result], shared: Shared, item: Item
) -> Result | MissingFiles:
    warm.forget(unless_for=task)
    try:
        with reporting_all_misses(item):
            return task(shared, item)
    except CacheMiss as miss:
        return MissingFiles(miss.cache, miss.files)


class Reply(Struct):
    """What a worker has made of one batch."""

    results: list[tuple[int, Raw]] = []  # msgspec copies these
    missing: list[tuple[int, MissingFiles]] = []
    error: tuple[str, str] | None = None  # the name of its class, and its message
    notice: str = ""

    def run(
        self, task: Task, shared: object, batch: EncodedBatch, listener: Listener | None = None
    ) -> None:
        item_type = list(typing.get_type_hints(task).values())[1]
        for index, raw in batch:
            with listening(listener, index):
                self.add(index, run_task(task, shared, msgpack.decode(raw, type=item_type)))

    def add(self, index: int, outcome: object) -> None:
        if isinstance(outcome, MissingFiles):
            self.missing.append((index, outcome))
        else:
            self.results.append((index, Raw(msgpack.encode(outcome))))

    def fail(self, error: TextprepError) -> None:
        """It travels as a value, so that nothing retries it or adds a traceback."""
        self.error = nearest_class(error).__name__, str(error)

    @staticmethod
    def decode(data: bytes) -> "Reply":
        return msgpack.decode(data, type=Reply)

    def outcomes(self, result_type: Any) -> Outcomes:
        """On the driver: what was finished, and then the error, if there was one."""
        decode = msgpack.Decoder(result_type).decode
        yield from ((index, decode(raw)) for index, raw in self.results)
        yield from self.missing
        self.raise_error()

    def raise_error(self) -> None:
        if self.error:
            raise getattr(errors, self.error[0], TextprepError)(self.error[1])


def result_type(task: Task) -> Any:
    return typing.get_type_hints(task)["return"]


def longest_first(seconds: Sequence[float]) -> list[int]:
    """The items' indexes, in the order that lets the workers finish together."""
    return sorted(range(len(seconds)), key=seconds.__getitem__, reverse=True)


def in_batches(
    indexes: Iterable[int], seconds: Sequence[float], batch_seconds: float
) -> Iterator[list[int]]:
    """A reply has its cost, so brief items share one."""
    batch, total = [], 0.0
    for index in indexes:
        batch.append(index)
        total += seconds[index]
        if total >= batch_seconds:
            yield batch
            batch, total = [], 0.0
    if batch:
        yield batch


def worker_died(cause: str) -> OutOfResources:
    return OutOfResources(
        f"A worker died {MOST_RETRIES + 1} times on one task ({cause}), perhaps for lack of "
        f"memory. {FEWER_WORKERS}"
    )


def out_of_memory() -> OutOfResources:
    return OutOfResources(f"A worker ran out of memory. {FEWER_WORKERS}")
