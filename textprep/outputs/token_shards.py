"""The output of `build`: each task packs one group into rows, and writes its shards."""

import math
from collections.abc import Iterable
from itertools import pairwise

import numpy as np
import pyarrow as pa
from msgspec import Struct

from textprep.arrays import Array, Ragged, arrow_column, arrow_table, numpy_column, offsets_of
from textprep.chat import SAMPLE_START
from textprep.dataset.dropped import FilterRecord, drop_table, write_drop_file
from textprep.dataset.formats import Rows, shard_format
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import Layout, Shard
from textprep.dataset.permit import Permit
from textprep.dataset.shards import (
    INDEX_WITH_SIDES,
    SIDE_COLUMNS,
    TOKEN_INDEX,
    index_schema,
    write_shard,
)
from textprep.engine.cache import IDS, MASK, Cache
from textprep.engine.context import Context
from textprep.engine.gathering import Gathered, Gatherer, Spacing, without_unused_values
from textprep.errors import DataError, TooMuchDropped
from textprep.hashing import key_of
from textprep.outputs.output import GroupWriter, Output
from textprep.outputs.publishing import Written, confirm_files
from textprep.packing.joining import GROUP, Entries, Joiner, JoinRule, NoRoom, trace_pieces
from textprep.packing.placement import (
    PackingRule,
    Pieces,
    Placement,
    copy_runs,
    fill_rows,
    move_rows,
    place_documents,
)
from textprep.redaction import escaped
from textprep.selection import draws
from textprep.selection.blocks import CorpusBlock
from textprep.selection.filters import TOO_LONG
from textprep.selection.grouping import Group, kept_rows

VERSION = 2  # raise it when the same blocks would give other shards
ONLY_DELIMITERS = "only_delimiters"
# Of conversations that do not fit in a row: above these, a warning and a refusal.
NOTABLE_SHARE, MOST_SHARE = 0.01, 0.1
KEPT_SHARE = 0.99  # by the length that those name


class ShardRule(Struct, frozen=True):
    """All that decides a group's shards, besides the group."""

    layout: Layout
    packing: PackingRule
    shard_size: int
    least_tokens: int  # in a shard, while the corpus allows
    row_seed: int | None  # to shuffle rows with
    sources: int  # how many a mix has; else 0
    chat_sources: tuple[int, ...]  # those whose documents get no start or end token
    has_samples: bool = False  # whether a conversation may be several: see `chat/samples.py`
    joining: JoinRule | None = None  # with --group-by or --fim


class TokenShards(Output):
    def __init__(self, rule: ShardRule, chats: list[str | None], may_drop_long: bool) -> None:
        """`chats` are the sources of conversations. Dropping many must be the user's choice."""
        self.rule, self.chats, self.may_drop_long = rule, chats, may_drop_long
        self.least_tokens = rule.least_tokens
        self.key = key_of(rule, VERSION, shard_format(rule.layout.format).version, pa.__version__)

    def writer(self, ctx: Context, blocks: Iterable[CorpusBlock]) -> GroupWriter:
        return GroupWriter(write_group, (ctx.cache, self.rule), self.key, fields={})

    def review(self, filters: list[FilterRecord]) -> list[str]:
        warnings = []
        for record in filters:
            share = record.dropped / (record.reached or 1)
            if (
                record.reason != TOO_LONG
                or record.source not in self.chats
                or share <= NOTABLE_SHARE
            ):
                continue
            source = f" of the source {record.source!r}" if record.source else ""
            noun = "records" if self.rule.layout.has_sides else "conversations"
            loss = (
                f"{record.dropped:,} of the {record.reached:,} {noun}{source} "
                f"({share:.1%}) do not fit in a row of {record.limit:,.0f} tokens"
            )
            advice = f"--seq-len {_length_that_keeps_most(record)} keeps {KEPT_SHARE:.0%} of them."
            if share > MOST_SHARE and not self.may_drop_long:
                cut = "--overflow truncate to keep the turns that fit, or "
                raise TooMuchDropped(
                    f"{loss}. {advice} Or pass {'' if self.rule.layout.has_sides else cut}"
                    f"--overflow drop to leave such {noun} out."
                )
            warnings.append(f"{loss}, and were dropped. {advice}")
        return warnings


