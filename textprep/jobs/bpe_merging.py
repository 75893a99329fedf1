"""Where the merges are learned: in this process, in one Ray task, or by Ray actors."""

from collections.abc import Callable
from functools import partial

import pyarrow as pa
from msgspec import Struct

from textprep.arrays import Array
from textprep.bpe_training.coordinator import LearnedMerges, LocalMergers, MergeRule, learn_merges
from textprep.bpe_training.counting import Counts
from textprep.bpe_training.merger import BYTES_PER_CELL, Merger, Report
from textprep.engine.cache import Block, Cache
from textprep.engine.context import Context, Stage
from textprep.engine.on_ray.executor import ActorLost, Actors
from textprep.engine.progress import Progress
from textprep.engine.resources import release_heap
from textprep.errors import OutOfResources
from textprep.passes.piece_counts import PARTITIONS, read_counts

LEAST_MERGER_MEMORY = 1_500_000_000
MOST_MERGER_MEMORY = BYTES_PER_CELL << 30  # places are 32-bit
MOST_RESTARTS = 5
LEAST_THREAD_CELLS = 8 << 20  # the coordinator's work grows with the mergers
TIDY_GROWTH = 1.25  # about twenty times a run, for a few milliseconds each

Loader = Callable[[], list[Counts]]


class MergeJob(Struct):
    blocks: list[Block]
    rule: MergeRule
    corpus_bytes: int


def fewest_mergers(ctx: Context, blocks: list[Block]) -> int:
    """As few as fit, each in half of the memory that goes with one core."""
    room = min(max(ctx.executor.memory_per_core / 2, LEAST_MERGER_MEMORY), MOST_MERGER_MEMORY)
    cells = sum(block.size.token_bytes + block.table.rows for block in blocks)
    return min(int(BYTES_PER_CELL * cells // room) + 1, PARTITIONS)


def _load(cache: Cache, blocks: list[Block]) -> list[Counts]:
    # Mergers take their memory in large arrays, for which counting's freed buffers are no use.
    release_heap()
    pa.default_memory_pool().release_unused()
    return [read_counts(cache, block) for block in blocks]


class _TidyMergers(LocalMergers):
    """The heap would keep the counts that were loaded, and each table of pairs that is outgrown."""

    pairs_when_tidied = 0

    def merge(self, verdicts: list[Array], total_pairs: int, batch: Array) -> list[Report]:
        reports = super().merge(verdicts, total_pairs, batch)
        if total_pairs > TIDY_GROWTH * self.pairs_when_tidied:
            self.pairs_when_tidied = total_pairs
            release_heap()
        return reports


def merge_alone(cache: Cache, job: MergeJob) -> LearnedMerges:
    mergers = _TidyMergers([partial(_load, cache, job.blocks)])
    return learn_merges(mergers, job.rule, job.corpus_bytes, lambda _: None)


def merge(ctx: Context, job: MergeJob, count: int) -> LearnedMerges:
    """`count` is the number of mergers that the pieces need."""
    executor, progress = ctx.executor, ctx.executor.progress
    if count > 1 and executor.prefers_ray:
        executor.start_ray()
    executor.release_workers()  # the mergers need their memory
    if count == 1 and not executor.ray:  # one process, but all the cores that help
        cells = sum(block.size.token_bytes for block in job.blocks)
        count = min(executor.threads, cells // LEAST_THREAD_CELLS + 1)
    progress.start("Merging", job.rule.merges, "merges")
    loaders: list[Loader] = [
        partial(_load, ctx.cache, job.blocks[number::count]) for number in range(count)
    ]
    if not executor.ray:
        return learn_merges(_TidyMergers(loaders), job.rule, job.corpus_bytes, progress.advance)
    if count == 1:
        [learned] = ctx.map(Stage("", merge_alone, ctx.cache, [job], lambda job: job.corpus_bytes))
        progress.advance(len(learned.merges))
        return learned
    return _merge_on_actors(job, loaders, progress)


class MergeActor:
    def start(self, load: Loader, vocabulary: int) -> Report:
        self.__dict__.clear()  # free the last attempt's merger before making the next
        self.merger = Merger(load(), vocabulary, None)
        return self.merger.start()

    def merge(self, verdicts: Array, total_pairs: int, batch: Array) -> Report:
        return self.merger.merge(verdicts.copy(), total_pairs, batch.copy())


class _RemoteMergers:
    def __init__(self, actors: Actors, loaders: list[Loader]) -> None:
        self.actors, self.loaders = actors, loaders

    def start(self, vocabulary: int, least_count: int) -> list[Report]:
        return self.actors.call("start", [(load, vocabulary) for load in self.loaders])

    def merge(self, verdicts: list[Array], total_pairs: int, batch: Array) -> list[Report]:
        return self.actors.call("merge", [(for_one, total_pairs, batch) for for_one in verdicts])


def _merge_on_actors(job: MergeJob, loaders: list[Loader], progress: Progress) -> LearnedMerges:
    for _ in range(MOST_RESTARTS):
        try:
            with Actors(MergeActor, len(loaders)) as actors:
                mergers = _RemoteMergers(actors, loaders)
                return learn_merges(mergers, job.rule, job.corpus_bytes, progress.advance)
        except ActorLost:
            # A merger's state cannot be had without replaying every round, so all start over.
            progress.start("Merging", job.rule.merges, "merges")
    raise OutOfResources(
        f"A merge shard died {MOST_RESTARTS} times, perhaps for lack of memory. "
        "Raise --merge-shards; the counts are kept."
    )
