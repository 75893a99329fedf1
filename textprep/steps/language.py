"""`--language`: keeps the documents in which the named languages together score high enough.

Each document's likely languages are stored with their scores, whichever were asked for. So another
list of languages, like another threshold, needs no text.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textprep.arrays import Array
from textprep.config.curating import Curating
from textprep.steps.checks import Check, Filtered
from textprep.steps.cld2 import Cld2
from textprep.steps.fasttext_model import FastTextModel
from textprep.steps.labels import bare
from textprep.steps.language_codes import labels_for
from textprep.steps.steps import Result, Step, Texts

VERSION = 2  # raise it when the same detector would give other measures
NAME = "language"
LEAST_STORED = 0.01  # a lower score counts as 0
UNDETERMINED = "undetermined"


def filters(settings: Curating) -> list[Filtered]:
    detector: Cld2 | FastTextModel
    if settings.language_model:
        detector = FastTextModel(settings.language_model, "--language-model")
        names = dict.fromkeys(detector.labels, "")
    else:
        detector = Cld2()
        names = detector.languages
    found = [labels_for(bare(typed), names, detector.shown) for typed in settings.language]
    languages = sorted(set().union(*found))
    check = LanguageShare(
        reason=NAME,
        step=NAME,
        column="scores",
        side="min",
        limit=settings.language_threshold,
        description=f"as the score for {' or '.join(languages)}",
        scale="share",
        languages=tuple(languages),
    )
    recorded = {
        "language": languages,
        "language_threshold": settings.language_threshold,
        "language_model": detector.recorded,
    }
    return [Filtered(DetectLanguages(detector), [check], recorded)]


class DetectLanguages(Step):
    """Its measures are two lists for each text, `languages` and `scores`, the likeliest first."""

    name = NAME

    def __init__(self, detector: Cld2 | FastTextModel) -> None:
        self.detector = detector
        self.identity = (NAME, VERSION, detector.identity)
        self.libraries = (detector.library,)
        self.bytes_per_second = detector.bytes_per_second

    def load(self) -> Any:
        return self.detector.load()

    def run(self, texts: Texts, loaded: Any) -> Result:
        languages, scores = [], []
        for text in texts.each:
            found = loaded.scores(text, LEAST_STORED)
            ranked = sorted(found, key=lambda code: (-found[code], code))
            languages.append(ranked)
            scores.append([found[code] for code in ranked])
        measures = {
            "languages": pa.array(languages, pa.list_(pa.string())),
            "scores": pa.array(scores, pa.list_(pa.float64())),
        }
        return Result(texts, measures)


class LanguageShare(Check, frozen=True, kw_only=True):
    languages: tuple[str, ...]

    def values(self, measures: pa.Table) -> Array:
        """The sum of the scores of `languages`, so that a text may mix them."""
        found, scores = measures["languages"].combine_chunks(), measures["scores"].combine_chunks()
        is_wanted = pc.is_in(found.flatten(), pa.array(self.languages))
        documents = pc.list_parent_indices(found).filter(is_wanted).to_numpy()
        wanted = scores.flatten().filter(is_wanted).to_numpy()
        return np.bincount(documents, wanted, len(measures)).astype(np.float64)

    def notes(self, measures: pa.Table) -> pa.ChunkedArray:
        """The likeliest language."""
        ranked = measures["languages"].to_pylist()
        likeliest = [codes[0] if codes else UNDETERMINED for codes in ranked]
        return pa.chunked_array([likeliest], pa.string())
