"""Next-token training pairs as views on one array of ids."""

import operator
from typing import SupportsIndex

from textprep.arrays import Array
from textprep.errors import UsageError


class Windows:
    """A map-style dataset. Pair `i` is `ids[i : i + length]` and, as label, the same one later."""

    def __init__(self, ids: Array, length: int) -> None:
        if not isinstance(length, SupportsIndex) or length < 1:
            raise UsageError(f"The window length is {length!r}. Give a whole number from 1.")
        self.ids, self.length = ids, operator.index(length)

    def __len__(self) -> int:
        return max(len(self.ids) - self.length, 0)

    def __getitem__(self, index: SupportsIndex) -> tuple[Array, Array]:
        start = operator.index(index)
        if not -len(self) <= start < len(self):
            raise IndexError(f"There is no window {start} among {len(self)}.")
        start %= len(self)
        return self.ids[start : start + self.length], self.ids[start + 1 : start + self.length + 1]
