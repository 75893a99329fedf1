"""`textprep curate`, from top to bottom: store the records, select, group and write."""

from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa
from msgspec import UNSET
from msgspec.structs import replace

from textprep.config.records import CurateJob, RecordShards
from textprep.config.sections import Parsing, Reading, Selecting
from textprep.dataset.ledger import Ledger, Tokens
from textprep.dataset.manifest import Input, Manifest, SourceRecord, Split
from textprep.dataset.records import described
from textprep.engine.workspace import Workspace
from textprep.hashing import key_of
from textprep.pipeline.accounting import Account
from textprep.pipeline.arranging import Arranger, GroupTask, GroupWriter
from textprep.pipeline.building.inputs import curations_of, list_build_inputs, recorded_for
from textprep.pipeline.comparing import Comparing
from textprep.pipeline.curating import survey, writing
from textprep.pipeline.curating.shapes import Shape, schema_for
from textprep.pipeline.curating.storing import StoreRecords
from textprep.pipeline.reading import FileSet, ReadingStage
from textprep.pipeline.sharded_recipe import ShardedRecipe, write_filters, write_rejections
from textprep.pipeline.summary import CurateSummary
from textprep.readers.units import InputFile
from textprep.selection.corpus_blocks import CorpusBlock


class RecordFiles(GroupWriter):
    def __init__(self, settings: RecordShards, has_chat: bool) -> None:
        self.settings, self.has_chat = settings, has_chat
        versions = survey.VERSION, writing.VERSION, pa.__version__
        self.key = key_of("records", versions, settings.model_dump(), has_chat)

    def task_for(self, space: Workspace, blocks: Iterable[CorpusBlock]) -> GroupTask:
        format, shape, schema, fields = self.settings.format, Shape(), None, {}
        if format == "parquet":
            shape = survey.shape_of(space, blocks, self.has_chat)
            schema = schema_for(shape, mixed_as_json=self.has_chat)
            fields = described(schema)
        work = writing.RecordWriting(
            space.output,
            space.cache,
            format,
            self.settings.shard_size,
            schema,
            shape.count_fields(),
        )
        key = key_of(self.key, list(fields.items()))
        return GroupTask(writing.write_records, work, key, fields)


class Curate(ShardedRecipe):
    has_tokens = False
    job: CurateJob
    summary: CurateSummary

    def __init__(self, job: CurateJob) -> None:
        self.job = job
        self.listing = list_build_inputs(job)
        self.curations = curations_of(job, self.listing)
        self.comparing = Comparing(job, self.listing)
        self.summary = CurateSummary.of(job, self.listing)
        # One field has every text, or a reader of the folder would find only some of them.
        text_fields = {job.of_file_set(name).text_field for name in self.listing.splits}
        self.text_field = text_fields.pop() if len(text_fields) == 1 else job.text_field

    def benchmark_files(self) -> Mapping[str, InputFile]:
        return self.comparing.files

    def open_output(self, space: Workspace) -> list[Input]:
        space.warnings += self.job.left_out_warnings("curate") + self.job.amount_warnings()
        self.comparing.prepare(space)
        return super().open_output(space)

    def file_sets(self, space: Workspace) -> list[FileSet]:
        file_sets = []
        for name, files in self.listing.splits.items():
            settings = self.job.of_file_set(name).section(Reading)
            curation = self.curations[name].also_measuring(self.comparing.steps)
            work = StoreRecords(space, settings, curation, self.text_field)
            file_sets.append(FileSet(name, files, work))
        return file_sets

    def outline(self) -> Manifest:
        job = self.job
        return Manifest(
            kind="records",
            format=job.format,
            text_field=self.text_field,
            fields={},
            settings=self._recorded_settings(),
            ledger=Ledger(),
            benchmarks=self.comparing.records or UNSET,
            sources=[
                SourceRecord(own.name, recorded_for(job, own, self.curations[own.name]), 0, 0)
                for own in job.sources
            ],
            splits={},
            inputs=[],
        )

    def make(self, space: Workspace, reading: ReadingStage, account: Account) -> Manifest:
        outline, ledger = self.outline(), account.ledger
        arranger = Arranger(self.job, reading, self.publisher, self.comparing)
        writer = RecordFiles(self.job.section(RecordShards), self.job.has_chat)
        arranged = arranger.arrange(account, writer)
        ledger.add(arranged.ledger)
        ledger.tokens = Tokens()  # selection took the records' bytes for tokens
        return replace(
            outline,
            fields=arranged.fields,
            ledger=ledger,
            rejected=write_rejections(space.output, account),
            dropped=arranged.dropped or UNSET,
            filters=write_filters(space.output, arranged.filters),
            benchmarks=arranged.benchmarks or UNSET,
            sources=[
                replace(source, documents_read=read.records, text_bytes=read.text_bytes)
                for source, read in zip(outline.sources, reading.file_sets, strict=False)
            ],
            splits={split: Split.of(shards) for split, shards in arranged.shards.items()},
            inputs=account.inputs,
        )

    def _recorded_settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {"limit": self.job.limit}
        settings |= self.job.as_recorded(Parsing, Selecting, RecordShards)
        del settings["token_budget"]
        if not self.job.sources:  # else each source records its own
            settings |= next(iter(self.curations.values())).recorded
        return settings | self.job.recorded_overlaps | self.listing.origin

    def commit(self, space: Workspace, reading: ReadingStage, made: Manifest) -> None:
        super().commit(space, reading, made)
        self.summary.output_bytes = sum(shard.bytes for shard in made.shards)
