"""What the jobs that write shards share: `build`, `eval-samples` and `curate`."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence

import msgspec
from msgspec import UNSET, UnsetType

from textprep import storage
from textprep.config.evaluation import EvalSamplesJob
from textprep.config.records import SelectingJob
from textprep.dataset.changes import Changes, SettingChange, changed_settings
from textprep.dataset.commit import commit, remove_uncommitted, stray_warnings, write_record
from textprep.dataset.dropped import DROPPED, FilterRecord
from textprep.dataset.folder import RETIRED, has_lost_manifest
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import (
    MANIFEST,
    File,
    Input,
    Manifest,
    NewerFormat,
    parse_manifest,
)
from textprep.dataset.retiring import place_files
from textprep.dataset.versions import id_of, pinned
from textprep.engine.workspace import Workspace
from textprep.errors import DataError, UsageError
from textprep.inspection.drops import REJECTED
from textprep.pipeline.accounting import Account
from textprep.pipeline.input_note import note_inputs
from textprep.pipeline.losses import check_dropped, guard_size
from textprep.pipeline.publishing import Publisher
from textprep.pipeline.reading import ReadingStage
from textprep.pipeline.recipe import Recipe
from textprep.pipeline.summary import BenchmarkSummary, ShardedSummary, SplitSummary
from textprep.readers.listing import Listing
from textprep.readers.units import InputFile

HELD = {
    "tokens": "tokens from `textprep build`",
    "evaluation": "samples from `textprep eval-samples`",
    "records": "records from `textprep curate`",
}


class ShardedRecipe(Recipe[Manifest]):
    holds = "dataset"  # also of records: an older `gc` would empty a folder of any other name
    has_tokens: bool
    job: SelectingJob | EvalSamplesJob
    listing: Listing
    summary: ShardedSummary

    @abstractmethod
    def outline(self) -> Manifest:
        """The manifest before anything is read: it has the settings, and no input or shard."""

    def tokenizer_files(self) -> Mapping[str, bytes]:
        return {}

    def benchmark_files(self) -> Mapping[str, InputFile]:
        """By their names in the manifest."""
        return {}

    def open_output(self, space: Workspace) -> list[Input]:
        self.publisher = Publisher(space)
        self.previous: Manifest | None = None
        self.changed_settings: list[SettingChange] = []
        self.pins = pinned(space.output)  # a damaged one fails the run before any work
        data = space.lock.read(f"{space.output}/{MANIFEST}")
        if data is None and has_lost_manifest(space.output):
            lost = f"{storage.shown(space.output)} has lost its {MANIFEST}. Restore it."
            self.meet_damaged_manifest(space, DataError(lost))
        if data is not None:
            try:
                found = parse_manifest(data, f"{storage.shown(space.output)}/{MANIFEST}")
            except NewerFormat:
                raise
            except DataError as damage:
                self.meet_damaged_manifest(space, damage)
                return []
            if found.has_tokens != self.has_tokens:
                raise UsageError(
                    f"{storage.shown(space.output)} holds {HELD[found.kind]}, which this command "
                    "would replace. Choose a new or empty folder for --output."
                )
            self.previous, self.summary.previous_version = found, id_of(found)
            self.changed_settings = changed_settings(found, self.outline())
        return self.previous.inputs if self.previous else []

    def meet_damaged_manifest(self, space: Workspace, damage: DataError) -> None:
        space.warnings.append(
            f"The old {MANIFEST} was damaged or lost, and is replaced. Its files stay in "
            f"{RETIRED}/ until `textprep gc`."
        )
        if not (space.is_dry_run or self.job.strict):  # else this run changes nothing
            place_files(space.output, space.lock, None, is_manifest_lost=True)

    def changes(self, before: list[Input], read: list[Input]) -> Changes:
        return Changes.between(before, read, self.changed_settings)

    def own_warnings(self, made: Manifest) -> list[str]:
        return []

    def ledger_of_run(self, made: Manifest) -> Ledger:
        """Of the files that this run has read."""
        return made.ledger

    def note_inputs(self, reading: ReadingStage, made: Manifest) -> None:
        note_inputs(reading, self.benchmark_files(), made)

    def review(self, space: Workspace, made: Manifest) -> None:
        ledger = self.ledger_of_run(made)
        check_dropped(self.job, ledger)
        if self.previous:
            space.warnings += guard_size(self.job, self.previous, made, self.summary.changes)
        if made.rejected and (ledger.rejected_files or REJECTED in ledger.documents.dropped):
            place = f"{self.summary.output}/{made.rejected.path}"
            space.warnings.append(f"Some input was rejected: see {place}")
        space.warnings += self.own_warnings(made)
        space.warnings += stray_warnings(space.output, made, self.previous)

    def discard(self, space: Workspace) -> None:
        """Some trainers read every shard in the folder, whatever the manifest lists."""
        remove_uncommitted(space.output, space.lock, self.previous)

    def commit(self, space: Workspace, reading: ReadingStage, made: Manifest) -> None:
        self.note_inputs(reading, made)
        tokenizer, keep_versions = self.tokenizer_files(), self.job.keep_versions
        retired = commit(space.output, space.lock, made, self.previous, tokenizer, keep_versions)
        summary = self.summary
        summary.retired_versions, summary.retired_bytes = len(retired.versions), retired.bytes
        summary.version, summary.ledger = id_of(made), made.ledger
        summary.benchmarks = list(map(BenchmarkSummary.of, made.benchmarks or ()))
        summary.shards_written = self.publisher.shards_written
        summary.shards_reused = len(list(made.shards)) - summary.shards_written
        summary.splits = {
            name: SplitSummary(len(split.shards), split.rows, split.documents, split.tokens)
            for name, split in made.splits.items()
        }


def write_rejections(output: str, account: Account) -> File | None:
    if not account.rejections:
        return None
    return write_record(output, "rejected", ".jsonl", account.rejections)


def write_filters(output: str, filters: Sequence[FilterRecord]) -> File | UnsetType:
    if not filters:
        return UNSET
    return write_record(output, DROPPED, ".json", [msgspec.json.encode(filters)])
