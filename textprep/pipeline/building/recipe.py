"""`textprep build`, from top to bottom: tokenize, select, group and write."""

from collections.abc import Iterable, Mapping
from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from textprep.config.jobs import BuildJob
from textprep.config.sections import Packing, Parsing, Reading, Selecting, Sharding, Tokenizing
from textprep.dataset.dropped import FilterRecord
from textprep.dataset.manifest import Input, Manifest, SourceRecord
from textprep.engine.workspace import Workspace
from textprep.pipeline.accounting import Account
from textprep.pipeline.arranging import Arranger, GroupTask, GroupWriter
from textprep.pipeline.building.chat_warnings import report_chats
from textprep.pipeline.building.conversations import Chat, TokenizeChat
from textprep.pipeline.building.inputs import curations_of, list_build_inputs, recorded_for
from textprep.pipeline.building.shard_rule import (
    ShardRule,
    shard_rule,
    with_format_defaults,
    with_start_token,
)
from textprep.pipeline.building.sources import mix_warnings, source_records
from textprep.pipeline.building.too_long import check_lengths
from textprep.pipeline.building.writing import Writing, write_group
from textprep.pipeline.comparing import Comparing
from textprep.pipeline.dataset_recipe import Contents, DatasetRecipe
from textprep.pipeline.reading import FileSet, ReadingStage
from textprep.pipeline.summary import BuildSummary
from textprep.pipeline.tokenizer_choice import tokenizer_for
from textprep.pipeline.tokenizing import Tokenize
from textprep.pipeline.unknown_tokens import report_unknown_tokens
from textprep.readers.units import InputFile
from textprep.selection.corpus_blocks import CorpusBlock
from textprep.selection.extent import OldDataset


class PackedShards(GroupWriter):
    def __init__(self, job: BuildJob, rule: ShardRule, may_drop_long: bool) -> None:
        self.rule, self.key, self.least_tokens = rule, rule.key, rule.least_tokens
        self.job, self.may_drop_long = job, may_drop_long

    def review(self, filters: list[FilterRecord]) -> list[str]:
        return check_lengths(self.job, filters, self.may_drop_long)

    def task_for(self, space: Workspace, blocks: Iterable[CorpusBlock]) -> GroupTask:
        work = Writing(space.output, space.cache, self.rule)
        return GroupTask(write_group, work, self.key, fields={})


class Build(DatasetRecipe):
    job: BuildJob
    summary: BuildSummary
    appending_to: OldDataset | None = None

    def __init__(self, job: BuildJob) -> None:
        self.job = with_format_defaults(job)
        self.may_drop_long = job.overflow in ("drop", "truncate")  # before the default applies
        self.listing = list_build_inputs(self.job)
        self.curations = curations_of(self.job, self.listing)
        self.comparing = Comparing(self.job, self.listing)
        self.tokenizer = tokenizer_for(self.job)
        self.chat = Chat(self.job, self.tokenizer) if self.job.has_chat else None
        self.job = with_start_token(self.job, self.tokenizer)
        self.rule = shard_rule(self.job, self.tokenizer)
        if self.chat:  # its end token may be another, which neither ends texts nor pads rows
            self.tokenizer = self.chat.tokenizer
        self.summary = BuildSummary.of(self.job, self.listing)

    def benchmark_files(self) -> Mapping[str, InputFile]:
        return self.comparing.files

    def outline(self) -> Manifest:
        sources = []
        for source in self.job.sources:
            settings = recorded_for(self.job, source, self.curations[source.name])
            settings |= {"weight": source.weight, "epochs": source.epochs}
            sources.append(SourceRecord.with_nothing_read(source.name, settings))
        outline = self.outline_with(self.rule.layout, self._recorded_settings())
        return replace(outline, sources=sources, benchmarks=self.comparing.records or UNSET)

    def open_output(self, space: Workspace) -> list[Input]:
        space.warnings += self.tokenizer.warnings
        space.warnings += self.chat.warnings if self.chat else []
        self.comparing.prepare(space)
        return super().open_output(space)

    def file_sets(self, space: Workspace) -> list[FileSet]:
        return self.file_sets_of(space, self.listing.splits)

    def file_sets_of(self, space: Workspace, by_name: dict[str, list[InputFile]]) -> list[FileSet]:
        file_sets, tokenizing = [], self.job.section(Tokenizing)
        for name, files in by_name.items():
            settings = self.job.of_file_set(name).section(Reading)
            curation = self.curations[name].also_measuring(self.comparing.steps)
            work = Tokenize(space, settings, curation, self.tokenizer, tokenizing)
            if self.chat and settings.chat:
                work = TokenizeChat(space, settings, curation, self.chat, tokenizing)
            file_sets.append(FileSet(name, files, work))
        return file_sets

    def read(self, space: Workspace, reading: ReadingStage) -> None:
        reading.run()
        report_unknown_tokens(reading, self.summary)

    def write_shards(self, space: Workspace, reading: ReadingStage, account: Account) -> Contents:
        arranger = Arranger(self.job, reading, self.publisher, self.comparing, self.appending_to)
        # An append goes by the settings that its dataset has recorded.
        may_drop_long = self.may_drop_long or self.appending_to is not None
        arranged = arranger.arrange(account, PackedShards(self.job, self.rule, may_drop_long))
        sources = source_records(self.job, self.outline().sources, reading, arranged)
        space.warnings += mix_warnings(self.job, arranged)
        if self.chat:
            report_chats(reading, self.summary, space.warnings)
        return Contents(
            arranged.ledger,
            arranged.shards,
            sources,
            dropped=arranged.dropped,
            filters=arranged.filters,
            benchmarks=arranged.benchmarks,
            hashes=arranged.hashes,
        )

    def _recorded_settings(self) -> dict[str, Any]:
        settings = self.job.as_recorded(Parsing, Selecting, Packing, Sharding)
        settings |= self.job.recorded_overlaps
        settings |= self.chat.rule.recorded if self.chat else {}
        if not self.job.sources:  # else each source records its own
            settings |= next(iter(self.curations.values())).recorded
        # These as they took effect, with their defaults resolved.
        packing = self.rule.packing
        if not (packing.keep_delimiter or "keep_delimiter" in self.job.model_fields_set):
            del settings["keep_delimiter"]
        return settings | {
            "seq_len": packing.seq_len,
            "overflow": packing.overflow and self.job.overflow,
            "delimiter": packing.delimiter,
        }

    def commit(self, space: Workspace, reading: ReadingStage, made: Manifest) -> None:
        super().commit(space, reading, made)
        summary = self.summary
        notes_by_engine: dict[bool, dict[str, str]] = {True: {}, False: {}}  # by `is_new`
        for unit in reading.units:
            encoding = unit.receipt.encoding
            notes_by_engine[unit.is_new].setdefault(encoding.engine, encoding.engine_note)
            if unit.is_new:
                summary.reference_documents += encoding.reference_documents
                summary.checked_bytes += encoding.checked_bytes
                summary.checked_conversations += encoding.checked_conversations
        shown = notes_by_engine[True] or notes_by_engine[False]
        summary.engine = " and ".join(sorted(shown)) or None
        summary.engine_note = next(filter(None, shown.values()), None)
        summary.sources = made.sources
