"""The work of `build` on one unit: documents in, blocks of ids out."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import xxhash

from textprep.arrays import Array, narrowest_dtype
from textprep.config.sections import Reading, Tokenizing
from textprep.engine import warm
from textprep.engine.cache.blocks import IDS, BlockData, write_blocks
from textprep.engine.cache.folder import KEPT, Cache
from textprep.engine.cache.sizes import string_bytes_by_row
from textprep.engine.workspace import Workspace
from textprep.errors import TextprepError
from textprep.pipeline.unit_task import process_unit
from textprep.pipeline.unit_work import EncodingNotes, Made, Receipt, UnitWork
from textprep.readers.documents import Batch
from textprep.readers.problems import BadRecord
from textprep.readers.unit_reader import UnitReader
from textprep.selection.corpus_blocks import TOKENIZED
from textprep.steps.plan import Curation
from textprep.tokenizers.base import CannotEncode, Tokenizer
from textprep.tokenizers.encoder import FAST_ENGINES, GIGATOKEN_RATE, Encoded, Encoder
from textprep.tokenizers.spot_check import SpotCheck

VERSION = 4  # raise it when the same documents would give other blocks or notes
# These bound a task's memory, and let several tasks write the shards of one huge file.
BLOCK_BYTES = 48 << 20
BLOCK_STRING_BYTES = 64 << 20
TABLE_BYTES_PER_DOCUMENT = 64


def encoder_for(tokenizer: Tokenizer, settings: Tokenizing) -> Encoder:
    """A worker keeps its encoder between tasks: a warm one is twice as fast."""
    key = tokenizer.fingerprint, settings.special_tokens, settings.engine, settings.max_uncut_size
    return warm.kept_for(process_unit, key, lambda: Encoder(tokenizer, settings))


class Tokenize(UnitWork):
    title = "Tokenizing"

    def __init__(
        self,
        space: Workspace,
        reading: Reading,
        curation: Curation,
        tokenizer: Tokenizer,
        settings: Tokenizing,
        *identity: object,
    ) -> None:
        ids_follow_from = (
            tokenizer.fingerprint,
            tokenizer.reference_release,
            settings.special_tokens,
        )
        super().__init__(space, reading, curation, "tokenize", VERSION, ids_follow_from, *identity)
        self.tokenizer, self.settings = tokenizer, settings
        self.limits.append(settings.max_uncut_size)

    def accepts(self, receipt: Receipt) -> bool:
        # Whoever asks for the reference has stopped trusting what the fast engine made.
        distrusted = self.settings.engine == "reference" and receipt.encoding.engine in FAST_ENGINES
        return super().accepts(receipt) and not distrusted

    def bytes_per_second(self, runs_here: bool) -> float:
        # Only an encoder knows its engine. Making one is free if this process will use it.
        if runs_here:
            return encoder_for(self.tokenizer, self.settings).bytes_per_second
        return GIGATOKEN_RATE if self.settings.engine == "auto" else self.tokenizer.reference_rate

    def make(self, reader: UnitReader, batches: Iterator[Batch]) -> Made:
        encoder = encoder_for(self.tokenizer, self.settings)
        check = SpotCheck(encoder, seed=f"{reader.key} {reader.tally.records}")
        encoding = EncodingNotes(encoder.name, "" if encoder.fast else encoder.why_not_fast)
        writer = BlockWriter(self.cache, narrowest_dtype(self.tokenizer.vocab_size - 1))
        for batch in batches:
            batch, encoded = _encode(encoder, batch, reader)
            spot_check(check, batch.texts, encoded, batch, reader)
            encoding.reference_documents += len(encoded.by_reference)
            encoding.documents_without_tokens += int(np.count_nonzero(encoded.ids.lengths == 0))
            encoding.unknown_tokens += self.tokenizer.count_unknown(encoded.ids.values)
            writer.add(table_of(batch, encoded.ids.lengths), encoded.ids.values)
            if writer.is_full:
                break
        encoding.checked_bytes = check.checked_bytes
        return writer.write(encoding)


def spot_check(
    check: SpotCheck, texts: list[bytes], encoded: Encoded, batch: Batch, reader: UnitReader
) -> None:
    if (wrong := check.mismatch(texts, encoded)) is not None:
        file, record = batch.place(wrong)
        raise TextprepError(
            f"{reader.files[file].place(record)}: {check.encoder.name} and "
            f"{check.encoder.tokenizer.reference_name} give different ids, so nothing was "
            "committed. Run again with --engine reference."
        )


def _encode(encoder: Encoder, batch: Batch, reader: UnitReader) -> tuple[Batch, Encoded]:
    """Also returns the batch, without the documents that the tokenizer refuses."""
    while True:
        try:
            return batch, encoder.encode(batch.texts)
        except CannotEncode as first:
            refusals = [first, *first.later]
            for refusal in refusals:
                problem = BadRecord(refusal.cause, refusal.fix)
                reader.reject(*batch.place(refusal.document), problem)
                reader.tally.text_bytes -= len(batch.texts[refusal.document])
            batch = batch.without({refusal.document for refusal in refusals})


def table_of(batch: Batch, lengths: Array) -> pa.Table:
    digests = map(xxhash.xxh3_128_digest, batch.identities or batch.texts)
    hashes = np.fromiter(digests, "S16", len(batch.texts)).view("<u8").reshape(-1, 2)
    columns = {
        "length": lengths,
        "hash_high": hashes[:, 0],
        "hash_low": hashes[:, 1],
        "id": pa.nulls(len(batch.texts), pa.large_string()),  # unless the batch has its own
    }
    columns |= {name: batch.table[name] for name in batch.table.column_names}
    return pa.table(columns, TOKENIZED)


class BlockWriter:
    """Collects the batches of one block."""

    def __init__(self, cache: Cache, dtype: str) -> None:
        self.cache, self.dtype = cache, dtype
        self.columns: dict[str, list[Array]] = defaultdict(list)
        self.tables: list[pa.Table] = []
        self.size = self.string_bytes = 0

    def add(self, table: pa.Table, ids: Array, **other_columns: Array) -> None:
        self.tables.append(table)
        for name, values in {IDS: ids.astype(self.dtype, copy=False), **other_columns}.items():
            self.columns[name].append(values)
            self.size += values.nbytes
        self.size += TABLE_BYTES_PER_DOCUMENT * len(table)
        self.string_bytes += int(string_bytes_by_row(table).sum())

    @property
    def is_full(self) -> bool:
        return self.size >= BLOCK_BYTES or self.string_bytes >= BLOCK_STRING_BYTES

    def write(self, encoding: EncodingNotes) -> Made:
        if not any(map(len, self.tables)):
            return Made([], encoding)
        table = pa.concat_tables(self.tables)
        blocks = write_blocks(self.cache, KEPT, [BlockData(table, self.columns)])
        return Made(blocks, encoding, (table["ordinal"][0].as_py(),), is_last=not self.is_full)
