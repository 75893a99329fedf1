"""Tells the files that a dataset already holds from the new ones, reading as few as it can."""

from collections.abc import Mapping
from typing import NamedTuple

from textprep.config.sections import Reading
from textprep.dataset.manifest import Input
from textprep.errors import DataError, some_of
from textprep.execution.executor import Stage
from textprep.execution.workspace import Workspace
from textprep.explaining.whereabouts import NotedFile
from textprep.hashing import key_of
from textprep.pipeline.appending.admission import BUILD_AFRESH
from textprep.pipeline.plan import plan_units
from textprep.pipeline.publishing import HASH_RATE
from textprep.sources.range_reader import RangeReader
from textprep.sources.units import InputFile, Unit


class Sorted(NamedTuple):
    """The files of one split, or of one source of a mix."""

    new: list[InputFile]
    old: list[InputFile]
    renamed: list[InputFile]  # each has the content of an old file that has gone


class OldFiles:
    def __init__(
        self,
        space: Workspace,
        inputs: list[Input],
        noted: Mapping[str, NotedFile],
        listed: list[InputFile],
    ) -> None:
        self.space, self.noted = space, noted
        self.inputs = {file.path: file for file in inputs}
        names = {file.name for file in listed}
        self.gone = [file for file in inputs if file.path not in names]

    def sort(self, files: list[InputFile], settings: Reading, prefix: str) -> Sorted:
        """Raises for an old file that was edited. A source's names start with its `prefix`."""
        old = [file for file in files if file.name in self.inputs]
        self._check_unedited(old, settings)

        # A name is relative to what all inputs share, so even another folder's going can change it.
        gone = [file for file in self.gone if file.path.startswith(prefix)]
        gone_sizes, gone_hashes = {own.bytes for own in gone}, {tuple(own.xxh128) for own in gone}
        others = [file for file in files if file.name not in self.inputs]
        hashes = self._hashes([file for file in others if file.size in gone_sizes], settings)
        renamed = [file for file, own in hashes.items() if tuple(own) in gone_hashes]
        not_new = set(renamed)
        return Sorted([file for file in others if file not in not_new], old, renamed)

    def _check_unedited(self, files: list[InputFile], settings: Reading) -> None:
        edited = [file.name for file in files if file.size != self.inputs[file.name].bytes]
        if not edited:
            doubted = [file for file in files if not self._has_its_status(file)]
            hashes = self._hashes(doubted, settings).items()
            edited = [file.name for file, own in hashes if own != self.inputs[file.name].xxh128]
        if edited:
            raise DataError(
                f"{len(edited):,} input file(s) that the dataset already holds have changed "
                f"({some_of(edited)}), and --append changes no old shard. Restore them or take "
                f"them out of the input, and put new data in files with new names. "
                f"Or {BUILD_AFRESH}."
            )

    def _has_its_status(self, file: InputFile) -> bool:
        noted = self.noted.get(file.name)
        if self.space.recheck or not noted or not noted.stamp:
            return False
        return (noted.stamp, noted.table) == (file.stamp, file.table)

    def _hashes(self, files: list[InputFile], settings: Reading) -> dict[InputFile, list[str]]:
        """Those of each file's ranges, as a manifest has them."""
        memo, executor = self.space.memo, self.space.executor
        keys = {file: key_of("hashes", file) for file in files if file.stamp and file.settled}
        hashes = {
            file: [] if self.space.recheck else memo.get(keys.get(file), list[str]) or []
            for file in files
        }
        unknown = [file for file in files if not hashes[file]]
        units = plan_units(unknown, settings)
        executor.shared_files += [file.path for file in unknown[:1]]
        stage = Stage("Checking old files", hash_unit, HASH_RATE)
        sizes = [unit.size for unit in units]
        for unit, own in zip(units, executor.run(stage, settings, units, sizes), strict=True):
            for file_range, digest in zip(unit.ranges, own, strict=True):
                hashes[file_range.file].append(digest)
        if not self.space.is_dry_run:
            for file in unknown:
                memo.put(keys.get(file), hashes[file])
        return hashes


def hash_unit(settings: Reading, unit: Unit) -> list[str]:
    return [RangeReader(file_range, settings).content_hash for file_range in unit.ranges]
