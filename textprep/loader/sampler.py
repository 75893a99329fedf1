"""Which samples a rank reads next.

All ranks share one stream, epoch after epoch, and are dealt its samples in turn. So a single
number, how far the stream is used up, is the state for any number of ranks and workers.
An epoch in which the dataset was appended to also has the list of those appends.

A loop over a sampler reads one stretch of the stream: `epochs` epochs long, and the first such
stretch unless `set_epoch` chose another. It starts at the state's position.

The order is computed position by position, and so takes no memory.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
import numpy as np

from textprep.arrays import Array
from textprep.dataset.versions import fingerprint_of
from textprep.errors import UsageError
from textprep.hashing import number_of
from textprep.loader.split_reader import SplitReader

Sample = TypeVar("Sample")

POSITIONS_AT_ONCE = 4096
ENDLESS = 1 << 62
APPENDS = "appends"  # a key that a state has only if it needs it
NO_STATE = "This is no sampler's state. Give what state_dict() returned."

ORDER_VERSION = 1  # part of a saved state: change it when the order changes
ROUNDS = 8


class Append(NamedTuple):
    """An append that a sampler met within an epoch."""

    samples: int  # before it
    used: int  # of that epoch's, by then


def check_whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise UsageError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


class View(ABC, Generic[Sample]):
    """Samples by number: what torch calls a map-style dataset."""

    _noun: str
    _reader: SplitReader

    @abstractmethod
    def _count_in(self, shards: int) -> int:
        """The samples in so many of the first shards. Later shards change none of them."""

    @abstractmethod
    def _read(self, number: int) -> Sample: ...

    def _samples(self) -> str:
        """What decides, besides the shards, which sample a number stands for."""
        return f"{self._noun}s"

    def _for_epochs(self, numbers: Array, epochs: Array) -> list[int]:
        """What a sampler hands out for these samples, in these epochs."""
        return list(numbers.tolist())

    def __len__(self) -> int:
        return self._count_in(len(self._reader.shards))

    def _check_number(self, number: int) -> int:
        number, count = operator.index(number), self._count_in(len(self._reader.shards))
        if not -count <= number < count:
            raise IndexError(f"There is no {self._noun} {number}: there are {count:,}, from 0.")
        return number % count

    def __getitem__(self, number: int) -> Sample:
        return self._read(self._check_number(number))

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
        self._seed = check_whole_number("seed", seed, 0)
        self._block = None if block is None else check_whole_number("block", block, 1)
        self._rank = check_whole_number("rank", rank, 0)
        self._world_size = check_whole_number("world_size", world_size, self._rank + 1)
        self._epochs = None if epochs is None else check_whole_number("epochs", epochs, 1)
        self._epoch: int | None = None  # what `set_epoch` was last given
        self._restored = 0  # the position that was last loaded
        # Until the caller moves the sampler, loops start at 0, even after a loader resumed one.
        self._starts_over = True
        if not len(view) or self._end < world_size:
            raise UsageError(
                f"{len(view):,} {view._noun}(s) are too few for {world_size} rank(s). "
                "Use more data or shorter samples."
            )
        self._appends: list[Append] = []
        self._append_epoch = 0  # the one that they belong to
        self._settings = {
            "dataset": fingerprint_of(view._reader.shards),
            "samples": view._reader.describe(view._samples()),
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
            batch = np.array(positions[start : start + POSITIONS_AT_ONCE], np.int64)
            numbers = self._shuffle_positions(batch) if self._shuffle else batch % len(self._view)
            yield from self._view._for_epochs(numbers, batch // len(self._view))

    def _shuffle_positions(self, positions: Array) -> Array:
        count, epoch, seed, block = len(self._view), self._append_epoch, self._seed, self._block
        numbers = shuffle_positions(positions, count, seed, block)
        if appends := self._appends:
            has_grown = positions // count == epoch
            places = positions[has_grown] % count
            numbers[has_grown] = shuffle_with_appends(places, count, appends, epoch, seed, block)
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
        if check_whole_number("count", count, 0) > left:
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
        epoch = check_whole_number("epoch", epoch, 0)
        if epoch < (self._epoch or 0):
            self._position = self._restored
        self._epoch, self._starts_over = epoch, False
        self._position = max(self._position, self._start)

    def state_dict(self) -> dict[str, Any]:
        """The same on every rank."""
        return self._state_at(self._position)

    def _state_at(self, position: int) -> dict[str, Any]:
        state = self._settings | {"position": position}
        if self._appends and _epoch_of(position, len(self._view)) == self._append_epoch:
            state[APPENDS] = list(map(list, self._appends))
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """It may be of a version before an append. Its epoch then gets the new samples too."""
        keys = {*self._settings, "position"}
        if not isinstance(state, Mapping) or state.keys() - {APPENDS} != keys:
            raise UsageError(NO_STATE)
        if (shards := self._view._reader.shard_count_of(state["dataset"])) is None:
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
        position = check_whole_number("The state's position", state["position"], 0)
        count_then, count = self._view._count_in(shards), len(self._view)
        epoch = _epoch_of(position, count_then)
        used = position - epoch * count_then
        appends = _parse_appends(state.get(APPENDS, []), Append(count_then, used))
        if used and count > count_then:
            appends.append(Append(count_then, used))
        self._appends, self._append_epoch = appends, epoch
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


def _parse_appends(saved: object, now: Append) -> list[Append]:
    try:
        appends = msgspec.convert(saved, list[Append])
    except msgspec.ValidationError:
        raise UsageError(NO_STATE) from None
    for append, later in pairwise([*appends, now]):
        if not (0 < append.used <= append.samples < later.samples and append.used <= later.used):
            raise UsageError(NO_STATE)
    return appends


def shuffle_positions(positions: Array, count: int, seed: int, block: int | None) -> Array:
    """The samples at these positions, where epoch after epoch is laid end to end."""
    epochs, places = np.divmod(positions, count)
    keys = _scramble(epochs.astype(np.uint64) + np.uint64(number_of(f"order {seed}")))
    if block is None or block >= count:
        return _permute(places, count, keys)
    whole_blocks, rest = divmod(count, block)
    blocks, places = np.divmod(places, block)
    block_keys, whole = _scramble(keys ^ blocks.astype(np.uint64)), blocks < whole_blocks
    blocks[whole] = _permute(blocks[whole], whole_blocks, keys[whole])
    places[whole] = _permute(places[whole], block, block_keys[whole])
    places[~whole] = _permute(places[~whole], rest, block_keys[~whole])
    # The short block comes last. The turn gives it, and all others, other samples in each epoch.
    turn = (keys % np.uint64(count)).astype(np.int64)
    samples: Array = (blocks * block + places + turn) % count
    return samples


def _permute(positions: Array, count: int, keys: Array) -> Array:
    """Where a permutation of `range(count)` sends each position. Each key picks a permutation.

    A Feistel network permutes a range of 4^n. What lands past `count` goes through it again.
    """
    half = max(((count - 1).bit_length() + 1) // 2, 2)
    mask = np.uint64((1 << half) - 1)
    values: Array = positions.astype(np.uint64)
    waiting = np.arange(len(positions))
    while len(waiting):
        left: Array = values[waiting] >> half
        right: Array = values[waiting] & mask
        key = keys[waiting]
        for step in range(ROUNDS):
            key = _scramble(key + np.uint64(step + 1))
            left, right = right, (left + _scramble(right ^ key)) & mask
        values[waiting] = left << half | right
        waiting = waiting[values[waiting] >= count]
    return values.astype(np.int64)


def _scramble(values: Array) -> Array:
    """Plain arithmetic, since NumPy's generators are not promised to stay as they are."""
    for _ in range(2):
        values = (values ^ values >> 32) * np.uint64(0xD6E8FEB86659FD93)
    scrambled: Array = values ^ values >> 32
    return scrambled


