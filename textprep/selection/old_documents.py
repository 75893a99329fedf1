"""An append looks for copies among the documents that its dataset has, by their stored hashes.

Those become blocks without tokens, which go before the new blocks in the search. Two documents are
compared only if they share a key: their hash, or a band of their signatures. So a Bloom filter of
the new documents' keys first rules out most of the old ones, which then need not move.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
import xxhash
from msgspec import Struct
from msgspec.structs import replace

from textprep.arrays import Array, bytes_of, offsets_of
from textprep.dataset.hashes import read_hash_file
from textprep.dataset.manifest import HashFile
from textprep.engine.cache import (
    IDS,
    Block,
    Cache,
    Stored,
    StoredTable,
    read_bytes,
    read_column,
    write_tables,
    write_together,
)
from textprep.engine.context import Context, Stage
from textprep.engine.gathering import without_unused_values
from textprep.errors import DataError, some_of
from textprep.selection.blocks import COMPARED, HASHES, BlockDocuments, CorpusBlock, Origin
from textprep.selection.copies import find_copies, originals_of
from textprep.sequences import LazyList, SpilledList

BITS_PER_KEY = 128  # one old key in 4,000 then passes by chance
LEAST_BITS_PER_KEY = 16  # with fewer, too much would pass to be worth it
MOST_BITS = 1 << 29
ALONE = ""  # stands for the files of one document each, which are judged together


class OldHashes(Struct, frozen=True):
    files: list[HashFile] = []
    # None if they are hashes of texts. Else they are of ids, all but these: see `hash_ids`.
    unhashed_ids: list[int] | None = None


class OldDataset(Struct, frozen=True):
    """What selection knows of the dataset that an append adds to."""

    hashes: OldHashes  # of the documents that it has
    step_hashes: list[HashFile]  # of those that each dedup in the midst of its steps has kept
    gone_files: list[str]  # its input files that are not there any more
    last_records: dict[str, int]  # the last that it has of each file that was cut short then
    preference_kind: str | None = None

    def hashes_of(self, step: str) -> OldHashes:
        return OldHashes([file for file in self.step_hashes if file.step == step])


class Search(Struct, frozen=True):
    """A way to find copies. This one finds exact copies, and near-dedup has another."""

    @property
    def keys_per_document(self) -> int:
        return 1

    def keys(self, measures: pa.Table) -> Array:
        """A row for each document."""
        hashes: Array = measures["hash_high"].to_numpy()
        return hashes.reshape(-1, 1)

    def find(self, ctx: Context, blocks: Sequence[CorpusBlock]) -> Sequence[CorpusBlock]:
        return find_copies(ctx, blocks)


def search_after(
    ctx: Context, old: OldHashes, blocks: Sequence[CorpusBlock], search: Search
) -> Sequence[CorpusBlock]:
    """The blocks with their findings, as if the old documents came before them in the corpus."""
    if not (old.files and blocks):
        return blocks and search.find(ctx, blocks)
    new = with_hashes_like(ctx, old, blocks)
    fetching = HashFetcher(ctx.output, ctx.cache, search, _make_bloom_filter(ctx, new, search))
    stage = Stage("Reading hashes", fetch_hashes, fetching, old.files, lambda file: file.bytes)
    earlier = (block for block in ctx.map(stage) if block.size.documents)
    found = search.find(ctx, SpilledList(CorpusBlock, chain(earlier, new)))
    first = len(found) - len(blocks)
    return LazyList(
        lambda number: replace(blocks[number], findings=found[first + number].findings),
        range(len(blocks)),
    )


class HashFetcher(Struct, frozen=True):
    output: str
    cache: Cache
    search: Search
    bloom_filter: Stored | None


def fetch_hashes(shared: HashFetcher, file: HashFile) -> CorpusBlock:
    cache, stored = shared.cache, read_hash_file(shared.output, file)
    if shared.bloom_filter:
        bits = np.frombuffer(read_bytes(cache, shared.bloom_filter), np.uint8)
        stored = without_unused_values(stored.take(_may_match(bits, shared.search.keys(stored))))
    files = stored["file"].combine_chunks()
    stored = stored.drop_columns("file").append_column("ordinal", [np.arange(len(stored))])
    places = stored.select(["record", "ordinal"]).append_column("file", files.indices)
    table, compared = write_tables(cache, cache.scratch, [places, stored])
    names = files.dictionary.to_pylist()
    origin = Origin(0, names, lines_before=[0] * len(names))
    return CorpusBlock(file.path, "", Block(table, {}), origin, 0, {COMPARED: [compared]})


def _make_bloom_filter(
    ctx: Context, blocks: Sequence[CorpusBlock], search: Search
) -> Stored | None:
    """None if the new documents are too many for one."""
    keys = sum(block.size.documents for block in blocks) * search.keys_per_document
    if keys * LEAST_BITS_PER_KEY > MOST_BITS:
        return None
    size = min(keys * BITS_PER_KEY, MOST_BITS) // 8
    shared = ctx.cache, search, size
    return ctx.map(Stage("Noting new hashes", set_bits, shared, [list(blocks)], lambda _: size))[0]


def set_bits(shared: tuple[Cache, Search, int], blocks: list[CorpusBlock]) -> Stored:
    cache, search, size = shared
    bits = np.zeros(size, np.uint8)
    for block in blocks:
        keys = search.keys(BlockDocuments(cache, block).measures(COMPARED)).reshape(-1)
        for byte, bit in _places_of(keys, bits), _places_of(keys >> 32, bits):
            np.bitwise_or.at(bits, byte, np.uint8(1) << bit)
    return write_together(cache, cache.scratch, [[bytes_of(bits)]])[0]


def _may_match(bits: Array, keys: Array) -> Array:
    """The numbers of the rows of `keys` that have a key which the filter may hold."""
    flat = keys.reshape(-1)
    suspects = np.flatnonzero(_is_set(bits, flat))
    return np.unique(suspects[_is_set(bits, flat[suspects] >> 32)] // keys.shape[1])


def _places_of(keys: Array, bits: Array) -> tuple[Array, Array]:
    """A key's lower half names a byte, and a bit in it. A key sets one bit for each half."""
    half = keys.astype(np.uint32)
    return (half >> 3) % np.uint32(len(bits)), (half & 7).astype(np.uint8)


