"""Stand-ins for the tasks of a build with near-dedup and a shuffle. They move no data.

Each returns descriptors like those of the real task, and counts the requests that it would make.
"""

import os
from itertools import count, pairwise

from msgspec.structs import astuple

from textprep.dataset.folder import stem_for
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import DropFile, File, HashFile, Shard
from textprep.engine.cache import (
    IDS,
    TASK_MEMORY,
    Block,
    Size,
    Stored,
    StoredColumn,
    StoredTable,
    total,
)
from textprep.engine.exchange import TASK_BLOCKS, TASK_BYTES, Bundle
from textprep.hashing import key_of
from textprep.outputs.hash_files import MOST_SIGNATURES
from textprep.outputs.publishing import Written
from textprep.passes.encoder import EncodingNotes
from textprep.passes.unit_task import Encoded, Measured, UnitResult, maker_id
from textprep.readers.unit_reader import Tally
from textprep.selection.blocks import DropList
from textprep.steps.near_dedup.search import Routed
from textprep.steps.near_dedup.signatures import PLACES
from textprep.storage.local import LocalDisk

DOCUMENT_BYTES, DOCUMENT_TOKENS, TOKEN_BYTES = 4000, 1000, 2
ROW_BYTES = 40  # in a table
COPY_SHARE = 0.2  # of the documents; twice as many are in a cluster
MOVING_SHARE = 1 / 8  # of the links, in each round of clustering
LAST_KEY = 2**64 - 1
SLOT = "near_dedup.1"  # of the build's only step


