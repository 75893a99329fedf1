"""Mergers in this process. Kernels release the interpreter's lock, so each gets a core."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from textprep.arrays import Array
from textprep.bpe_training.counting import Counts
from textprep.bpe_training.merger import Merger, Report


class LocalMergers:
    def __init__(self, loaders: Sequence[Callable[[], list[Counts]]]) -> None:
        self.loaders = loaders
        self.mergers: list[Merger] = []
        self.map = ThreadPoolExecutor().map if len(loaders) > 1 else map

    def start(self, vocabulary: int, least_count: int) -> list[Report]:
        self.mergers.clear()
        least = least_count if len(self.loaders) == 1 else None
        self.mergers += self.map(lambda load: Merger(load(), vocabulary, least), self.loaders)
        return list(self.map(Merger.start, self.mergers))

    def merge(self, verdicts: list[Array], total_pairs: int, batch: Array) -> list[Report]:
        return list(
            self.map(lambda s, own: s.merge(own, total_pairs, batch), self.mergers, verdicts)
        )
