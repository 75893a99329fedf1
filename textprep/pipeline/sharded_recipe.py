"""What the jobs that write shards share: `build`, `eval-samples` and `curate`."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TypeVar

import msgspec
from msgspec import UNSET, UnsetType

from textprep import storage
from textprep.config.evaluation import EvalSamplesJob
from textprep.config.records import SelectingJob
from textprep.dataset.changes import Changes, SettingChange, changed_settings
from textprep.dataset.commit import commit, remove_uncommitted, stray_warnings, write_record
from textprep.dataset.dropped import DROPPED, FilterRecord
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import (
    MANIFEST,
    File,
    Input,
    Manifest,
    NewerFormat,
    RecordsManifest,
    parse_any_manifest,
)
from textprep.dataset.versions import id_of, pinned
from textprep.errors import DataError, TooMuchLost, UsageError
from textprep.execution.workspace import Workspace
from textprep.explaining.drops import REJECTED
from textprep.pipeline.accounting import Account
from textprep.pipeline.input_note import note_inputs
from textprep.pipeline.losses import about_files, check_dropped, shrink_warnings
from textprep.pipeline.publishing import Publisher
from textprep.pipeline.reading import ReadingStage
from textprep.pipeline.recipe import Recipe
from textprep.pipeline.summary import BenchmarkSummary, ShardedSummary, SplitSummary
from textprep.sources.listing import Listing
from textprep.sources.units import InputFile

Made = TypeVar("Made", bound=Manifest | RecordsManifest)
HELD = {
    "tokens": "tokens from `textprep build`",
    "evaluation": "samples from `textprep eval-samples`",
    "records": "records from `textprep curate`",
}


class ShardedRecipe(Recipe[Made]):
    holds = "dataset"  # also of records: an older `gc` would empty a folder of any other name
    makes: type[Made]
    weighed_in: str  # what `sizes` counts
    refuses_trial_over_dataset = True  # whether `--limit` may not cut down what is there
    job: SelectingJob | EvalSamplesJob
    listing: Listing
    summary: ShardedSummary

    @abstractmethod
    def outline(self) -> Made:
        """The manifest before anything is read: it has the settings, and no input or shard."""

    @abstractmethod
    def sizes(self, reading: ReadingStage, previous: Made) -> tuple[int, int]:
        """Of what was read now, and of what was read for the previous version."""

    def tokenizer_files(self) -> Mapping[str, bytes]:
        return {}

    def benchmark_files(self) -> Mapping[str, InputFile]:
        """By their names in the manifest."""
        return {}

    def open_output(self, space: Workspace) -> list[Input]:
        self.publisher = Publisher(space)
        self.previous: Made | None = None
        self.changed_settings: list[SettingChange] = []
        self.pins = pinned(space.output)  # a damaged one fails the run before any work
        if data := space.lock.read(f"{space.output}/{MANIFEST}"):
            try:
                found = parse_any_manifest(data, f"{storage.shown(space.output)}/{MANIFEST}")
            except NewerFormat:
                raise
            except DataError as damage:
                self.meet_damaged_manifest(space, damage)
                return []
            if not isinstance(found, self.makes):
                raise UsageError(
                    f"{storage.shown(space.output)} holds {HELD[found.kind]}, which this command "
                    "would replace. Choose a new or empty folder for --output."
                )
            self.previous, self.summary.previous_version = found, id_of(found)
            self.changed_settings = changed_settings(found, self.outline())
        return self.previous.inputs if self.previous else []

    def meet_damaged_manifest(self, space: Workspace, damage: DataError) -> None:
        space.warnings.append(f"The old {MANIFEST} was damaged, and is replaced.")

    def changes(self, before: list[Input], read: list[Input]) -> Changes:
        return Changes.between(before, read, self.changed_settings)

    def check_input(self, reading: ReadingStage) -> None:
        """Refuse to lose over half of the dataset to files that are missing, or not read."""
        removed = self.summary.changes.removed
        has_own_limit = self.job.allow_shrink or self.job.max_shrink is not None
        if not self.previous or not removed or has_own_limit:
            return
        now, then = self.sizes(reading, self.previous)
        if 2 * now >= then:
            return
        loss = f"{1 - now / then:.0%} of its {self.weighed_in}"
        listed = {file.name for file in self.listing.files}
        if missing := [name for name in removed if name not in listed]:
            raise TooMuchLost(
                f"{about_files(missing, self.summary.changes.changed)}. The dataset "
                f"would lose {loss}, so it was left as it is. Check that the input is all there, "
                "or pass --allow-shrink."
            )
        if self.refuses_trial_over_dataset:
            raise TooMuchLost(
                f"With this --limit the dataset would lose {loss}, so it was left as it is. "
                "Choose another --output for a trial, or pass --allow-shrink."
            )

    def own_warnings(self, made: Made) -> list[str]:
        return []

    def ledger_of_run(self, made: Made) -> Ledger:
        """Of the files that this run has read."""
        return made.ledger

    def note_inputs(self, reading: ReadingStage, made: Made) -> None:
        note_inputs(reading, self.benchmark_files(), made)

    def review(self, space: Workspace, made: Made) -> None:
        ledger = self.ledger_of_run(made)
        check_dropped(self.job, ledger)
        if self.previous:
            space.warnings += shrink_warnings(self.job, self.previous, made, self.summary.changes)
        if made.rejected and (ledger.rejected_files or REJECTED in ledger.documents.dropped):
            place = f"{self.summary.output}/{made.rejected.path}"
            space.warnings.append(f"Some input was rejected: see {place}")
        space.warnings += self.own_warnings(made)
        space.warnings += stray_warnings(space.output, made, self.previous)

    def discard(self, space: Workspace) -> None:
        """Some trainers read every shard in the folder, whatever the manifest lists."""
        remove_uncommitted(space.output, space.lock, self.previous)

    def commit(self, space: Workspace, reading: ReadingStage, made: Made) -> None:
        self.note_inputs(reading, made)
        tokenizer, keep_versions = self.tokenizer_files(), self.job.keep_versions
        commit(space.output, space.lock, made, self.previous, tokenizer, keep_versions)
        summary = self.summary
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
