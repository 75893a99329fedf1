"""A Ray dataset as a job's input. Its rows go in, and Arrow files in the cache come out.

Ray keeps neither the order of rows nor the edges of blocks, so the files must follow from the rows
alone. Each row is hashed, an exchange sorts the rows by their hashes, and fixed ranges of hashes
become files. The same rows then give the same files, whose tokens a later run finds in the cache.
"""

import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash
from msgspec import Struct
from msgspec.structs import replace

from textprep import storage
from textprep.arrays import Ragged, offsets_of
from textprep.chat.tables import needs_json
from textprep.config.inputs import InputSettings
from textprep.dataset.folder import stem_for
from textprep.engine.cache import KEPT, RECORDS, Block, BlockData, Cache, write_blocks
from textprep.engine.context import Context
from textprep.engine.exchange import Bucket, even_edges, map_buckets, read_bundles, regroup
from textprep.engine.gathering import Gathered, Gatherer, all_rows
from textprep.errors import DataError, UsageError
from textprep.hashing import Buffer, checksum
from textprep.passes.sources import Corpus
from textprep.readers.formats.columnar import holds_json
from textprep.readers.hf_datasets import as_file, wanted_columns, wanted_fields
from textprep.readers.units import InputFile
from textprep.steps.stored import Packer, slices_of, unpack_rows

EXACT_FLOATS = 2**53
JSON = pa.json_(pa.large_string())
FILE_BYTES = 48 << 20  # the most in a bucket, on average
ROW_BYTES = 64  # what a row weighs besides its values
SLICE_BYTES = 32 << 20  # of one of Ray's blocks, as Python objects at once


class StashRule(Struct, frozen=True):
    cache: Cache
    fields: tuple[str, ...] | None  # None for all


class Stashed(Struct):
    """Some of the dataset's rows, in the scratch folder."""

    block: Block
    weight: int  # of all rows, copies included
    schema: bytes


class FileRule(Struct, frozen=True):
    cache: Cache
    schema: pa.Schema
    file_bytes: int


def write_ray_datasets(ctx: Context, corpus: Corpus[Any]) -> None:
    """Give each source that is a Ray dataset its files."""
    job, listing = corpus.job, corpus.listing
    if job.dry_run:
        raise UsageError("A dry run needs files, and a Ray dataset has none. Leave --dry-run out.")
    if job.executor in ("inline", "local"):
        raise UsageError(f"A Ray dataset is read on Ray. Leave --executor {job.executor} out.")
    for name, settings in listing.unwritten.items():
        source = next(source for source in corpus.sources if source.name in (name, None))
        listing.splits[name] = source.files[next(iter(source.files))] = [
            replace(file, name=f"{source.prefix}{number:05d}.arrow")
            for number, file in enumerate(_write_dataset(ctx, settings))
        ]


def _write_dataset(ctx: Context, settings: InputSettings) -> list[InputFile]:
    ray = ctx.executor.start_ray()
    ctx.executor.progress.start("Running the dataset", 0)
    choosing = StashRule(ctx.cache, wanted_fields(settings))
    blocks, weight, schemas = [], 0, set()
    for stashed in ray.map_dataset(settings.dataset_object, stash, choosing, Stashed):
        blocks.append(stashed.block)
        weight += stashed.weight
        schemas.add(stashed.schema)
    if not blocks:
        raise DataError("The Ray dataset has no rows. Check the steps that make it.")

    # A power of two, so that a few rows more or less move no file's range.
    count = 2 ** math.ceil(math.log2(max(weight / FILE_BYTES, 1)))
    buckets = regroup(ctx, "Sorting", blocks, even_edges(count))
    schema = common_schema(pa.ipc.read_schema(pa.py_buffer(data)) for data in sorted(schemas))
    if settings.reads_messages and (path := next(_reshaped_fields(pa.struct(schema), ""), None)):
        raise DataError(
            f"The Ray dataset gives all objects in {path!r} the same keys and types, so a chat "
            "template would get their keys in another order, 1.0 in place of 1, and no nulls. "
            "Store that field, or its whole column, as JSON text."
        )
    filing = FileRule(ctx.cache, schema, FILE_BYTES)
    return list(chain(*map_buckets(ctx, "Sorting", write_files, filing, buckets, 100e6)))


def _reshaped_fields(kind: pa.DataType, path: str) -> Iterator[str]:
    if pa.types.is_struct(kind):
        if needs_json(path, [{}]):
            yield path
        for field in kind:
            yield from _reshaped_fields(field.type, f"{path}.{field.name}".lstrip("."))
    elif isinstance(kind, pa.LargeListType) and pa.types.is_struct(kind.value_type):
        yield from [path] if needs_json(path, [[]]) else _reshaped_fields(kind.value_type, path)


