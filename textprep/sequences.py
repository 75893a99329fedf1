"""Lists that take little memory, for what the driver knows of each of millions of units."""

import tempfile
import weakref
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar, overload

import msgspec

from textprep.errors import StorageError

Item = TypeVar("Item")
Source = TypeVar("Source")

MOST_HELD_BYTES = 16 << 20  # a longer list moves to a temporary file


def no_temporary_room(error: Exception) -> StorageError:
    return StorageError(
        f"Cannot write a temporary file on this machine ({error}). Free some space, or set TMPDIR "
        "to a larger disk, and run the command again: finished work is kept."
    )


class _MadeOnDemand(Sequence[Item]):
    def _item(self, index: int) -> Item:
        raise NotImplementedError

    @overload
    def __getitem__(self, index: int) -> Item: ...
    @overload
    def __getitem__(self, index: slice) -> list[Item]: ...
    def __getitem__(self, index: int | slice) -> Item | list[Item]:
        if isinstance(index, slice):
            return list(map(self._item, range(len(self))[index]))
        return self._item(index)

    def __iter__(self) -> Iterator[Item]:
        return map(self._item, range(len(self)))


class LazyList(_MadeOnDemand[Item]):
    """Like `[make(source) for source in sources]`, but an item is made whenever it is asked for."""

    def __init__(self, make: Callable[[Source], Item], sources: Sequence[Source]) -> None:
        self._make: Callable[[Any], Item] = make
        self._sources: Sequence[Any] = sources

    def __len__(self) -> int:
        return len(self._sources)

    def _item(self, index: int) -> Item:
        return self._make(self._sources[index])


def picked(items: Sequence[Item], indexes: Sequence[int]) -> LazyList[Item]:
    return LazyList(items.__getitem__, indexes)


class SpilledList(_MadeOnDemand[Item]):
    """Keeps its items encoded, so each one that comes out is a copy. It is for one thread."""

    def __init__(self, kind: type[Item], items: Iterable[Item] = ()) -> None:
        self._decode = msgspec.msgpack.Decoder(kind).decode
        self._file = tempfile.SpooledTemporaryFile(MOST_HELD_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._starts, self._sizes, self._end = array("q"), array("q"), 0
        self.extend(items)

    def __len__(self) -> int:
        return len(self._starts)

    def append(self, item: Item) -> None:
        self[len(self)] = item

    def extend(self, items: Iterable[Item]) -> None:
        for item in items:
            self.append(item)

    def __setitem__(self, index: int, item: Item) -> None:
        """The list grows as needed, so results may be put in their places in any order."""
        data = msgspec.msgpack.encode(item)
        try:
            if self._file.tell() != self._end:  # a seek would empty the write buffer
                self._file.seek(self._end)
            self._file.write(data)
        except OSError as error:
            raise no_temporary_room(error) from None
        while len(self._starts) <= index:
            self._starts.append(0)
            self._sizes.append(0)
        self._starts[index], self._sizes[index] = self._end, len(data)
        self._end += len(data)

    def _item(self, index: int) -> Item:
        try:
            self._file.seek(self._starts[index])
        except OSError as error:  # from what was still in the write buffer
            raise no_temporary_room(error) from None
        return self._decode(self._file.read(self._sizes[index]))
