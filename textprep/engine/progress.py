"""What a job tells while it runs, from a task's share of its item up to the progress bar."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TypeAlias

Listener: TypeAlias = Callable[[int, float], None]  # an item's index, and the share that is done

_listener: ContextVar[Callable[[float], None] | None] = ContextVar("listener", default=None)


class Progress:
    """This base class keeps quiet, but for notices."""

    def start(self, title: str, total: int, unit: str = "B") -> None:
        """A stage begins, and the one before it has ended."""

    def advance(self, amount: int) -> None:
        pass

    def note_compiling(self) -> None:
        """The stage waits for Numba, which it does only in the first run after an install."""

    def notice(self, text: str) -> None:
        """Why nothing moves. It may come from any thread."""
        logging.getLogger("textprep").warning(text)


class Timed(Progress):
    """Passes everything on, and notes how long each stage took."""

    def __init__(self, shown: Progress) -> None:
        self.shown, self.seconds = shown, dict[str, float]()
        self._title, self._since = "Planning", time.monotonic()

    def start(self, title: str, total: int, unit: str = "B") -> None:
        self.lap(title)
        self.shown.start(title, total, unit)

    def advance(self, amount: int) -> None:
        self.shown.advance(amount)

    def note_compiling(self) -> None:
        self.shown.note_compiling()

    def notice(self, text: str) -> None:
        self.shown.notice(text)

    def lap(self, title: str) -> None:
        now = time.monotonic()
        self.seconds[self._title] = round(self.seconds.get(self._title, 0) + now - self._since, 3)
        self._title, self._since = title, now


class ItemProgress:
    """Moves the bar by each item's size in all, however often, and from whichever thread."""

    def __init__(self, progress: Progress, sizes: Sequence[int]) -> None:
        self._progress, self._sizes = progress, sizes
        self._left = list(sizes)
        self._lock = threading.Lock()

    def update(self, index: int, share: float) -> None:
        # The last byte waits for the result, since a full bar ends a log's lines.
        self._set_left(index, max(round((1 - share) * self._sizes[index]), 1), is_done=False)

    def finish(self, index: int) -> None:
        self._set_left(index, 0, is_done=True)

    def _set_left(self, index: int, left: int, is_done: bool) -> None:
        with self._lock:
            if is_done or left < self._left[index]:  # a task that is retried starts further back
                self._progress.advance(self._left[index] - left)
                self._left[index] = left


def report_progress(share: float) -> None:
    """In a task: this much of its item is done."""
    if share and (listener := _listener.get()):
        listener(share)


@contextmanager
def listening(listener: Listener | None, index: int) -> Iterator[None]:
    """Around the task of the item with this index."""
    token = _listener.set(listener and partial(listener, index))
    try:
        yield
    finally:
        _listener.reset(token)
