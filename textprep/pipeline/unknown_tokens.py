"""Counts the text that the tokenizer could only turn into its unknown token, and refuses much."""

from typing import cast

from textprep.errors import DataError
from textprep.pipeline.reading import ReadingStage
from textprep.pipeline.summary import DatasetSummary
from textprep.pipeline.tokenizing import Tokenize

# T5 gives 0.1% on web pages and a few percent on code, as its model will always see them.
# Above a tenth, the tokenizer was made for other text.
NOTABLE_SHARE, MOST_SHARE = 0.001, 0.1


def report_unknown_tokens(reading: ReadingStage, summary: DatasetSummary) -> None:
    """Each split or source is judged alone, so that much prose cannot hide a little code."""
    notable = []
    for file_set in reading.file_sets:
        work = cast(Tokenize, file_set.work)
        count = sum(unit.receipt.encoding.unknown_tokens for unit in file_set.units)
        summary.unknown_tokens += count
        # A word tokenizer has an unknown token only if the user asked for one.
        is_accepted = work.settings.unknown_token is not None or work.tokenizer.kind == "word"
        if is_accepted or count <= NOTABLE_SHARE * file_set.tokens:
            continue
        notable.append(f"{count / file_set.tokens:.2%} of the ids of {file_set.name}")
        if count > MOST_SHARE * file_set.tokens:
            token = work.tokenizer.name_of(cast(int, work.tokenizer.unknown_id))
            raise DataError(
                f"{notable[-1]} are the unknown token, so much of its text would be lost. Choose "
                "a --tokenizer that covers this text, such as a byte-level one, or accept the "
                f"loss with --unknown-token {token!r}."
            )
    if notable:
        reading.space.warnings.append(
            f"{' and '.join(notable)} are the unknown token, which the model gets for text that "
            "its vocabulary lacks. A byte-level --tokenizer can spell any text."
        )
