"""Many sequences as one flat array with offsets."""

from collections.abc import Iterator, Mapping, Sequence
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


# pyarrow's own conversions first import pandas, which takes each process a quarter of a second.


def arrow_column(values: Array) -> Any:
    import pyarrow as pa

    data = np.packbits(values, bitorder="little") if values.dtype == np.bool_ else values
    buffers = [None, pa.py_buffer(bytes_of(data))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def arrow_strings(texts: "Ragged") -> Any:
    """From UTF-8, as `large_string`, without a copy."""
    import pyarrow as pa

    buffers = [None, pa.py_buffer(texts.offsets), pa.py_buffer(texts.values)]
    return pa.Array.from_buffers(pa.large_string(), len(texts.offsets) - 1, buffers)


def arrow_table(columns: Mapping[str, Any], schema: Any = None) -> Any:
    """Each column is Arrow's or NumPy's. A schema picks its columns by their names."""
    import pyarrow as pa

    names = list(columns) if schema is None else schema.names
    arrays = [columns[name] for name in names]
    arrays = [arrow_column(array) if isinstance(array, np.ndarray) else array for array in arrays]
    table = pa.Table.from_arrays(arrays, names)
    return table if schema is None else table.cast(schema)


def numpy_column(column: Any) -> Array:
    """Of numbers, without nulls. It is read-only."""
    return np.from_dlpack(column.combine_chunks() if hasattr(column, "chunks") else column)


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
