"""A group's blocks as one stream of documents, each between its start and end tokens."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct

from textprep.arrays import Array, Ragged, offsets_of
from textprep.packing.gather import copy_runs
from textprep.pipeline.arrange import Member
from textprep.pipeline.blocks import read_ids, read_table
from textprep.shards.ledger import Ledger
from textprep.shards.manifest import Layout


class LengthRule(Struct, frozen=True):
    """Limits on a document's own tokens."""

    least: int
    most: int | None


class Gathered(NamedTuple):
    ids: Ragged
    origins: pa.Table  # file, record and id, a row for each document


def within(lengths: Array, rule: LengthRule, ledger: Ledger) -> Array:
    """Which documents stay. The others go in the ledger."""
    kept = np.ones(len(lengths), np.bool_)
    for reason, unfit in (
        ("no_tokens", lengths == 0),
        ("too_short", lengths < rule.least),
        ("too_long", lengths > (np.inf if rule.most is None else rule.most)),
    ):
        ledger.drop(reason, np.count_nonzero(unfit & kept), lengths[unfit & kept].sum())
        kept &= ~unfit
    return kept


def origins_of(member: Member, table: pa.Table) -> pa.Table:
    parts = table["part"].to_numpy()
    return pa.table(
        {
            "file": pa.DictionaryArray.from_arrays(parts, pa.array(member.files, pa.string())),
            "record": table["record"].to_numpy() + np.array(member.bases)[parts],
            "id": table["id"],
        }
    )


def gather(
    cache: str, members: list[Member], rule: LengthRule, layout: Layout, ledger: Ledger
) -> Gathered:
    starts, lengths, origins = [], [], []
    for member in members:
        table = read_table(cache, member.block)
        own = table["length"].to_numpy()
        kept = np.flatnonzero(within(own, rule, ledger))
        starts.append(offsets_of(own)[kept])
        lengths.append(own[kept])
        origins.append(origins_of(member, table).take(kept))
    before, after = layout.bos_id is not None, layout.eos_id is not None
    offsets = offsets_of(np.concatenate(lengths) + before + after)
    # With a row of padding at the end, `concat` needs no second copy.
    ids = np.empty(offsets[-1] + (layout.seq_len or 0), layout.dtype)
    ids[offsets[-1] :] = layout.pad_id or 0
    positions = np.split(offsets[:-1] + before, offsets_of(list(map(len, lengths)))[1:-1])
    for member, *run in zip(members, starts, lengths, positions, strict=True):
        copy_runs(read_ids(cache, member.block), run[0], run[1], ids, run[2])
    if before:
        ids[offsets[:-1]] = layout.bos_id
    if after:
        ids[offsets[1:] - 1] = layout.eos_id
    ledger.tokens.added += (before + after) * (len(offsets) - 1)
    return Gathered(Ragged(ids, offsets), pa.concat_tables(origins).combine_chunks())
