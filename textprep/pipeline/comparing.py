"""What `build` and `curate` compare their documents with: one another, and benchmarks."""

import math

from textprep.config.records import SelectingJob
from textprep.dataset.manifest import BenchmarkRecord
from textprep.engine.workspace import Workspace
from textprep.errors import DataError, UsageError
from textprep.pipeline.benchmarks.naming import list_benchmarks
from textprep.pipeline.benchmarks.preparing import FindLeaks, Prepared, prepared
from textprep.pipeline.plan import adds_to_a_dataset
from textprep.readers.listing import Listing
from textprep.readers.units import InputFile
from textprep.selection.drop_lists import Filter
from textprep.selection.leaks import Leaks
from textprep.steps.signing import Sign
from textprep.steps.steps import Step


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
        for record in () if adds_to_a_dataset(self.job) else self.records:
            if record.too_short / record.items > self.job.max_too_short:
                raise DataError(
                    f"{record.too_short:,} of the {record.items:,} items of the benchmark "
                    f"{record.name!r} are too short to tell from ordinary text, so documents that "
                    "hold them would stay. If that is all right, pass --max-too-short "
                    f"{math.ceil(100 * record.too_short / record.items) / 100}."
                )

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
