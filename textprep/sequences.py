"""Lists that take little memory, for what the driver knows of each of millions of units."""

import os
import tempfile
import weakref
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, BinaryIO, TypeVar, overload

import msgspec

from textprep.errors import StorageError

Item = TypeVar("Item")
Source = TypeVar("Source")

MOST_HELD_BYTES = 8 << 20  # the rest of a list lies in a temporary file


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
    """Keeps its items encoded, end to end, so each one that comes out is a copy."""

    def __init__(self, kind: type[Item], items: Iterable[Item] = ()) -> None:
        self._decode = msgspec.msgpack.Decoder(kind).decode
        self._starts, self._sizes = array("q"), array("q")
        self._file: BinaryIO | None = None
        self._file_bytes = 0
        self._held = bytearray()  # what follows the file's end
        self.extend(items)

    def __len__(self) -> int:
        return len(self._starts)

    def append(self, item: Item) -> None:
        self[len(self._starts)] = item

    def extend(self, items: Iterable[Item]) -> None:
        for item in items:
            self.append(item)

    def __setitem__(self, index: int, item: Item) -> None:
        """The list grows as needed, so results may be put in their places in any order."""
        while len(self._starts) <= index:
            self._starts.append(0)
            self._sizes.append(0)
        data = msgspec.msgpack.encode(item)
        self._starts[index], self._sizes[index] = self._file_bytes + len(self._held), len(data)
        self._held += data
        if len(self._held) >= MOST_HELD_BYTES:
            self._spill()

    def _spill(self) -> None:
        try:
            if not self._file:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            self._file.write(self._held)
            self._file.flush()
        except OSError as error:
            raise no_temporary_room(error) from None
        self._file_bytes += len(self._held)
        self._held = bytearray()

    def _item(self, index: int) -> Item:
        start, size = self._starts[index], self._sizes[index]
        if self._file and start < self._file_bytes:
            return self._decode(os.pread(self._file.fileno(), size, start))
        start -= self._file_bytes
        return self._decode(self._held[start : start + size])
