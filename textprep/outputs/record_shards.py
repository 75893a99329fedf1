"""The output of `curate`: each task writes one group's records as shards."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa
from msgspec import Struct

from textprep.config.jobs import RecordShardSettings
from textprep.dataset.ledger import Ledger
from textprep.dataset.permit import Permit
from textprep.dataset.shards import RECORD_INDEX, RECORD_SUFFIXES, describe_fields, write_shard
from textprep.engine.cache import Cache
from textprep.engine.context import Context
from textprep.engine.gathering import Gathered, Gatherer, without_unused_values
from textprep.hashing import key_of
from textprep.outputs import record_schema
from textprep.outputs.output import GroupWriter, Output
from textprep.outputs.publishing import Written, confirm_files
from textprep.outputs.record_files import (
    JsonLinesFile,
    ParquetFile,
    RecordFile,
    find_misfit,
    parquet_error,
)
from textprep.readers.fields import VARIABLES
from textprep.selection.blocks import CorpusBlock
from textprep.selection.grouping import Group, kept_rows
from textprep.steps.stored import SLICE_BYTES, SLICE_ROWS, slices_of, unpack_rows

VERSION = 1  # raise it when the same blocks would give other shards
LEAST_SLICE_BYTES = 16 << 10  # a smaller row group would be mostly its own description
SLICE_VALUES = 8 << 20  # an absent field takes room in its column too


class RecordShards(Output):
    def __init__(self, settings: RecordShardSettings, has_chat: bool, has_sides: bool) -> None:
        self.settings, self.form = settings, record_schema.Form(has_chat, has_sides)
        versions = record_schema.VERSION, VERSION, pa.__version__
        self.key = key_of("records", versions, settings.model_dump(), self.form)

    def writer(self, ctx: Context, blocks: Iterable[CorpusBlock]) -> GroupWriter:
        shape, schema, fields = record_schema.Shape(), None, {}
        if self.settings.format == "parquet":
            shape = record_schema.survey_blocks(ctx, blocks, self.form)
            schema = record_schema.schema_for(shape, mixed_as_json=self.form.has_chat)
            fields = describe_fields(schema)
        empty: dict[str, object] = {VARIABLES: {}, "margin": 0.0}  # TRL fails on a null in these
        fills = {name: empty[name] for name in empty if self.form.has_sides and name in fields}
        size, format = self.settings.shard_size, self.settings.format
        shared = RecordRule(ctx.cache, size, format, schema, shape.count_fields(), fills)
        return GroupWriter(write_records, shared, key_of(self.key, list(fields.items())), fields)


class RecordRule(Struct, frozen=True):
    cache: Cache
    shard_size: int
    format: str
    schema: pa.Schema | None  # for Parquet
    fields: int  # in that schema, at any depth
    fills: Mapping[str, object]  # for the records that lack these fields


def write_records(permitted: tuple[RecordRule, Permit], group: Group) -> Written:
    work, permit = permitted
    shards = _ShardWriter(work, permit, group)
    most_bytes = min(max(work.shard_size // 2, LEAST_SLICE_BYTES), SLICE_BYTES)
    most_rows = min(SLICE_VALUES // max(work.fields, 1), SLICE_ROWS)
    for records in _in_order(work.cache, group):
        for rows in slices_of(records, most_bytes, most_rows):
            shards.add(records, rows)
    shards.flush()
    return confirm_files(permit.output, shards.written)


def _in_order(cache: Cache, group: Group) -> Iterator[Gathered]:
    """In corpus order, only one block is held at a time."""
    if group.is_keyed:
        gatherer = Gatherer(cache, kept_rows(cache, group.blocks))
        yield gatherer.gather(np.argsort(gatherer.table["key"].to_numpy(), kind="stable"))
        return
    for block in group.blocks:
        if block.kept.documents:
            yield Gatherer(cache, kept_rows(cache, [block])).gather()


class _ShardWriter:
    """Ends a shard at its target size, unless the rest of the group would make too small a one."""

    def __init__(self, work: RecordRule, permit: Permit, group: Group) -> None:
        self.work, self.permit, self.group = work, permit, group
        self.written = Written([], Ledger())
        self.bytes_left = group.kept.token_bytes
        self._start()

    def _start(self) -> None:
        schema = self.work.schema
        self.encoder: RecordFile = JsonLinesFile() if schema is None else ParquetFile(schema)
        self.index: list[pa.Table] = []
        self.bytes_taken = 0

    def add(self, records: Gathered, rows: range) -> None:
        origins = records.table.select(RECORD_INDEX.names).take(np.arange(rows.start, rows.stop))
        values = unpack_rows(records, rows)
        if fills := self.work.fills:
            values = [{**fills, **value} for value in values]
        try:
            self.encoder.add(values)
        except (pa.ArrowInvalid, OverflowError):  # such as the year 9999 beside nanoseconds
            row, name, error = find_misfit(values, self.work.schema)
            place = "{file}, record {record}".format_map(origins.slice(row, 1).to_pylist()[0])
            raise parquet_error(name, f"has a value unlike its others ({error})", place) from None
        self.index.append(origins)

        taken = int(records.offsets[rows.stop] - records.offsets[rows.start])
        self.bytes_taken += taken
        self.bytes_left -= taken
        size, target = self.encoder.size, self.work.shard_size
        if size >= target and self.bytes_left * size / self.bytes_taken >= target / 2:
            self.flush()

    def flush(self) -> None:
        if not self.index:
            return
        index = without_unused_values(pa.concat_tables(self.index).combine_chunks())
        shard = write_shard(
            self.permit,
            self.group.split,
            (self.group.name, len(self.written.shards)),
            {RECORD_SUFFIXES[self.work.format]: [self.encoder.finish()]},
            index,
            rows=len(index),
        )
        self.written.shards.append(shard)
        self.written.ledger.documents.written += shard.documents
        self._start()
