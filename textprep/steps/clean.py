"""`clean`: edits each text with one of the cleaners."""

from collections.abc import Sequence
from importlib import metadata

from textprep.cleaning import CLEANERS, LIBRARIES, clean
from textprep.errors import UsageError, suggest
from textprep.steps.base import Step, StepResult, StepSettings, Surroundings, Texts

IN_PYTHON = ("mojibake", "urls", "secrets")  # the others run in kernels or NumPy


class Clean(Step):
    edits, measures = True, False

    @classmethod
    def make(cls, settings: StepSettings, around: Surroundings) -> Sequence[Step]:
        return [cls(cleaner) for cleaner in settings.clean]

    def __init__(self, cleaner: str) -> None:
        if cleaner not in CLEANERS:
            raise UsageError(f"--clean cannot be {cleaner!r}. {suggest(cleaner, CLEANERS)}")
        self.cleaner, self.libraries = cleaner, LIBRARIES.get(cleaner, ())
        self.identity = cleaner, CLEANERS[cleaner], *map(metadata.version, self.libraries)
        self.in_kernels = cleaner not in IN_PYTHON
        self.bytes_per_second = 300e6 if self.in_kernels else 50e6
        self.recorded = {"clean": [cleaner]}

    def run(self, texts: Texts, loaded: None) -> StepResult:
        return StepResult(Texts(clean(texts.each, [self.cleaner])), {})
