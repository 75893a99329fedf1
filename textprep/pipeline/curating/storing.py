"""The work of `curate` on one unit: documents in, blocks of packed records out."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from textprep.arrays import Ragged
from textprep.cleaning.masking import masked
from textprep.config.sections import Reading
from textprep.engine.cache.blocks import IDS, Block, read_column
from textprep.engine.workspace import Workspace
from textprep.pipeline.curating.packed import Packer
from textprep.pipeline.tokenizing import BlockWriter, table_of
from textprep.pipeline.unit_work import EncodingNotes, Made, UnitWork
from textprep.readers.documents import Batch, look_up
from textprep.readers.problems import BadRecord
from textprep.readers.unit_reader import UnitReader
from textprep.steps.plan import Curation

VERSION = 3  # raise it when the same documents would give other blocks
DECLARED = "declared"  # a column of a block's table: the Arrow schema of the record's file, or b""
SAMPLES, SAMPLE_BYTES = 8, 512 << 10  # of a block, to tell how well it compresses


class StoreRecords(UnitWork):
    title = "Reading"
    needs_records = True

    def __init__(
        self, space: Workspace, reading: Reading, curation: Curation, text_field: str
    ) -> None:
        """`text_field` is the output's."""
        identity = "records", VERSION, text_field, pa.__version__  # its zstd sizes the groups
        super().__init__(space, reading, curation, *identity)
        self.text_field = text_field

    def bytes_per_second(self, runs_here: bool) -> float:
        return 100e6

    def make(self, reader: UnitReader, batches: Iterator[Batch]) -> Made:
        writer, packer, notes = BlockWriter(self.cache, "uint8"), Packer(), EncodingNotes()
        for batch in batches:
            batch, records = self._packed(batch, packer, reader)
            notes.documents_without_tokens += batch.texts.count(b"")
            table = table_of(batch, records.lengths)
            writer.add(table.append_column(DECLARED, _declared(batch, reader)), records.values)
            if writer.is_full:
                break
        reader.tally.surrogates += packer.surrogates
        made = writer.write(notes)
        return made._replace(blocks=list(map(self._weighed, made.blocks)))

    def _packed(self, batch: Batch, packer: Packer, reader: UnitReader) -> tuple[Batch, Ragged]:
        """Also returns the batch, without the records that are rejected."""
        assert batch.records is not None
        packed, rejected = [], set()
        for index, (record, text) in enumerate(zip(batch.records, batch.texts, strict=True)):
            try:
                if not self.reading.chat:
                    self._put_text(record, text.decode())
                if "pii" in self.reading.clean:
                    record = _masked_but(record, [self.text_field, self.reading.id_field])
                packed.append(packer.pack(record))
            except (TypeError, ValueError, RecursionError) as error:
                problem = BadRecord(f"the record cannot be written, since {error}")
                reader.reject(*batch.place(index), problem)
                reader.tally.text_bytes -= len(text)
                rejected.add(index)
        return batch.without(rejected) if rejected else batch, Ragged.of_bytes(packed)

    def _put_text(self, record: dict[str, Any], text: str) -> None:
        if self.reading.text_field != self.text_field:
            holder, name = _place_of(record, self.reading.text_field)
            holder.pop(name, None)
            holder, name = _place_of(record, self.text_field)
            if holder.get(name) is not None:
                raise ValueError(
                    f"the sources' texts all go in {self.text_field!r}, which it has already "
                    "(the job's --text-field can name another)"
                )
        holder, name = _place_of(record, self.text_field)
        holder[name] = text

    def _weighed(self, block: Block) -> Block:
        """With the share that compression spares, so that groups are sized as their files are."""
        data = read_column(self.cache, block.columns[IDS])
        step = max(len(data) // SAMPLES, SAMPLE_BYTES)
        samples = [data[start : start + SAMPLE_BYTES] for start in range(0, len(data), step)]
        compressed = sum(len(pa.compress(sample.data, "zstd")) for sample in samples)
        return replace(block, spared=max(round(1 - compressed / sum(map(len, samples)), 4), 0))


def _masked_but(record: dict[str, Any], fields: list[str | None]) -> dict[str, Any]:
    spared = {}
    for field in filter(None, fields):
        if isinstance(value := look_up(record, field), str | bytes):
            holder, name = _place_of(record, field)
            spared[field], holder[name] = value, None
    record = dict(masked(record))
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


def _declared(batch: Batch, reader: UnitReader) -> pa.DictionaryArray:
    files, of_each_record = np.unique(batch.table["file"].to_numpy(), return_inverse=True)
    schemas = [reader.files[file].schema for file in files]
    serialized = [
        schema.remove_metadata().serialize().to_pybytes() if schema else b"" for schema in schemas
    ]
    return pa.array(serialized, pa.binary()).dictionary_encode().take(of_each_record)
