"""`textprep train-bpe`, from top to bottom: plan, count, add up, merge, save."""

import time

from textprep.bpe_training.coordinator import merge_rule
from textprep.config.sections import BpeTraining, Reading, TrainBpeJob
from textprep.errors import DataError
from textprep.pipeline import accounting
from textprep.pipeline.merging import MergeJob, default_shards, merge
from textprep.pipeline.piece_counts import CountPieces, reduce_counts
from textprep.pipeline.plan import list_corpus, plan_units
from textprep.pipeline.progress import Progress
from textprep.pipeline.reading import ReadingStage
from textprep.pipeline.summary import TrainSummary
from textprep.pipeline.tokenizer_folder import count_or_forecast, save_tokenizer
from textprep.pipeline.workspace import workspace
from textprep.tokenization import bpe_files
from textprep.tokenization.bpe_model import BpeModel


def train_bpe(job: TrainBpeJob, progress: Progress) -> TrainSummary:
    started, model = time.monotonic(), BpeModel.for_training(job)
    cut_out = model.allowed(job.allowed_special)
    listing = list_corpus(job)
    with workspace(job, "tokenizer", progress) as space:
        work = CountPieces(job.section(Reading), space.cache, job.recheck, job.pattern, cut_out)
        stage = ReadingStage(work, plan_units(listing.files, job), job.limit, space.memo)
        summary = count_or_forecast(job, listing, space, stage)
        if job.dry_run:
            return summary
        rejections, (blocks, corpus_bytes) = space.repairing(
            lambda: (accounting.rejection_lines(stage), reduce_counts(space, stage)), stage
        )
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
        settings = job.section(BpeTraining).model_dump(mode="json")
        save_tokenizer(job, space, stage, bpe_files.files_of(model), settings, rejections, summary)
        summary.seconds = round(time.monotonic() - started, 2)
        space.record(summary)
    return summary
