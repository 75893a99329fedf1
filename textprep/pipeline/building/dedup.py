"""Finds every document whose text an earlier one has. Only hashes and numbers move.

One exchange brings equal hashes together, and a second carries the losers back to their blocks.
"""

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from textprep.arrays import offsets_of
from textprep.cache.blocks import read_table, write_blocks
from textprep.dataset.ledger import Ledger
from textprep.pipeline.building.exchange import (
    Sections,
    Share,
    by_section,
    even_edges,
    exchange,
    numbered,
    reports_damage,
    run_shares,
)
from textprep.pipeline.building.members import Member
from textprep.pipeline.building.routing import Routing
from textprep.pipeline.workspace import Workspace

BUCKET_DOCUMENTS = 4 << 20


def with_duplicates(space: Workspace, routing: Routing, members: list[Member]) -> list[Member]:
    """`members` are in corpus order, and their numbers are their indices."""
    if not members:
        return []
    documents = offsets_of([member.block.documents for member in members])
    edges = even_edges(-(-int(documents[-1]) // BUCKET_DOCUMENTS))
    title, light = "Deduplicating", [replace(member, table_only=True) for member in members]
    buckets = exchange(space, title, scatter_rows, routing, light, edges, Ledger())
    results = run_shares(space, title, find_losers, routing, [Share(own) for own in buckets if own])
    losers = [Member("", block) for result in results for block in result.blocks.values()]
    edges = np.unique(documents.searchsorted(range(0, documents[-1], BUCKET_DOCUMENTS)))[
        1:
    ].tolist()
    buckets = [losers]
    if edges:
        buckets = exchange(space, title, scatter_rows, routing, losers, edges, Ledger())
    results = run_shares(space, title, list_by_member, routing, [Share(b) for b in buckets if b])
    lists = {number: block for result in results for number, block in result.blocks.items()}
    return [replace(member, duplicates=lists.get(member.number)) for member in members]


def _rows(cache: str, share: Share) -> pa.Table:
    tables = []
    for member in share.members:
        table = read_table(cache, member.block)
        if member.origin:
            columns = {
                "key": table["hash_high"],
                "rest": table["hash_low"],
                "member": np.full(len(table), member.number, np.uint64),
                "document": np.arange(len(table), dtype=np.int32),
            }
            table = pa.table(columns)
        tables.append(table)
    return pa.concat_tables(tables).combine_chunks()


@reports_damage
def scatter_rows(routing: Routing, share: Share) -> Sections:
    rows = _rows(routing.cache, share)
    order, counts = by_section(rows["key"].to_numpy(), share.edges)
    parts = np.split(order, offsets_of(counts)[1:-1])
    sections = [((), rows.take(part)) for part in parts if len(part)]
    return Sections(
        numbered(counts, write_blocks(routing.cache, routing.scratch, sections, "uint8"))
    )


@reports_damage
def find_losers(routing: Routing, share: Share) -> Sections:
    rows = _rows(routing.cache, share)
    high, low = rows["key"].to_numpy(), rows["rest"].to_numpy()
    order = np.lexsort((low, high))  # stable, and the rows came in corpus order
    high, low = high[order], low[order]
    losers = rows.take(order[1:][(high[1:] == high[:-1]) & (low[1:] == low[:-1])])
    table = pa.table({"key": losers["member"], "document": losers["document"]})
    sections = [((), table)] if len(table) else []
    return Sections(
        dict(enumerate(write_blocks(routing.cache, routing.scratch, sections, "uint8")))
    )


@reports_damage
def list_by_member(routing: Routing, share: Share) -> Sections:
    rows = _rows(routing.cache, share).sort_by([("key", "ascending"), ("document", "ascending")])
    numbers, firsts = np.unique(rows["key"].to_numpy(), return_index=True)
    lists = [([own], pa.table({})) for own in np.split(rows["document"].to_numpy(), firsts[1:])]
    blocks = write_blocks(routing.cache, routing.scratch, lists, "int32")
    return Sections(dict(zip(numbers.tolist(), blocks, strict=True)))
