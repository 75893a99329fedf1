"""Which documents of a block go to which split: a pure function, applied by whoever reads it."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct

from textprep.arrays import Array
from textprep.cache.blocks import read_ids
from textprep.dataset.ledger import Ledger
from textprep.pipeline.building import draws
from textprep.pipeline.building.members import Member


class Portion(Struct, frozen=True):
    """How much of a source a mix takes."""

    epochs: int  # whole ones
    bins: bytes  # a bit for each bin of the sample that follows them


class SelectionRule(Struct, frozen=True):
    least_tokens: int = 0  # of a document's own
    most_tokens: int | None = None
    added_tokens: int = 0  # to each document
    validation: float = 0.0
    validation_seed: int = 0
    held_out_rows: int = 0
    seed: int = 0
    portions: tuple[Portion, ...] = ()  # by source


class Selected(NamedTuple):
    """Indices of documents."""

    own: Array  # for the member's own split
    validation: Array


def ranks_of(cache: str, member: Member, table: pa.Table) -> Array:
    assert member.ranks
    rows = table["row"].to_numpy()
    ranks: Array = read_ids(cache, member.ranks)[rows]
    return ranks


def sample_bins(member: Member, table: pa.Table, rule: SelectionRule) -> Array:
    assert member.origin
    return draws.bins_of(draws.by_occurrence(table, member.origin, f"sample {rule.seed}"))


def select(
    cache: str, member: Member, table: pa.Table, rule: SelectionRule, ledger: Ledger
) -> Selected:
    """What goes nowhere goes in the ledger."""
    lengths = table["length"].to_numpy()
    kept = np.ones(len(lengths), np.bool_)
    if member.origin is None:
        return Selected(np.flatnonzero(kept), np.flatnonzero(~kept))

    def drop(reason: str, unfit: Array) -> None:
        if member.epoch == 0:
            ledger.drop(reason, np.count_nonzero(unfit & kept), lengths[unfit & kept].sum())
        kept[unfit] = False

    if member.duplicates:
        drop("duplicate", np.isin(np.arange(len(lengths)), read_ids(cache, member.duplicates)))
    drop("no_tokens", lengths == 0)
    drop("too_short", lengths < rule.least_tokens)
    if rule.most_tokens is not None:
        drop("too_long", lengths > rule.most_tokens)
    held = np.zeros(len(lengths), np.bool_)
    if member.ranks:
        held = kept & (ranks_of(cache, member, table) < rule.held_out_rows)
    elif rule.validation and member.origin.divisible:
        sides = draws.by_text(table, f"validation {rule.validation_seed}")
        held = kept & (sides < np.uint64(int(rule.validation * 2**64)))
    kept &= ~held
    if rule.portions and member.epoch == (portion := rule.portions[member.origin.source]).epochs:
        sampled = np.unpackbits(np.frombuffer(portion.bins.ljust(draws.BINS // 8, b"\0"), np.uint8))
        drop("not_sampled", sampled[sample_bins(member, table, rule)] == 0)
    if member.epoch:
        ledger.documents.repeated += int(kept.sum())
        ledger.tokens.repeated += int(lengths[kept].sum())
    return Selected(np.flatnonzero(kept), np.flatnonzero(held))
