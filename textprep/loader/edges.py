"""Parts laid end to end. Part `n` has the items from `edges[n]` up to `edges[n + 1]`."""

from collections.abc import Iterator

from textprep.arrays import Array


def locate(edges: Array, number: int) -> tuple[int, int]:
    """The part that holds item `number`, and the item's number in that part."""
    part = int(edges.searchsorted(number, "right")) - 1
    return part, number - int(edges[part])


def spans(edges: Array, start: int, end: int) -> Iterator[tuple[int, int, int]]:
    """Each part that `[start, end)` touches, with the range in that part's own numbers."""
    while start < end:
        part, own_start = locate(edges, start)
        length = min(end, int(edges[part + 1])) - start
        yield part, own_start, own_start + length
        start += length
