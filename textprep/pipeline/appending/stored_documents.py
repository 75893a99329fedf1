"""What an append learns from the dataset's own shards, since the old input may be gone."""

from collections.abc import Collection
from typing import NamedTuple

import pyarrow as pa

from textprep.arrays import Array
from textprep.dataset.checked import opened
from textprep.dataset.hashes import SCHEMA, write_hash_file
from textprep.dataset.index import decode_index
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import File, HashFile, Manifest
from textprep.dataset.permit import Permit
from textprep.dataset.versions import id_of
from textprep.engine.executor import Stage
from textprep.engine.workspace import Workspace
from textprep.hashing import key_of
from textprep.loader.dataset import Dataset
from textprep.pipeline.hash_files import MOST_HASHES, VERSION
from textprep.pipeline.publishing import Publisher, Written, confirmed
from textprep.selection.id_hashes import hash_ids

# Where documents were cut, each task reads all indexes to find their pieces.
MOST_TASKS, LEAST_DOCUMENTS = 64, 20_000


class DocumentRange(NamedTuple):
    split: str
    start: int
    end: int


def unhashed_ids(manifest: Manifest) -> list[int]:
    settings, layout = manifest.settings, manifest.layout
    discarded = [] if settings.get("keep_delimiter") else settings.get("delimiter") or []
    return sorted({id_ for id_ in (layout.bos_id, layout.eos_id, *discarded) if id_ is not None})


def hash_stored_ids(publisher: Publisher, manifest: Manifest) -> list[HashFile]:
    documents = manifest.ledger.documents.written
    step = max(-(-documents // MOST_TASKS), LEAST_DOCUMENTS)
    ranges = [
        DocumentRange(name, start, min(start + step, split.documents))
        for name, split in manifest.splits.items()
        for start in range(0, split.documents, step)
    ]
    version, mean_bytes = id_of(manifest), 4 * manifest.ledger.tokens.written // documents
    keys = [key_of("hashes of ids", VERSION, pa.__version__, version, part) for part in ranges]
    written = publisher.publish(
        write_id_hashes,
        manifest,
        keys,
        ranges,
        size_of=lambda part: (part.end - part.start) * mean_bytes,
        title="Hashing the dataset",
    )
    return [file for key in keys for file in written[key].hashes]


def write_id_hashes(permitted: tuple[Manifest, Permit], part: DocumentRange) -> Written:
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
    return confirmed(permit.output, written)


def last_records(space: Workspace, manifest: Manifest, files: Collection[str]) -> dict[str, int]:
    """For each of these input files, the last record that is in the dataset, or 0."""
    indexes, last = [shard.index for shard in manifest.shards], dict.fromkeys(files, 0)
    stage, sizes = Stage("Checking old files", last_in_index), [index.bytes for index in indexes]
    for _, found in space.executor.stream(stage, space.output, indexes, sizes) if files else ():
        last = {file: max(record, found.get(file, 0)) for file, record in last.items()}
    return last


def last_in_index(output: str, index: File) -> dict[str, int]:
    with opened(output, index, hashed=True) as data:
        by_file = decode_index(data).unify_dictionaries().group_by("file", use_threads=False)
        rows = by_file.aggregate([("record", "max")]).to_pylist()
    return {row["file"]: row["record_max"] for row in rows}
