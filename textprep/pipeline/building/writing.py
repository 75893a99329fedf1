"""The last stage: each task packs one group and writes its shards. Doing so twice is harmless."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
from msgspec import Struct

from textprep.arrays import Array, Ragged
from textprep.dataset.dropped import drop_table, write_drop_file
from textprep.dataset.formats import Rows, shard_format
from textprep.dataset.index import SCHEMA
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import Shard
from textprep.dataset.permit import Permit
from textprep.dataset.writing import write_shard
from textprep.engine.cache.blocks import IDS, MASK
from textprep.engine.cache.folder import Cache
from textprep.engine.cache.gathering import Gathered, Gatherer, Spacing, without_unused_values
from textprep.packing.placement import Pieces, Placement, fill, place, with_rows_moved
from textprep.pipeline.building.shard_rule import ShardRule
from textprep.pipeline.publishing import Written, confirmed
from textprep.selection import draws
from textprep.selection.grouping import Group
from textprep.selection.moving import kept_rows

ONLY_DELIMITERS = "only_delimiters"


class Writing(Struct, frozen=True):
    output: str
    cache: Cache
    rule: ShardRule


def write_group(permitted: tuple[Writing, Permit], group: Group) -> Written:
    work, permit = permitted
    layout, ledger = work.rule.layout, Ledger()
    documents = _framed_documents(work, group, ledger)
    placement = _placed(documents, work.rule, group.name)
    _count_cuts(placement, ledger)

    shards: list[Shard] = []
    for first_slot, last_slot in pairwise(_shard_edges(placement, work.rule).tolist()):
        pieces = placement.pieces.between(first_slot, last_slot)
        ids = fill(documents.columns[IDS], pieces, last_slot - first_slot, layout.pad_id)
        mask = None
        if layout.has_mask:
            mask = fill(documents.columns[MASK], pieces, len(ids), 0).view(np.bool_)
            ledger.tokens.trained = (ledger.tokens.trained or 0) + int(np.count_nonzero(mask))
        rows = Rows(ids, pieces.position, pieces.length, mask)
        shard = write_shard(
            permit,
            group.split,
            (group.name, len(shards)),
            shard_format(layout.format).encode(rows, layout),
            _index(documents, pieces),
            rows=len(ids) // layout.seq_len if layout.seq_len else len(pieces.length),
        )
        shards.append(shard)
        ledger.documents.written += shard.documents
        ledger.tokens.written += shard.tokens
        ledger.padding += len(ids) - shard.tokens

    written = Written(shards, ledger)
    if len(lost := _only_delimiters(documents, placement)):
        ledger.drop(ONLY_DELIMITERS, documents=len(lost))
        table = drop_table(ONLY_DELIMITERS, file=lost["file"], record=lost["record"], id=lost["id"])
        written.dropped.append(write_drop_file(permit, (group.split, group.name), table))
    if work.rule.sources:
        pieces, sources = placement.pieces, work.rule.sources
        written.tokens_by_source = _by_source(documents, pieces, pieces.length, sources)
        if layout.has_mask:
            trained = _trained_in(documents.columns[MASK], pieces)
            written.trained_by_source = _by_source(documents, pieces, trained, sources)
    return confirmed(work.output, written)


def _framed_documents(work: Writing, group: Group, ledger: Ledger) -> Gathered:
    """The documents that stay, in their final order, each between its start and end tokens."""
    layout = work.rule.layout
    gatherer = Gatherer(work.cache, kept_rows(work.cache, group.blocks))
    order = np.argsort(gatherer.table["key"].to_numpy(), kind="stable") if group.is_keyed else None
    sources = gatherer.table["source"].to_numpy()
    is_framed = ~np.isin(sources if order is None else sources[order], work.rule.chat_sources)
    has_bos, has_eos = (is_framed & (own is not None) for own in (layout.bos_id, layout.eos_id))
    spacing = Spacing(
        before_each=has_bos,
        after_each=has_eos,
        at_end=layout.seq_len or 0,  # with a row of padding here, `concat` needs no second copy
    )
    dtypes = {IDS: layout.dtype, MASK: "uint8"} if layout.has_mask else {IDS: layout.dtype}
    documents = gatherer.gather(order, spacing, dtypes)

    ids, offsets = documents.columns[IDS], documents.offsets
    ids[offsets[-1] :] = layout.pad_id or 0
    ids[offsets[:-1][has_bos]] = layout.bos_id or 0
    ids[offsets[1:][has_eos] - 1] = layout.eos_id or 0
    ledger.tokens.added += int(has_bos.sum() + has_eos.sum())
    return documents


def _placed(documents: Gathered, rule: ShardRule, group_name: str) -> Placement:
    # Only a mix repeats documents, and only best-fit is free to keep the copies apart.
    may_repeat = rule.sources > 0 and rule.packing.pack == "best-fit"
    has_copies = may_repeat and _has_a_record_twice(documents.table)
    placement = place(Ragged(documents.columns[IDS], documents.offsets), rule.packing, has_copies)
    if rule.row_seed is not None and rule.layout.seq_len:
        rows = np.arange(placement.slots // rule.layout.seq_len)
        order = np.argsort(draws.scrambled(rows, f"rows {rule.row_seed} {group_name}"))
        placement = with_rows_moved(placement, order, rule.layout.seq_len)
    return placement


def _has_a_record_twice(table: pa.Table) -> bool:
    files = table["file"].combine_chunks().indices.to_numpy().astype(np.int64)
    records = table["record"].to_numpy()
    places = np.sort(files * (records.max(initial=0) + 1) + records)
    return bool((places[1:] == places[:-1]).any())


def _trained_in(mask: Array, pieces: Pieces) -> Array:
    """By piece. The tokens between two pieces are a delimiter that was cut out."""
    order = np.argsort(pieces.start)
    edges = np.column_stack([pieces.start, pieces.start + pieces.length])[order].ravel()
    trained = np.empty(len(order), np.int64)
    trained[order] = np.add.reduceat(np.append(mask, np.uint8(0)), edges, dtype=np.int32)[::2]
    return trained


def _by_source(documents: Gathered, pieces: Pieces, of_pieces: Array, sources: int) -> list[int]:
    tokens = np.zeros(sources, np.int64)
    np.add.at(tokens, documents.table["source"].to_numpy()[pieces.document], of_pieces)
    return list(map(int, tokens))


def _count_cuts(placement: Placement, ledger: Ledger) -> None:
    ledger.delimiter_cuts, ledger.hard_cuts = placement.delimiter_cuts, placement.hard_cuts
    # From the cuts, not from what is missing: otherwise the ledger could never fail to balance.
    ledger.drop("delimiter", tokens=placement.discarded)


def _only_delimiters(documents: Gathered, placement: Placement) -> pa.Table:
    """The documents of which the cuts have left nothing."""
    if not placement.discarded:
        return documents.table.slice(0, 0)
    pieces = np.bincount(placement.pieces.document, minlength=len(documents.table))
    return documents.table.take(np.flatnonzero(pieces == 0))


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


def _index(documents: Gathered, pieces: Pieces) -> pa.Table:
    origins = documents.table.select(["file", "record", "id"]).take(pieces.document)
    origins = without_unused_values(origins)
    columns = {
        "start": pieces.position,
        "length": pieces.length,
        "offset": pieces.start - documents.offsets[pieces.document],
        "first": pieces.number == 0,
        "file": origins["file"],
        "record": origins["record"],
        "id": origins["id"],
    }
    return pa.table(columns, SCHEMA)
