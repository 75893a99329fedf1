"""Where the merges are learned: in this process, in one Ray task, or by Ray actors."""

from collections.abc import Callable
from functools import partial
from typing import Any

import psutil
from msgspec import Struct

from textprep.arrays import Array
from textprep.bpe_training.coordinator import Learned, MergeRule, learn
from textprep.bpe_training.counting import Counts
from textprep.bpe_training.local_mergers import LocalMergers
from textprep.bpe_training.merger import BYTES_PER_CELL, Merger, Report
from textprep.cache.blocks import Block, Damaged
from textprep.errors import TextprepError
from textprep.execution.executor import usable_cores
from textprep.execution.heap import release_heap
from textprep.pipeline.training.piece_counts import PARTITIONS, read_counts
from textprep.pipeline.workspace import Workspace

LEAST_SHARD_MEMORY = 1_500_000_000
MOST_SHARD_MEMORY = BYTES_PER_CELL << 30  # places are 32-bit
MOST_RESTARTS = 5
LEAST_THREAD_CELLS = 8 << 20  # the coordinator's work grows with the shards


class MergeJob(Struct):
    blocks: list[Block]
    rule: MergeRule
    corpus_bytes: int


def default_shards(space: Workspace, blocks: list[Block]) -> int:
    """As few as fit, each in half of the memory that goes with one core."""
    per_core = psutil.virtual_memory().total / usable_cores()
    if space.executor.ray:
        import ray

        resources = ray.cluster_resources()
        per_core = resources.get("memory", 0) / max(resources.get("CPU", 1), 1)
    room = min(max(per_core / 2, LEAST_SHARD_MEMORY), MOST_SHARD_MEMORY)
    needed = BYTES_PER_CELL * sum(block.tokens + block.documents for block in blocks)
    return min(int(needed // room) + 1, PARTITIONS)


def _load(cache: str, blocks: list[Block]) -> list[Counts]:
    release_heap()
    try:
        return [read_counts(cache, block) for block in blocks]
    except Damaged as damage:
        raise TextprepError(f"{damage.files[0]} in the cache was damaged. Run again.") from None


def merge_alone(cache: str, job: MergeJob) -> Learned:
    shards = LocalMergers([partial(_load, cache, job.blocks)])
    return learn(shards, job.rule, job.corpus_bytes, lambda _: None)


def merge(space: Workspace, job: MergeJob, shard_count: int) -> Learned:
    if shard_count > 1 and space.executor.settings.executor != "inline":
        space.executor.start_ray(space.progress)
    if shard_count == 1 and not space.executor.ray:  # one process, but all the cores that help
        cells = sum(block.tokens for block in job.blocks)
        shard_count = min(space.executor.threads, cells // LEAST_THREAD_CELLS + 1)
    space.progress.start("Merging", job.rule.merges, "merges")
    loaders = [partial(_load, space.cache, job.blocks[n::shard_count]) for n in range(shard_count)]
    if not space.executor.ray:
        return learn(LocalMergers(loaders), job.rule, job.corpus_bytes, space.progress.advance)
    if shard_count == 1:
        [(_, learned)] = space.executor.map(merge_alone, space.cache, [job], [1.0])
        space.progress.advance(len(learned.merges))
        return learned
    return _merge_on_actors(space, job, list(loaders))


class MergeActor:
    def start(self, load: Callable[[], list[Counts]], vocabulary: int) -> Report:
        self.__dict__.clear()
        self.shard = Merger(load(), vocabulary, None)
        return self.shard.start()

    def merge(self, verdicts: Array, total_pairs: int, batch: Array) -> Report:
        return self.shard.merge(verdicts.copy(), total_pairs, batch.copy())


class _ActorShards:
    def __init__(self, loaders: list[Callable[[], list[Counts]]]) -> None:
        import ray

        # No CPU is reserved: one core must be enough for any number of shards.
        actor: Any = ray.remote(num_cpus=0, scheduling_strategy="SPREAD")(MergeActor)
        self.loaders, self.actors = loaders, [actor.remote() for _ in loaders]

    def start(self, vocabulary: int, least_count: int) -> list[Report]:
        pairs = zip(self.actors, self.loaders, strict=True)
        return _answers([actor.start.remote(load, vocabulary) for actor, load in pairs])

    def merge(self, verdicts: list[Array], total_pairs: int, batch: Array) -> list[Report]:
        pairs = zip(self.actors, verdicts, strict=True)
        return _answers([actor.merge.remote(own, total_pairs, batch) for actor, own in pairs])


def _answers(calls: list[Any]) -> list[Report]:
    import ray

    try:
        return list(ray.get(calls))
    except TextprepError as error:
        raise getattr(error, "cause", error) from None


def _merge_on_actors(
    space: Workspace, job: MergeJob, loaders: list[Callable[[], list[Counts]]]
) -> Learned:
    import ray
    from ray.exceptions import ObjectLostError, OutOfMemoryError, RayActorError

    for _ in range(MOST_RESTARTS):
        shards = _ActorShards(loaders)
        try:
            return learn(shards, job.rule, job.corpus_bytes, space.progress.advance)
        except (RayActorError, ObjectLostError, OutOfMemoryError):
            # A shard's state cannot be had without replaying every round, so all start over.
            space.progress.start("Merging", job.rule.merges, "merges")
        finally:
            for actor in shards.actors:
                ray.kill(actor)
    raise TextprepError(
        f"A merge shard died {MOST_RESTARTS} times, perhaps for lack of memory. "
        "Raise --merge-shards; the counts are kept."
    )
