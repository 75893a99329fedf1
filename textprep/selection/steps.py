"""Selection, from top to bottom: filter, find copies, split and mix."""

from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from msgspec.structs import replace

from textprep.cache.sizes import Size, total
from textprep.config.jobs import BuildJob
from textprep.config.records import SelectingJob
from textprep.curation.checks import Check
from textprep.dataset.ledger import Ledger
from textprep.execution.workspace import Workspace
from textprep.selection.corpus_blocks import CorpusBlock
from textprep.selection.dedup import Duplicate, with_copies_measured
from textprep.selection.drop_lists import Filter, filtered, filtered_by_source
from textprep.selection.filters import FailsCheck
from textprep.selection.mixing import Amount, mixed
from textprep.selection.near.verdicts import NearCopy
from textprep.selection.validation import OTHER_SPLIT, train_and_validation


class Selected(NamedTuple):
    blocks: list[CorpusBlock]  # with their drop lists; each split's are in corpus order
    judged: list[CorpusBlock]  # every block that was read, once, with the lists that lose documents
    ledger: Ledger  # what was dropped and repeated
    amounts: list[Amount]  # for each source of a mix


def select(
    space: Workspace,
    job: SelectingJob,
    blocks: list[CorpusBlock],
    checks: Sequence[Sequence[Check]],
    filters: Sequence[Filter],
    train_records: int,
) -> Selected:
    """`checks` has each source's own, by its number."""
    # These come before the search for copies, so that the copy which stays passes them.
    early = list(takewhile(lambda rule: not isinstance(rule, Duplicate | NearCopy), filters))
    by_source = {source: [*map(FailsCheck, own), *early] for source, own in enumerate(checks)}
    blocks = filtered_by_source(space, "Filtering", blocks, by_source)
    blocks = _with_copies(space, job, blocks) if blocks else []
    blocks = filtered(space, "Dropping copies", blocks, filters[len(early) :])

    train = [block for block in blocks if block.split == "train"]
    others = [block for block in blocks if block.split != "train"]
    validation: list[CorpusBlock] = []
    if job.draws_validation:
        train, validation = train_and_validation(space, job, train, train_records)
    amounts: list[Amount] = []
    if job.sources and isinstance(job, BuildJob):  # amounts are counted in tokens
        train, amounts = mixed(space, job, train)

    # Validation's blocks are train's once more, so their drop lists are counted there.
    judged = [_with_losses(block) for block in train + others if not block.epoch]
    repeated = total(block.kept for block in train if block.epoch)
    return Selected(train + others + validation, judged, _ledger_of(judged, repeated), amounts)


def _with_copies(
    space: Workspace, job: SelectingJob, blocks: list[CorpusBlock]
) -> list[CorpusBlock]:
    if job.near_dedup:
        from textprep.selection.near.finding import with_near_copies  # which loads Numba

        return with_near_copies(space, blocks, job.near_threshold)
    return with_copies_measured(space, blocks) if job.dedup else blocks


def _with_losses(block: CorpusBlock) -> CorpusBlock:
    losses = (dropped for dropped in block.drop_lists if dropped.reason != OTHER_SPLIT)
    return replace(block, drop_lists=tuple(losses), measures={})


def _ledger_of(judged: list[CorpusBlock], repeated: Size) -> Ledger:
    ledger = Ledger()
    ledger.documents.repeated, ledger.tokens.repeated = repeated.documents, repeated.tokens
    for block in judged:
        for dropped in block.drop_lists:
            ledger.drop(dropped.reason, dropped.size.documents, dropped.size.tokens)
    return ledger
