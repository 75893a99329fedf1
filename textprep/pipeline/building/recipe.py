"""`textprep build`, from top to bottom: tokenize, select, group and write."""

from typing import Any

from msgspec import Struct

from textprep.config.jobs import BuildJob
from textprep.config.sections import Packing, Parsing, Reading, Selecting, Sharding, Tokenizing
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import Manifest, Shard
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
from textprep.pipeline.tokenizing import Tokenize
from textprep.selection import drop_lists
from textprep.selection.filters import filters_of
from textprep.selection.grouping import compacted, groups_of
from textprep.selection.mixing import Amount
from textprep.selection.steps import select
from textprep.tokenization.loading import tokenizer_of


class Plan(Struct):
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
        self.tokenizer = tokenizer_of(self.job)
        self.rule = shard_rule(self.job, self.tokenizer)
        self.summary = BuildSummary.of(self.job, self.listing)

    def file_sets(self, space: Workspace) -> list[FileSet]:
        job = self.job
        of_source = {source.name: job.of_source(source) for source in job.sources}
        file_sets = []
        for name, files in self.listing.splits.items():
            reading = of_source.get(name, job).section(Reading)
            work = Tokenize(space, reading, self.tokenizer, job.section(Tokenizing))
            file_sets.append(FileSet(name, files, work))
        return file_sets

    def write_shards(self, space: Workspace, reading: ReadingStage, account: Account) -> Contents:
        plan, written = self._select_and_write(space, reading)
        ledger = Ledger()
        ledger.add(plan.ledger)
        shards = {split: list[Shard]() for split in self._split_names()}
        for key, split in plan.splits.items():
            ledger.add(written[key].ledger)
            shards[split] += written[key].shards
        if not ledger.documents.written:
            ledger.add(account.ledger)
            raise _nothing_left(ledger)

        train = [written[key] for key, split in plan.splits.items() if split == "train"]
        sources = source_records(self.job, reading, plan.amounts, train)
        space.warnings += [f"The {split} split is empty." for split in shards if not shards[split]]
        space.warnings += mix_warnings(self.job, plan.amounts)
        return Contents(self.rule.layout, self._recorded_settings(), ledger, shards, sources)

    def _select_and_write(
        self, space: Workspace, reading: ReadingStage
    ) -> tuple[Plan, dict[str, Written]]:
        job, publisher, rule_key = self.job, self.publisher, self.rule.key
        blocks = corpus_blocks(job, reading)
        some_have_no_tokens = any(
            u.receipt.encoding.documents_without_tokens for u in reading.units
        )
        filters = filters_of(job, some_have_no_tokens)
        train_rows = sum(files.records for files in reading.file_sets if files.name == "train")

        corpus = [(block.split, block.first_row, block.identity) for block in blocks], train_rows
        mix = [(source.weight, source.epochs) for source in job.sources]
        selecting = drop_lists.VERSION, filters, job.section(Selecting).model_dump(), mix
        plan_key = key_of(corpus, selecting, rule_key)
        if not space.recheck and (plan := space.memo.get(plan_key, Plan)):
            written = publisher.reusable(plan.splits)
            if len(written) == len(plan.splits):
                space.memo.keep(drop_lists.MEMO_PREFIX)
                return plan, written

        selected = select(space, job, blocks, filters, train_rows)
        all_groups = groups_of(space, job, selected.blocks, train_rows, self.rule.least_tokens)
        groups = {key_of(group.identity, rule_key): group for group in all_groups}

        written = publisher.reusable(groups)
        keys = [key for key in groups if key not in written]
        due = compacted(space, [groups[key] for key in keys], job.shard_size)
        sizes = [group.size.token_bytes for group in due]
        work = Writing(space.output, space.cache, self.rule)
        written |= publisher.write(write_group, work, keys, due, sizes)

        splits = {key: group.split for key, group in groups.items()}
        plan = Plan(splits, selected.ledger, selected.amounts)
        space.memo.put(plan_key, plan)
        return plan, written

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
