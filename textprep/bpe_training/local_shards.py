"""Merge shards in this process."""

from collections.abc import Callable, Sequence

from textprep.arrays import Array
from textprep.bpe_training.counting import Counts
from textprep.bpe_training.shard import MergeShard, Report


class LocalShards:
    def __init__(self, loaders: Sequence[Callable[[], list[Counts]]]) -> None:
        self.loaders = loaders
        self.shards: list[MergeShard] = []

    def start(self, vocabulary: int, least_count: int) -> list[Report]:
        self.shards.clear()
        least = least_count if len(self.loaders) == 1 else None
        self.shards += (MergeShard(load(), vocabulary, least) for load in self.loaders)
        return [shard.start() for shard in self.shards]

    def merge(self, verdicts: list[Array], total_pairs: int, batch: Array) -> list[Report]:
        pairs = zip(self.shards, verdicts, strict=True)
        return [shard.merge(own, total_pairs, batch) for shard, own in pairs]
