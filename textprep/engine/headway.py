"""How far a long task has come, from the task to the progress bar."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeAlias

from textprep.engine.progress import Progress

Listener: TypeAlias = Callable[[int, float], None]  # an item's index, and the share that is done

_listener: ContextVar[Callable[[float], None] | None] = ContextVar("listener", default=None)


def tell(share: float) -> None:
    """In a task: this much of its item is done."""
    if share and (listener := _listener.get()):
        listener(share)


@contextmanager
def listening(listener: Callable[[float], None]) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


class Headway:
    """Moves the bar by each item's size in all, however often, and from whichever thread."""

    def __init__(self, progress: Progress, sizes: Sequence[int]) -> None:
        self._progress, self._sizes = progress, sizes
        self._left = list(sizes)
        self._lock = threading.Lock()

    def hear(self, index: int, share: float) -> None:
        # The last byte waits for the result, since a full bar ends a log's lines.
        self._leave(index, max(round((1 - share) * self._sizes[index]), 1), is_done=False)

    def finish(self, index: int) -> None:
        self._leave(index, 0, is_done=True)

    def _leave(self, index: int, left: int, is_done: bool) -> None:
        with self._lock:
            if is_done or left < self._left[index]:  # a task that is retried starts further back
                self._progress.advance(self._left[index] - left)
                self._left[index] = left
