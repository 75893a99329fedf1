"""Writes a first build's shards while later files are still being tokenized.

Writing mostly waits for the disk, and tokenizing never does, so the two go well together. A thread
of the driver writes the groups whose blocks are there. Each result is remembered under its group's
key, as if an earlier run had written it. The writing stage then finds it, or else writes what it
needs, so nothing here can change the dataset.
"""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count
from typing import Self

from textprep import storage
from textprep.config.jobs import BuildJob
from textprep.dataset.folder import mark_unfinished
from textprep.hashing import key_of
from textprep.pipeline.arranging import blocks_of
from textprep.pipeline.building.shard_rule import ShardRule
from textprep.pipeline.building.writing import Writing, write_group
from textprep.pipeline.publishing import Publisher, Written
from textprep.pipeline.reading import FinishedUnit, ReadingStage, placed
from textprep.selection.corpus_blocks import CorpusBlock
from textprep.selection.filters import filters_of
from textprep.selection.grouping import Group, groups_of

LEAST_INPUT_BYTES = 200 << 20  # below this there is nothing to gain
LARGEST_SHARD_SIZE = 256 << 20  # the driver needs three times this in memory
RECENT_BLOCKS = 256
MOST_WAITING = 4


def can_write_early(job: BuildJob, rule: ShardRule, reading: ReadingStage) -> bool:
    """Only where every tokenized document is written, in corpus order, and on this machine."""
    space, first = reading.space, reading.file_sets[0]
    selects = job.sources or job.draws_validation or job.shuffle or job.holdout or job.limit
    filters = filters_of(job, False) or first.work.curation.measure_keys
    return (
        not (selects or filters or rule.least_tokens)
        and not job.strict  # whose refusal leaves the output as it was
        and job.shard_size <= LARGEST_SHARD_SIZE
        and storage.is_local(space.output)
        and space.executor.is_on_this_machine
        and sum(unit.size for unit in first.planned) >= LEAST_INPUT_BYTES
    )


class EarlyShards:
    """For the first split. Call `hear` as each unit is finished."""

    def __init__(self, job: BuildJob, rule: ShardRule, split: str, publisher: Publisher) -> None:
        self.job, self.split, self.publisher, self.space = job, split, publisher, publisher.space
        self.work, self.rule_key = Writing(self.space.output, self.space.cache, rule), rule.key
        self._thread = ThreadPoolExecutor(1)
        self._writing: dict[str, Future[Written]] = {}
        self._started: set[str] = set()  # the groups' names
        # Units finish in any order, and wait here until all before them have.
        self._finished: dict[int, FinishedUnit] = {}
        self._in_order, self._units = placed(map(self._finished.pop, count())), 0
        self._blocks: deque[CorpusBlock] = deque(maxlen=RECENT_BLOCKS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown(cancel_futures=True)
        self._remember_results()

    def hear(self, unit: FinishedUnit) -> None:
        if unit.task.file_set:
            return
        self._finished[unit.task.number] = unit
        while self._units in self._finished:
            self._blocks += blocks_of(next(self._in_order), self.split, source=0)
            self._units += 1
        self._remember_results()
        if unit.is_new and len(self._writing) < MOST_WAITING:
            for group in self._settled_groups():
                if group.name not in self._started and len(self._writing) < MOST_WAITING:
                    self._start(group)

    def _settled_groups(self) -> list[Group]:
        """Later blocks may join the last one. A cut that is there stays: see `runs.cut_runs`."""
        groups = list(groups_of(self.space, self.job, {self.split: list(self._blocks)}, 0, 0))
        has_the_first_block = len(self._blocks) < RECENT_BLOCKS
        return groups[:-1] if has_the_first_block else groups[1:-1]

    def _start(self, group: Group) -> None:
        self._started.add(group.name)
        key = key_of(group.identity, self.rule_key)
        if self.space.memo.get(key, Written) is None:
            mark_unfinished(self.space.output)
            permitted = self.work, self.space.permits.issue()
            self._writing[key] = self._thread.submit(write_group, permitted, group)

    def _remember_results(self) -> None:
        """A failure is left for the writing stage to meet again, and to repair or report."""
        for key, future in list(self._writing.items()):
            if future.done():
                del self._writing[key]
                if not future.cancelled() and not future.exception():
                    self.publisher.remember_early(key, future.result())
