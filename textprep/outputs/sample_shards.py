"""The output of `eval-samples`: each task lays out one block's items and writes their shards."""

import pyarrow as pa
from msgspec import Struct

from textprep.arrays import Array
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import Shard
from textprep.dataset.permit import Permit
from textprep.dataset.shards import (
    SAMPLE_COLUMNS,
    SAMPLE_INDEX,
    SAMPLE_INDEX_WITH_IDS,
    encode_samples,
    write_shard,
)
from textprep.engine.cache import Block, Cache
from textprep.evaluation.items import LocatedItem
from textprep.evaluation.layout import Row, SampleRule, count_samples, make_row
from textprep.hashing import key_of
from textprep.outputs.publishing import Written, confirm_files
from textprep.passes.samples import load_items
from textprep.selection.blocks import Origin

VERSION = 1  # raise it when the same items would give other shards
BYTES_PER_TOKEN = 8  # its id, and its position or target


class SampleWork(Struct, frozen=True):
    cache: Cache
    rule: SampleRule
    shard_size: int
    has_ids: bool


class ItemBlock(Struct):
    """A block of items, in its place in the input."""

    split: str
    name: tuple[str, int]  # the unit, and the block's number in it
    block: Block
    origin: Origin

    def key(self, work: SampleWork) -> str:
        content = self.split, self.name, self.block.identity, self.origin
        return key_of(VERSION, pa.__version__, work.rule, work.shard_size, work.has_ids, content)


def write_samples(permitted: tuple[SampleWork, Permit], items: ItemBlock) -> Written:
    work, permit = permitted
    writer = _Writer(work, permit, items)
    for found in load_items(work.cache, items.block):
        writer.add(found)
    writer.flush()
    return confirm_files(permit.output, Written(writer.shards, writer.ledger))


def _ids_in(value: Array | list[list[int]]) -> int:
    return sum(map(len, value)) if isinstance(value, list) else len(value)


class _Writer:
    def __init__(self, work: SampleWork, permit: Permit, items: ItemBlock) -> None:
        self.permit = permit
        self.work, self.items, self.columns = work, items, SAMPLE_COLUMNS[work.rule.kind]
        self.ledger, self.shards = Ledger(), list[Shard]()
        self.rows, self.index, self.tokens = list[Row](), list[Row](), 0

    def add(self, found: LocatedItem) -> None:
        rule = self.work.rule
        if not (count := count_samples(found.item, rule)):
            self._start_entry(found, 0)  # an empty document still counts as a word
        for number in range(count):
            if self.tokens * BYTES_PER_TOKEN >= self.work.shard_size:
                self.flush()
            if not number or not self.index:
                self._start_entry(found, number)
            self.rows.append(row := make_row(found.item, number, rule, self.ledger))
            tokens = sum(_ids_in(row[name]) for name in self.columns.counted)
            self.index[-1]["samples"] += 1
            self.index[-1]["length"] += tokens
            self.tokens += tokens

    def _start_entry(self, found: LocatedItem, offset: int) -> None:
        unit = self.items.origin
        file, lines_before = unit.files[found.file], unit.lines_before[found.file]
        place = {"start": len(self.rows), "samples": 0, "length": 0, "offset": offset}
        origin = {"file": file, "record": lines_before + found.record, "words": found.item.words}
        self.index.append({**place, "first": not offset, "id": found.id, **origin})

    def flush(self) -> None:
        shard = write_shard(
            self.permit,
            self.items.split,
            (self.items.name, len(self.shards)),
            {".parquet": [encode_samples(pa.Table.from_pylist(self.rows, self.columns.schema))]},
            pa.Table.from_pylist(
                self.index, SAMPLE_INDEX_WITH_IDS if self.work.has_ids else SAMPLE_INDEX
            ),
            rows=len(self.rows),
        )
        self.shards.append(shard)
        self.ledger.documents.written += shard.documents
        self.ledger.tokens.written += shard.tokens
        self.rows, self.index, self.tokens = [], [], 0
