"""`textprep train-words`: count words, add them up, and sort them."""

import unicodedata
from typing import NamedTuple

import numpy as np

from textprep.arrays import Ragged, offsets_of
from textprep.config.jobs import TrainWordsJob
from textprep.config.sections import Reading
from textprep.errors import DataError
from textprep.execution.progress import Timed
from textprep.pipeline.reading import ReadingStage
from textprep.pipeline.summary import TrainSummary
from textprep.pipeline.training.job import train
from textprep.pipeline.training.piece_counts import Counting, read_counts, reduce_counts
from textprep.pipeline.workspace import Workspace, cache_folder
from textprep.tokenization.word import file as word_file
from textprep.tokenization.word.splitting import runs_of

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


def _learn(space: Workspace, stage: ReadingStage, summary: TrainSummary) -> dict[str, bytes]:
    tokens, occurrences = space.repairing(lambda: _add_up(space, stage), stage)
    if not tokens:
        raise DataError("The corpus has no words to collect. Check the input and --text-field.")
    corpus_bytes = sum(segment.tally.text_bytes for _, segment in stage)
    summary.vocab_size = summary.distinct_pieces = len(tokens)
    summary.bytes_per_token = round(corpus_bytes / occurrences, 3)
    return word_file.files_of(tokens)


def run(job: TrainWordsJob, progress: Timed) -> TrainSummary:
    counting = CountWords(job.section(Reading), cache_folder(job), job.recheck)
    return train(job, progress, counting, _learn, {})