def _is_set(bits: Array, keys: Array) -> Array:
    byte, bit = _places_of(keys, bits)
    is_set: Array = (bits[byte] >> bit & 1).astype(np.bool_)
    return is_set


def hash_ids(documents: Iterable[Array], unhashed: Sequence[int]) -> dict[str, Array]:
    """For a dataset that was built without hashes of its texts, and whose input may be gone.

    The first append hashes its documents as the shards have them, and every append hashes the new
    ones in the same way. Some ids are left out on both sides: the start and end tokens, which only
    shards have, and a delimiter that shards lack where they were cut.
    """
    digests = bytearray()
    for ids in documents:
        for id_ in unhashed:
            ids = ids[ids != id_]
        digests += xxhash.xxh3_128_digest(ids.astype("<u4").data)
    high, low = np.frombuffer(digests, "<u8").reshape(-1, 2).T
    return {"hash_high": high, "hash_low": low}


def with_hashes_like(
    ctx: Context, old: OldHashes, blocks: Sequence[CorpusBlock]
) -> Sequence[CorpusBlock]:
    """The blocks, with hashes of the kind that the dataset has."""
    if old.unhashed_ids is None:
        return blocks
    shared = ctx.cache, old.unhashed_ids
    tables = ctx.map(Stage("Hashing", hash_block, shared, blocks, lambda block: block.block.bytes))
    return LazyList(
        lambda number: replace(blocks[number], measures={COMPARED: [tables[number]]}),
        range(len(blocks)),
    )


