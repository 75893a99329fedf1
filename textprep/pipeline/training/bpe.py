"""`textprep train-bpe`: count pieces, add them up, and merge."""

import time
from operator import mul

from textprep.bpe_training.coordinator import merge_rule
from textprep.bpe_training.cut_words import check_pattern_suits
from textprep.config.jobs import TrainBpeJob
from textprep.config.sections import BpeTraining, Parsing, Reading
from textprep.engine.workspace import Workspace
from textprep.errors import DataError
from textprep.pipeline.building.inputs import curations_of, list_mix
from textprep.pipeline.plan import list_corpus
from textprep.pipeline.reading import FileSet, ReadingStage
from textprep.pipeline.training.merging import MergeJob, fewest_mergers, merge
from textprep.pipeline.training.piece_counts import CountPieces, add_up
from textprep.pipeline.training.recipe import TrainingRecipe
from textprep.pipeline.training.weighing import count_factors
from textprep.tokenizers import bpe_files
from textprep.tokenizers.bpe_model import BpeModel


class TrainBpe(TrainingRecipe):
    job: TrainBpeJob

    def __init__(self, job: TrainBpeJob) -> None:
        self.job = job
        self.model = BpeModel.for_training(job)
        self.cut_out = self.model.allowed(job.allowed_special)
        listing = list_mix(job) if job.sources else list_corpus(job)
        listing.warnings += job.left_out_warnings("train-bpe")
        self.curations = curations_of(job, listing)
        settings = job.as_recorded(BpeTraining)
        if not job.sources:  # else each source records its own
            self.curations = {"train": next(iter(self.curations.values()))}
            settings |= self.curations["train"].recorded
        super().__init__(job, listing, settings)

    def file_sets(self, space: Workspace) -> list[FileSet]:
        job, file_sets = self.job, []
        for name, curation in self.curations.items():
            files = self.listing.splits[name] if job.sources else self.listing.files
            settings = job.of_file_set(name).section(Reading)
            work = CountPieces(space, settings, curation, job.pattern, self.cut_out)
            file_sets.append(FileSet(name, files, work))
        return file_sets

    def learn(self, space: Workspace, reading: ReadingStage) -> dict[str, bytes]:
        job, summary = self.job, self.summary
        totals = add_up(space, reading, self._weigh_sources(reading) if job.sources else [1])
        blocks, corpus_bytes = totals.blocks, totals.corpus_bytes
        if not corpus_bytes:
            raise DataError(
                "The corpus has no text to train on. Check the input, --text-field and the filters."
            )
        check_pattern_suits(job, totals.cuts_at_marks, totals.pieces)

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

    def _weigh_sources(self, reading: ReadingStage) -> list[float]:
        """Each source's factor, which the manifest and the summary get too."""
        sources = self.job.sources
        text_bytes = [file_set.text_bytes for file_set in reading.file_sets]
        factors = count_factors(sources, self.job.token_budget, text_bytes)
        total = sum(map(mul, text_bytes, factors))
        self.settings["sources"] = records = list[dict[str, object]]()
        for source, file_set, size, factor in zip(
            sources, reading.file_sets, text_bytes, factors, strict=True
        ):
            share = self.summary.source_shares[source.name] = round(size * factor / total, 6)
            own = file_set.work.reading.as_recorded(Parsing) | file_set.work.curation.recorded
            amounts = {"weight": source.weight, "epochs": source.epochs, "share": share}
            records.append({"name": source.name, "text_bytes": size} | amounts | own)
        return factors
