"""Generation, multiple-choice and sliding-window samples.

Records of questions or texts go in, and samples come out: ids, positions and attention masks.
`items` reads a record, and `layout` turns the item into its samples.
"""

from textprep.evaluation.datasets import (
    GenerationDataset,
    LanguageModelDataset,
    MultipleChoiceDataset,
)
from textprep.evaluation.stored import load_samples

__all__ = ["GenerationDataset", "LanguageModelDataset", "MultipleChoiceDataset", "load_samples"]
