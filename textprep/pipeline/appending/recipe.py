"""`textprep build --append`. Where there is no dataset yet, it is a plain build."""

from msgspec.structs import replace

from textprep import storage
from textprep.config.sections import Reading
from textprep.dataset.changes import Changes
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import Input, Manifest
from textprep.errors import DataError
from textprep.execution.workspace import Workspace
from textprep.explaining.whereabouts import Whereabouts, read_whereabouts
from textprep.pipeline.accounting import Account
from textprep.pipeline.appending.admission import (
    BUILD_AFRESH,
    check_never_committed,
    check_settings,
    check_whole,
)
from textprep.pipeline.appending.joining import joined
from textprep.pipeline.appending.old_files import OldFiles
from textprep.pipeline.arranging import Arranger
from textprep.pipeline.building.recipe import Build
from textprep.pipeline.input_note import note_inputs
from textprep.pipeline.reading import FileSet, ReadingStage
from textprep.sources.units import InputFile


class Append(Build):
    note: Whereabouts | None = None  # of the old files

    def meet_damaged_manifest(self, space: Workspace, damage: DataError) -> None:
        raise DataError(f"{damage} To build again, {BUILD_AFRESH}.")

    def file_sets(self, space: Workspace) -> list[FileSet]:
        if not self.previous:
            check_never_committed(space.output)
            return super().file_sets(space)
        check_settings(self.previous, self.changed_settings)
        check_whole(space, self.previous)
        self.note = read_whereabouts(space.output, self.previous)
        noted = self.note.files if self.note else {}
        old_files = OldFiles(space, self.previous.inputs, noted, self.listing.files)

        new: dict[str, list[InputFile]] = {}
        self.old: dict[str, list[InputFile]] = {}
        for name, files in self.listing.splits.items():
            settings = self.job.of_file_set(name).section(Reading)
            prefix = f"{name}/" if self.job.sources else ""
            new[name], self.old[name], renamed = old_files.sort(files, settings, prefix)
            for file in renamed:
                self.summary.passed_over[storage.shown(file.path)] = "appended under another name"
        if any(new.values()) and old_files.gone and self._lacks_hashes(self.previous):
            raise _no_hashes(old_files.gone[0].path)
        return self.file_sets_of(space, new)

    def changes(self, before: list[Input], read: list[Input]) -> Changes:
        return super().changes(before, before + read)

    def make(self, space: Workspace, reading: ReadingStage, account: Account) -> Manifest:
        if not self.previous:
            return super().make(space, reading, account)
        if not account.inputs:
            self.summary.appended = Ledger()
            return replace(self.previous, tokenizer=self.outline().tokenizer)
        self.appending_to = self._with_hashes(space, self.previous)
        addition = super().make(space, reading, account)
        self.summary.appended = addition.ledger
        return joined(space.output, self.previous, self.appending_to.hashes or [], addition)

    def _lacks_hashes(self, manifest: Manifest) -> bool:
        """As a dataset of release 5ae15ae does."""
        return (self.job.dedup or self.job.near_dedup) and not manifest.hashes

    def _with_hashes(self, space: Workspace, manifest: Manifest) -> Manifest:
        if not self._lacks_hashes(manifest):
            return manifest
        reading = ReadingStage(space, self.file_sets_of(space, self.old), limit=None)
        reading.run()

        def attempt() -> Manifest:
            arranger = Arranger(self.job, reading, self.publisher, self.comparing)
            return replace(manifest, hashes=arranger.hashes_alone())

        return reading.repairing(attempt)

    def ledger_of_run(self, made: Manifest) -> Ledger:
        return self.summary.appended or made.ledger

    def note_inputs(self, reading: ReadingStage, made: Manifest) -> None:
        note_inputs(reading, self.benchmark_files(), made, self.note)


def _no_hashes(missing: str) -> DataError:
    return DataError(
        "The dataset was built before textprep kept the hashes that --dedup needs for an append. "
        f"The first append makes them from the old input files, but {missing} is missing. "
        f"Restore those files, or {BUILD_AFRESH}."
    )