def shuffle_with_appends(
    places: Array, count: int, appends: Sequence[Append], epoch: int, seed: int, block: int | None
) -> Array:
    """The samples at these places of an epoch in which the dataset has grown to `count`.

    The old samples that were left keep their order, and the new ones are spread evenly among them.
    So each place is traced back, from the latest append on, until it is a new sample's.
    """
    samples, waiting = np.empty_like(places), np.arange(len(places))
    for append in reversed(appends):
        added, since = count - append.samples, places - append.used
        left, run = append.samples - append.used, block or 1
        new_before = _new_among_first(since, left, added, run)
        is_new = _new_among_first(since + 1, left, added, run) > new_before
        new = shuffle_positions(
            epoch * added + new_before[is_new], added, seed + append.samples, block
        )
        samples[waiting[is_new]] = append.samples + new
        places, waiting, count = (places - new_before)[~is_new], waiting[~is_new], append.samples
    samples[waiting] = shuffle_positions(epoch * count + places, count, seed, block)
    return samples


def _new_among_first(places: Array, old: int, new: int, run: int) -> Array:
    """Whole runs of old and of new samples are mixed. The rest of the old and new ones follow."""
    new_runs, runs = new // run, new // run + old // run
    passed, in_run = np.divmod(np.minimum(places, runs * run), run)

    def new_among(first_runs: Array) -> Array:
        exact = first_runs.astype(object)  # the products may not fit in 64 bits
        return np.array(exact * new_runs // max(runs, 1), np.int64)

    before, after = new_among(passed), new_among(passed + 1)
    in_rest = np.maximum(places - runs * run - old % run, 0)
    total: Array = before * run + (after - before) * in_run + in_rest
    return total
