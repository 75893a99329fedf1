"""One call of a stage's function, which is the same in this process and on a worker."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from msgspec import Struct

from textprep.engine import warm
from textprep.engine.cache.blocks import CacheMiss
from textprep.engine.cache.folder import Cache
from textprep.engine.cache.repair import reporting_all_misses

Context = TypeVar("Context")
Item = TypeVar("Item")
Result = TypeVar("Result")


class Needs(NamedTuple):
    """What a worker must have as the driver does, beyond what every job needs."""

    folders: Sequence[str]  # that it writes to
    files: Sequence[str]  # some of those that the next stage reads
    libraries: Sequence[str]


class Lacking(Struct):
    """In place of a result: all that the cache lacks for one item."""

    cache: Cache
    files: set[str]


def attempt(
    task: Callable[[Context, Item], Result], context: Context, item: Item
) -> Result | Lacking:
    warm.forget(unless_for=task)
    try:
        with reporting_all_misses(item):
            return task(context, item)
    except CacheMiss as miss:
        return Lacking(miss.cache, miss.files)


def successes(outcomes: Iterable[tuple[int, Result | Lacking]]) -> Iterator[tuple[int, Result]]:
    """Let the stage finish what it can, and then raise one `CacheMiss` for all of the rest."""
    lacking = []
    for index, outcome in outcomes:
        if isinstance(outcome, Lacking):
            lacking.append(outcome)
        else:
            yield index, outcome
    if lacking:
        raise CacheMiss(lacking[0].cache, {file for item in lacking for file in item.files})
