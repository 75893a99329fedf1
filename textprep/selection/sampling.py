"""How often each document goes into a mix, or into one phase of a run.

A source is read in rounds. A round has each document once, or as often as an expression of epochs
says. A quota is some whole rounds and a sample of the next. For that sample, every document falls
in one of some thousands of bins by a seeded draw, and the quota names the bins that are taken.

Nothing is stored for a document. How many rounds it has had follows from the earlier phases'
quotas, and a later phase's quota tops that up. So no document has a second round before all that
the phase may take have had their first.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
from msgspec import Struct

from textprep.arrays import Array
from textprep.config.jobs import MOST_EPOCHS
from textprep.engine.cache import KEPT, Cache, StoredTable, write_tables
from textprep.errors import DataError
from textprep.selection import draws
from textprep.selection.blocks import BlockDocuments, CorpusBlock, DropList
from textprep.selection.strata import Stratum, check_stratum_count, split_by_stratum

NOT_SAMPLED, NOT_IN_PHASE = "not_sampled", "not_in_phase"
EPOCHS, STRATUM = "epochs", "stratum"  # columns of a block's `values`
TIMES = "times"  # a finding, and its column: how often each document is written


def condition_column(phase: int) -> str:
    return f"phase {phase}"


class Quota(Struct, frozen=True, array_like=True):
    stratum: Stratum
    rounds: int  # whole ones, with those of earlier phases
    bins: bytes  # a bit for each that is taken of the next round


class Turn(Struct, frozen=True):
    """What a mix, or one phase, takes of one source. It takes nothing without a quota."""

    seed: int
    phase: int = 0
    least_tokens: int = 0
    most_tokens: int | None = None
    is_absent: bool = False  # whether the source has no weight in the phase
    quotas: list[Quota] = []

    def admits(self, documents: BlockDocuments) -> Array:
        is_admitted: Array = (documents.lengths >= self.least_tokens) & (not self.is_absent)
        if self.most_tokens is not None:
            is_admitted &= documents.lengths <= self.most_tokens
        if (column := condition_column(self.phase)) in documents.values.column_names:
            is_admitted &= documents.values[column].fill_null(False).to_numpy()
        return is_admitted

    def bins_of(self, documents: BlockDocuments) -> Array:
        # Each phase draws anew, since an earlier one has taken all of its own finest bins.
        salt = f"sample {self.seed}" + (f" in phase {self.phase}" if self.phase else "")
        return draws.bins_of(draws.by_occurrence(documents, salt))

    def top_up(self, documents: BlockDocuments, rounds: Array) -> Array:
        """From the rounds that each document has had before this turn to those after it."""
        rounds, quotas = rounds.copy(), {quota.stratum: quota for quota in self.quotas}
        among, bins = documents.is_kept & self.admits(documents), self.bins_of(documents)
        for stratum, rows in split_by_stratum(documents, STRATUM, among):
            if quota := quotas.get(stratum):
                is_taken = np.unpackbits(np.frombuffer(quota.bins, np.uint8))[bins[rows]]
                rounds[rows] = np.maximum(rounds[rows], quota.rounds + is_taken.astype(np.int64))
        return rounds


def _rounds_after(documents: BlockDocuments, turns: Sequence[Turn]) -> Array:
    rounds = np.zeros(len(documents.table), np.int64)
    for turn in turns:
        rounds = turn.top_up(documents, rounds)
    return rounds


def _times_in_a_round(documents: BlockDocuments, seed: int) -> Array:
    """A fraction of an epoch is the document's chance to be there once more."""
    if EPOCHS not in documents.values.column_names:
        return np.ones(len(documents.table), np.int64)
    epochs = np.where(documents.is_kept, documents.values[EPOCHS].to_numpy(), 0)
    for number in np.flatnonzero((epochs < 0) | (epochs > MOST_EPOCHS))[:1].tolist():
        raise DataError(
            f"{documents.place_of(number)}: epochs gives {epochs[number]:g} for it. Keep it from 0 "
            f"to {MOST_EPOCHS}, as with least() and greatest()."
        )
    chances = (draws.by_occurrence(documents, f"epochs {seed}") >> 11) / 2**53
    times: Array = (np.floor(epochs) + (chances < epochs % 1)).astype(np.int64)
    return times


