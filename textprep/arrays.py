"""Many sequences as one flat array with offsets."""

from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]


def offsets_of(lengths: npt.ArrayLike) -> Array:
    """`[2, 3]` gives `[0, 2, 5]`, always in 64 bits."""
    lengths = np.asarray(lengths, np.int64)
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def locate(edges: Array, number: int) -> tuple[int, int]:
    """The part that holds item `number`, and the item's number in that part.

    Part `n` has the items from `edges[n]` up to `edges[n + 1]`, as `offsets_of` gives them.
    """
    part = int(edges.searchsorted(number, "right")) - 1
    return part, number - int(edges[part])


def spans(edges: Array, start: int, end: int) -> Iterator[tuple[int, int, int]]:
    """Each part that `[start, end)` touches, with the range in that part's own numbers."""
    while start < end:
        part, first = locate(edges, start)
        length = min(end, int(edges[part + 1])) - start
        yield part, first, first + length
        start += length


def narrowest_dtype(largest_id: int) -> str:
    return "uint16" if largest_id < 1 << 16 else "uint32"


def bytes_of(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def arrow_column(values: Array) -> Any:
    """Like `pyarrow.array`, which would first import pandas, for a quarter of a second."""
    import pyarrow as pa

    buffers = [None, pa.py_buffer(bytes_of(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


class Ragged(NamedTuple):
    """Sequence `i` is `values[offsets[i]:offsets[i + 1]]`."""

    values: Array
    offsets: Array

    @classmethod
    def of_bytes(cls, texts: Sequence[bytes]) -> "Ragged":
        values = np.frombuffer(b"".join(texts), np.uint8)
        return cls(values, offsets_of(list(map(len, texts))))

    @classmethod
    def of_lists(cls, lists: Sequence[Sequence[int]]) -> "Ragged":
        offsets = offsets_of(list(map(len, lists)))
        return cls(np.fromiter(chain.from_iterable(lists), np.uint32, offsets[-1]), offsets)

    @classmethod
    def of_arrays(cls, arrays: Sequence[Array]) -> "Ragged":
        values = np.concatenate(arrays) if arrays else np.empty(0, np.uint32)
        return cls(values, offsets_of(list(map(len, arrays))))

    @property
    def lengths(self) -> Array:
        return np.diff(self.offsets)

    def at(self, index: int) -> Array:
        return self.values[self.offsets[index] : self.offsets[index + 1]]

    def to_arrays(self) -> list[Array]:
        return [self.values[start:end] for start, end in pairwise(self.offsets.tolist())]

    def to_bytes(self) -> list[bytes]:
        data = self.values.data
        return [bytes(data[start:end]) for start, end in pairwise(self.offsets.tolist())]


def with_room(array: Array, rows: int) -> Array:
    """`array` with at least that many rows, the new ones zero. Doubling keeps growth linear."""
    if rows <= len(array):
        return array
    larger = np.zeros((max(rows, 2 * len(array)), *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger
