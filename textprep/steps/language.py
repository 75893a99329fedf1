"""`language`: keeps the documents in which the named languages together score high enough.

Each document's likely languages are stored with their scores, whichever were asked for. So another
list of languages, like another threshold, needs no text.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textprep.arrays import Array
from textprep.selection.blocks import BlockDocuments
from textprep.selection.filters import Filter, Threshold
from textprep.steps.base import Step, StepResult, StepSettings, Surroundings, Texts
from textprep.steps.models.cld2 import Cld2
from textprep.steps.models.fasttext import FastTextModel, forget_model_hashes
from textprep.steps.models.labels import resolve_language, strip_prefix

VERSION = 2  # raise it when the same detector would give other measures
LEAST_STORED = 0.01  # a lower score counts as 0
UNDETERMINED = "undetermined"


class Language(Step):
    """Its measures are two lists for each text, `languages` and `scores`, the likeliest first."""

    companions = ("language_threshold", "language_model")
    usual_reason = "language"

    def __init__(self, settings: StepSettings, around: Surroundings) -> None:
        detector: Cld2 | FastTextModel
        if settings.language_model:
            if around.job.recheck:
                forget_model_hashes()
            detector = FastTextModel(settings.language_model, "--language-model")
            names = dict.fromkeys(detector.labels, "")
        else:
            detector = Cld2()
            names = detector.languages
        found = [
            resolve_language(strip_prefix(typed), names, detector.shown)
            for typed in settings.language
        ]
        self.detector, self.typed = detector, settings.language
        self.languages, self.threshold = sorted(set().union(*found)), settings.language_threshold
        self.identity = "language", VERSION, detector.identity
        self.field_identity = self.languages
        self.libraries, self.bytes_per_second = (detector.library,), detector.bytes_per_second
        self.recorded = {
            "language": self.languages,
            "language_threshold": self.threshold,
            "language_model": detector.recorded,
        }

    def load(self) -> Any:
        return self.detector.load()

    def run(self, texts: Texts, loaded: Any) -> StepResult:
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
        return StepResult(texts, measures)

    def filters(self) -> Sequence[Filter]:
        threshold = LanguageScore(
            reason=self.reason,
            step=self.slot,
            column="scores",
            side="min",
            limit=self.threshold,
            description=f"as the score for {' or '.join(self.languages)}",
            scale="share",
            languages=self.languages,
        )
        return [threshold]

    def field_values(self, field: str, measures: pa.Table) -> list[Any]:
        return list(_add_scores(measures, self.languages).tolist())


class LanguageScore(Threshold, frozen=True, kw_only=True):
    languages: list[str]

    def values(self, measures: pa.Table) -> Array:
        return _add_scores(measures, self.languages)

    def details(self, documents: BlockDocuments, numbers: Array) -> dict[str, Any]:
        """With the likeliest language."""
        ranked = documents.measures(self.step)["languages"].take(numbers).to_pylist()
        likeliest = [codes[0] if codes else UNDETERMINED for codes in ranked]
        return super().details(documents, numbers) | {"note": pa.array(likeliest, pa.string())}


def _add_scores(measures: pa.Table, languages: list[str]) -> Array:
    """Those of all these languages, so that a text may mix them."""
    found, scores = measures["languages"].combine_chunks(), measures["scores"].combine_chunks()
    is_wanted = pc.is_in(found.flatten(), pa.array(languages))
    documents = pc.list_parent_indices(found).filter(is_wanted).to_numpy()
    wanted = scores.flatten().filter(is_wanted).to_numpy()
    return np.bincount(documents, wanted, len(measures)).astype(np.float64)
