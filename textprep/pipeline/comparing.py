"""What `build` and `curate` compare their documents with: one another, and benchmarks."""

from textprep.config.records import SelectingJob
from textprep.curation.signing import Sign
from textprep.curation.steps import Step
from textprep.dataset.manifest import BenchmarkRecord
from textprep.errors import UsageError
from textprep.execution.workspace import Workspace
from textprep.pipeline.benchmarks.naming import list_benchmarks
from textprep.pipeline.benchmarks.preparing import FindLeaks, Prepared, prepared
from textprep.selection.drop_lists import Filter
from textprep.selection.leaks import Leaks
from textprep.sources.listing import Listing
from textprep.sources.units import InputFile

MOST_TOO_SHORT = 0.1  # of a benchmark's items, without a warning


class Comparing:
    def __init__(self, job: SelectingJob, corpus: Listing) -> None:
        if job.decontaminate and not job.sources and "train" not in corpus.splits:
            raise UsageError("--decontaminate drops documents from train. Set --split train.")
        self.job, self.benchmarks = job, list_benchmarks(job)
        self.steps: list[Step] = [Sign()] if job.near_dedup else []
        self._prepared: Prepared | None = None

    def prepare(self, space: Workspace) -> None:
        """Call this first. It reads the benchmarks, if they have changed."""
        if self.benchmarks:
            self._prepared = prepared(space, self.job, self.benchmarks)
            self.steps.append(FindLeaks(space.cache, self._prepared))
        space.warnings += [
            f"{record.too_short:,} of the {record.items:,} items of the benchmark {record.name!r} "
            "are too short to look for, so documents that hold them stay."
            for record in self.records
            if record.too_short > MOST_TOO_SHORT * record.items
        ]

    @property
    def records(self) -> list[BenchmarkRecord]:
        return self._prepared.records if self._prepared else []

    @property
    def files(self) -> dict[str, InputFile]:
        return {one.name_of(file): file for one in self.benchmarks for file in one.files}

    @property
    def filters(self) -> list[Filter]:
        return [self._prepared.filter] if self._prepared else []

    def records_with(self, leaks: list[Leaks]) -> list[BenchmarkRecord]:
        return [
            record.with_finds(own.items, own.documents)
            for record, own in zip(self.records, leaks, strict=True)
        ]
