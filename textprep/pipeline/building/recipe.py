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
from textprep.pipeline.building.inputs import corpus_blocks, curations_of, list_build_inputs
from textprep.pipeline.building.shard_rule import shard_rule, with_format_defaults
from textprep.pipeline.building.sources import mix_warnings, source_records
from textprep.pipeline.building.writing import Writing, write_group
from textprep.pipeline.dataset_recipe import Contents, DatasetRecipe
from textprep.pipeline.drop_files import key_of_early_drops, list_drops
from textprep.pipeline.filter_records import added_up
from textprep.pipeline.publishing import Written
from textprep.pipeline.reading import FileSet, ReadingStage
from textprep.pipeline.summary import BuildSummary
from textprep.pipeline.tokenizer_choice import tokenizer_for
from textprep.pipeline.tokenizing import Tokenize
from textprep.pipeline.unknown_tokens import report_unknown_tokens
from textprep.selection.corpus_blocks import CorpusBlock
from textprep.selection.drop_lists import MEMO_PREFIX
from textprep.selection.filters import filters_of
from textprep.selection.grouping import compacted, groups_of
from textprep.selection.mixing import Amount
from textprep.selection.steps import select


class Arrangement(Struct):
    """What selection and grouping came to. Remembered, it spares an unchanged corpus both."""

    splits: dict[str, str]  # by each group's key, in reading order
    drop_keys: list[str]  # of the tasks that list the dropped documents
    ledger: Ledger
    amounts: list[Amount]


class Build(DatasetRecipe):
    job: BuildJob
    summary: BuildSummary

    def __init__(self, job: BuildJob) -> None:
        self.job = with_format_defaults(job)
        self.listing = list_build_inputs(self.job)
        self.curations = curations_of(self.job, self.listing)
        self.tokenizer = tokenizer_for(self.job)
        self.rule = shard_rule(self.job, self.tokenizer)
        self.summary = BuildSummary.of(self.job, self.listing)

    def open_output(self, space: Workspace) -> list[Input]:
        space.warnings += self.tokenizer.warnings
        return super().open_output(space)

    def file_sets(self, space: Workspace) -> list[FileSet]:
        file_sets, tokenizing = [], self.job.section(Tokenizing)
        for name, files in self.listing.splits.items():
            settings = self.job.of_file_set(name).section(Reading)
            work = Tokenize(space, settings, self.curations[name], self.tokenizer, tokenizing)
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
        results = [written[key] for key in [*arrangement.drop_keys, *arrangement.splits]]
        return Contents(
            self.rule.layout,
            self._recorded_settings(),
            ledger,
            shards,
            sources,
            dropped=[file for result in results for file in result.dropped],
            filters=added_up(record for result in results for record in result.filters),
        )

    def _select_and_write(
        self, space: Workspace, reading: ReadingStage
    ) -> tuple[Arrangement, dict[str, Written]]:
        job = self.job
        blocks = corpus_blocks(job, reading)
        notes = [unit.receipt.encoding for unit in reading.units]
        filters = filters_of(job, any(of_unit.documents_without_tokens for of_unit in notes))
        train_records = sum(files.records for files in reading.file_sets if files.name == "train")

        # Without a mix, every split has the same checks, and the source number 0.
        checks = [curation.checks for curation in self.curations.values()]
        key = self._arrangement_key(reading, blocks, [checks, filters], train_records)
        if not space.recheck and (arrangement := space.memo.get(key, Arrangement)):
            keys = [*arrangement.splits, *arrangement.drop_keys]
            if len(written := self.publisher.reusable(keys)) == len(keys):
                space.memo.keep(MEMO_PREFIX)  # the drop lists, for the next run that needs them
                return arrangement, written

        selected = select(space, job, blocks, checks, filters, train_records)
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

        listed = list_drops(space, self.publisher, reading, selected.judged, bool(job.sources))

        splits = {group_key: group.split for group_key, group in by_key.items()}
        arrangement = Arrangement(splits, list(listed), selected.ledger, selected.amounts)
        space.memo.put(key, arrangement)
        return arrangement, written | listed

    def _arrangement_key(
        self, reading: ReadingStage, blocks: list[CorpusBlock], filters: object, train_records: int
    ) -> str:
        """All that decides which groups there are, their shards, and the lists of drops."""
        return key_of(
            selection.VERSION,
            [(block.seen_by_filters, block.records_before) for block in blocks],
            key_of_early_drops(reading),
            [source.name for source in self.job.sources],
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
        if not self.job.sources:  # else each source records its own
            settings |= next(iter(self.curations.values())).recorded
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
        "Check the input, --text-field, the filters and the length settings."
    )
