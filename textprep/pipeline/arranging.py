"""What `build` and `curate` do between reading and committing: select, group and write."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, pairwise
from typing import Any, NamedTuple

from msgspec import Struct

from textprep import selection
from textprep.config.records import SelectingJob
from textprep.config.sections import Selecting
from textprep.dataset.dropped import FilterRecord
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import BenchmarkRecord, DropFile, Shard
from textprep.dataset.permit import Permit
from textprep.errors import NothingToWrite
from textprep.execution.workspace import Workspace
from textprep.hashing import key_of, key_of_all
from textprep.pipeline.accounting import Account
from textprep.pipeline.comparing import Comparing
from textprep.pipeline.drop_files import key_of_early_drops, list_drops
from textprep.pipeline.filter_records import added_up
from textprep.pipeline.publishing import Publisher, Written
from textprep.pipeline.reading import ReadingStage
from textprep.selection.corpus_blocks import CorpusBlock, Origin
from textprep.selection.drop_lists import MEMO_PREFIX
from textprep.selection.filters import filters_of
from textprep.selection.grouping import Group, compacted, groups_of
from textprep.selection.leaks import Leaks, count_leaks
from textprep.selection.mixing import Amount
from textprep.selection.steps import select
from textprep.sequences import SpilledList


class GroupTask(NamedTuple):
    """How each group becomes shards."""

    function: Callable[[tuple[Any, Permit], Group], Written]
    context: object
    key: str  # all that decides a group's shards, besides the group
    fields: dict[str, str]  # of records: see `RecordsManifest`


class GroupWriter(ABC):
    """The part in which the jobs differ."""

    key: str  # all that decides `task_for`, besides the blocks
    least_tokens: int = 0  # in a shard, while the corpus allows

    @abstractmethod
    def task_for(self, space: Workspace, blocks: Iterable[CorpusBlock]) -> GroupTask:
        """`blocks` have their drop lists."""


class Arrangement(Struct):
    """What selection and grouping came to. Remembered, it spares an unchanged corpus both."""

    splits: dict[str, str]  # by each group's key, in reading order
    drop_keys: list[str]  # of the tasks that list the dropped documents
    ledger: Ledger
    amounts: list[Amount]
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


def arrange(
    job: SelectingJob,
    reading: ReadingStage,
    account: Account,
    publisher: Publisher,
    writer: GroupWriter,
    comparing: Comparing,
) -> Arranged:
    arrangement, written = _select_and_write(job, reading, publisher, writer, comparing)
    ledger = Ledger()
    ledger.add(arrangement.ledger)
    shards = {split: list[Shard]() for split in _split_names(job, reading)}
    for key, split in arrangement.splits.items():
        ledger.add(written[key].ledger)
        shards[split] += written[key].shards
    if not ledger.documents.written:
        ledger.add(account.ledger)
        raise _nothing_left(ledger)

    empty = [split for split in shards if not shards[split]]
    reading.space.warnings += [f"The {split} split is empty." for split in empty]
    results = [written[key] for key in [*arrangement.drop_keys, *arrangement.splits]]
    return Arranged(
        ledger,
        shards,
        train=[written[key] for key, split in arrangement.splits.items() if split == "train"],
        amounts=arrangement.amounts,
        dropped=[file for result in results for file in result.dropped],
        filters=added_up(record for result in results for record in result.filters),
        benchmarks=comparing.records_with(arrangement.leaks),
        fields=arrangement.fields,
    )


def _select_and_write(
    job: SelectingJob,
    reading: ReadingStage,
    publisher: Publisher,
    writer: GroupWriter,
    comparing: Comparing,
) -> tuple[Arrangement, dict[str, Written]]:
    space, blocks = reading.space, SpilledList(CorpusBlock, corpus_blocks(job, reading))
    some_are_empty = any(unit.receipt.encoding.documents_without_tokens for unit in reading.units)
    filters = [*comparing.filters, *filters_of(job, some_are_empty)]
    items = [benchmark.items for benchmark in comparing.records]
    train_records = sum(files.records for files in reading.file_sets if files.name == "train")

    # Without a mix, every split has the same checks, and the source number 0.
    checks = [file_set.work.curation.checks for file_set in reading.file_sets]
    key = _arrangement_key(
        job, reading, blocks, [checks, filters, items, writer.key], train_records
    )
    if not space.recheck and (arrangement := space.memo.get(key, Arrangement)):
        keys = [*arrangement.splits, *arrangement.drop_keys]
        if len(written := publisher.reusable(keys)) == len(keys):
            space.memo.keep(MEMO_PREFIX)  # the drop lists, for the next run that needs them
            return arrangement, written

    selected = select(space, job, blocks, checks, filters, train_records)
    task = writer.task_for(space, chain(*selected.splits.values()))
    groups = groups_of(space, job, selected.splits, train_records, writer.least_tokens)
    splits = {key_of(group.identity, task.key): group.split for group in groups}
    written = publisher.publish(
        task.function,
        task.context,
        list(splits),
        groups,
        size_of=lambda group: group.size.token_bytes,
        prepare=lambda due: compacted(space, due, job.shard_size),
    )

    listed = list_drops(space, publisher, reading, selected.judged, filters, bool(job.sources))

    leaks = count_leaks(space, selected.judged, items) if items else []
    arrangement = Arrangement(
        splits, list(listed), selected.ledger, selected.amounts, task.fields, leaks
    )
    space.memo.put(key, arrangement)
    return arrangement, written | listed


def corpus_blocks(job: SelectingJob, reading: ReadingStage) -> Iterator[CorpusBlock]:
    """Every tokenized block, in corpus order."""
    for index, file_set in enumerate(reading.file_sets):
        split, source = ("train", index) if job.sources else (file_set.name, 0)
        for unit, receipt, lines_before, records_before, measures in file_set.placed_units():
            origin = Origin(source, unit.file_names, lines_before)
            spans = pairwise([*receipt.first_ordinals, receipt.tally.records])
            for number, (block, span) in enumerate(zip(receipt.blocks, spans, strict=True)):
                own = {step: measured.covering(*span) for step, measured in measures.items()}
                name = f"{unit.name}#{number}"
                yield CorpusBlock(name, split, block, origin, records_before, own)


def _arrangement_key(
    job: SelectingJob,
    reading: ReadingStage,
    blocks: Iterable[CorpusBlock],
    rules: object,
    train_records: int,
) -> str:
    """All that decides which groups there are, their shards, and the lists of drops."""
    return key_of(
        selection.VERSION,
        key_of_all((block.seen_by_filters, block.records_before) for block in blocks),
        key_of_early_drops(reading),
        [source.name for source in job.sources],
        train_records,
        rules,
        job.as_recorded(Selecting),
        [(source.weight, source.epochs) for source in job.sources],
    )


def _split_names(job: SelectingJob, reading: ReadingStage) -> list[str]:
    read = ["train"] if job.sources else [file_set.name for file_set in reading.file_sets]
    return [*read, "validation"] if job.draws_validation else read


def _nothing_left(ledger: Ledger) -> NothingToWrite:
    dropped = ", ".join(f"{count:,} {why}" for why, count in ledger.documents.dropped.items())
    return NothingToWrite(
        f"No document is left to write ({dropped or 'the input holds none'}). "
        "Check the input, --text-field, the filters and the length settings."
    )
