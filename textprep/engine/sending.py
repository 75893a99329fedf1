"""What an executor must know of the user's code, to send it to the workers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, TypeAlias

Pickler: TypeAlias = Callable[[object, Iterable[ModuleType]], bytes]


class SentByValue(ABC):
    """It holds objects of modules that a worker may lack."""

    @abstractmethod
    def reduced(self, pickled: Pickler) -> tuple[Any, ...]:
        """As `__reduce__`. `pickled` packs an object with all that it needs of some modules."""