def _length_that_keeps_most(record: FilterRecord) -> int:
    """The first edge of the histogram that is enough. Each is a quarter above the one before."""
    last_bin = int(np.cumsum(record.counts).searchsorted(KEPT_SHARE * sum(record.counts)))
    return math.ceil(record.edges[min(last_bin, len(record.edges) - 1)])


def write_group(permitted: tuple[tuple[Cache, ShardRule], Permit], group: Group) -> Written:
    (cache, rule), permit = permitted
    layout, ledger = rule.layout, Ledger()
    documents = _frame_documents(cache, rule, group, ledger)
    if rule.has_samples:
        documents = _part_samples(documents, ledger)
    files, entries, unplanned = documents.table, None, list[int]()
    if rule.joining:
        documents, entries, unplanned = _join_files(documents, rule, ledger)
    placement = _place_documents(documents, rule, group.name)
    _count_cuts(placement, ledger)

    shards: list[Shard] = []
    for first_slot, last_slot in pairwise(_shard_edges(placement, rule).tolist()):
        pieces = placement.pieces.between(first_slot, last_slot)
        ids = fill_rows(documents.columns[IDS], pieces, last_slot - first_slot, layout.pad_id)
        mask = None
        if layout.has_mask:
            mask = fill_rows(documents.columns[MASK], pieces, len(ids), 0).view(np.bool_)
            ledger.tokens.trained = (ledger.tokens.trained or 0) + int(np.count_nonzero(mask))
        index = (
            _index(documents, pieces)
            if entries is None
            else _index_files(files, entries, pieces, layout)
        )
        sides = None
        if layout.has_sides:
            sides = documents.table.select(SIDE_COLUMNS.names).take(pieces.document)
            index = pa.table([*index.columns, *sides.columns], schema=INDEX_WITH_SIDES)
        rows = Rows(ids, pieces.position, pieces.length, mask, sides)
        shard = write_shard(
            permit,
            group.split,
            (group.name, len(shards)),
            shard_format(layout.format).encode(rows, layout),
            index,
            rows=len(ids) // layout.seq_len if layout.seq_len else len(pieces.length),
        )
        shards.append(shard)
        ledger.documents.written += shard.documents
        ledger.tokens.written += shard.tokens
        ledger.padding += len(ids) - shard.tokens

    written = Written(shards, ledger, unplanned_by_source=unplanned)
    if len(lost := _only_delimiters(documents, placement)):
        ledger.drop(ONLY_DELIMITERS, documents=len(lost))
        table = drop_table(ONLY_DELIMITERS, file=lost["file"], record=lost["record"], id=lost["id"])
        written.dropped.append(write_drop_file(permit, (group.split, group.name), table))
    if rule.sources:
        pieces, sources = placement.pieces, rule.sources
        written.tokens_by_source = _by_source(documents, pieces, pieces.length, sources)
        if layout.has_mask:
            trained = _trained_in(documents.columns[MASK], pieces)
            written.trained_by_source = _by_source(documents, pieces, trained, sources)
    return confirm_files(permit.output, written)


def _frame_documents(cache: Cache, rule: ShardRule, group: Group, ledger: Ledger) -> Gathered:
    """The documents that stay, in their final order, each between its start and end tokens."""
    layout = rule.layout
    gatherer = Gatherer(cache, kept_rows(cache, group.blocks))
    keys = [name for name in ("place", "key") if name in gatherer.table.column_names]
    order = (
        np.lexsort([gatherer.table[name].to_numpy() for name in keys]) if group.is_keyed else None
    )
    sources = numpy_column(gatherer.table["source"])
    unframed = rule.chat_sources + (rule.joining.sources if rule.joining else ())
    is_framed = ~np.isin(sources if order is None else sources[order], unframed)
    has_bos, has_eos = (is_framed & (id_ is not None) for id_ in (layout.bos_id, layout.eos_id))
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


