"""`--classifier`: keeps the documents to which a fastText model gives a label with a high score."""

import numpy as np

from textprep.config.curating import Curating
from textprep.errors import UsageError
from textprep.steps.checks import Check, Filtered
from textprep.steps.fasttext_model import FastTextModel, LoadedFastText
from textprep.steps.labels import bare, listed
from textprep.steps.steps import Result, Step, Texts

NAME = "classifier"


def filters(settings: Curating) -> list[Filtered]:
    assert settings.classifier
    model = FastTextModel(settings.classifier, "--classifier")
    label = _label_of(model, settings.classifier_label)
    check = Check(
        reason=NAME,
        step=NAME,
        column="score",
        side="min",
        limit=settings.min_score,
        description=f"as the score for {label}",
        scale="share",
    )
    recorded: dict[str, object] = {
        "classifier": model.recorded,
        "classifier_label": label,
        "min_score": settings.min_score,
    }
    return [Filtered(Classify(model, label), [check], recorded)]


def _label_of(model: FastTextModel, typed: str | None) -> str:
    if typed is None:
        raise UsageError(
            "--classifier needs --classifier-label, the label of the documents to keep. "
            f"The labels of {model.shown} are: {listed(model.labels)}."
        )
    if bare(typed) not in model.labels:
        raise UsageError(
            f"--classifier-label is {typed!r}, which {model.shown} does not have. "
            f"Its labels are: {listed(model.labels)}."
        )
    return bare(typed)


class Classify(Step):
    name = NAME

    def __init__(self, model: FastTextModel, label: str) -> None:
        self.model, self.label = model, label
        self.identity = (NAME, model.identity, label)
        self.libraries = (model.library,)
        self.bytes_per_second = model.bytes_per_second

    def load(self) -> LoadedFastText:
        return self.model.load()

    def run(self, texts: Texts, loaded: LoadedFastText) -> Result:
        # With a hierarchical softmax, fastText leaves out a label that scores next to nothing.
        scores = [loaded.scores(text).get(self.label, 0.0) for text in texts.each]
        return Result(texts, {"score": np.array(scores, np.float64)})
