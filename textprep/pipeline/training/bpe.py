"""`textprep train-bpe`: count pieces, add them up, and merge."""

import time
from functools import partial

from textprep.bpe_training.coordinator import merge_rule
from textprep.config.jobs import TrainBpeJob
from textprep.config.sections import BpeTraining, Reading
from textprep.errors import DataError
from textprep.execution.progress import Timed
from textprep.pipeline.reading import ReadingStage
from textprep.pipeline.summary import TrainSummary
from textprep.pipeline.training.job import train
from textprep.pipeline.training.merging import MergeJob, default_shards, merge
from textprep.pipeline.training.piece_counts import CountPieces, reduce_counts
from textprep.pipeline.workspace import Workspace, cache_folder
from textprep.tokenization import bpe_files
from textprep.tokenization.bpe_model import BpeModel


def run(job: TrainBpeJob, progress: Timed) -> TrainSummary:
    model = BpeModel.for_training(job)
    cut_out = model.allowed(job.allowed_special)
    counting = CountPieces(
        job.section(Reading), cache_folder(job), job.recheck, job.pattern, cut_out
    )
    settings = job.section(BpeTraining).model_dump(mode="json")
    return train(job, progress, counting, partial(_learn, job, model), settings)


def _learn(
    job: TrainBpeJob, model: BpeModel, space: Workspace, stage: ReadingStage, summary: TrainSummary
) -> dict[str, bytes]:
    blocks, corpus_bytes = space.repairing(lambda: reduce_counts(space, stage), stage)
    if not corpus_bytes:
        raise DataError("The corpus has no text to train on. Check the input and --text-field.")
    rule = merge_rule(job)
    summary.merge_shards = job.merge_shards or default_shards(space, blocks)
    merging_from = time.monotonic()
    learned = merge(space, MergeJob(blocks, rule, corpus_bytes), summary.merge_shards)
    summary.merge_seconds = round(time.monotonic() - merging_from, 2)
    model = model.with_learned(learned.merges)
    summary.vocab_size, summary.merge_rounds = len(model.tokens), learned.rounds
    summary.distinct_pieces = sum(block.documents for block in blocks)
    summary.bytes_per_token = round(corpus_bytes / learned.tokens, 3)
    if len(learned.merges) < rule.merges:
        space.warnings.append(
            f"Training stopped early, at {summary.vocab_size:,} of {job.vocab_size:,} ids: "
            "the corpus has no pair left to merge."
        )
    return bpe_files.files_of(model)
