"""Tells the files that a dataset already holds from the new ones, reading as few as it can."""

import math
from collections.abc import Mapping
from itertools import filterfalse
from typing import NamedTuple

import orjson
from msgspec.structs import replace

from textprep.config.sections import Reading
from textprep.dataset.checked import opened
from textprep.dataset.manifest import Manifest
from textprep.engine.executor import Stage
from textprep.engine.workspace import Workspace
from textprep.errors import DataError, some_of
from textprep.hashing import key_of
from textprep.inspection.whereabouts import NotedFile
from textprep.pipeline.appending.admission import BUILD_AFRESH
from textprep.pipeline.appending.stored_documents import last_records
from textprep.pipeline.plan import plan_units
from textprep.pipeline.publishing import HASH_RATE
from textprep.readers.range_reader import RangeReader
from textprep.readers.units import InputFile, Unit


class Sorted(NamedTuple):
    """The files of one split, or of one source of a mix."""

    new: list[InputFile]
    renamed: list[InputFile]  # each has the content of an old file that has gone


class OldFiles:
    def __init__(
        self,
        space: Workspace,
        manifest: Manifest,
        noted: Mapping[str, NotedFile],
        listed: list[InputFile],
    ) -> None:
        self.space, self.manifest, self.noted = space, manifest, noted
        self.inputs = {file.path: file for file in manifest.inputs}
        names = {file.name for file in listed}
        self.gone = [file for file in manifest.inputs if file.path not in names]
        self.last_records: dict[str, int] = {}  # of the old files that have been completed

    def sort(self, files: list[InputFile], settings: Reading, prefix: str) -> Sorted:
        """Raises for an old file that was edited. A source's names start with its `prefix`."""
        changed = self._changed([file for file in files if file.name in self.inputs], settings)
        self.last_records |= self._completed(changed, settings)
        if edited := [file.name for file in changed if file.name not in self.last_records]:
            raise DataError(
                f"{len(edited):,} input file(s) that the dataset already holds have changed "
                f"({some_of(edited)}), and --append changes no old shard. Restore them or take "
                f"them out of the input, and put new data in files with new names. "
                f"Or {BUILD_AFRESH}."
            )

        # A name is relative to what all inputs share, so even another folder's going can change it.
        gone = [file for file in self.gone if file.path.startswith(prefix)]
        gone_sizes, gone_hashes = {own.bytes for own in gone}, {tuple(own.xxh128) for own in gone}
        others = [file for file in files if file.name not in self.inputs]
        hashes = self._hashes([file for file in others if file.size in gone_sizes], settings)
        renamed = [file for file, own in hashes.items() if tuple(own) in gone_hashes]
        not_new = set(renamed)
        return Sorted(changed + [file for file in others if file not in not_new], renamed)

    def _changed(self, files: list[InputFile], settings: Reading) -> list[InputFile]:
        resized = [file for file in files if file.size != self.inputs[file.name].bytes]
        others = (file for file in files if file.size == self.inputs[file.name].bytes)
        return resized + self._differing(list(filterfalse(self._has_its_status, others)), settings)

    def _differing(self, files: list[InputFile], settings: Reading) -> list[InputFile]:
        hashes = self._hashes(files, settings)
        return [file for file in files if hashes[file] != self.inputs[file.name].xxh128]

    def _completed(self, changed: list[InputFile], settings: Reading) -> dict[str, int]:
        """Those whose end was rejected, as in an upload, each with its last record that came in."""
        if not (changed and self.manifest.rejected):
            return {}
        rejected_at: dict[str, float] = {}
        with opened(self.space.output, self.manifest.rejected, hashed=True) as data:
            for entry in map(orjson.loads, bytes(data).splitlines()):
                rejected_at[entry["file"]] = entry["record"] or math.inf
        names = [file.name for file in changed if file.name in rejected_at]
        last = last_records(self.space, self.manifest, names)
        last = {name: record for name, record in last.items() if record < rejected_at[name]}
        # The part that came in must be as it was.
        starts = [
            replace(file, size=min(self.inputs[file.name].bytes, file.size))
            for file in changed
            if last.get(file.name)
        ]
        edited = {file.name for file in self._differing(starts, settings)}
        return {name: record for name, record in last.items() if name not in edited}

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
