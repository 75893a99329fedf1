"""Which documents of a block go to which split: a pure function, applied by whoever reads it."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct

from textprep.arrays import Array
from textprep.pipeline.blocks import read_ids
from textprep.pipeline.members import Member
from textprep.shards.ledger import Ledger


class SelectionRule(Struct, frozen=True):
    least_tokens: int = 0  # of a document's own
    most_tokens: int | None = None
    held_out_rows: int = 0


class Selected(NamedTuple):
    """Indices of documents."""

    own: Array  # for the member's own split
    validation: Array


def ranks_of(cache: str, member: Member, table: pa.Table) -> Array:
    assert member.ranks
    rows = table["row"].to_numpy()
    ranks: Array = read_ids(cache, member.ranks)[rows]
    return ranks


def select(
    cache: str, member: Member, table: pa.Table, rule: SelectionRule, ledger: Ledger
) -> Selected:
    """What goes nowhere goes in the ledger."""
    lengths = table["length"].to_numpy()
    kept = np.ones(len(lengths), np.bool_)
    if member.origin is None:
        return Selected(np.flatnonzero(kept), np.flatnonzero(~kept))

    def drop(reason: str, unfit: Array) -> None:
        ledger.drop(reason, np.count_nonzero(unfit & kept), lengths[unfit & kept].sum())
        kept[unfit] = False

    drop("no_tokens", lengths == 0)
    drop("too_short", lengths < rule.least_tokens)
    if rule.most_tokens is not None:
        drop("too_long", lengths > rule.most_tokens)
    held = np.zeros(len(lengths), np.bool_)
    if member.ranks:
        held = kept & (ranks_of(cache, member, table) < rule.held_out_rows)
    kept &= ~held
    return Selected(np.flatnonzero(kept), np.flatnonzero(held))