class SamplingRule(Struct, frozen=True):
    cache: Cache
    turns: list[list[Turn]]  # by source. The last of each is the present one
    added_tokens: list[int]  # to each document, by source


class Weighed(Struct, array_like=True):
    """The documents of one stratum that a turn admits, and that have had so many rounds."""

    source: int
    stratum: Stratum
    rounds: int
    distinct_tokens: int
    bins: bytes  # those that have any of them, and the tokens of a round in each
    tokens: bytes


def weigh_blocks(
    rule: SamplingRule, blocks: list[CorpusBlock]
) -> tuple[dict[int, int], list[Weighed]]:
    """The first result has each source's tokens, whether the turn admits them or not."""
    totals: dict[int, int] = {}
    distinct: dict[tuple[int, Stratum, int], int] = {}
    by_bin: dict[tuple[int, Stratum, int], Array] = {}
    for block in blocks:
        documents, source = BlockDocuments(rule.cache, block), block.origin.source
        *earlier, turn = rule.turns[source]
        lengths = documents.lengths + rule.added_tokens[source]
        totals[source] = totals.get(source, 0) + int(lengths[documents.is_kept].sum())
        tokens, bins = lengths * _times_in_a_round(documents, turn.seed), turn.bins_of(documents)
        had, among = _rounds_after(documents, earlier), documents.is_kept & turn.admits(documents)
        for stratum, of_stratum in split_by_stratum(documents, STRATUM, among):
            for rounds in np.unique(had[of_stratum]).tolist():
                key, rows = (source, stratum, rounds), of_stratum[had[of_stratum] == rounds]
                if key not in by_bin:
                    by_bin[key], distinct[key] = np.zeros(draws.BINS, np.int64), 0
                    check_stratum_count(len({s for n, s, _ in by_bin if n == source}), "balance")
                np.add.at(by_bin[key], bins[rows], tokens[rows])
                distinct[key] += int(lengths[rows].sum())
    return totals, [
        Weighed(*key, distinct[key], np.flatnonzero(sums).tobytes(), sums[sums > 0].tobytes())
        for key, sums in by_bin.items()
    ]


class Sampled(Struct, array_like=True):
    times: StoredTable
    # For each time that the block is read, the documents that stay out. The last has all of them.
    epochs: list[list[DropList]]


def sample_block(rule: SamplingRule, block: CorpusBlock) -> Sampled:
    documents = BlockDocuments(rule.cache, block)
    *earlier, turn = rule.turns[block.origin.source]
    had = _rounds_after(documents, earlier)
    times = (turn.top_up(documents, had) - had) * _times_in_a_round(documents, turn.seed)
    is_admitted = turn.admits(documents)

    left_out: list[Mapping[str, Array]] = [
        {NOT_IN_PHASE: ~is_admitted, NOT_SAMPLED: is_admitted & (times == 0)},
        *({NOT_SAMPLED: times <= epoch} for epoch in range(1, max(int(times.max()), 1) + 1)),
    ]
    lists = [
        (epoch, reason, np.flatnonzero(goes & documents.is_kept).astype(np.int32))
        for epoch, by_reason in enumerate(left_out)
        for reason, goes in by_reason.items()
        if (goes & documents.is_kept).any()
    ]
    tables = [pa.table({"document": numbers}) for _, _, numbers in lists]
    tables.append(pa.table({TIMES: times.astype(np.int32)}))
    *stored, of_times = write_tables(rule.cache, KEPT, tables)
    sampled = Sampled(of_times, [[] for _ in left_out])
    for (epoch, reason, numbers), table in zip(lists, stored, strict=True):
        sampled.epochs[epoch].append(DropList(reason, "", table, documents.size_of(numbers)))
    return sampled
