"""Selection, from top to bottom: find copies, filter, split and mix."""

from collections.abc import Sequence
from typing import NamedTuple

from textprep.config.jobs import BuildJob
from textprep.dataset.ledger import Ledger
from textprep.execution.workspace import Workspace
from textprep.selection.corpus_blocks import CorpusBlock
from textprep.selection.dedup import with_copies_measured
from textprep.selection.drop_lists import Filter, filtered
from textprep.selection.mixing import Amount, mixed
from textprep.selection.validation import OTHER_SPLIT, train_and_validation


class Selected(NamedTuple):
    blocks: list[CorpusBlock]  # with their drop lists; each split's are in corpus order
    ledger: Ledger  # what was dropped and repeated
    amounts: list[Amount]  # for each source of a mix


def select(
    space: Workspace,
    job: BuildJob,
    blocks: list[CorpusBlock],
    filters: Sequence[Filter],
    train_records: int,
) -> Selected:
    if job.dedup:
        blocks = with_copies_measured(space, blocks)
    blocks = filtered(space, "Filtering", blocks, filters)

    train = [block for block in blocks if block.split == "train"]
    others = [block for block in blocks if block.split != "train"]
    validation: list[CorpusBlock] = []
    if job.draws_validation:
        train, validation = train_and_validation(space, job, train, train_records)
    amounts: list[Amount] = []
    if job.sources:
        train, amounts = mixed(space, job, train)

    # Validation's blocks are train's once more, so their drop lists are counted there.
    return Selected(train + others + validation, _ledger_of(train + others), amounts)


def _ledger_of(blocks: list[CorpusBlock]) -> Ledger:
    ledger = Ledger()
    for block in blocks:
        if block.epoch:
            ledger.documents.repeated += block.kept.documents
            ledger.tokens.repeated += block.kept.tokens
            continue
        for dropped in block.drop_lists:
            if dropped.reason != OTHER_SPLIT:
                ledger.drop(dropped.reason, dropped.size.documents, dropped.size.tokens)
    return ledger
