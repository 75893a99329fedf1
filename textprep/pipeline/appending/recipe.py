"""`textprep build --append`. Where there is no dataset yet, it is a plain build."""

from msgspec.structs import replace

from textprep import storage
from textprep.config.jobs import BuildJob
from textprep.config.sections import Reading
from textprep.dataset.changes import Changes
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import Input, Manifest, load_manifest, require_tokens
from textprep.engine.workspace import Workspace
from textprep.errors import DataError
from textprep.inspection.whereabouts import Whereabouts, read_whereabouts
from textprep.pipeline.accounting import Account
from textprep.pipeline.appending.admission import (
    BUILD_AFRESH,
    check_settings,
    check_whole,
    with_recorded_defaults,
    with_recorded_ids,
)
from textprep.pipeline.appending.joining import joined, joined_inputs
from textprep.pipeline.appending.old_files import OldFiles
from textprep.pipeline.appending.stored_documents import hash_stored_ids, unhashed_ids
from textprep.pipeline.building.recipe import Build
from textprep.pipeline.input_note import note_inputs
from textprep.pipeline.reading import FileSet, ReadingStage
from textprep.readers.units import InputFile
from textprep.selection.extent import OldDataset


class Append(Build):
    note: Whereabouts | None = None  # of the old files

    def __init__(self, job: BuildJob) -> None:
        try:
            previous = require_tokens(load_manifest(storage.absolute(job.output)), job.output)
        except DataError:  # there is none yet, or `open_output` will say what is wrong with it
            super().__init__(job)
            return
        super().__init__(with_recorded_defaults(job, previous))
        self.rule = replace(self.rule, layout=with_recorded_ids(self.rule.layout, job, previous))

    def meet_damaged_manifest(self, space: Workspace, damage: DataError) -> None:
        raise DataError(f"{damage} An append needs it. Else {BUILD_AFRESH}.")

    def file_sets(self, space: Workspace) -> list[FileSet]:
        if not self.previous:
            return super().file_sets(space)
        check_settings(self.previous, self.changed_settings)
        check_whole(space, self.previous)
        self.note = read_whereabouts(space.output, self.previous)
        noted = self.note.files if self.note else {}
        self.old_files = OldFiles(space, self.previous, noted, self.listing.files)

        new: dict[str, list[InputFile]] = {}
        for name, files in self.listing.splits.items():
            settings = self.job.of_file_set(name).section(Reading)
            prefix = f"{name}/" if self.job.sources else ""
            new[name], renamed = self.old_files.sort(files, settings, prefix)
            for file in renamed:
                self.summary.passed_over[storage.shown(file.path)] = "appended under another name"
        return self.file_sets_of(space, new)

    def changes(self, before: list[Input], read: list[Input]) -> Changes:
        return super().changes(before, joined_inputs(before, read))

    def make(self, space: Workspace, reading: ReadingStage, account: Account) -> Manifest:
        if not self.previous:
            return replace(super().make(space, reading, account), appended_to=[])
        if not account.inputs:
            self.summary.appended = Ledger()
            return replace(self.previous, tokenizer=self.outline().tokenizer)
        old = self.previous
        has_text_hashes = old.hashes and not old.hashes_of
        self.appending_to = OldDataset(
            hashes=list(old.hashes or hash_stored_ids(self.publisher, old)),
            unhashed_ids=None if has_text_hashes else unhashed_ids(old),
            gone_files=[file.path for file in self.old_files.gone],
            last_records=self.old_files.last_records,
        )
        addition = super().make(space, reading, account)
        self.summary.appended = addition.ledger
        return joined(space.output, old, self.appending_to, addition)

    def ledger_of_run(self, made: Manifest) -> Ledger:
        return self.summary.appended or made.ledger

    def note_inputs(self, reading: ReadingStage, made: Manifest) -> None:
        note_inputs(reading, self.benchmark_files(), made, self.note)
