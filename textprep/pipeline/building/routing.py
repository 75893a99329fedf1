"""Tasks that move documents: out to the validation split, and into a new order."""

import numpy as np
import pyarrow as pa
from msgspec import Struct

from textprep.arrays import Array
from textprep.cache.blocks import read_table, write_blocks
from textprep.dataset.ledger import Ledger
from textprep.pipeline.building import draws
from textprep.pipeline.building.exchange import (
    Sections,
    Share,
    by_section,
    numbered,
    reports_damage,
)
from textprep.pipeline.building.gathering import choose, gather, sections_of
from textprep.pipeline.building.members import Member
from textprep.pipeline.building.selection import SelectionRule, ranks_of, select


class Routing(Struct, frozen=True):
    cache: str
    scratch: str
    rule: SelectionRule
    reorders: bool

    def keys(self, member: Member, table: pa.Table) -> Array:
        """Where each document comes in its split."""
        if member.origin is None:
            keys: Array = table["key"].to_numpy()
            return keys
        if member.ranks:
            return ranks_of(self.cache, member, table).astype(np.uint64)
        return draws.by_occurrence(table, member.origin, f"order {self.rule.seed} {member.epoch}")


@reports_damage
def extract_validation(routing: Routing, share: Share) -> Sections:
    """A section for each member that has any. The ledger is left to whoever takes the rest."""

    def held(member: Member, table: pa.Table) -> Array:
        return select(routing.cache, member, table, routing.rule, Ledger()).validation

    chosen = choose(routing.cache, share.members, held, routing.keys if routing.reorders else None)
    counts, dtype = np.array(list(map(len, chosen.starts))), share.members[0].block.dtype
    sections = sections_of(gather(routing.cache, chosen, dtype), counts)
    return Sections(numbered(counts, write_blocks(routing.cache, routing.scratch, sections, dtype)))


@reports_damage
def scatter_documents(routing: Routing, share: Share) -> Sections:
    ledger, dtype = Ledger(), share.members[0].block.dtype

    def own(member: Member, table: pa.Table) -> Array:
        return select(routing.cache, member, table, routing.rule, ledger).own

    chosen = choose(routing.cache, share.members, own, routing.keys)
    order, counts = by_section(chosen.table["key"].to_numpy(), share.edges)
    sections = sections_of(gather(routing.cache, chosen, dtype, order), counts)
    blocks = write_blocks(routing.cache, routing.scratch, sections, dtype)
    return Sections(numbered(counts, blocks), ledger)


@reports_damage
def count_selected(routing: Routing, share: Share) -> Sections:
    tokens = {}
    for index, member in enumerate(share.members):
        table = read_table(routing.cache, member.block)
        own = select(routing.cache, member, table, routing.rule, Ledger()).own
        tokens[index] = int(table["length"].to_numpy()[own].sum())
    return Sections(totals={0: tokens})
