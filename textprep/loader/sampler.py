"""Which samples a rank reads next.

All ranks share one stream, epoch after epoch, and are dealt its samples in turn. So a single
number, how far the stream is used up, is the state for any number of ranks and workers.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, Generic, TypeVar

import numpy as np

from textprep.errors import UsageError
from textprep.loader.order import ORDER_VERSION, shuffled

Sample = TypeVar("Sample")

POSITIONS_AT_ONCE = 4096
ENDLESS = 1 << 62


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise UsageError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


class View(ABC, Generic[Sample]):
    """Samples by number: what torch calls a map-style dataset."""

    _noun: str

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def _read(self, number: int) -> Sample: ...

    @abstractmethod
    def _identity(self) -> dict[str, Any]:
        """All that decides which sample a number stands for."""

    def _checked(self, number: int) -> int:
        number, count = operator.index(number), len(self)
        if not -count <= number < count:
            raise IndexError(f"There is no {self._noun} {number}: there are {count:,}, from 0.")
        return number % count

    def __getitem__(self, number: int) -> Sample:
        return self._read(self._checked(number))

    def __iter__(self) -> Iterator[Sample]:
        return map(self._read, range(len(self)))

    def sampler(
        self,
        *,
        seed: int = 0,
        shuffle: bool = True,
        block: int | None = None,
        epochs: int | None = 1,
        rank: int = 0,
        world_size: int = 1,
    ) -> "Sampler[Sample]":
        """`epochs=None` never ends. With `block`, that many neighbours are read together."""
        return Sampler(self, seed, shuffle, block, epochs, rank, world_size)


class Sampler(Generic[Sample]):
    """Yields sample numbers. Only `advance` moves its state, so prefetching cannot."""

    def __init__(
        self,
        view: View[Sample],
        seed: int,
        shuffle: bool,
        block: int | None,
        epochs: int | None,
        rank: int,
        world_size: int,
    ) -> None:
        self._view, self._shuffle, self._position = view, bool(shuffle), 0
        self._seed = whole_number("seed", seed, 0)
        self._block = None if block is None else whole_number("block", block, 1)
        self._rank = whole_number("rank", rank, 0)
        self._world_size = whole_number("world_size", world_size, self._rank + 1)
        self._end = ENDLESS if epochs is None else whole_number("epochs", epochs, 1) * len(view)
        if not len(view) or self._end < world_size:
            raise UsageError(
                f"{len(view):,} {view._noun}(s) are too few for {world_size} rank(s). "
                "Use more data or shorter samples."
            )
        self._settings = view._identity() | {
            "order_version": ORDER_VERSION,
            "shuffle": self._shuffle,
            "seed": self._seed,
            "block": self._block,
        }

    @property
    def _left(self) -> int:
        return max(self._end - self._position, 0) // self._world_size

    def __len__(self) -> int:
        if self._end == ENDLESS:
            raise TypeError("A sampler with epochs=None has no length.")
        return self._left

    def __iter__(self) -> Iterator[int]:
        first, step = self._position + self._rank, self._world_size
        return self._numbers(range(first, first + self._left * step, step))

    def _numbers(self, positions: range) -> Iterator[int]:
        count = len(self._view)
        for start in range(0, len(positions), POSITIONS_AT_ONCE):
            own = np.array(positions[start : start + POSITIONS_AT_ONCE], np.int64)
            own = shuffled(own, count, self._seed, self._block) if self._shuffle else own % count
            yield from own.tolist()

    def samples(self) -> Iterator[Sample]:
        """The samples themselves, each counted as it is handed out. For use without DataLoader."""
        for number in self:
            sample = self._view[number]
            self.advance(1)
            yield sample

    def advance(self, count: int) -> None:
        """Say that this rank, like every other, has used `count` more samples."""
        if whole_number("count", count, 0) > self._left:
            raise UsageError(
                f"Cannot advance by {count:,}: this rank has {self._left:,} sample(s) left. "
                "Give the size of this rank's own batch, once."
            )
        self._position += int(count) * self._world_size

    def state_dict(self) -> dict[str, Any]:
        """The same on every rank."""
        return self._settings | {"position": self._position}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping) or state.keys() != self.state_dict().keys():
            raise UsageError("This is no sampler's state. Give what state_dict() returned.")
        if state["dataset"] != self._settings["dataset"]:
            raise UsageError(
                "The state belongs to another dataset, split or version. Open the one it was "
                "saved from, with version= if it was refreshed since, or start without a state."
            )
        for name, value in self._settings.items():
            if state[name] != value:
                raise UsageError(
                    f"The state was saved with {name}={state[name]!r}, and this sampler has "
                    f"{name}={value!r}. Use the same settings, or start without a state."
                )
        self._position = whole_number("The state's position", state["position"], 0)
