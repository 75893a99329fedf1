"""Mergers in this process. Kernels release the interpreter's lock, so each gets a core."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from textprep.arrays import Array
from textprep.bpe_training.counting import Counts
from textprep.bpe_training.merger import Merger, Report

Result = TypeVar("Result")


class LocalMergers:
    def __init__(self, loaders: Sequence[Callable[[], list[Counts]]]) -> None:
        self.loaders = loaders
        self.mergers: list[Merger] = []
        self.pool = ThreadPoolExecutor(len(loaders))

    def start(self, vocabulary: int, least_count: int) -> list[Report]:
        self.mergers.clear()
        least = least_count if len(self.loaders) == 1 else None
        self.mergers += self._each(lambda n: Merger(self.loaders[n](), vocabulary, least))
        return self._each(lambda n: self.mergers[n].start())

    def merge(self, verdicts: list[Array], total_pairs: int, batch: Array) -> list[Report]:
        return self._each(lambda n: self.mergers[n].merge(verdicts[n], total_pairs, batch))

    def _each(self, work: Callable[[int], Result]) -> list[Result]:
        """For each merger's number at once. This thread takes one, which spares it a sleep."""
        others = self.pool.map(work, range(1, len(self.loaders)))
        return [work(0), *others]
