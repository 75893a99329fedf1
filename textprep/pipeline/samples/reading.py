"""The work of `eval-samples` on one unit: records in, blocks of items out."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from textprep.arrays import Array, Ragged, offsets_of
from textprep.cache.blocks import Block, read_ids, read_table, write_blocks
from textprep.config.evaluation import EvalSamplesJob
from textprep.config.sections import Reading, Tokenizing
from textprep.errors import TextprepError
from textprep.evaluation.items import Found, items_of
from textprep.evaluation.layout import Item
from textprep.evaluation.rule import SampleRule
from textprep.hashing import key_of
from textprep.pipeline.reading import SEGMENTS, Product
from textprep.pipeline.tokenizing import BLOCK_BYTES, Tokenize, encoder_for
from textprep.sources.unit_reader import UnitReader
from textprep.tokenization.base import Tokenizer
from textprep.tokenization.encoder import FAST
from textprep.tokenization.spot_check import SpotCheck

VERSION = 2  # raise it when the same records would give other items
DTYPE = "int32"
BYTES_PER_ITEM = 1000  # of Python objects
RECORD_RATE = 4e6  # records are checked one at a time, whatever the engine
TABLE = pa.schema(
    {
        "lengths": pa.list_(pa.int64()),  # of the context and each answer
        "label": pa.large_string(),
        "words": pa.int64(),
        "part": pa.int32(),
        "record": pa.int64(),
        "is_sure": pa.bool_(),
        "id": pa.large_string(),
        "is_single_token": pa.bool_(),
    }
)


class ReadItems(Tokenize):
    def __init__(
        self,
        job: EvalSamplesJob,
        reading: Reading,
        cache: str,
        tokenizer: Tokenizer,
        rule: SampleRule,
    ) -> None:
        super().__init__(reading, cache, job.recheck, tokenizer, job.section(Tokenizing))
        self.rule = rule
        # Any document makes windows, so its ids serve every length and stride.
        checks = rule.kind if rule.kind == "language-model" else rule
        self.key = key_of(self.key, "items", VERSION, checks)

    def bytes_per_second(self, runs_here: bool) -> float:
        rate = super().bytes_per_second(runs_here)
        return rate if self.rule.kind == "language-model" else min(rate, RECORD_RATE)

    def make(self, reader: UnitReader) -> Product:
        encoder = encoder_for(self.tokenizer, self.settings)
        check, product = SpotCheck(encoder, seed=reader.key), Product([], encoder.name)

        def encode(texts: list[str]) -> list[Array]:
            data = [text.encode() for text in texts]
            if check.mismatch(data, encoded := encoder.encode(data)) is not None:
                raise TextprepError(
                    f"{FAST} and {self.tokenizer.reference_name} disagree on a text in or near "
                    f"{reader.parts[0].place(None)}. Run again with --engine reference."
                )
            return encoded.ids.to_arrays()

        held, size = [], 0
        for found in items_of(reader, self.rule, encode):
            held.append(found)
            size += BYTES_PER_ITEM + sum(ids.nbytes for ids in _id_lists(found.item))
            if size >= BLOCK_BYTES:
                product.blocks += _write(self.cache, held)
                held, size = [], 0
        product.blocks += _write(self.cache, held) if held else []
        return product


def _id_lists(item: Item) -> list[Array]:
    return [item.context, *item.answers]


def _write(cache: str, held: list[Found]) -> list[Block]:
    all_lengths = [list(map(len, _id_lists(found.item))) for found in held]
    rows = [
        (lengths, item.label, item.words, part, record, sure, id_, item.is_single_token)
        for (item, part, record, sure, id_), lengths in zip(held, all_lengths, strict=True)
    ]
    table = pa.table(list(map(list, zip(*rows, strict=True))), schema=TABLE)
    ids = np.concatenate([ids for found in held for ids in _id_lists(found.item)]).astype(DTYPE)
    return write_blocks(cache, SEGMENTS, [([ids], table)], DTYPE)


def read_items(cache: str, block: Block) -> Iterator[Found]:
    ids, start = read_ids(cache, block), 0
    for row in read_table(cache, block).to_pylist():
        offsets = start + offsets_of(row["lengths"])
        (context, *answers), start = Ragged(ids, offsets).to_arrays(), offsets[-1]
        item = Item(context, answers, row["label"], row["words"])
        yield Found(item, row["part"], row["record"], row["is_sure"], row["id"])
