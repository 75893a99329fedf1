"""`top`: keeps the best documents, up to a share of the tokens that reach it."""

import sys
from collections.abc import Sequence
from typing import Any

from textprep.dataset.breakdown import CutOff
from textprep.engine.context import Context
from textprep.errors import UsageError
from textprep.hashing import key_of, key_of_all
from textprep.selection import VERSION
from textprep.selection.blocks import CorpusBlock
from textprep.selection.filters import Filter, filter_blocks
from textprep.selection.old_documents import OldHashes
from textprep.selection.ranking import BY, WITHIN, BelowCut, Cut, find_cuts
from textprep.sequences import SpilledList
from textprep.steps.base import CorpusStep, Step, StepSettings, Surroundings, TypedSql
from textprep.steps.classifier import Classifier
from textprep.steps.where.expression import parse

SCORE = Classifier.usual_field


class Top(CorpusStep):
    usual_reason, identity, libraries = "top", "top", ("duckdb",)
    measures, reads_lengths, caches_itself = False, True, True
    bytes_per_second = 5e9

    def __init__(self, settings: StepSettings, around: Surroundings) -> None:
        assert settings.top
        self.share, self.by, self.cuts = settings.top, settings.by, dict[str, list[Cut]]()
        self.expressions = {BY: TypedSql("--by", "number", (settings.by or SCORE,))}
        if settings.within:
            self.expressions[WITHIN] = TypedSql("--within", "group", (settings.within,))
        self.ranks_by = [field.name for field in parse(self.expressions[BY]).condition.fields]
        if not self.ranks_by:
            raise UsageError(
                f"--by {self.by!r} names no field, so it would rank nothing. Name one."
            )
        given: dict[str, Any] = {"top": self.share, "by": self.by, "within": settings.within}
        self.recorded = {name: value for name, value in given.items() if value is not None}

    def check(self, steps: Sequence[Step]) -> None:
        classifiers = [step for step in steps[: steps.index(self)] if isinstance(step, Classifier)]
        if self.by is None and len(classifiers) != 1:
            raise UsageError(
                "--top without --by goes by the classifier's score, and "
                f"{len(classifiers) or 'no'} classifiers come before it. Say what to rank by, "
                "such as a step's name or a field."
            )

    def filters(self) -> Sequence[Filter]:
        return [BelowCut(reason=self.reason, step=self.slot, cuts=self.cuts)]

    def judge(
        self, ctx: Context, blocks: Sequence[CorpusBlock], old: OldHashes
    ) -> Sequence[CorpusBlock]:
        key = key_of("cuts", VERSION, self.share, key_of_all(b.seen_by_filters for b in blocks))
        if (cuts := ctx.recall(key, dict[str, list[Cut]])) is None:
            # Each split apart, lest held-out documents decide what is trained on.
            cuts = {}
            for split in dict.fromkeys(block.split for block in blocks):
                of_split = SpilledList(CorpusBlock, (b for b in blocks if b.split == split))
                cuts[split] = find_cuts(ctx, of_split, self.share)
            ctx.remember(key, cuts)
        self.cuts = cuts
        return filter_blocks(ctx, "Ranking", blocks, self.filters())

    def list_cut_offs(self, source: str | None) -> list[CutOff]:
        by, is_stratified = self.by or SCORE, WITHIN in self.expressions
        return [
            CutOff(
                self.reason,
                source,
                split,
                by,
                ("null" if cut.stratum is None else cut.stratum) if is_stratified else None,
                # JSON has no infinity.
                min(max(cut.value, -sys.float_info.max), sys.float_info.max),
                cut.reached,
                cut.kept,
            )
            for split, cuts in self.cuts.items()
            for cut in cuts
        ]
