"""Tells how much of the text the tokenizer could only turn into its unknown token."""

from textprep.pipeline.reading import ReadingStage
from textprep.pipeline.summary import DatasetSummary

MOST_UNKNOWN = 0.001


def report_unknown_tokens(reading: ReadingStage, summary: DatasetSummary) -> None:
    """Each split or source is judged alone, so that much prose cannot hide a little code."""
    too_many = []
    for file_set in reading.file_sets:
        count = sum(unit.receipt.encoding.unknown_tokens for unit in file_set.units)
        summary.unknown_tokens += count
        if count > MOST_UNKNOWN * file_set.tokens:
            too_many.append(f"{count / file_set.tokens:.2%} of the ids of {file_set.name}")
    if too_many:
        reading.space.warnings.append(
            f"{' and '.join(too_many)} are the unknown token, so the text that they stand for is "
            "lost. Choose a --tokenizer that covers this text, such as a byte-level one."
        )
