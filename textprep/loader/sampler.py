"""Which samples a rank reads next.

All ranks share one stream, epoch after epoch, and are dealt its samples in turn. So a single
number, how far the stream is used up, is the state for any number of ranks and workers.
An epoch in which the dataset was appended to also has the list of those appends.

A loop over a sampler reads one stretch of the stream: `epochs` epochs long, and the first such
stretch unless `set_epoch` chose another. It starts at the state's position.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

from textprep.arrays import Array
from textprep.dataset.versions import fingerprint_of
from textprep.errors import UsageError
from textprep.loader.files import ShardFiles
from textprep.loader.order import ORDER_VERSION, Growth, shuffled, with_growth

Sample = TypeVar("Sample")

POSITIONS_AT_ONCE = 4096
ENDLESS = 1 << 62
GROWTHS = "appends"  # a key that a state has only if it needs it
NO_STATE = "This is no sampler's state. Give what state_dict() returned."


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise UsageError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


class View(ABC, Generic[Sample]):
    """Samples by number: what torch calls a map-style dataset."""

    _noun: str
    _files: ShardFiles

    @abstractmethod
    def _count_in(self, shards: int) -> int:
        """The samples in so many of the first shards. Later shards change none of them."""

    @abstractmethod
    def _read(self, number: int) -> Sample: ...

    def _samples(self) -> str:
        """What decides, besides the shards, which sample a number stands for."""
        return f"{self._noun}s"

    def __len__(self) -> int:
        return self._count_in(len(self._files.shards))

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
    """Yields sample numbers. That does not move its state, so prefetching cannot."""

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
        self._epochs = None if epochs is None else whole_number("epochs", epochs, 1)
        self._epoch: int | None = None  # what `set_epoch` was last given
        self._restored = 0  # the position that was last loaded
        # Until the caller moves the sampler, loops start at 0, even after a loader resumed one.
        self._starts_over = True
        if not len(view) or self._end < world_size:
            raise UsageError(
                f"{len(view):,} {view._noun}(s) are too few for {world_size} rank(s). "
                "Use more data or shorter samples."
            )
        self._growths: list[Growth] = []
        self._grown_epoch = 0  # the one that they belong to
        self._settings = {
            "dataset": fingerprint_of(view._files.shards),
            "samples": view._files.described(view._samples()),
            "order_version": ORDER_VERSION,
            "shuffle": self._shuffle,
            "seed": self._seed,
            "block": self._block,
        }

    @property
    def _start(self) -> int:
        """Of the stretch that loops read."""
        return (self._epoch or 0) * (self._epochs or 1) * len(self._view)

    @property
    def _end(self) -> int:
        return ENDLESS if self._epochs is None else self._start + self._epochs * len(self._view)

    @property
    def _loop_start(self) -> int:
        return 0 if self._starts_over else self._position

    def _left_from(self, position: int) -> int:
        return max(self._end - position, 0) // self._world_size

    def __len__(self) -> int:
        if self._epochs is None:
            raise TypeError("A sampler with epochs=None has no length.")
        return self._left_from(self._loop_start)

    def __iter__(self) -> Iterator[int]:
        return _Loop(self)

    def _numbers_from(self, position: int) -> Iterator[int]:
        first, step = position + self._rank, self._world_size
        return self._numbers(range(first, first + self._left_from(position) * step, step))

    def _numbers(self, positions: range) -> Iterator[int]:
        for start in range(0, len(positions), POSITIONS_AT_ONCE):
            own = np.array(positions[start : start + POSITIONS_AT_ONCE], np.int64)
            yield from (self._shuffled(own) if self._shuffle else own % len(self._view)).tolist()

    def _shuffled(self, positions: Array) -> Array:
        count, epoch, seed, block = len(self._view), self._grown_epoch, self._seed, self._block
        numbers = shuffled(positions, count, seed, block)
        if self._growths:
            has_grown = positions // count == epoch
            places = positions[has_grown] % count
            numbers[has_grown] = with_growth(places, count, self._growths, epoch, seed, block)
        return numbers

    def samples(self) -> Iterator[Sample]:
        """The samples themselves, each counted as it is handed out. For use without DataLoader."""
        for number in self:
            sample = self._view[number]
            self.advance(1)
            yield sample

    def advance(self, count: int) -> None:
        """Say that this rank, like every other, has used `count` more samples."""
        left = self._left_from(self._position)
        if whole_number("count", count, 0) > left:
            raise UsageError(
                f"Cannot advance by {count:,}: this rank has {left:,} sample(s) left. "
                "Give the size of this rank's own batch, once."
            )
        self._position += int(count) * self._world_size
        self._starts_over = False

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop read this epoch, counted from 0, in that epoch's own order.

        What a loaded state has used stays used: its epoch goes on, and earlier ones are empty.
        """
        epoch = whole_number("epoch", epoch, 0)
        if epoch < (self._epoch or 0):
            self._position = self._restored
        self._epoch, self._starts_over = epoch, False
        self._position = max(self._position, self._start)

    def state_dict(self) -> dict[str, Any]:
        """The same on every rank."""
        return self._state_at(self._position)

    def _state_at(self, position: int) -> dict[str, Any]:
        state = self._settings | {"position": position}
        if self._growths and _epoch_of(position, len(self._view)) == self._grown_epoch:
            state[GROWTHS] = list(map(list, self._growths))
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """It may be of a version before an append. Its epoch then gets the new samples too."""
        keys = {*self._settings, "position"}
        if not isinstance(state, Mapping) or state.keys() - {GROWTHS} != keys:
            raise UsageError(NO_STATE)
        if (shards := self._view._files.shards_in(state["dataset"])) is None:
            raise UsageError(
                "The state belongs to another dataset, split or version. Open the one it was "
                'saved from, with version=state["dataset"], or start without a state. A state goes '
                "on in a later version only if that was built with `--append`."
            )
        for name, value in self._settings.items():
            if name != "dataset" and state[name] != value:
                raise UsageError(
                    f"The state was saved with {name}={state[name]!r}, and this sampler has "
                    f"{name}={value!r}. Use the same settings, or start without a state."
                )
        position = whole_number("The state's position", state["position"], 0)
        count_then, count = self._view._count_in(shards), len(self._view)
        epoch = _epoch_of(position, count_then)
        used = position - epoch * count_then
        growths = _checked_growths(state.get(GROWTHS, []), Growth(count_then, used))
        if used and count > count_then:
            growths.append(Growth(count_then, used))
        self._growths, self._grown_epoch = growths, epoch
        self._restored, self._starts_over = epoch * count + used, False
        self._position = max(self._restored, self._start)


