"""A mix for tokenizer training. No document is sampled or repeated: its counts are multiplied.

There are no tokens yet, so a source's share is one of the text's bytes.
"""

from collections.abc import Sequence

import numpy as np

from textprep.bpe_training.counting import Counts
from textprep.config.jobs import Source
from textprep.errors import UsageError
from textprep.selection.draws import scrambled

BYTES_PER_TOKEN = 4  # usual for English. It matters only where epochs and weights meet


def count_factors(
    sources: Sequence[Source], token_budget: int | None, text_bytes: Sequence[int]
) -> list[float]:
    """For each source, how often its text counts."""
    sized = list(zip(sources, text_bytes, strict=True))
    for source, size in sized:
        if not size:
            raise UsageError(
                f"The source {source.name!r} has no text to train on. Check its inputs and filters."
            )
    weights = sum(source.weight or 0 for source in sources)
    if not weights:
        return [source.epochs or 0 for source in sources]

    fixed = sum((source.epochs or 0) * size for source, size in sized)
    budget = (token_budget or 1) * BYTES_PER_TOKEN
    if fixed >= budget:
        raise UsageError(
            f"The sources with epochs take about {round(fixed / BYTES_PER_TOKEN):,} tokens, all of "
            "token_budget. Raise the budget, or lower the epochs."
        )
    wanted = [
        (budget - fixed) * source.weight / weights if source.weight else (source.epochs or 0) * size
        for source, size in sized
    ]
    # The mix keeps the size of what was read, so that the budget cannot round counts away.
    scale = sum(text_bytes) / budget
    return [own * scale / size for own, size in zip(wanted, text_bytes, strict=True)]


def multiplied(counts: Counts, factor: float) -> Counts:
    """A fraction is rounded up as often as its size says, so that rare pieces keep their share."""
    draws = (scrambled(counts.hashes) >> 11) / 2**53
    fractions, whole = np.modf(counts.counts * factor)
    rounded = whole.astype(np.int64) + (draws < fractions)
    return counts._replace(counts=rounded).take(np.flatnonzero(rounded))
