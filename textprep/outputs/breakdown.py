"""Counts the kept and dropped documents of each language and domain, for the manifest.

A crawl has too many domains for the driver. So an exchange brings each one's counts together, and
each bucket reports only its largest.
"""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from msgspec.structs import replace
from xxhash import xxh3_64_intdigest

from textprep.dataset.breakdown import MOST_DOMAINS, Breakdown, Counts, join_breakdowns
from textprep.engine.cache import Cache, Size, Stored, StoredTable, read_table
from textprep.engine.exchange import Bucket, Scatter, even_edges, exchange, map_buckets, scatter
from textprep.engine.gathering import Chosen
from textprep.hashing import key_of, key_of_all
from textprep.passes.reading import with_their_blocks
from textprep.passes.run import CorpusRun
from textprep.selection.blocks import BlockDocuments, CorpusBlock
from textprep.selection.copies import BUCKET_DOCUMENTS, read_bucket
from textprep.selection.measures import LikeliestLanguage
from textprep.sequences import SpilledList
from textprep.steps.domains import Domains, are_for_the_web

VERSION = 1  # raise it when the same documents would give other counts
TITLE = "Counting by domain"
COUNTS = Counts.__struct_fields__


class UnitLabels(Struct, array_like=True):
    domains: list[StoredTable]  # the measures of `Domains`
    languages: list[StoredTable]  # and of the first language step
    dropped_earlier: list[StoredTable]  # before `Domains`, as by a blocklist
    blocks: list[CorpusBlock]  # of the last pass

    @property
    def size(self) -> Size:
        return Size(documents=sum(table.rows for table in (*self.domains, *self.dropped_earlier)))

    @property
    def identity(self) -> object:
        tables = self.domains, self.languages, self.dropped_earlier
        checksums = [[table.checksum for table in some] for some in tables]
        return checksums, [block.identity for block in self.blocks]


def break_down(run: CorpusRun) -> Breakdown:
    ctx, units = run.ctx, SpilledList(UnitLabels, _labels_by_unit(run))
    key = key_of("breakdown", VERSION, key_of_all(unit.identity for unit in units))
    counted = ctx.recall(key, Breakdown) if units else Breakdown()
    if counted is None:
        edges = even_edges(sum(unit.size.documents for unit in units) // BUCKET_DOCUMENTS + 1)
        buckets = exchange(ctx, TITLE, scatter_counts, ctx.cache, units, lambda u: u.size, edges)
        counted = Breakdown()
        for of_bucket in map_buckets(ctx, TITLE, count_bucket, ctx.cache, buckets):
            counted = join_breakdowns([counted, of_bucket])
        ctx.remember(key, counted)

    earlier = (block for source in run.sources for block in chain(*source.blocks[:-1]))
    for edits in filter(None, (block.line_edits for block in earlier)):
        of_block = Breakdown(lines_removed=edits.count, commonest_lines=edits.commonest)
        counted = join_breakdowns([counted, of_block])
    return replace(counted, cut_offs=run.list_cut_offs())


def _labels_by_unit(run: CorpusRun) -> Iterator[UnitLabels]:
    for source in run.sources:
        measuring = [n for n, work in enumerate(source.works) if Domains.slot in work.measure_keys]
        if not (measuring and are_for_the_web(source.source.steps)):
            continue
        slots = [step.slot for step in source.source.steps if step.key == "language"][:1]
        last_blocks = iter(source.blocks[-1])
        for file_set in source.file_sets:
            with_blocks = with_their_blocks(file_set.units, last_blocks)
            for (_, blocks), *passes in zip(with_blocks, *file_set.passes, strict=True):
                measures = {slot: m for done in passes for slot, m in done.measures.items()}
                yield UnitLabels(
                    measures[Domains.slot].tables,
                    [table for slot in slots for table in measures[slot].tables],
                    [t for done in passes[: measuring[0] + 1] for t in done.encoded.dropped],
                    blocks,
                )


def scatter_counts(cache: Cache, task: Scatter[UnitLabels]) -> Stored:
    tables = [table for unit in task.inputs for table in _count_unit(cache, unit)]
    return scatter(cache, map(Chosen, tables or [_count_by("domain", [], [], [])]), task.edges)


def _count_unit(cache: Cache, unit: UnitLabels) -> Iterator[pa.Table]:
    for stored in unit.dropped_earlier:
        domains = read_table(cache, stored)["domain"]
        yield _count_by("domain", domains, np.zeros(len(domains)), np.zeros(len(domains)))
    if not unit.domains:
        return
    measured = pa.concat_tables(read_table(cache, stored) for stored in unit.domains)
    ordinals, sizes = measured["ordinal"].to_numpy(), measured["bytes"].to_numpy()
    is_kept = np.zeros(len(measured), np.bool_)
    for block in unit.blocks:
        documents = BlockDocuments(cache, block)
        is_kept[ordinals.searchsorted(documents.column("ordinal"))] = documents.is_kept
    yield _count_by("domain", measured["domain"], is_kept, sizes)
    for stored in unit.languages:
        table = read_table(cache, stored)
        rows = ordinals.searchsorted(table["ordinal"].to_numpy())
        languages = LikeliestLanguage("").pick(table)
        yield _count_by("language", languages, is_kept[rows], sizes[rows])


def _count_by(kind: str, names: object, is_kept: object, sizes: object) -> pa.Table:
    """The last three have a value for each document. One without a name is not counted."""
    kept, size = np.asarray(is_kept, np.int64), np.asarray(sizes, np.int64)
    columns = pa.array(names, pa.string()), kept, 1 - kept, kept * size, (1 - kept) * size
    sums = _add_up(pa.table(list(columns), ["name", *COUNTS]).drop_null(), ["name"])
    keys = [xxh3_64_intdigest(name.encode()) for name in sums["name"].to_pylist()]
    sums = sums.append_column("key", pa.array(keys, pa.uint64()))
    return sums.append_column("kind", pa.array([kind] * len(sums), pa.string()))


def _add_up(table: pa.Table, by: list[str]) -> pa.Table:
    sums = table.group_by(by, use_threads=False).aggregate([(name, "sum") for name in COUNTS])
    return sums.rename_columns([name.removesuffix("_sum") for name in sums.column_names])


def count_bucket(cache: Cache, bucket: Bucket) -> Breakdown:
    sums = _add_up(read_bucket(cache, bucket), ["kind", "name"])
    languages, domains = (sums.filter(pc.field("kind") == kind) for kind in ("language", "domain"))

    def by_name(table: pa.Table) -> dict[str, Counts]:
        return {row["name"]: Counts(*map(row.get, COUNTS)) for row in table.to_pylist()}

    largest: dict[str, Counts] = {}
    for columns in (["kept", "dropped"], ["dropped"]):  # the two orders of `largest_domains`
        order = [*((name, "descending") for name in columns), ("name", "ascending")]
        largest |= by_name(domains.sort_by(order)[:MOST_DOMAINS])
    total = Counts(*(pc.sum(domains[name]).as_py() for name in COUNTS)) if len(domains) else None
    return Breakdown(by_name(languages), largest, total)
