"""`textprep train-bpe`: count pieces, add them up, and merge."""

import time

from textprep.bpe_training.coordinator import merge_rule
from textprep.config.jobs import TrainBpeJob
from textprep.config.sections import BpeTraining, Parsing, Reading
from textprep.curation.plan import Curation
from textprep.errors import DataError
from textprep.execution.workspace import Workspace
from textprep.pipeline.reading import ReadingStage
from textprep.pipeline.training.merging import MergeJob, fewest_mergers, merge
from textprep.pipeline.training.piece_counts import Counting, CountPieces, add_up
from textprep.pipeline.training.recipe import TrainingRecipe
from textprep.tokenization import bpe_files
from textprep.tokenization.bpe_model import BpeModel


class TrainBpe(TrainingRecipe):
    def __init__(self, job: TrainBpeJob) -> None:
        self.job = job
        self.model = BpeModel.for_training(job)
        self.cut_out = self.model.allowed(job.allowed_special)
        super().__init__(job, job.as_recorded(BpeTraining))

    def counting(self, space: Workspace) -> Counting:
        curation = Curation(self.job.section(Parsing))
        return CountPieces(
            space, self.job.section(Reading), curation, self.job.pattern, self.cut_out
        )

    def learn(self, space: Workspace, reading: ReadingStage) -> dict[str, bytes]:
        job, summary = self.job, self.summary
        totals = add_up(space, reading)
        blocks, corpus_bytes = totals.blocks, totals.corpus_bytes
        if not corpus_bytes:
            raise DataError("The corpus has no text to train on. Check the input and --text-field.")

        rule = merge_rule(job)
        summary.merge_shards = job.merge_shards or fewest_mergers(space, blocks)
        started = time.monotonic()
        learned = merge(space, MergeJob(blocks, rule, corpus_bytes), summary.merge_shards)
        summary.merge_seconds = round(time.monotonic() - started, 2)

        model = self.model.with_learned(learned.merges)
        summary.vocab_size, summary.merge_rounds = len(model.tokens), learned.rounds
        summary.distinct_pieces = sum(block.table.rows for block in blocks)
        summary.bytes_per_token = round(corpus_bytes / learned.tokens, 3)
        if len(learned.merges) < rule.merges:
            space.warnings.append(
                f"Training stopped early, at {summary.vocab_size:,} of {job.vocab_size:,} ids: "
                "the corpus has no pair left to merge."
            )
        return bpe_files.files_of(model)
