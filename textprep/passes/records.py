"""The encoder of `curate`: documents in, blocks of packed records out."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from textprep.arrays import Ragged
from textprep.cleaning import mask_private
from textprep.config.inputs import ParsingSettings
from textprep.engine.cache import RECORDS, Block, Cache, read_column
from textprep.passes.encoder import (
    EncodedBatch,
    EncodedUnit,
    Encoder,
    EncodingNotes,
    hash_split_keys,
    reject_documents,
)
from textprep.passes.preferences import as_columns, describe_records
from textprep.readers.documents import ABSENT, Batch, look_up
from textprep.readers.problems import BadRecord
from textprep.readers.unit_reader import Provenance, UnitReader
from textprep.selection.blocks import SPLIT_HASH
from textprep.selection.filters import Filter, NoText
from textprep.selection.preferences import FLAW_FILTERS
from textprep.steps.stored import Packer, current_records

VERSION = 5  # raise it when the same documents would give other blocks
DECLARED = "declared"  # a column of a block's table: the Arrow schema of the record's file, or b""
SAMPLES, SAMPLE_BYTES = 8, 512 << 10  # of a block, to tell how well it compresses


class RecordEncoder(Encoder):
    """Its notes count the records that had each of `left_out`."""

    title, needs_records = "Reading", True

    def __init__(
        self,
        parsing: ParsingSettings,
        text_field: str,
        left_out: Sequence[str],
        masks: Sequence[str],
    ) -> None:
        """`text_field` is the output's, and `left_out` are the fields that it does without."""
        self.parsing, self.text_field = parsing, text_field
        self.left_out, self.masks = left_out, masks
        # pyarrow's zstd sizes the groups.
        self.identity = "records", VERSION, text_field, left_out, masks, pa.__version__

    def encode(
        self, reader: UnitReader, batches: Iterator[Batch], notes: EncodingNotes
    ) -> Iterator[EncodedBatch]:
        packer = Packer()
        for batch in batches:
            packed, problems = [], {}
            # Preferences get TRL's columns, whether or not a step has changed them.
            batch = batch._replace(is_edited=batch.is_edited or self.parsing.preferences)
            for number, record in enumerate(current_records(batch, self.parsing, are_final=True)):
                try:
                    packed.append(packer.pack(self._as_written(record, notes)))
                except (TypeError, ValueError, RecursionError) as error:
                    problems[number] = BadRecord(f"the record cannot be written, since {error}")
            batch, records = reject_documents(reader, batch, problems), Ragged.of_bytes(packed)
            notes.empty_documents += batch.texts.count(b"")
            more = {DECLARED: _declared_schemas(batch.provenances or [])}
            if self.parsing.code:
                more[SPLIT_HASH] = hash_split_keys(batch, "repo")
            if self.parsing.preferences:
                more |= as_columns(describe_records(batch, notes))
            yield EncodedBatch.of(batch, records.lengths, {RECORDS: records.values}, **more)
        reader.tally.surrogates += packer.surrogates

    def _as_written(self, record: dict[str, Any], notes: EncodingNotes) -> dict[str, Any]:
        for field in self.left_out:
            if look_up(record, field) is not ABSENT:
                notes.count({field: 1})
                record = _without(record, field)
        if not self.parsing.reads_messages and self.parsing.text_field != self.text_field:
            holder, name = _place_of(record, self.parsing.text_field)
            text = holder.pop(name)
            holder, name = _place_of(record, self.text_field)
            if holder.get(name) is not None:
                raise ValueError(
                    f"the sources' texts all go in {self.text_field!r}, which it has already "
                    "(the job's --text-field can name another)"
                )
            holder[name] = text
        if self.masks:
            return _mask_all_but(record, [self.text_field, self.parsing.id_field], self.masks)
        return record

    def write_blocks(
        self, cache: Cache, reader: UnitReader, batches: Iterator[Batch], notes: EncodingNotes
    ) -> EncodedUnit:
        unit = super().write_blocks(cache, reader, batches, notes)
        return unit._replace(blocks=[_weigh(cache, block) for block in unit.blocks])

    def filters(self, some_are_empty: bool) -> Sequence[Filter]:
        if self.parsing.preferences:
            return FLAW_FILTERS
        return [NoText()] if some_are_empty else []


def _weigh(cache: Cache, block: Block) -> Block:
    """With the share that compression spares, so that groups are sized as their files are."""
    data = read_column(cache, block.columns[RECORDS])
    step = max(len(data) // SAMPLES, SAMPLE_BYTES)
    samples = [data[start : start + SAMPLE_BYTES] for start in range(0, len(data), step)]
    compressed = sum(len(pa.compress(sample.data, "zstd")) for sample in samples)
    return replace(block, spared=max(round(1 - compressed / sum(map(len, samples)), 4), 0))


def _without(record: dict[str, Any], field: str) -> dict[str, Any]:
    outer, _, inner = field.partition(".")
    if field not in record and isinstance(record.get(outer), dict):
        return record | {outer: _without(record[outer], inner)}
    return {name: value for name, value in record.items() if name != field}


def _mask_all_but(
    record: dict[str, Any], fields: list[str | None], masks: Sequence[str]
) -> dict[str, Any]:
    spared = {}
    for field in filter(None, fields):
        if isinstance(value := look_up(record, field), str | bytes):
            holder, name = _place_of(record, field)
            spared[field], holder[name] = value, None
    record = dict(mask_private(record, masks))
    for field, value in spared.items():
        holder, name = _place_of(record, field)
        holder[name] = value
    return record


def _place_of(record: dict[str, Any], field: str) -> tuple[dict[str, Any], str]:
    """The object that holds a field such as `a.b`, which is made if need be, and the name there."""
    if field in record:
        return record, field
    *steps, name = field.split(".")
    for step in steps:
        if record.get(step) is None:
            record[step] = {}
        if not isinstance(record := record[step], dict):
            raise ValueError(f"its {step!r} is no object, and cannot hold {field!r}")
    return record, name


def _declared_schemas(provenances: list[Provenance]) -> pa.DictionaryArray:
    schemas = {id(source.schema): source.schema for source in provenances}
    numbers = {key: number for number, key in enumerate(schemas)}
    serialized = [
        schema.remove_metadata().serialize().to_pybytes() if schema else b""
        for schema in schemas.values()
    ]
    of_each_record = np.array([numbers[id(source.schema)] for source in provenances], np.int64)
    return pa.array(serialized, pa.binary()).dictionary_encode().take(of_each_record)
