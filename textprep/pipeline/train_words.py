"""`textprep train-words`, from top to bottom: plan, count, add up, sort, save."""

import time
import unicodedata
from typing import NamedTuple

import numpy as np

from textprep.arrays import Ragged, offsets_of
from textprep.config.sections import Job, Reading
from textprep.errors import DataError
from textprep.pipeline import accounting
from textprep.pipeline.piece_counts import Counting, read_counts, reduce_counts
from textprep.pipeline.plan import list_corpus, plan_units
from textprep.pipeline.progress import Progress
from textprep.pipeline.reading import ReadingStage
from textprep.pipeline.summary import TrainSummary
from textprep.pipeline.tokenizer_folder import count_or_forecast, save_tokenizer
from textprep.pipeline.workspace import Workspace, workspace
from textprep.tokenization import word_file
from textprep.tokenization.word_splitting import runs_of

VERSION = 1  # raise it when the same documents would give other counts
RATE = 40e6
# A counter holds no empty piece, so the empty token is counted as a byte that UTF-8 never has.
EMPTY = b"\xff"


class CountWords(Counting):
    def __init__(self, reading: Reading, cache: str, recheck: bool) -> None:
        super().__init__(reading, cache, recheck, "words", VERSION, unicodedata.unidata_version)

    def bytes_per_second(self, runs_here: bool) -> float:
        return RATE

    def pieces_of(self, texts: list[bytes]) -> Ragged:
        runs = runs_of(texts)
        empties = Ragged.of_bytes([EMPTY] * int(runs.empty_first.sum() + runs.empty_last.sum()))
        return Ragged(
            np.concatenate([runs.pieces.values, empties.values]),
            offsets_of(np.concatenate([runs.pieces.lengths, empties.lengths])),
        )


class _Totals(NamedTuple):
    tokens: list[str]
    occurrences: int


def _add_up(space: Workspace, stage: ReadingStage) -> _Totals:
    tokens, occurrences = [], 0
    for block in reduce_counts(space, stage)[0]:
        pieces, counts, _ = read_counts(space.cache, block)
        tokens += ["" if piece == EMPTY else piece.decode() for piece in pieces.to_bytes()]
        occurrences += int(counts.sum())
    return _Totals(sorted(tokens), occurrences)


def train_words(job: Job, progress: Progress) -> TrainSummary:
    started, listing = time.monotonic(), list_corpus(job)
    with workspace(job, "tokenizer", progress) as space:
        work = CountWords(job.section(Reading), space.cache, job.recheck)
        stage = ReadingStage(work, plan_units(listing.files, job), job.limit, space.memo)
        summary = count_or_forecast(job, listing, space, stage)
        if job.dry_run:
            return summary
        rejections, (tokens, occurrences) = space.repairing(
            lambda: (accounting.rejection_lines(stage), _add_up(space, stage)), stage
        )
        if not tokens:
            raise DataError("The corpus has no words to collect. Check the input and --text-field.")
        corpus_bytes = sum(segment.tally.text_bytes for _, segment in stage)
        summary.vocab_size = summary.distinct_pieces = len(tokens)
        summary.bytes_per_token = round(corpus_bytes / occurrences, 3)
        save_tokenizer(job, space, stage, word_file.files_of(tokens), {}, rejections, summary)
        summary.seconds = round(time.monotonic() - started, 2)
        space.record(summary)
    return summary