def hash_block(shared: tuple[Cache, list[int]], block: CorpusBlock) -> StoredTable:
    cache, unhashed = shared
    documents, ids = BlockDocuments(cache, block), read_column(cache, block.block.columns[IDS])
    edges = pairwise(offsets_of(documents.lengths).tolist())
    hashes = hash_ids((ids[start:end] for start, end in edges), unhashed)
    table = pa.table(hashes | {"ordinal": documents.table["ordinal"]})
    return write_tables(cache, cache.scratch, [table])[0]


def compared_by(
    ctx: Context, blocks: Sequence[CorpusBlock], halves: tuple[str, str]
) -> Sequence[CorpusBlock]:
    """The blocks, with these two columns in place of their documents' hashes, if they have them."""
    shared = ctx.cache, halves
    tables = ctx.map(Stage("Hashing", copy_hashes, shared, blocks, lambda b: b.block.table.bytes))
    return LazyList(
        lambda n: replace(blocks[n], measures=blocks[n].measures | {COMPARED: [tables[n]]}),
        range(len(blocks)),
    )


def copy_hashes(shared: tuple[Cache, tuple[str, str]], block: CorpusBlock) -> StoredTable:
    cache, halves = shared
    table = BlockDocuments(cache, block).table
    columns = [
        table[half].cast(pa.uint64())
        for half in (halves if halves[0] in table.column_names else HASHES)
    ]
    hashes = pa.table([*columns, table["ordinal"]], [*HASHES, "ordinal"])
    return write_tables(cache, cache.scratch, [hashes])[0]


def refuse_repeats(
    ctx: Context, blocks: Sequence[CorpusBlock], old: OldDataset, is_mix: bool
) -> None:
    """Without dedup, an append refuses a new file that mostly repeats the dataset.

    Such a file is an old one in a new form: compressed, renamed and grown, or compacted with
    others. `blocks` are as `search_after` returns them.
    """
    stage = Stage(
        "Looking for repeats", count_origins, ctx.cache, blocks, lambda b: b.block.table.bytes
    )
    origins = Counter[tuple[str, str]]()
    for counted in ctx.map(stage):
        origins.update({(file, original): count for file, original, count in counted})
    documents, gone = Counter[str](), set(old.gone_files)
    for (file, _), count in origins.items():
        documents[file] += count

    totals, repeats, examples = Counter[str](), Counter[str](), dict[str, str]()
    for (file, original), count in sorted(origins.items()):
        if old.last_records.get(file):  # it was judged by its first part
            continue
        # Many a folder has a licence or a stub in common with an older one.
        judged = file if documents[file] > 1 or original in gone else ALONE
        totals[judged] += count
        # Two sources of a mix may overlap on purpose.
        is_other_source = is_mix and original.partition("/")[0] != file.partition("/")[0]
        if original not in documents and not is_other_source:
            repeats[judged] += count
            examples.setdefault(judged, f"{file} repeats {original}")
    if refused := [judged for judged in repeats if 2 * repeats[judged] > totals[judged]]:
        repeated = sum(repeats[judged] for judged in refused)
        total = sum(totals[judged] for judged in refused)
        raise DataError(
            f"New input mostly repeats the dataset, which already has {repeated:,} of those "
            f"{total:,} documents: {some_of([examples[judged] for judged in refused])}. Nothing "
            "was appended. Add --dedup from now on, to append only the documents that are new, "
            "or take such files out of the input."
        )


def count_origins(cache: Cache, block: CorpusBlock) -> list[tuple[str, str, int]]:
    """How many documents of each file had their text first in each file, which may be the same."""
    documents = BlockDocuments(cache, block)
    originals, _ = originals_of(documents)
    pairs = pa.table({"file": documents.column("file"), "original": originals.indices})
    counts = pairs.filter(documents.is_kept).group_by(["file", "original"], use_threads=False)
    names = originals.dictionary.to_pylist()
    return [
        (names[row["file"]], names[row["original"]], row["count_all"])
        for row in counts.aggregate([([], "count_all")]).to_pylist()
    ]
