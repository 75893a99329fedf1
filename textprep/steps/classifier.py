"""`classifier`: scores each document with a model, and holds the score to its limits.

A fastText model is cheap, and scores all documents of its pass. A transformer scores only those
that earlier steps keep, in stages of its own: see `passes/scoring.py`.
"""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any, Literal

import numpy as np

from textprep.errors import UsageError
from textprep.selection.filters import Filter, Threshold
from textprep.selection.measures import AnyMeasure, Column
from textprep.steps.base import Step, StepResult, StepSettings, Surroundings, Texts
from textprep.steps.models.fasttext import FastTextModel
from textprep.steps.models.files import forget_model_hashes
from textprep.steps.models.labels import format_labels, strip_prefix
from textprep.steps.models.transformer import CONFIG, FLAG, LoadedTransformer, TransformerModel
from textprep.tokenizers.places import find_model_folder

SCORE = "score"  # its measure


class Classifier(Step):
    usual_reason = usual_field = "classifier"

    def __init__(self, settings: StepSettings, around: Surroundings) -> None:
        assert settings.classifier
        if around.job.recheck:
            forget_model_hashes()
        self.model = model = _find_model(settings.classifier)
        self.label, self.gpus = _label_of(model, settings.classifier_label), settings.gpus
        self.identity = "classifier", model.identity, self.label
        if isinstance(model, FastTextModel):
            self.libraries, self.bytes_per_second = (model.library,), model.bytes_per_second
            if self.gpus:
                raise UsageError("--gpus is for a transformers model, not fastText. Leave it out.")
        else:
            self.libraries = "torch", "transformers", "tokenizers"
            if "gpus" in around.job.model_fields_set:  # the flag overrides a list of steps
                self.gpus = getattr(around.job, "gpus", 0)
            self.is_late, self.measures = not around.drops_at_once, around.drops_at_once

        least = settings.min_score if "min_score" in settings.model_fields_set else None
        self.limits: dict[Literal["min", "max"], float] = {}
        self.limits |= {} if least is None else {"min": least}
        self.limits |= {} if settings.max_score is None else {"max": settings.max_score}
        _check_limits(self.limits, model)
        self.usual_limit = None if self.limits else settings.min_score

    @property
    def limits_in_force(self) -> dict[Literal["min", "max"], float]:
        return self.limits if self.usual_limit is None else {"min": self.usual_limit}

    @property
    def recorded(self) -> dict[str, Any]:  # type: ignore[override]
        limits = {f"{side}_score": limit for side, limit in self.limits_in_force.items()}
        return {"classifier": self.model.recorded, "classifier_label": self.label} | limits

    @property
    def field(self) -> AnyMeasure:
        return Column(self.slot, SCORE)

    def load(self) -> Any:
        if isinstance(self.model, FastTextModel):
            return self.model.load()
        return LoadedTransformer(self.model, self.label, wants_gpu=self.is_late and self.gpus > 0)

    def run(self, texts: Texts, loaded: Any) -> StepResult:
        if isinstance(loaded, LoadedTransformer):
            return StepResult(texts, {SCORE: loaded.score(loaded.tokenizer.encode(texts.each))})
        # With a hierarchical softmax, fastText leaves out a label that scores next to nothing.
        scores = [loaded.scores(text).get(self.label, 0.0) for text in texts.each]
        return StepResult(texts, {SCORE: np.array(scores, np.float64)})

    def check(self, steps: Sequence[Step]) -> None:
        later = steps[steps.index(self) + 1 :]
        until_next = takewhile(lambda step: not isinstance(step, Classifier), later)
        # Whoever names a score, or ranks by it, means to see all of it.
        if self.name or any(self.usual_field in step.ranks_by for step in until_next):
            self.usual_limit = None
        if self.usual_limit is not None and not self.model.gives_probabilities:
            raise UsageError(
                f"{self.model.shown} gives no probability, so no limit is usual for its score. "
                "Give --min-score, --max-score or --top."
            )

    def filters(self) -> Sequence[Filter]:
        limits, is_share = self.limits_in_force, self.model.gives_probabilities
        return [
            Threshold(
                reason=f"{self.reason}.{side}_score" if len(limits) > 1 else self.reason,
                step=self.slot,
                column=SCORE,
                side=side,
                limit=limit,
                description=f"as the score for {self.label}" if is_share else "as its score",
                scale="share" if is_share else "score",
            )
            for side, limit in limits.items()
        ]


def _find_model(typed: str) -> FastTextModel | TransformerModel:
    place = find_model_folder(typed)
    # A fastText model's repository may have a config too, which names no type.
    if place and CONFIG in place.names and "model_type" in (config := place.settings(CONFIG)):
        return TransformerModel(typed, place, config)
    return FastTextModel(typed, FLAG)


def _label_of(model: FastTextModel | TransformerModel, typed: str | None) -> str:
    if typed is None and isinstance(model, TransformerModel) and len(model.labels) == 1:
        return model.labels[0]
    if typed is None:
        raise UsageError(
            "--classifier needs --classifier-label, the label of the documents to keep. "
            f"The labels of {model.shown} are: {format_labels(model.labels)}."
        )
    label = typed if typed in model.labels else strip_prefix(typed)
    if label not in model.labels:
        raise UsageError(
            f"--classifier-label is {typed!r}, which {model.shown} does not have. "
            f"Its labels are: {format_labels(model.labels)}."
        )
    return label


def _check_limits(limits: dict[Any, float], model: FastTextModel | TransformerModel) -> None:
    for side, limit in limits.items():
        if model.gives_probabilities and not 0 <= limit <= 1:
            raise UsageError(
                f"--{side}-score cannot be {limit:g}: {model.shown} gives probabilities, which "
                "lie from 0 to 1."
            )
    if len(limits) > 1 and limits["min"] > limits["max"]:
        raise UsageError("--min-score is above --max-score, so no document would stay. Swap them.")
