"""`textprep train-words`: count words, add them up, and sort them."""

import unicodedata

import numpy as np

from textprep.arrays import Ragged, offsets_of
from textprep.config.jobs import TrainWordsJob
from textprep.config.sections import Parsing, Reading
from textprep.engine.workspace import Workspace
from textprep.errors import DataError
from textprep.pipeline.plan import list_corpus
from textprep.pipeline.reading import FileSet, ReadingStage
from textprep.pipeline.training.piece_counts import Counting, add_up, read_counts
from textprep.pipeline.training.recipe import TrainingRecipe
from textprep.steps.plan import Curation
from textprep.tokenizers.word import file as word_file
from textprep.tokenizers.word.splitting import runs_of

VERSION = 1  # raise it when the same documents would give other counts
RATE = 40e6
# A counter holds no empty piece, so the empty token is counted as a byte that UTF-8 never has.
EMPTY = b"\xff"


class CountWords(Counting):
    def __init__(self, space: Workspace, reading: Reading) -> None:
        curation = Curation(reading.section(Parsing))
        super().__init__(space, reading, curation, "words", VERSION, unicodedata.unidata_version)

    def bytes_per_second(self, runs_here: bool) -> float:
        return RATE

    def pieces_of(self, texts: list[bytes]) -> Ragged:
        runs = runs_of(texts)
        empties = Ragged.of_bytes([EMPTY] * int(runs.empty_first.sum() + runs.empty_last.sum()))
        return Ragged(
            np.concatenate([runs.pieces.values, empties.values]),
            offsets_of(np.concatenate([runs.pieces.lengths, empties.lengths])),
        )


class TrainWords(TrainingRecipe):
    job: TrainWordsJob

    def __init__(self, job: TrainWordsJob) -> None:
        self.job = job
        unknown = {"unknown_token": job.unknown_token} if job.unknown_token else {}
        super().__init__(job, list_corpus(job), unknown)

    def file_sets(self, space: Workspace) -> list[FileSet]:
        return [FileSet("train", self.listing.files, CountWords(space, self.job.section(Reading)))]

    def learn(self, space: Workspace, reading: ReadingStage) -> dict[str, bytes]:
        tokens, occurrences = [], 0
        for block in add_up(space, reading, factors=[1]).blocks:
            pieces, counts, _ = read_counts(space.cache, block)
            tokens += ["" if piece == EMPTY else piece.decode() for piece in pieces.to_bytes()]
            occurrences += int(counts.sum())
        if not tokens:
            raise DataError("The corpus has no words to collect. Check the input and --text-field.")
        corpus_bytes = reading.text_bytes
        files = word_file.files_of(sorted(tokens), unknown_token=self.job.unknown_token)
        self.summary.distinct_pieces = len(tokens)
        self.summary.vocab_size = len(tokens) + (self.job.unknown_token not in (None, *tokens))
        self.summary.bytes_per_token = round(corpus_bytes / occurrences, 3)
        return files
