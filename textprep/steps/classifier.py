"""`classifier`: keeps the documents to which a fastText model gives a label with a high score."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from textprep.errors import UsageError
from textprep.selection.filters import Filter, Threshold
from textprep.steps.base import Step, StepResult, StepSettings, Surroundings, Texts
from textprep.steps.models.fasttext import FastTextModel, LoadedFastText, forget_model_hashes
from textprep.steps.models.labels import format_labels, strip_prefix


class Classifier(Step):
    usual_reason, field_identity = "classifier", "score"

    def __init__(self, settings: StepSettings, around: Surroundings) -> None:
        assert settings.classifier
        if around.job.recheck:
            forget_model_hashes()
        self.model = model = FastTextModel(settings.classifier, "--classifier")
        self.label, self.min_score = _label_of(model, settings.classifier_label), settings.min_score
        self.identity = "classifier", model.identity, self.label
        self.libraries, self.bytes_per_second = (model.library,), model.bytes_per_second
        self.recorded = {
            "classifier": model.recorded,
            "classifier_label": self.label,
            "min_score": self.min_score,
        }

    def load(self) -> LoadedFastText:
        return self.model.load()

    def run(self, texts: Texts, loaded: LoadedFastText) -> StepResult:
        # With a hierarchical softmax, fastText leaves out a label that scores next to nothing.
        scores = [loaded.scores(text).get(self.label, 0.0) for text in texts.each]
        return StepResult(texts, {"score": np.array(scores, np.float64)})

    def filters(self) -> Sequence[Filter]:
        threshold = Threshold(
            reason=self.reason,
            step=self.slot,
            column="score",
            side="min",
            limit=self.min_score,
            description=f"as the score for {self.label}",
            scale="share",
        )
        return [threshold]

    def field_values(self, field: str, measures: pa.Table) -> list[Any]:
        return list(measures["score"].to_pylist())


def _label_of(model: FastTextModel, typed: str | None) -> str:
    if typed is None:
        raise UsageError(
            "--classifier needs --classifier-label, the label of the documents to keep. "
            f"The labels of {model.shown} are: {format_labels(model.labels)}."
        )
    if strip_prefix(typed) not in model.labels:
        raise UsageError(
            f"--classifier-label is {typed!r}, which {model.shown} does not have. "
            f"Its labels are: {format_labels(model.labels)}."
        )
    return strip_prefix(typed)
