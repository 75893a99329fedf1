"""Generation, multiple-choice and sliding-window samples.

Records of questions or texts go in, and samples come out: ids, positions and attention masks.
`items` reads a record, `layout` turns the item into rows, and `samples` gives each row its mask.
"""

from textprep.evaluation.datasets import (
    GenerationDataset,
    LanguageModelDataset,
    MultipleChoiceDataset,
    load_samples,
)

__all__ = ["GenerationDataset", "LanguageModelDataset", "MultipleChoiceDataset", "load_samples"]
