"""`textprep build`, from top to bottom: tokenize, select, group and write."""

from typing import Any

from msgspec import Struct

from textprep import selection
from textprep.config.jobs import BuildJob
from textprep.config.sections import Packing, Parsing, Reading, Selecting, Sharding, Tokenizing
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import Input, Manifest, Shard
from textprep.errors import NothingToWrite
from textprep.execution.workspace import Workspace
from textprep.hashing import key_of
from textprep.pipeline.accounting import Account
from textprep.pipeline.building.inputs import corpus_blocks, list_build_inputs
from textprep.pipeline.building.shard_rule import shard_rule, with_format_defaults
from textprep.pipeline.building.sources import mix_warnings, source_records
from textprep.pipeline.building.writing import Writing, write_group
from textprep.pipeline.dataset_recipe import Contents, DatasetRecipe
from textprep.pipeline.publishing import Written
from textprep.pipeline.reading import FileSet, ReadingStage
from textprep.pipeline.summary import BuildSummary
from textprep.pipeline.tokenizer_choice import tokenizer_for
from textprep.pipeline.tokenizing import Tokenize
from textprep.pipeline.unknown_tokens import report_unknown_tokens
from textprep.selection.corpus_blocks import CorpusBlock
from textprep.selection.drop_lists import MEMO_PREFIX, Filter
from textprep.selection.filters import filters_of
from textprep.selection.grouping import compacted, groups_of
from textprep.selection.mixing import Amount
from textprep.selection.steps import select


class Arrangement(Struct):
    """What selection and grouping came to. Remembered, it spares an unchanged corpus both."""

    splits: dict[str, str]  # by each group's key, in reading order
    ledger: Ledger
    amounts: list[Amount]


class Build(DatasetRecipe):
    job: BuildJob
    summary: BuildSummary

    def __init__(self, job: BuildJob) -> None:
        self.job = with_format_defaults(job)
        self.listing = list_build_inputs(self.job)
        self.tokenizer = tokenizer_for(self.job)
        self.rule = shard_rule(self.job, self.tokenizer)
        self.summary = BuildSummary.of(self.job, self.listing)

    def open_output(self, space: Workspace) -> list[Input]:
        space.warnings += self.tokenizer.warnings
        return super().open_output(space)

    def file_sets(self, space: Workspace) -> list[FileSet]:
        job = self.job
        of_source = {source.name: job.of_source(source) for source in job.sources}
        file_sets = []
        for name, files in self.listing.splits.items():
            settings = of_source.get(name, job).section(Reading)
            work = Tokenize(space, settings, self.tokenizer, job.section(Tokenizing))
            file_sets.append(FileSet(name, files, work))
        return file_sets

    def read(self, space: Workspace, reading: ReadingStage) -> None:
        super().read(space, reading)
        report_unknown_tokens(reading, self.summary)

    def write_shards(self, space: Workspace, reading: ReadingStage, account: Account) -> Contents:
        arrangement, written = self._select_and_write(space, reading)
        ledger = Ledger()
        ledger.add(arrangement.ledger)
        shards = {split: list[Shard]() for split in self._split_names()}
        for key, split in arrangement.splits.items():
            ledger.add(written[key].ledger)
            shards[split] += written[key].shards
        if not ledger.documents.written:
            ledger.add(account.ledger)
            raise _nothing_left(ledger)

        train = [written[key] for key, split in arrangement.splits.items() if split == "train"]
        sources = source_records(self.job, reading, arrangement.amounts, train)
        space.warnings += [f"The {split} split is empty." for split in shards if not shards[split]]
        space.warnings += mix_warnings(self.job, arrangement.amounts)
        return Contents(self.rule.layout, self._recorded_settings(), ledger, shards, sources)

    def _select_and_write(
        self, space: Workspace, reading: ReadingStage
    ) -> tuple[Arrangement, dict[str, Written]]:
        job = self.job
        blocks = corpus_blocks(job, reading)
        notes = [unit.receipt.encoding for unit in reading.units]
        filters = filters_of(job, any(of_unit.documents_without_tokens for of_unit in notes))
        train_records = sum(files.records for files in reading.file_sets if files.name == "train")

        key = self._arrangement_key(blocks, filters, train_records)
        if not space.recheck and (arrangement := space.memo.get(key, Arrangement)):
            written = self.publisher.reusable(arrangement.splits)
            if len(written) == len(arrangement.splits):
                space.memo.keep(MEMO_PREFIX)  # the drop lists, for the next run that needs them
                return arrangement, written

        selected = select(space, job, blocks, filters, train_records)
        groups = groups_of(space, job, selected.blocks, train_records, self.rule.least_tokens)
        rule_key = self.rule.key
        by_key = {key_of(group.identity, rule_key): group for group in groups}
        written = self.publisher.publish(
            write_group,
            Writing(space.output, space.cache, self.rule),
            by_key,
            size_of=lambda group: group.size.token_bytes,
            prepare=lambda due: compacted(space, due, job.shard_size),
        )

        splits = {group_key: group.split for group_key, group in by_key.items()}
        arrangement = Arrangement(splits, selected.ledger, selected.amounts)
        space.memo.put(key, arrangement)
        return arrangement, written

    def _arrangement_key(
        self, blocks: list[CorpusBlock], filters: list[Filter], train_records: int
    ) -> str:
        """All that decides which groups there are, and their shards."""
        return key_of(
            selection.VERSION,
            [(block.seen_by_filters, block.records_before) for block in blocks],
            train_records,
            filters,
            self.job.as_recorded(Selecting),
            [(source.weight, source.epochs) for source in self.job.sources],
            self.rule.key,
        )

    def _split_names(self) -> list[str]:
        read = ["train"] if self.job.sources else list(self.listing.splits)
        return [*read, "validation"] if self.job.draws_validation else read

    def _recorded_settings(self) -> dict[str, Any]:
        settings = self.job.as_recorded(Parsing, Selecting, Packing, Sharding)
        # These three as they took effect, with their defaults resolved.
        packing = self.rule.packing
        return settings | {
            "seq_len": packing.seq_len,
            "overflow": packing.overflow,
            "delimiter": packing.delimiter,
        }

    def commit(self, space: Workspace, reading: ReadingStage, made: Manifest) -> None:
        super().commit(space, reading, made)
        new = [unit.receipt.encoding for unit in reading.units if unit.is_new]
        shown = new or [unit.receipt.encoding for unit in reading.units]
        summary = self.summary
        summary.engine = " and ".join(sorted({encoding.engine for encoding in shown}))
        summary.engine_note = next((e.engine_note for e in shown if e.engine_note), None)
        summary.reference_documents = sum(encoding.reference_documents for encoding in new)
        summary.checked_bytes = sum(encoding.checked_bytes for encoding in new)
        summary.sources = made.sources


def _nothing_left(ledger: Ledger) -> NothingToWrite:
    dropped = ", ".join(f"{count:,} {why}" for why, count in ledger.documents.dropped.items())
    return NothingToWrite(
        f"No document is left to write ({dropped or 'the input holds none'}). "
        "Check the input, --text-field and the length settings."
    )
