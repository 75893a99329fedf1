"""One costly object, such as an encoder, that a process keeps between the tasks of a stage.

It goes when a task of another stage starts, since that task needs the memory.
"""

import threading
from collections.abc import Callable
from typing import TypeVar

Kept = TypeVar("Kept")

_warm = threading.local()


def kept_for(task: object, key: object, make: Callable[[], Kept]) -> Kept:
    """The object for this key, made only if it is not the one in hand. `task` is who uses it."""
    if getattr(_warm, "key", None) != key:
        forget()  # first, so that there are never two
        _warm.kept = make()
        _warm.task, _warm.key = task, key
    kept: Kept = _warm.kept
    return kept


def forget(unless_for: object = None) -> None:
    if getattr(_warm, "task", None) is not unless_for:
        _warm.__dict__.clear()
