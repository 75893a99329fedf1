"""What an append learns of its dataset: which input files it holds, and which documents.

The old input may be gone, so the documents come from the dataset's own shards.
"""

import math
from collections.abc import Collection, Mapping
from itertools import filterfalse
from typing import NamedTuple

import orjson
import pyarrow as pa
from msgspec.structs import replace

from textprep.arrays import Array
from textprep.config.inputs import ReadingSettings
from textprep.dataset.folder import open_checked
from textprep.dataset.hashes import SCHEMA, write_hash_file
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import File, HashFile, Manifest
from textprep.dataset.permit import Permit
from textprep.dataset.shards import decode_index
from textprep.dataset.versions import id_of
from textprep.engine.context import Context, Stage
from textprep.errors import DataError, some_of
from textprep.hashing import key_of
from textprep.inspection.input_locations import NotedFile
from textprep.outputs.hash_files import MOST_HASHES, VERSION
from textprep.outputs.publishing import HASH_RATE, Written, confirm_files, publish
from textprep.passes.sources import plan_units
from textprep.readers.range_reader import RangeReader
from textprep.readers.units import InputFile, Unit
from textprep.selection.old_documents import hash_ids

BUILD_AFRESH = "build afresh from the files that are there now, with --no-append --allow-shrink"
# Where documents were cut, each task reads all indexes to find their pieces.
MOST_TASKS, LEAST_DOCUMENTS = 64, 20_000


class SortedFiles(NamedTuple):
    """The files of one split, or of one source of a mix."""

    new: list[InputFile]
    renamed: list[InputFile]  # each has the content of an old file that has gone


class OldFiles:
    def __init__(
        self,
        ctx: Context,
        manifest: Manifest,
        noted: Mapping[str, NotedFile],
        listed: list[InputFile],
    ) -> None:
        self.ctx, self.manifest, self.noted = ctx, manifest, noted
        self.inputs = {file.path: file for file in manifest.inputs}
        names = {file.name for file in listed}
        self.gone = [file for file in manifest.inputs if file.path not in names]
        self.last_records: dict[str, int] = {}  # of the old files that have been completed

    def sort(self, files: list[InputFile], settings: ReadingSettings, prefix: str) -> SortedFiles:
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
        gone_sizes = {file.bytes for file in gone}
        gone_hashes = {tuple(file.xxh128) for file in gone}
        others = [file for file in files if file.name not in self.inputs]
        hashes = self._hashes([file for file in others if file.size in gone_sizes], settings)
        renamed = [file for file in hashes if tuple(hashes[file]) in gone_hashes]
        not_new = set(renamed)
        return SortedFiles(changed + [file for file in others if file not in not_new], renamed)

    def _changed(self, files: list[InputFile], settings: ReadingSettings) -> list[InputFile]:
        resized = [file for file in files if file.size != self.inputs[file.name].bytes]
        others = (file for file in files if file.size == self.inputs[file.name].bytes)
        return resized + self._differing(list(filterfalse(self._has_its_status, others)), settings)

    def _differing(self, files: list[InputFile], settings: ReadingSettings) -> list[InputFile]:
        hashes = self._hashes(files, settings)
        return [file for file in files if hashes[file] != self.inputs[file.name].xxh128]

    def _completed(self, changed: list[InputFile], settings: ReadingSettings) -> dict[str, int]:
        """Those whose end was rejected, as in an upload, each with its last record that came in."""
        if not (changed and self.manifest.rejected):
            return {}
        rejected_at: dict[str, float] = {}
        with open_checked(self.ctx.output, self.manifest.rejected, hashed=True) as data:
            for entry in map(orjson.loads, bytes(data).splitlines()):
                rejected_at[entry["file"]] = entry["record"] or math.inf
        names = [file.name for file in changed if file.name in rejected_at]
        last = last_records(self.ctx, self.manifest, names)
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
        if self.ctx.job.recheck or not noted or not noted.stamp:
            return False
        return (noted.stamp, noted.table) == (file.stamp, file.table)

    def _hashes(
        self, files: list[InputFile], settings: ReadingSettings
    ) -> dict[InputFile, list[str]]:
        """Those of each file's ranges, as a manifest has them."""

        def key(unit: Unit) -> str | None:
            is_trusted = all(part.file.is_trusted for part in unit.ranges)
            return key_of("hashes", unit) if is_trusted else None

        units, hashes = plan_units(files, settings), {file: list[str]() for file in files}
        self.ctx.executor.shared_files += [file.path for file in files[:1]]
        stage = Stage(
            "Checking old files", hash_unit, settings, units, lambda unit: unit.size, key, HASH_RATE
        )
        for unit, digests in zip(units, self.ctx.map(stage), strict=True):
            for file_range, digest in zip(unit.ranges, digests, strict=True):
                hashes[file_range.file].append(digest)
        return hashes


