"""How much of each source goes in: whole epochs, and a sample for the rest.

Every document falls in one of some thousands of bins by a seeded draw. Tasks count each bin's
tokens, and the driver takes bins until a source's amount is met. It never sees a document.
"""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from textprep.arrays import Array
from textprep.cache.blocks import read_table
from textprep.config.jobs import BuildJob, Source
from textprep.dataset.ledger import Ledger
from textprep.errors import UsageError
from textprep.pipeline.building import draws
from textprep.pipeline.building.exchange import (
    Sections,
    Share,
    in_shares,
    reports_damage,
    run_shares,
)
from textprep.pipeline.building.members import Member
from textprep.pipeline.building.routing import Routing
from textprep.pipeline.building.selection import Portion, sample_bins, select
from textprep.pipeline.workspace import Workspace

MOST_EPOCHS = 100
SHARE_TOLERANCE = 0.005
TOTAL_TOLERANCE = 0.02


@reports_damage
def count_bins(routing: Routing, share: Share) -> Sections:
    totals: dict[int, Array] = {}
    for member in share.members:
        assert member.origin
        table = read_table(routing.cache, member.block)
        own = select(routing.cache, member, table, routing.rule, Ledger()).own
        tokens = table["length"].to_numpy()[own] + routing.rule.added_tokens
        bins = totals.setdefault(member.origin.source, np.zeros(draws.BINS, np.int64))
        np.add.at(bins, sample_bins(member, table, routing.rule)[own], tokens)
    return Sections(
        totals={
            source: {bin_: tokens for bin_, tokens in enumerate(bins.tolist()) if tokens}
            for source, bins in totals.items()
        }
    )


def portions_of(
    job: BuildJob, space: Workspace, routing: Routing, members: list[Member]
) -> tuple[list[Portion], list[int], list[int]]:
    """For each source: its portion, the tokens that it has, and those that were asked for."""
    shares = list(map(Share, in_shares([replace(m, table_only=True) for m in members])))
    bins = np.zeros((len(job.sources), draws.BINS), np.int64)
    for result in run_shares(space, "Weighing", count_bins, routing, shares):
        for source, totals in result.totals.items():
            bins[source, list(totals)] += np.array(list(totals.values()), np.int64)
    available = bins.sum(axis=1).tolist()
    wanted = _wanted_tokens(job.sources, job.token_budget, available)
    portions, taken = zip(*map(_portion, bins, wanted), strict=True)
    check_amounts(job.sources, wanted, taken)
    return list(portions), available, wanted


def _wanted_tokens(
    sources: Sequence[Source], budget: int | None, available: list[int]
) -> list[int]:
    fixed = [round((s.epochs or 0) * tokens) for s, tokens in zip(sources, available, strict=True)]
    left, weights = (budget or 0) - sum(fixed), sum(source.weight or 0 for source in sources)
    if weights and left <= 0:
        raise UsageError(
            f"The sources with epochs take {sum(fixed):,} tokens, all of token_budget. "
            "Raise the budget, or lower the epochs."
        )
    wanted = [
        round(left * s.weight / weights) if s.weight else n
        for s, n in zip(sources, fixed, strict=True)
    ]
    for source, tokens, has in zip(sources, wanted, available, strict=True):
        if not has or tokens > MOST_EPOCHS * has:
            raise UsageError(
                f"The source {source.name!r} has {has:,} tokens to train on, too few for "
                f"{tokens:,} in {MOST_EPOCHS} epochs. Check its inputs, or ask for less of it."
            )
    return wanted


def _portion(bins: Array, wanted: int) -> tuple[Portion, int]:
    epochs, missing = divmod(wanted, int(bins.sum()))
    taken = np.zeros(len(bins), np.bool_)
    for index in np.flatnonzero(bins).tolist():
        if bins[index] <= missing:  # a bin with a huge document is stepped over
            taken[index], missing = True, missing - int(bins[index])
    least = int(np.where(taken | (bins == 0), np.iinfo(np.int64).max, bins).argmin())
    if not taken[least] and 0 < bins[least] < 2 * missing:
        taken[least], missing = True, missing - int(bins[least])
    return Portion(epochs, np.packbits(taken).tobytes() if taken.any() else b""), wanted - missing


def check_amounts(sources: Sequence[Source], wanted: Sequence[int], got: Sequence[int]) -> None:
    fix = "Whole documents cannot come closer: ask for more tokens, or use shorter documents."
    if abs(sum(got) - sum(wanted)) > TOTAL_TOLERANCE * sum(wanted) or not sum(got):
        raise UsageError(f"The mix would have {sum(got):,} tokens, not {sum(wanted):,}. {fix}")
    for source, asked, has in zip(sources, wanted, got, strict=True):
        if abs(has / sum(got) - asked / sum(wanted)) > SHARE_TOLERANCE:
            raise UsageError(
                f"The source {source.name!r} would have {has / sum(got):.1%} of the tokens, not "
                f"{asked / sum(wanted):.1%}. {fix}"
            )


def with_epochs(members: list[Member], portions: list[Portion]) -> list[Member]:
    """Source after source, and each one's epochs in turn."""
    return [
        replace(member, epoch=epoch, name=f"{member.name}~{epoch}" if epoch else member.name)
        for source, portion in enumerate(portions)
        for epoch in range(max(portion.epochs + bool(portion.bins), 1))
        for member in members
        if member.origin and member.origin.source == source
    ]