def part(size: Size, start: int, stop: int, parts: int) -> Size:
    """Some of its equal parts. They add up exactly, as the ledger demands."""
    documents = size.documents * stop // parts - size.documents * start // parts
    return Size(*(value // size.documents * documents for value in astuple(size)))


def of_documents(count: int) -> Size:
    return Size(count, count * DOCUMENT_TOKENS, count * DOCUMENT_TOKENS * TOKEN_BYTES)


def rows_in(bucket: list[Bundle]) -> int:
    return sum(bundle.size.documents for bundle in bucket)


def keys_of(bundle: Bundle) -> tuple[int, int]:
    """A simulated bundle's checksum holds its range of keys."""
    return int(bundle.listed.checksum[:16], 16), int(bundle.listed.checksum[16:], 16)


class Tasks:
    """A method for each task, under that task's name. It takes the item alone."""

    def __init__(self, output: str) -> None:
        self.output, self.scratch = output, f"scratch/{key_of(os.fsencode(output))}"
        self.requests = self.scratch_files = self.blocks = 0
        self._numbers = count()
        self._lists: dict[str, tuple[Size, tuple[int, ...]]] = {}  # until they are collated
        self._edges: dict[tuple[int, ...], tuple[int, ...]] = {}

    def _hash(self) -> str:
        return key_of(next(self._numbers))

    def _file(self, is_scratch: bool = True) -> str:
        self.requests += 1
        self.scratch_files += is_scratch
        name = self._hash()
        return f"{self.scratch}/{name[:2]}/{name}.ids" if is_scratch else f"segments/{name}.ids"

    def _table(self, file: str, rows: int, string_bytes: int = 0) -> StoredTable:
        return StoredTable(file, 0, rows * ROW_BYTES, self._hash(), rows, string_bytes)

    def _rows(self, rows: float) -> list[Block]:
        return [Block(self._table(self._file(), int(rows)), {})] if int(rows) else []

    def _read(self, bundles: list[Bundle]) -> None:
        for bundle in bundles:
            self.requests += 1 + bundle.count * (2 if bundle.size.tokens else 1)

    def _published(self, folder: str, suffix: str, size: int) -> File:
        """An empty file of that size, for the driver's listings to find."""
        path = f"{folder}/{stem_for(self._hash())}{suffix}"
        os.makedirs(f"{self.output}/{folder}", exist_ok=True)
        with open(f"{self.output}/{path}", "wb") as file:
            file.truncate(size)
        self.requests += 5  # the permit, an upload in three steps, and a look at the result
        return File(path, self._hash() * 2, size)

    def _confirmed(self, written: Written) -> Written:
        paths = [f"{self.output}/{file.path}" for file in written.files]
        written.stamps = [LocalDisk().status(path).stamp for path in paths]
        return written

    def process_unit(self, task) -> UnitResult:
        self.blocks += 1
        self.requests += 5  # the range, its status, and three looks into the cache
        size = of_documents(documents := task.unit.size // DOCUMENT_BYTES)
        file = self._file(is_scratch=False)
        ids = StoredColumn(file, documents * ROW_BYTES, size.token_bytes, self._hash(), "uint16")
        tally = Tally(documents, text_bytes=task.unit.size, lines=[documents])
        maker = maker_id("simulated", task.unit)
        encoded = Encoded(
            file=self._file(is_scratch=False),
            maker=maker,
            blocks=[Block(self._table(file, documents), {IDS: ids})],
            first_ordinals=(0,),
            notes=EncodingNotes("gigatoken", checked_bytes=25_000),
            tally=tally,
            documents=LAST_KEY,
            rejections=None,
            dropped=[],
            hashes=[self._hash()],
            limits=[0, 0, 0],
        )
        signatures = self._table(self._file(is_scratch=False), documents, documents * PLACES)
        measured = Measured(self._file(is_scratch=False), maker, LAST_KEY, [signatures], [0])
        return UnitResult(encoded, {SLOT: measured})

    def _scatter(self, size: Size, edges: list[int], keys: tuple[int, int] = (0, LAST_KEY)):
        self._file()  # the blocks
        listed, limits = Stored(self._file(), 0, 12_000, self._hash()), (keys[0], *edges, keys[1])
        self._lists[listed.file] = size, self._edges.setdefault(limits, limits)
        return listed

    def scatter_keys(self, task) -> Stored:
        self.requests += 2 * sum(len(span.parts) for span in task.inputs)
        return self._scatter(Size(sum(16 * span.documents for span in task.inputs)), task.edges)

    def scatter_signatures(self, task) -> Stored:
        for item in task.inputs:
            self.requests += 2 * len(item.span.parts)
            self._read(item.clusters)
        rows = int(2 * COPY_SHARE * sum(item.span.documents for item in task.inputs))
        return self._scatter(Size(rows, string_bytes=rows * PLACES), task.edges)

    def scatter_documents(self, task) -> Stored:
        self.requests += 3 * len(task.inputs)
        return self._scatter(total(block.kept for block in task.inputs), task.edges)

    def scatter_blocks(self, task) -> Stored:
        self.requests += len(task.inputs)
        return self._scatter(total(block.size for block in task.inputs), task.edges)

    def scatter_bundles(self, task) -> Stored:
        self._read(task.inputs)
        size = total(bundle.size for bundle in task.inputs)
        return self._scatter(size, task.edges, keys_of(task.inputs[0]))

    def collate(self, lists: list[Stored]) -> dict[int, list[Bundle]]:
        """The rows fall evenly into the ranges."""
        self.requests += len(lists)
        found, file = [self._lists.pop(listed.file) for listed in lists], self._file()
        size, limits = total(size for size, _ in found), found[0][1]
        by_range = {}
        for number, (low, high) in enumerate(pairwise(limits)):
            share = part(size, number, number + 1, len(limits) - 1)
            if share.documents:
                listed = Stored(file, 0, 12_000, f"{low:016x}{high:016x}")
                by_range[number] = self._bundles(listed, share, min(len(lists), share.documents))
        return by_range

    def _bundles(self, listed: Stored, size: Size, blocks: int) -> list[Bundle]:
        room = min(TASK_BYTES / size.shard_bytes, TASK_MEMORY / size.table_memory)
        starts = range(0, blocks, max(min(int(room * blocks), TASK_BLOCKS), 1))
        bundles = []
        for start, stop in pairwise([*starts, blocks]):
            share = part(size, start, stop, blocks)
            stored_bytes = share.token_bytes + share.string_bytes + ROW_BYTES * share.documents
            bundles.append(Bundle(listed, stop - start, share, stored_bytes, self._hash()))
        return bundles

    def link_leaders(self, bucket) -> list[Block]:
        self._read(bucket)
        return self._rows(COPY_SHARE * rows_in(bucket) / 16)

    def adopt(self, task) -> Routed:
        self._read(task.rows)
        self.requests += len(task.parents)
        rows, parents = rows_in(task.rows), sum(block.table.rows for block in task.parents)
        moving = int(MOVING_SHARE * rows)
        return Routed(self._rows(parents + rows - moving), self._rows(moving))

    def climb(self, task) -> Routed:
        self._read(task.rows)
        self.requests += len(task.parents)
        rows = rows_in(task.rows) or sum(block.table.rows for block in task.parents)
        return Routed(self._rows(rows), self._rows(MOVING_SHARE * rows))

    def find_near_copies(self, bucket) -> tuple[list[Block], list[Block]]:
        """Each cluster is a pair: a copy, and an original with its count."""
        self._read(bucket)
        return self._rows(rows_in(bucket) / 2), self._rows(rows_in(bucket) / 2)

    def list_by_block(self, bucket) -> dict[int, StoredTable]:
        self._read(bucket)
        (low, high), file = keys_of(bucket[0]), self._file()
        return {number: self._table(file, 2500) for number in range(low, min(high, self.blocks))}

    def apply_filters(self, block) -> list[DropList]:
        self.requests += 1 + len(block.measures)
        copies, file = int(COPY_SHARE * block.size.documents), self._file(is_scratch=False)
        tables = self._table(file, copies), self._table(file, copies)
        return [DropList("near_duplicate", SLOT, tables[0], of_documents(copies), tables[1])]

    def write_group(self, group) -> Written:
        self._read([moved.bundle for moved in group.blocks])
        size, ledger = group.size, Ledger()
        ledger.documents.written = ledger.tokens.added = size.documents
        ledger.tokens.written = tokens = size.tokens + size.documents
        shard = Shard(
            *astuple(self._published("train", ".npy", tokens * TOKEN_BYTES)),
            rows=tokens // 2048,
            tokens=tokens,
            documents=size.documents,
            index=self._published("index", ".parquet", 8 * size.documents),
        )
        return self._confirmed(Written([shard], ledger))

    def write_run(self, run) -> Written:
        blocks = (block for unit in run.units for drops in unit.passes for block in drops.blocks)
        lists = [dropped for block in blocks for dropped in block.drop_lists]
        self.requests += 4 * len(lists)
        copies = sum(dropped.size.documents for dropped in lists)
        file = self._published("dropped", ".parquet", 8 * copies)
        dropped = DropFile(*astuple(file), {"near_duplicate": copies})
        return self._confirmed(Written([], Ledger(), dropped=[dropped]))

    def write_hashes(self, run) -> Written:
        self.requests += 3 * len(run)
        kept = sum(block.kept.documents for block in run)
        counts = [min(MOST_SIGNATURES, kept - start) for start in range(0, kept, MOST_SIGNATURES)]
        files = [self._published("hashes", ".parquet", (16 + PLACES) * rows) for rows in counts]
        hashes = [HashFile(*astuple(file)) for file in files]
        return self._confirmed(Written([], Ledger(), hashes=hashes))

    def clear_folder(self, folder: str) -> None:
        """A deletion for each of its files, and a listing for each thousand."""
        self.requests += round(self.scratch_files / 256 * 1.001) + 1
