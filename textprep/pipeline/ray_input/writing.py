"""The stages from a Ray dataset to files. The driver sees only their descriptors."""

import math
import os
from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from textprep import storage
from textprep.arrays import offsets_of
from textprep.chat.tables import needs_json
from textprep.config.jobs import CuratedJob, Job
from textprep.config.sections import Corpus
from textprep.dataset.folder import stem_for
from textprep.engine.cache.blocks import Block, write_blocks
from textprep.engine.cache.bundles import blocks_in
from textprep.engine.cache.folder import KEPT, Cache
from textprep.engine.cache.gathering import Gathered, Gatherer, all_rows
from textprep.engine.cache.repair import repairing
from textprep.engine.exchange import Bucket, even_edges, regrouped
from textprep.engine.executor import Stage
from textprep.engine.workspace import Workspace
from textprep.errors import DataError, UsageError
from textprep.hashing import Buffer, checksum
from textprep.pipeline.curating.packed import slices_of, unpacked_rows
from textprep.pipeline.ray_input.rows import (
    common_schema,
    hashed_rows,
    plain_schema,
    plain_table,
    plain_type,
)
from textprep.readers.listing import Listing
from textprep.readers.providers.in_memory import as_file, wanted_columns, wanted_fields
from textprep.readers.units import InputFile

FILE_BYTES = 48 << 20  # the most in a bucket, on average
ROW_BYTES = 64  # what a row weighs besides its values
SLICE_BYTES = 32 << 20  # of one of Ray's blocks, as Python objects at once


class Choosing(Struct, frozen=True):
    cache: Cache
    fields: tuple[str, ...] | None  # None for all


class Stashed(Struct):
    """Some of the dataset's rows, in the scratch folder."""

    block: Block
    weight: int  # of all rows, copies included
    schema: bytes


class Filing(Struct, frozen=True):
    cache: Cache
    schema: pa.Schema
    file_bytes: int


def write_unwritten(space: Workspace, job: Job, listing: Listing) -> None:
    """Give the listing the files of each Ray dataset in it."""
    if job.dry_run:
        raise UsageError("A dry run needs files, and a Ray dataset has none. Leave --dry-run out.")
    if job.executor == "inline":
        raise UsageError("A Ray dataset is read on Ray. Leave --executor inline out.")
    is_mix = isinstance(job, CuratedJob) and job.sources
    for name, settings in listing.unwritten.items():
        files = repairing(partial(_files_of, space, settings), remake=lambda _: None)
        prefix = f"{name}/" if is_mix else ""
        listing.splits[name] = [
            replace(file, name=f"{prefix}{number:05d}.arrow") for number, file in enumerate(files)
        ]


def _files_of(space: Workspace, settings: Corpus) -> list[InputFile]:
    ray = space.executor.start_ray()
    space.executor.progress.start("Running the dataset", 0)
    choosing = Choosing(space.cache, wanted_fields(settings))
    blocks, weight, schemas = [], 0, set()
    for stashed in ray.map_dataset(settings.dataset_object, stash, choosing, Stashed):
        blocks.append(stashed.block)
        weight += stashed.weight
        schemas.add(stashed.schema)
    if not blocks:
        raise DataError("The Ray dataset has no rows. Check the steps that make it.")

    # A power of two, so that a few rows more or less move no file's range.
    count = 2 ** math.ceil(math.log2(max(weight / FILE_BYTES, 1)))
    buckets = [own for own in regrouped(space, "Sorting", blocks, even_edges(count)) if own]
    schema = common_schema(pa.ipc.read_schema(pa.py_buffer(data)) for data in sorted(schemas))
    if settings.chat and (path := next(_reshaped_fields(pa.struct(schema), ""), None)):
        raise DataError(
            f"The Ray dataset gives all objects in {path!r} the same keys and types, so a chat "
            "template would get their keys in another order, 1.0 in place of 1, and no nulls. "
            "Store that field, or its whole column, as JSON text."
        )
    sizes = [sum(bundle.bytes for bundle in bucket) for bucket in buckets]
    stage, filing = Stage("Sorting", write_files, 100e6), Filing(space.cache, schema, FILE_BYTES)
    return [file for own in space.executor.run(stage, filing, buckets, sizes) for file in own]


def _reshaped_fields(kind: pa.DataType, path: str) -> Iterator[str]:
    if pa.types.is_struct(kind):
        if needs_json(path, [{}]):
            yield path
        for field in kind:
            yield from _reshaped_fields(field.type, f"{path}.{field.name}".lstrip("."))
    elif isinstance(kind, pa.LargeListType) and pa.types.is_struct(kind.value_type):
        yield from [path] if needs_json(path, [[]]) else _reshaped_fields(kind.value_type, path)


def stash(work: Choosing, batch: pa.Table) -> Iterator[Stashed]:
    table = plain_table(batch.select(wanted_columns(batch.column_names, work.fields)))
    schema = plain_schema(table.schema).serialize().to_pybytes()
    step = max(len(table) * SLICE_BYTES // (table.nbytes + 4 * ROW_BYTES * len(table)), 1)
    for start in range(0, len(table), step):
        rows = hashed_rows(table.slice(start, step))
        weights = (rows.table["length"].to_numpy() + ROW_BYTES) * rows.table["count"].to_numpy()
        [block] = write_blocks(work.cache, work.cache.scratch, [rows])
        yield Stashed(block, int(weights.sum()), schema)


def write_files(work: Filing, bucket: Bucket) -> list[InputFile]:
    """One, unless a row has very many copies."""
    cache = work.cache
    gatherer = Gatherer(cache, (all_rows(cache, block) for block in blocks_in(cache, bucket)))
    order = np.lexsort((gatherer.table["hash_low"].to_numpy(), gatherer.table["key"].to_numpy()))
    rows = gatherer.gather(order)
    del gatherer
    distinct = _as_table(rows, work.schema)

    # Cut by each copy's own place, since equal rows may have come in any number of parts.
    numbers = np.repeat(np.arange(len(distinct)), rows.table["count"].to_numpy())
    offsets = offsets_of(rows.table["length"].to_numpy()[numbers] + ROW_BYTES)[:-1]
    starts = np.flatnonzero(np.diff(offsets // (2 * work.file_bytes), prepend=-1))
    files = []
    for start, stop in pairwise([*starts.tolist(), len(numbers)]):
        path = _kept(cache, as_file([distinct.take(numbers[start:stop])]))
        entry = storage.status(path)
        assert entry
        files.append(InputFile(os.fsencode(path), "", entry.size, entry.stamp, entry.settled))
    return files


def _as_table(rows: Gathered, schema: pa.Schema) -> pa.Table:
    # Arrow builds no nested JSON from Python's values.
    stored = pa.schema(plain_type(pa.struct(schema), json=pa.large_string()))
    parts = (pa.Table.from_pylist(unpacked_rows(rows, own), stored) for own in slices_of(rows))
    return pa.concat_tables(parts).cast(schema)


def _kept(cache: Cache, data: Buffer) -> str:
    """A file that is already there keeps its status, so the memo knows it."""
    digest = checksum([data])
    path = cache.path(f"{KEPT}/{stem_for(digest)}.ids")
    if not storage.status(path) or checksum([storage.view(path)]) != digest:
        storage.write(path, [data])
    return path