class _Loop(Iterator[int]):
    """One loop over a sampler. Its own state counts what it has handed out.

    torchdata's `StatefulDataLoader` saves that state as it asks for each batch, and keeps the one
    of the last batch that it delivered. So that loader resumes exactly, with no call to `advance`.
    """

    def __init__(self, sampler: Sampler[Any]) -> None:
        self._sampler = sampler
        self._go_to(sampler._loop_start)

    def _go_to(self, position: int) -> None:
        self._position = position
        self._numbers = self._sampler._numbers_from(position)

    def __next__(self) -> int:
        number = next(self._numbers)
        self._position += self._sampler._world_size
        return number

    def state_dict(self) -> dict[str, Any]:
        return {
            "sampler": self._sampler._state_at(self._position),
            "epoch": self._sampler._epoch,
            "starts_over": self._sampler._starts_over,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        sampler = self._sampler
        sampler.load_state_dict(state["sampler"])
        # The loader loads only when its loop begins. A `set_epoch` before that is the later word.
        if sampler._epoch is None:
            sampler._epoch, sampler._starts_over = state["epoch"], state["starts_over"]
        self._go_to(sampler._position)


def _epoch_of(position: int, count: int) -> int:
    """At an epoch's very end, still that one: new samples are seen before any is repeated."""
    return max(position - 1, 0) // max(count, 1)


def _checked_growths(saved: object, now: Growth) -> list[Growth]:
    try:
        growths = msgspec.convert(saved, list[Growth])
    except msgspec.ValidationError:
        raise UsageError(NO_STATE) from None
    for growth, later in pairwise([*growths, now]):
        if not (0 < growth.used <= growth.samples < later.samples and growth.used <= later.used):
            raise UsageError(NO_STATE)
    return growths
