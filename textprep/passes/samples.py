"""The encoder of `eval-samples`: records in, blocks of items out."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from textprep.arrays import Array, Ragged, offsets_of
from textprep.config.sections import TokenizerSettings
from textprep.engine.cache import (
    IDS,
    KEPT,
    Block,
    BlockData,
    Cache,
    read_column,
    read_table,
    write_blocks,
)
from textprep.errors import TextprepError
from textprep.evaluation.items import LocatedItem, read_items
from textprep.evaluation.layout import Item, SampleRule
from textprep.passes.encoder import BLOCK_BYTES, EncodedUnit, EncodingNotes
from textprep.passes.tokenizing import TextEncoder
from textprep.readers.documents import Batch
from textprep.readers.unit_reader import UnitReader
from textprep.tokenizers.base import Tokenizer
from textprep.tokenizers.encoder import SpotCheck

VERSION = 2  # raise it when the same records would give other items
DTYPE = "int32"
BYTES_PER_ITEM = 1000  # of Python objects
RECORD_RATE = 4e6  # records are checked one at a time, whatever the engine
TABLE = pa.schema(
    {
        "lengths": pa.list_(pa.int64()),  # of the context and each answer
        "label": pa.large_string(),
        "words": pa.int64(),
        "file": pa.int32(),
        "record": pa.int64(),
        "is_sure": pa.bool_(),
        "id": pa.large_string(),
        "is_single_token": pa.bool_(),
    }
)


class ItemEncoder(TextEncoder):
    def __init__(self, tokenizer: Tokenizer, settings: TokenizerSettings, rule: SampleRule) -> None:
        super().__init__(tokenizer, settings)
        # Any document makes windows, so its ids serve every length and stride.
        checks = rule.kind if rule.kind == "language-model" else rule
        self.rule, self.identity = rule, (self.identity, "items", VERSION, checks)

    def bytes_per_second(self, runs_here: bool) -> float:
        rate = super().bytes_per_second(runs_here)
        return rate if self.rule.kind == "language-model" else min(rate, RECORD_RATE)

    def try_on(self, reader: UnitReader, batches: Iterator[Batch]) -> None:
        encoder = self.load_engine()

        def encode(texts: list[str]) -> list[Array]:
            return encoder.encode([text.encode() for text in texts]).ids.to_arrays()

        for _ in read_items(reader, self.rule, encode):
            pass

    def write_blocks(
        self, cache: Cache, reader: UnitReader, batches: Iterator[Batch], notes: EncodingNotes
    ) -> EncodedUnit:
        """An item has several texts, so it comes from the records and not from `batches`."""
        encoder = self.load_engine()
        check = SpotCheck(encoder, seed=reader.key)

        def encode(texts: list[str]) -> list[Array]:
            data = [text.encode() for text in texts]
            if check.find_mismatch(data, encoded := encoder.encode(data)) is not None:
                raise TextprepError(
                    f"{encoder.name} and {self.tokenizer.reference_name} disagree on a text in or "
                    f"near {reader.files[0].place(None)}. Run again with --engine reference."
                )
            return encoded.ids.to_arrays()

        notes.engine = encoder.name
        blocks, held, size = [], [], 0
        for found in read_items(reader, self.rule, encode):
            held.append(found)
            id_lists = _id_lists(found.item)
            notes.unknown_tokens += sum(map(self.tokenizer.count_unknown, id_lists))
            size += BYTES_PER_ITEM + sum(ids.nbytes for ids in id_lists)
            if size >= BLOCK_BYTES:
                blocks += _write(cache, held)
                held, size = [], 0
        blocks += _write(cache, held) if held else []
        return EncodedUnit(blocks)


def _id_lists(item: Item) -> list[Array]:
    return [item.context, *item.answers]


def _write(cache: Cache, held: list[LocatedItem]) -> list[Block]:
    rows = [
        {
            "lengths": list(map(len, _id_lists(found.item))),
            "label": found.item.label,
            "words": found.item.words,
            "file": found.file,
            "record": found.record,
            "is_sure": found.is_sure,
            "id": found.id,
            "is_single_token": found.item.is_single_token,
        }
        for found in held
    ]
    ids = np.concatenate([ids for found in held for ids in _id_lists(found.item)]).astype(DTYPE)
    return write_blocks(cache, KEPT, [BlockData(pa.Table.from_pylist(rows, TABLE), {IDS: [ids]})])


def load_items(cache: Cache, block: Block) -> Iterator[LocatedItem]:
    ids, start = read_column(cache, block.columns[IDS]), 0
    for row in read_table(cache, block.table).to_pylist():
        offsets = start + offsets_of(row["lengths"])
        context, *answers = Ragged(ids, offsets).to_arrays()
        item = Item(context, answers, row["label"], row["words"])
        yield LocatedItem(item, row["file"], row["record"], row["is_sure"], row["id"])
        start = offsets[-1]
