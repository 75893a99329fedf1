"""`language`: keeps the documents in which the named languages together score high enough.

Each document's likely languages are stored with their scores, whichever were asked for. So another
list of languages, like another threshold, needs no text. The likeliest of them is a field, which
later steps may read.
"""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from textprep.arrays import Array
from textprep.errors import UsageError
from textprep.selection.blocks import BlockDocuments
from textprep.selection.filters import Filter, Threshold
from textprep.selection.measures import ANY, AnyMeasure, LikeliestLanguage, ScoreOfLanguages
from textprep.steps.base import Step, StepResult, StepSettings, Surroundings, Texts
from textprep.steps.models.cld2 import Cld2
from textprep.steps.models.fasttext import FastTextModel
from textprep.steps.models.files import forget_model_hashes
from textprep.steps.models.labels import resolve_language, strip_prefix

VERSION = 2  # raise it when the same detector would give other measures
LEAST_STORED = 0.01  # a lower score counts as 0
DETECTED_LANGUAGE = "detected_language"  # the field


class Language(Step):
    """Its measures are two lists for each text, `languages` and `scores`, the likeliest first."""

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
        self.detector, self.typed = detector, settings.language
        self.languages = _resolve(settings.language, names, detector.shown)
        self.threshold = settings.language_threshold
        self.identity = "language", VERSION, detector.identity
        self.libraries, self.bytes_per_second = (detector.library,), detector.bytes_per_second
        self.recorded = {
            "language": self.languages,
            "language_threshold": self.threshold,
            "language_model": detector.recorded,
        }

    @property
    def field(self) -> AnyMeasure:
        return ScoreOfLanguages(self.slot, self.languages)

    @property
    def made_fields(self) -> dict[str, AnyMeasure]:
        return super().made_fields | {DETECTED_LANGUAGE: LikeliestLanguage(self.slot)}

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
        wanted = (
            "its likeliest language" if self.languages == [ANY] else " or ".join(self.languages)
        )
        threshold = LanguageScore(
            reason=self.reason,
            step=self.slot,
            column="scores",
            side="min",
            limit=self.threshold,
            description=f"as the score for {wanted}",
            scale="share",
            languages=self.languages,
        )
        return [threshold]


class LanguageScore(Threshold, frozen=True, kw_only=True):
    languages: list[str]

    def values(self, measures: pa.Table) -> Array:
        scores: Array = ScoreOfLanguages(self.step, self.languages).pick(measures).to_numpy()
        return scores

    def details(self, documents: BlockDocuments, numbers: Array) -> dict[str, Any]:
        """With the likeliest language."""
        likeliest = LikeliestLanguage(self.step).pick(documents.measures(self.step).take(numbers))
        return super().details(documents, numbers) | {"note": likeliest}


def _resolve(typed: Sequence[str], names: dict[str, str], detector: str) -> list[str]:
    """The detector's labels for what the user typed, or else `[ANY]`."""
    if ANY not in map(str.lower, typed):
        found = (resolve_language(strip_prefix(code), names, detector) for code in typed)
        return sorted(set().union(*found))
    if len(typed) > 1:
        raise UsageError(f"--language has {ANY!r} beside other codes. Give either it or them.")
    return [ANY]
