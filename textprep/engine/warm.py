"""Costly objects, such as an encoder, that a process keeps between the tasks of a stage.

They go when a task of another stage starts, since that task needs the memory.
"""

import threading
from collections.abc import Callable
from typing import TypeVar

Kept = TypeVar("Kept")

_warm = threading.local()


def kept_for(task: object, key: object, make: Callable[[], Kept], place: str = "") -> Kept:
    """The object for this key, made only if it is not the one in its place. `task` uses it."""
    forget(unless_for=task)
    _warm.task = task
    places = vars(_warm).setdefault("places", {})
    if place not in places or places[place][0] != key:
        places.pop(place, None)  # first, so that there are never two
        places[place] = key, make()
    kept: Kept = places[place][1]
    return kept


def forget(unless_for: object = None) -> None:
    if getattr(_warm, "task", None) is not unless_for:
        _warm.__dict__.clear()
