"""Generation, multiple-choice and sliding-window samples."""

from textprep.evaluation.datasets import (
    GenerationDataset,
    LanguageModelDataset,
    MultipleChoiceDataset,
)
from textprep.evaluation.stored import load_samples

__all__ = ["GenerationDataset", "LanguageModelDataset", "MultipleChoiceDataset", "load_samples"]