def stash(work: StashRule, batch: pa.Table) -> Iterator[Stashed]:
    table = plain_table(batch.select(wanted_columns(batch.column_names, work.fields)))
    schema = plain_schema(table.schema).serialize().to_pybytes()
    step = max(len(table) * SLICE_BYTES // (table.nbytes + 4 * ROW_BYTES * len(table)), 1)
    for start in range(0, len(table), step):
        rows = hash_rows(table.slice(start, step))
        weights = (rows.table["length"].to_numpy() + ROW_BYTES) * rows.table["count"].to_numpy()
        [block] = write_blocks(work.cache, work.cache.scratch, [rows])
        yield Stashed(block, int(weights.sum()), schema)


def write_files(work: FileRule, bucket: Bucket) -> list[InputFile]:
    """One, unless a row has very many copies."""
    cache = work.cache
    gatherer = Gatherer(cache, (all_rows(cache, block) for block in read_bundles(cache, bucket)))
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
    parts = (pa.Table.from_pylist(unpack_rows(rows, part), stored) for part in slices_of(rows))
    return pa.concat_tables(parts).cast(schema)


def _kept(cache: Cache, data: Buffer) -> str:
    """A file that is already there keeps its status, so the memo knows it."""
    digest = checksum([data])
    path = cache.path(f"{KEPT}/{stem_for(digest)}.ids")
    if not storage.status(path) or checksum([storage.view(path)]) != digest:
        storage.write(path, [data])
    return path


def plain_table(table: pa.Table) -> pa.Table:
    """Ray's tensors and other extension types, as what they are stored in. JSON stays JSON."""
    for index, field in enumerate(table.schema):
        if isinstance(field.type, pa.BaseExtensionType) and not holds_json(field.type):
            chunks = [chunk.storage for chunk in table[index].chunks]
            stored = pa.chunked_array(chunks, field.type.storage_type)
            table = table.set_column(index, field.name, stored)
    return table


def plain_type(kind: pa.DataType, json: pa.DataType = JSON) -> pa.DataType:
    """One spelling for each kind of value, and the fields of a struct by name."""
    if isinstance(kind, pa.JsonType):
        return json
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if kind in (pa.string(), pa.string_view()):
        return pa.large_string()
    if kind in (pa.binary(), pa.binary_view()):
        return pa.large_binary()
    if pa.types.is_struct(kind):
        return pa.struct(sorted((field.name, plain_type(field.type, json)) for field in kind))
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return kind if pa.types.is_map(kind) else pa.large_list(plain_type(kind.value_type, json))
    return kind


def plain_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema(plain_type(pa.struct(schema)))


def common_schema(schemas: Iterable[pa.Schema]) -> pa.Schema:
    try:
        return plain_schema(pa.unify_schemas(list(schemas), promote_options="permissive"))
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise DataError(
            f"The Ray dataset's blocks disagree on a column ({error}). Give it one type."
        ) from None


def _plain_value(value: Any) -> Any:
    """Beside other rows, a row may have gained null fields, and its integers may be floats."""
    if isinstance(value, dict):
        return {
            name: _plain_value(value[name]) for name in sorted(value) if value[name] is not None
        }
    if isinstance(value, list):
        return list(map(_plain_value, value))
    if isinstance(value, float) and value.is_integer() and abs(value) < EXACT_FLOATS:
        return int(value)
    return value


def hash_rows(table: pa.Table) -> BlockData:
    """Each distinct row, packed, with its hash and how often it occurs."""
    packer = Packer()
    try:
        counts = Counter(
            packer.pack(_plain_value(row)) for row in table.to_pylist(maps_as_pydicts="strict")
        )
    except (TypeError, ValueError, KeyError) as error:
        raise DataError(
            f"A row of the Ray dataset cannot be stored ({error}). Drop or mend that column."
        ) from None
    packed = Ragged.of_bytes(list(counts))
    hashes = np.frombuffer(b"".join(map(xxhash.xxh3_128_digest, counts)), "<u8").reshape(-1, 2)
    columns = {
        "key": hashes[:, 0],
        "hash_low": hashes[:, 1],
        "length": packed.lengths,
        "count": np.fromiter(counts.values(), np.int64),
    }
    return BlockData(pa.table(columns), {RECORDS: [packed.values]})
