"""What `build` and `curate` do between reading and committing: select, group and write."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, pairwise
from typing import Any, NamedTuple

from msgspec import Struct

from textprep import selection
from textprep.config.jobs import BuildJob
from textprep.config.records import SelectingJob
from textprep.config.sections import Selecting
from textprep.dataset.dropped import FilterRecord
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import BenchmarkRecord, DropFile, HashFile, Shard
from textprep.dataset.permit import Permit
from textprep.engine.workspace import Workspace
from textprep.errors import NothingToWrite
from textprep.hashing import key_of, key_of_all
from textprep.pipeline import hash_files
from textprep.pipeline.accounting import Account
from textprep.pipeline.comparing import Comparing
from textprep.pipeline.drop_files import key_of_early_drops, list_drops
from textprep.pipeline.filter_records import added_up
from textprep.pipeline.hash_files import store_hashes
from textprep.pipeline.publishing import Publisher, Written
from textprep.pipeline.reading import FileSet, PlacedUnit, ReadingStage
from textprep.selection.corpus_blocks import CorpusBlock, Origin
from textprep.selection.drop_lists import MEMO_PREFIX
from textprep.selection.extent import Extent, OldDataset
from textprep.selection.filters import AlreadyAppended, filters_of
from textprep.selection.grouping import Group, compacted, groups_of
from textprep.selection.leaks import Leaks, count_leaks
from textprep.selection.mixing import Amount
from textprep.selection.steps import Selected, as_compared, select
from textprep.sequences import SpilledList


class GroupTask(NamedTuple):
    """How each group becomes shards."""

    function: Callable[[tuple[Any, Permit], Group], Written]
    context: object
    key: str  # all that decides a group's shards, besides the group
    fields: dict[str, str]  # of records: see `Manifest`


class GroupWriter(ABC):
    """The part in which the jobs differ."""

    key: str  # all that decides `task_for`, besides the blocks
    least_tokens: int = 0  # in a shard, while the corpus allows

    @abstractmethod
    def task_for(self, space: Workspace, blocks: Iterable[CorpusBlock]) -> GroupTask:
        """`blocks` have their drop lists."""

    def review(self, filters: list[FilterRecord]) -> list[str]:
        """Returns warnings about what the thresholds have dropped, or raises."""
        return []


class Arrangement(Struct):
    """What selection and grouping came to. Remembered, it spares an unchanged corpus both."""

    splits: dict[str, str]  # by each group's key, in reading order
    side_keys: list[str]  # of the tasks that list the dropped documents, and that keep hashes
    ledger: Ledger
    amounts: list[Amount]
    validated: list[int]  # the sources that have a document in validation
    fields: dict[str, str]
    leaks: list[Leaks]  # for each benchmark


class Arranged(NamedTuple):
    ledger: Ledger  # what became of the documents and tokens that were read
    shards: dict[str, list[Shard]]  # by split
    train: list[Written]  # for each of that split's groups
    amounts: list[Amount]
    dropped: list[DropFile]
    filters: list[FilterRecord]
    benchmarks: list[BenchmarkRecord]
    fields: dict[str, str]
    hashes: list[HashFile]
    extent: Extent


class Arranger:
    def __init__(
        self,
        job: SelectingJob,
        reading: ReadingStage,
        publisher: Publisher,
        comparing: Comparing,
        appending_to: OldDataset | None = None,
    ) -> None:
        self.job, self.reading, self.space = job, reading, reading.space
        self.publisher, self.comparing = publisher, comparing
        file_sets = reading.file_sets
        self.blocks = SpilledList(CorpusBlock, corpus_blocks(job, reading))
        self.extent = Extent(
            train_records=sum(own.records for own in file_sets if own.name == "train"),
            is_trial=any(own.records == job.limit for own in file_sets),
            appending_to=appending_to,
            early_drops=list(map(_early_drops, file_sets)),
        )
        self.keeps_hashes = isinstance(job, BuildJob) and any(
            (job.dedup, job.near_dedup, job.append, job.has_uneven_validation)
        )
        has_empty = any(unit.receipt.encoding.documents_without_tokens for unit in reading.units)
        # By file set. Without a mix, every split has the same, and the source number 0.
        self.checks = [own.work.curation.checks for own in file_sets]
        resumed = appending_to.last_records if appending_to else {}
        first = [AlreadyAppended(resumed)] if resumed else []
        self.filters = [
            [*first, *comparing.filters, *filters_of(job.of_file_set(own.name), has_empty)]
            for own in file_sets
        ]

    def arrange(self, account: Account, writer: GroupWriter) -> Arranged:
        arrangement, written = self._remembered_or_made(writer)
        ledger = Ledger()
        ledger.add(arrangement.ledger)
        shards = {split: list[Shard]() for split in _split_names(self.job, self.reading)}
        for key, split in arrangement.splits.items():
            ledger.add(written[key].ledger)
            shards[split] += written[key].shards
        results = [written[key] for key in [*arrangement.side_keys, *arrangement.splits]]
        filters = added_up(record for result in results for record in result.filters)
        self.space.warnings += writer.review(filters)
        if not self.extent.is_addition:  # which may rightly have nothing for a split, or at all
            if not ledger.documents.written:
                ledger.add(account.ledger)
                raise _nothing_left(self.job, ledger)
            self.space.warnings += _emptiness_warnings(self.job, shards, arrangement.validated)

        return Arranged(
            ledger,
            shards,
            train=[written[key] for key, split in arrangement.splits.items() if split == "train"],
            amounts=arrangement.amounts,
            dropped=[file for result in results for file in result.dropped],
            filters=filters,
            benchmarks=self.comparing.records_with(arrangement.leaks),
            fields=arrangement.fields,
            hashes=[file for result in results for file in result.hashes],
            extent=self.extent,
        )

    def _remembered_or_made(self, writer: GroupWriter) -> tuple[Arrangement, dict[str, Written]]:
        memo, key = self.space.memo, self._key(writer)
        if not self.space.recheck and (arrangement := memo.get(key, Arrangement)):
            keys = [*arrangement.splits, *arrangement.side_keys]
            if len(written := self.publisher.reusable(keys)) == len(keys):
                memo.keep(MEMO_PREFIX)  # the drop lists, for the next run that needs them
                return arrangement, written
        arrangement, written = self._select_and_write(writer)
        memo.put(key, arrangement)
        return arrangement, written

    def _select_and_write(self, writer: GroupWriter) -> tuple[Arrangement, dict[str, Written]]:
        job, space = self.job, self.space
        selected = select(space, job, self.blocks, self.checks, self.filters, self.extent)
        task = writer.task_for(space, chain(*selected.splits.values()))
        train_records = self.extent.train_records
        groups = groups_of(space, job, selected.splits, train_records, writer.least_tokens)
        splits = {key_of(group.identity, task.key): group.split for group in groups}
        written = self.publisher.publish(
            task.function,
            task.context,
            list(splits),
            groups,
            size_of=lambda group: group.size.token_bytes,
            prepare=lambda due: compacted(space, due, job.shard_size),
        )

        judged, is_mix = selected.judged, bool(job.sources)
        beside = list_drops(space, self.publisher, self.reading, judged, self.filters, is_mix)
        beside |= self._hashes(selected)

        items = [benchmark.items for benchmark in self.comparing.records]
        validated = {block.origin.source for block in selected.splits.get("validation", ())}
        arrangement = Arrangement(
            splits=splits,
            side_keys=list(beside),
            ledger=selected.ledger,
            amounts=selected.amounts,
            validated=sorted(validated),
            fields=task.fields,
            leaks=count_leaks(space, judged, items) if items else [],
        )
        return arrangement, written | beside

    def _hashes(self, selected: Selected) -> dict[str, Written]:
        if not self.keeps_hashes:
            return {}
        blocks = as_compared(self.space, self.job, selected.judged, self.extent.appending_to)
        return store_hashes(self.space, self.publisher, blocks, self.job.near_dedup)

    def _key(self, writer: GroupWriter) -> str:
        """All that decides which groups there are, their shards, and the files beside them."""
        return key_of(
            (selection.VERSION, hash_files.VERSION, writer.key),
            key_of_all((block.seen_by_filters, block.records_before) for block in self.blocks),
            key_of_early_drops(self.reading),
            (self.extent, self.checks, self.filters, self.keeps_hashes),
            [benchmark.items for benchmark in self.comparing.records],
            self.job.as_recorded(Selecting),
            [(own.name, own.weight, own.epochs, own.own_selection) for own in self.job.sources],
        )


def _early_drops(file_set: FileSet) -> dict[str, int]:
    reasons = Counter[str]()
    for unit in file_set.units:
        reasons.update(unit.receipt.tally.dropped, rejected=unit.receipt.tally.rejected_records)
    return dict(sorted(reasons.items()))


def corpus_blocks(job: SelectingJob, reading: ReadingStage) -> Iterator[CorpusBlock]:
    """Every tokenized block, in corpus order."""
    for index, file_set in enumerate(reading.file_sets):
        split, source = ("train", index) if job.sources else (file_set.name, 0)
        for placed in file_set.placed_units():
            yield from blocks_of(placed, split, source)


def blocks_of(placed: PlacedUnit, split: str, source: int) -> Iterator[CorpusBlock]:
    unit, receipt, lines_before, records_before, measures = placed
    origin = Origin(source, unit.file_names, lines_before)
    spans = pairwise([*receipt.first_ordinals, receipt.tally.records])
    for number, (block, span) in enumerate(zip(receipt.blocks, spans, strict=True)):
        own = {step: measured.covering(*span) for step, measured in measures.items()}
        yield CorpusBlock(f"{unit.name}#{number}", split, block, origin, records_before, own)


def _split_names(job: SelectingJob, reading: ReadingStage) -> list[str]:
    read = ["train"] if job.sources else [file_set.name for file_set in reading.file_sets]
    return [*read, "validation"] if job.draws_validation else read


def _emptiness_warnings(
    job: SelectingJob, shards: dict[str, list[Shard]], validated: list[int]
) -> list[str]:
    warnings = [f"The {split} split is empty." for split in shards if not shards[split]]
    return warnings + [
        f"The source {source.name!r} has no document in the validation split, so its loss cannot "
        "be watched. Give it a larger validation of its own, or 0 if it needs none."
        for number, source in enumerate(job.sources)
        if job.of_source(source).validation and number not in validated
    ]


def _nothing_left(job: SelectingJob, ledger: Ledger) -> NothingToWrite:
    dropped = ", ".join(f"{count:,} {why}" for why, count in ledger.documents.dropped.items())
    field = "--messages-field" if job.chat else "--text-field"
    return NothingToWrite(
        f"No document is left to write ({dropped or 'the input holds none'}). "
        f"Check the input, {field}, the filters and the length settings."
    )
