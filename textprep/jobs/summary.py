"""What a job reports when it ends. `--json` prints exactly this."""

from collections import Counter
from typing import Self

from msgspec import Struct, field

from textprep import storage
from textprep.dataset.breakdown import Counts, CutOff
from textprep.dataset.changes import Changes
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import BenchmarkRecord, PreferenceCounts, SourceRecord
from textprep.dataset.phases import SourceInRun
from textprep.passes.dry_run import DryRun
from textprep.passes.run import CorpusRun
from textprep.passes.unit_task import maker_id


class SplitSummary(Struct):
    shards: int
    rows: int
    documents: int
    tokens: int


class BenchmarkSummary(Struct):
    name: str
    items: int
    too_short: int  # items that were not looked for
    items_found: int
    documents_dropped: int

    @classmethod
    def of(cls, record: BenchmarkRecord) -> Self:
        return cls(*(getattr(record, name) for name in cls.__struct_fields__))


class Summary(Struct, kw_only=True):
    output: str
    dry_run: bool = False
    executor: str
    seconds: float = 0.0
    stage_seconds: dict[str, float] = {}
    input_files: int = 0
    input_bytes: int = 0
    changes: Changes = field(default_factory=Changes)
    passed_over: dict[str, str] = {}
    warnings: list[str] = []
    ledger: Ledger | None = None  # None in a dry run that lacks a warm cache
    units_reused: int = 0
    units_measured: int = 0  # for a curation filter, whether they were reused or not
    documents_scored: int = 0  # by a transformers model, in this run

    @classmethod
    def of(cls, run: CorpusRun) -> Self:
        job, listing = run.corpus.job, run.corpus.listing
        summary = cls(output=storage.shown(run.ctx.output), dry_run=job.dry_run, executor="inline")
        summary.passed_over = listing.passed_over | run.passed_over
        # An archive is listed once for each split that it holds.
        archives = {file.location: file for file in listing.files if file.members}
        files = [*(file for file in listing.files if not file.members), *archives.values()]
        summary.input_files, summary.input_bytes = len(files), sum(file.size for file in files)
        return summary

    @classmethod
    def of_dry_run(cls, run: CorpusRun, dry_run: DryRun, changes: Changes) -> Self:
        summary = cls.of(run)
        summary.changes, summary.executor = changes, dry_run.executor
        summary.count_units(dry_run.units_to_make, dry_run.units_reused)
        summary.units_measured = dry_run.units_to_measure
        return summary

    @classmethod
    def of_run(cls, run: CorpusRun, ledger: Ledger | None, changes: Changes) -> Self:
        summary, are_new = cls.of(run), Counter[bool]()
        summary.ledger, summary.changes = ledger, changes
        for passes in (unit for part in run.file_sets for unit in zip(*part.passes, strict=True)):
            ours = maker_id(run.ctx.run_id, passes[0].unit)
            are_new[passes[-1].encoded.maker == ours] += 1
            measures = (measured for done in passes for measured in done.measures.values())
            summary.units_measured += any(measured.maker == ours for measured in measures)
        summary.count_units(are_new[True], are_new[False])
        summary.documents_scored = sum(step.documents_scored for step in run.corpus.steps)
        return summary

    def count_units(self, made: int, reused: int) -> None:
        """Each kind of job has its own word for the units that it made."""
        raise NotImplementedError


class ShardedSummary(Summary, kw_only=True):
    version: str | None = None  # its id; None in a dry run
    previous_version: str | None = None
    retired_versions: int = 0  # the older ones that `gc` would delete
    retired_bytes: int = 0
    shards_written: int = 0
    shards_reused: int = 0
    splits: dict[str, SplitSummary] = {}
    benchmarks: list[BenchmarkSummary] = []
    languages: dict[str, Counts] = {}  # by `detected_language`
    lines_removed: int = 0  # by `dedup_lines`
    cut_offs: list[CutOff] = []  # of `top`
    preferences: PreferenceCounts | None = None


class CurateSummary(ShardedSummary, kw_only=True):
    units_read: int = 0
    output_bytes: int = 0  # of all shards

    def count_units(self, made: int, reused: int) -> None:
        self.units_read, self.units_reused = made, reused


class DatasetSummary(ShardedSummary, kw_only=True):
    units_tokenized: int = 0
    unknown_tokens: int = 0  # among all that were encoded, in this run or an earlier one

    def count_units(self, made: int, reused: int) -> None:
        self.units_tokenized, self.units_reused = made, reused


class MixSummary(DatasetSummary, kw_only=True):
    sources: list[SourceRecord] = []
    joined_documents: int = 0  # that --group-by has made of the written files


class BuildSummary(MixSummary, kw_only=True):
    engine: str | None = None
    engine_note: str | None = None  # why it is not the fast one
    reference_documents: int = 0  # encoded by the reference in this run
    checked_bytes: int = 0  # encoded by both in this run
    checked_conversations: int = 0  # against `apply_chat_template`, in this run
    answers_that_lost_reasoning: int = 0  # to the chat template, and so are context
    appended: Ledger | None = None  # of the new files alone, if they were appended
    # With phases, each has the ledger, version and splits of its dataset, and this has none.
    phases: dict[str, MixSummary] = {}
    whole_run: list[SourceInRun] = []


class SamplesSummary(DatasetSummary, kw_only=True):
    kind: str = ""
    samples: int = 0
    is_single_token: bool | None = None  # for multiple choice


class TrainSummary(Summary, kw_only=True):
    units_counted: int = 0
    vocab_size: int = 0
    distinct_pieces: int = 0
    bytes_per_token: float = 0.0  # over the whole corpus
    merge_shards: int = 0
    merge_rounds: int = 0
    merge_seconds: float = 0.0
    source_shares: dict[str, float] = {}  # in a mix, of the text's bytes

    def count_units(self, made: int, reused: int) -> None:
        self.units_counted, self.units_reused = made, reused
