"""`clean`: edits each text with one of the cleaners."""

from collections.abc import Sequence

from textprep.cleaning import CLEANERS, clean
from textprep.errors import UsageError, suggest
from textprep.steps.base import Step, StepResult, StepSettings, Surroundings, Texts


class Clean(Step):
    edits, measures, in_kernels = True, False, True
    bytes_per_second = 300e6

    @classmethod
    def make(cls, settings: StepSettings, around: Surroundings) -> Sequence[Step]:
        return [cls(cleaner) for cleaner in settings.clean]

    def __init__(self, cleaner: str) -> None:
        if cleaner not in CLEANERS:
            raise UsageError(f"--clean cannot be {cleaner!r}. {suggest(cleaner, CLEANERS)}")
        self.cleaner, self.identity = cleaner, (cleaner, CLEANERS[cleaner])
        self.recorded = {"clean": [cleaner]}

    def run(self, texts: Texts, loaded: None) -> StepResult:
        return StepResult(Texts(clean(texts.each, [self.cleaner])), {})