def hash_unit(settings: ReadingSettings, unit: Unit) -> list[str]:
    return [RangeReader(file_range, settings).content_hash for file_range in unit.ranges]


class DocumentRange(NamedTuple):
    split: str
    start: int
    end: int


def unhashed_ids(manifest: Manifest) -> list[int]:
    settings, layout = manifest.settings, manifest.layout
    discarded = [] if settings.get("keep_delimiter") else settings.get("delimiter") or []
    return sorted({id_ for id_ in (layout.bos_id, layout.eos_id, *discarded) if id_ is not None})


def hash_stored_ids(ctx: Context, manifest: Manifest) -> list[HashFile]:
    documents = manifest.ledger.documents.written
    step = max(-(-documents // MOST_TASKS), LEAST_DOCUMENTS)
    ranges = [
        DocumentRange(name, start, min(start + step, split.documents))
        for name, split in manifest.splits.items()
        for start in range(0, split.documents, step)
    ]
    version, mean_bytes = id_of(manifest), 4 * manifest.ledger.tokens.written // documents
    written = publish(
        ctx,
        "Hashing the dataset",
        write_id_hashes,
        manifest,
        ranges,
        size=lambda part: (part.end - part.start) * mean_bytes,
        key=lambda part: key_of("hashes of ids", VERSION, pa.__version__, version, part),
    )
    return [file for result in written.values() for file in result.hashes]


def write_id_hashes(permitted: tuple[Manifest, Permit], part: DocumentRange) -> Written:
    from textprep.loader.dataset import Dataset  # which no other build needs

    manifest, permit = permitted
    documents = Dataset(permit.output, manifest, part.split).documents
    written, places = Written([], Ledger()), dict[str, list[object]](file=[], record=[])

    def read_ids(number: int) -> Array:
        document = documents[number]
        places["file"].append(document.file)
        places["record"].append(document.record)
        return document.ids

    for start in range(part.start, part.end, MOST_HASHES):
        numbers = range(start, min(start + MOST_HASHES, part.end))
        hashes = hash_ids(map(read_ids, numbers), unhashed_ids(manifest))
        written.hashes.append(write_hash_file(permit, pa.table(places | hashes, SCHEMA)))
        places = {"file": [], "record": []}
    return confirm_files(permit.output, written)


def last_records(ctx: Context, manifest: Manifest, files: Collection[str]) -> dict[str, int]:
    """For each of these input files, the last record that is in the dataset, or 0."""
    indexes, last = [shard.index for shard in manifest.shards], dict.fromkeys(files, 0)
    stage = Stage("Checking old files", last_in_index, ctx.output, indexes, lambda file: file.bytes)
    for found in ctx.map(stage) if files else ():
        last = {file: max(record, found.get(file, 0)) for file, record in last.items()}
    return last


def last_in_index(output: str, index: File) -> dict[str, int]:
    with open_checked(output, index, hashed=True) as data:
        by_file = decode_index(data).unify_dictionaries().group_by("file", use_threads=False)
        rows = by_file.aggregate([("record", "max")]).to_pylist()
    return {row["file"]: row["record_max"] for row in rows}
