"""The work of `build` on one unit: documents in, blocks of ids out."""

import threading

import numpy as np
import pyarrow as pa
import xxhash

from textprep.arrays import Array, narrowest_dtype
from textprep.cache.blocks import Block, write_blocks
from textprep.config.sections import Reading, Tokenizing
from textprep.errors import TextprepError
from textprep.pipeline.reading import SEGMENTS, Product, Segment, UnitWork
from textprep.sources.documents import Batch, batches
from textprep.sources.problems import BadRecord
from textprep.sources.unit_reader import UnitReader
from textprep.tokenization.base import CannotEncode, Tokenizer
from textprep.tokenization.encoder import FAST, Encoded, Encoder
from textprep.tokenization.spot_check import SpotCheck

VERSION = 2  # raise it when the same documents would give other blocks
# Bounds a task's memory, and lets several tasks write the shards of one huge file.
BLOCK_BYTES = 48 << 20
TABLE_BYTES_PER_DOCUMENT = 64
FAST_RATE = 70e6

_cached = threading.local()


def encoder_for(tokenizer: Tokenizer, settings: Tokenizing) -> Encoder:
    """A worker keeps its encoder between tasks: a warm one is twice as fast."""
    key = tokenizer.fingerprint, settings.special_tokens, settings.engine, settings.max_uncut_size
    if getattr(_cached, "key", None) != key:
        forget_encoder()
        _cached.encoder, _cached.key = Encoder(tokenizer, settings), key
    encoder: Encoder = _cached.encoder
    return encoder


def forget_encoder() -> None:
    _cached.__dict__.clear()


class Tokenize(UnitWork):
    title = "Tokenizing"

    def __init__(
        self,
        reading: Reading,
        cache: str,
        recheck: bool,
        tokenizer: Tokenizer,
        settings: Tokenizing,
    ) -> None:
        release = tokenizer.reference_release
        identity = "tokenize", VERSION, tokenizer.fingerprint, settings.special_tokens, release
        super().__init__(reading, cache, recheck, *identity)
        self.tokenizer, self.settings = tokenizer, settings
        self.limits.append(settings.max_uncut_size)
        self.dtype = narrowest_dtype(tokenizer.vocab_size - 1)

    def accepts(self, segment: Segment) -> bool:
        # Whoever asks for the reference has stopped trusting what the fast engine made.
        distrusted = self.settings.engine == "reference" and segment.engine == FAST
        return super().accepts(segment) and not distrusted

    def bytes_per_second(self, runs_here: bool) -> float:
        # Only an encoder knows its engine. Making one is free if this process will use it.
        fast = encoder_for(self.tokenizer, self.settings).fast if runs_here else True
        return (
            FAST_RATE if fast and self.settings.engine == "auto" else self.tokenizer.reference_rate
        )

    def make(self, reader: UnitReader) -> Product:
        encoder = encoder_for(self.tokenizer, self.settings)
        check = SpotCheck(encoder, seed=reader.key)
        product = Product([], encoder.name, "" if encoder.fast else encoder.why_not_fast)
        block = _BlockBuilder(self.cache, self.dtype)
        for batch in batches(reader):
            encoded = _encode(encoder, batch, reader)
            if (wrong := check.mismatch(batch.texts, encoded)) is not None:
                raise TextprepError(
                    f"{reader.parts[batch.parts[wrong]].place(batch.records[wrong])}: {FAST} and "
                    f"{self.tokenizer.reference_name} give different ids, so nothing was "
                    "committed. Run again with --engine reference."
                )
            product.reference_documents += len(encoded.by_reference)
            block.add(batch, encoded)
            if block.size >= BLOCK_BYTES:
                product.blocks += block.flush()
        product.blocks += block.flush()
        product.checked_bytes = check.checked_bytes
        return product


def _encode(encoder: Encoder, batch: Batch, reader: UnitReader) -> Encoded:
    while True:
        try:
            return encoder.encode(batch.texts)
        except CannotEncode as first:
            for error in (refused := [first, *first.later]):
                index, problem = error.document, BadRecord(error.cause, error.fix)
                reader.reject(batch.parts[index], batch.records[index], problem)
                reader.tally.text_bytes -= len(batch.texts[index])
            batch.remove({error.document for error in refused})


class _BlockBuilder:
    def __init__(self, cache: str, dtype: str) -> None:
        self.cache, self.dtype = cache, dtype
        self.ids: list[Array] = []
        self.tables: list[pa.Table] = []
        self.size = 0

    def add(self, batch: Batch, encoded: Encoded) -> None:
        digests = b"".join(map(xxhash.xxh3_128_digest, batch.texts))
        hashes = np.frombuffer(digests, "<u8").reshape(-1, 2)
        count = len(batch.texts)
        columns = {
            "length": encoded.ids.lengths,
            "part": np.array(batch.parts, np.int32),
            "record": np.array(batch.records, np.int64),
            "row": np.array(batch.rows, np.int64),
            "hash_high": hashes[:, 0],
            "hash_low": hashes[:, 1],
            "id": pa.array(batch.ids, pa.large_string())
            if batch.ids
            else pa.nulls(count, pa.large_string()),
        }
        self.tables.append(pa.table(columns))
        self.ids.append(encoded.ids.values.astype(self.dtype, copy=False))
        self.size += self.ids[-1].nbytes + TABLE_BYTES_PER_DOCUMENT * count

    def flush(self) -> list[Block]:
        ids, tables = self.ids, self.tables
        self.ids, self.tables, self.size = [], [], 0
        if not sum(map(len, tables)):
            return []
        return write_blocks(self.cache, SEGMENTS, [(ids, pa.concat_tables(tables))], self.dtype)
