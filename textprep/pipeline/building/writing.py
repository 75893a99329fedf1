"""The last stage: each task packs one group and writes its shards. Doing so twice is harmless."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pyarrow as pa
from msgspec import Struct

from textprep.arrays import Array
from textprep.cache.blocks import Damaged, damaged_files
from textprep.dataset.formats import Rows, shard_format
from textprep.dataset.index import SCHEMA
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import Shard
from textprep.dataset.writing import write_shard
from textprep.packing.placement import Pieces, Placement, fill, place, with_rows_moved
from textprep.pipeline.building import draws
from textprep.pipeline.building.gathering import Gathered, choose, gather, used_files
from textprep.pipeline.building.members import Group, Member
from textprep.pipeline.building.selection import select
from textprep.pipeline.building.shard_rule import ShardRule
from textprep.pipeline.publishing import Written, receipt


class WriteWork(Struct, frozen=True):
    output: str
    cache: str
    rule: ShardRule


def _documents(work: WriteWork, group: Group, ledger: Ledger) -> Gathered:
    """In their final order, each between its start and end tokens."""

    def own(member: Member, table: pa.Table) -> Array:
        return select(work.cache, member, table, work.rule.selection, ledger).own

    chosen, layout = choose(work.cache, group.members, own), work.rule.layout
    order = np.argsort(chosen.table["key"].to_numpy(), kind="stable") if group.is_keyed else None
    gaps = int(layout.bos_id is not None), int(layout.eos_id is not None)
    # With a row of padding at the end, `concat` needs no second copy.
    gathered = gather(work.cache, chosen, layout.dtype, order, gaps, tail=layout.seq_len or 0)
    ids, offsets = gathered.ids
    ids[offsets[-1] :] = layout.pad_id or 0
    if layout.bos_id is not None:
        ids[offsets[:-1]] = layout.bos_id
    if layout.eos_id is not None:
        ids[offsets[1:] - 1] = layout.eos_id
    ledger.tokens.added += sum(gaps) * len(gathered.table)
    return gathered


def write_group(work: WriteWork, group: Group) -> Written:
    layout, ledger = work.rule.layout, Ledger()
    try:
        gathered = _documents(work, group, ledger)
    except Damaged as first:
        blocks = [member.block for member in group.members]
        return Written(damaged=first.files + damaged_files(work.cache, blocks))
    placement = place(gathered.ids, work.rule.packing)
    if work.rule.row_seed is not None and layout.seq_len:
        rows = np.arange(placement.slots // layout.seq_len)
        order = np.argsort(draws.mixed(rows, f"rows {work.rule.row_seed} {group.name}"))
        placement = with_rows_moved(placement, order, layout.seq_len)
    _count_cuts(gathered, placement, ledger)
    shards: list[Shard] = []
    for first_slot, last_slot in pairwise(_shard_edges(placement, work.rule).tolist()):
        pieces = placement.pieces.between(first_slot, last_slot)
        ids = fill(gathered.ids.values, pieces, last_slot - first_slot, layout.pad_id)
        shard = write_shard(
            work.output,
            group.split,
            (group.name, len(shards)),
            shard_format(layout.format).encode(Rows(ids, pieces.position, pieces.length), layout),
            _index(gathered, pieces),
            rows=len(ids) // layout.seq_len if layout.seq_len else len(pieces.length),
        )
        shards.append(shard)
        ledger.documents.written += shard.documents
        ledger.tokens.written += shard.tokens
        ledger.padding += len(ids) - shard.tokens
    written = receipt(work.output, shards, ledger)
    if work.rule.selection.portions:
        written.tokens_by_source = _tokens_by_source(gathered, placement.pieces)
    return written


def _tokens_by_source(gathered: Gathered, pieces: Pieces) -> dict[str, int]:
    files, totals = gathered.table["file"].combine_chunks(), Counter[str]()
    tokens = np.zeros(len(files.dictionary), np.int64)
    np.add.at(tokens, files.indices.to_numpy()[pieces.document], pieces.length)
    for file, count in zip(files.dictionary.to_pylist(), tokens.tolist(), strict=True):
        totals[file.partition("/")[0]] += count
    return dict(totals)


def _count_cuts(gathered: Gathered, placement: Placement, ledger: Ledger) -> None:
    ledger.delimiter_cuts, ledger.hard_cuts = placement.delimiter_cuts, placement.hard_cuts
    # From the cuts, not from what is missing: otherwise the ledger could never fail to balance.
    ledger.drop("delimiter", tokens=placement.discarded)
    if placement.discarded:
        pieces = np.bincount(placement.pieces.document, minlength=len(gathered.table))
        ledger.drop("only_delimiters", documents=np.count_nonzero(pieces == 0))


def _shard_edges(placement: Placement, rule: ShardRule) -> Array:
    """Equal shards, as near the target as can be, cut between rows."""
    slots, seq_len = placement.slots, rule.layout.seq_len
    count = max(round(slots * np.dtype(rule.layout.dtype).itemsize / rule.shard_size), 1)
    ideal = np.array([slots * number // count for number in range(count + 1)])
    if seq_len:
        return np.unique(ideal // seq_len * seq_len)
    starts = np.append(placement.pieces.position, slots)
    edges = [0]
    for edge in np.unique(starts[np.searchsorted(starts, ideal)])[1:].tolist():
        if edge == slots or min(edge - edges[-1], slots - edge) >= rule.least_tokens:
            edges.append(edge)
    return np.array(edges)


def _index(gathered: Gathered, pieces: Pieces) -> pa.Table:
    origins = gathered.table.take(pieces.document)
    columns = [
        pieces.position,
        pieces.length,
        pieces.start - gathered.ids.offsets[pieces.document],
        pieces.number == 0,
        used_files(origins["file"]),
        origins["record"],
        origins["id"],
    ]
    return pa.table(columns, schema=SCHEMA)