def _part_samples(documents: Gathered, ledger: Ledger) -> Gathered:
    """Each becomes a document. In the ledger, a conversation is repeated for each but its first."""
    mask = documents.columns[MASK]
    offsets = np.union1d(documents.offsets, np.flatnonzero(mask >= SAMPLE_START))
    mask &= 1
    ledger.documents.repeated += len(offsets) - len(documents.offsets)
    owners = documents.offsets.searchsorted(offsets[:-1], "right") - 1
    return Gathered(documents.table.take(owners), documents.columns, offsets)


def _join_files(
    files: Gathered, rule: ShardRule, ledger: Ledger
) -> tuple[Gathered, Entries, list[int]]:
    """The sequences, each with the row of its first file. Also each source's unplanned tokens."""
    assert rule.joining
    try:
        joiner = Joiner(rule.joining, Ragged(files.columns[IDS], files.offsets), files.table)
    except NoRoom as error:
        place = "{file}, record {record}".format_map(files.table.take(error.args).to_pylist()[0])
        raise DataError(f"{escaped(place)}: its names alone fill a row. Raise --seq-len.") from None
    entries, padding = joiner.entries(), files.columns[IDS][files.offsets[-1] :]
    ids = np.concatenate([*joiner.parts, padding], dtype=rule.layout.dtype, casting="unsafe")
    columns, edges = {IDS: ids}, offsets_of(entries.length)
    sources = numpy_column(files.table["source"])
    is_laid_out = np.isin(sources, rule.joining.sources)
    if MASK in files.columns:  # only the documents that pass as they are have anything but ones
        others, columns[MASK] = np.flatnonzero(~is_laid_out), np.ones(len(ids), np.uint8)
        starts, lengths = files.offsets[others], np.diff(files.offsets)[others]
        positions = edges[entries.row.searchsorted(others)]
        copy_runs(files.columns[MASK], starts, lengths, columns[MASK], positions)

    added = np.bincount(entries.row, entries.length).astype(np.int64) - np.diff(files.offsets)
    ledger.tokens.added += int(added.sum())
    ledger.delimiter_cuts, ledger.hard_cuts = joiner.line_cuts, joiner.hard_cuts
    planned = is_laid_out * len(rule.joining.start + rule.joining.end)
    unplanned = np.bincount(sources, added - planned, rule.sources).astype(np.int64).tolist()
    heads = np.flatnonzero(~entries.is_joined)
    table = files.table.select(["source", "file", "record", "id"]).take(entries.row[heads])
    return Gathered(table, columns, np.append(edges[heads], edges[-1])), entries, unplanned


def _place_documents(documents: Gathered, rule: ShardRule, group_name: str) -> Placement:
    # Only a mix repeats documents, and only best-fit is free to keep the copies apart.
    may_repeat = rule.sources > 0 and rule.packing.pack == "best-fit"
    has_copies = may_repeat and _has_a_record_twice(documents.table)
    placement = place_documents(
        Ragged(documents.columns[IDS], documents.offsets), rule.packing, has_copies
    )
    if rule.row_seed is not None and rule.layout.seq_len:
        rows = np.arange(placement.slots // rule.layout.seq_len)
        order = np.argsort(draws.scrambled(rows, f"rows {rule.row_seed} {group_name}"))
        placement = move_rows(placement, order, rule.layout.seq_len)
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
    ledger.delimiter_cuts += placement.delimiter_cuts
    ledger.hard_cuts += placement.hard_cuts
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
    origins = documents.table.select(["file", "record", "id"]).take(arrow_column(pieces.document))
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
    return arrow_table(columns, TOKEN_INDEX)


def _index_files(files: pa.Table, entries: Entries, pieces: Pieces, layout: Layout) -> pa.Table:
    rows, columns = trace_pieces(pieces, entries)
    names = [name for name in ("file", "record", "id", GROUP) if name in files.column_names]
    origins = without_unused_values(files.select(names).take(rows))
    group = origins[GROUP] if GROUP in names else pa.nulls(len(rows), pa.large_string())
    columns["joined"] &= np.asarray(group.is_valid())
    of_files = dict(zip(names, origins.columns, strict=True))
    return arrow_table(columns | of_files | {GROUP: group}, index_schema(layout))
