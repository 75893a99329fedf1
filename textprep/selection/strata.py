"""The documents that have one value in a field, such as a language. Each such set is a stratum."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from textprep.arrays import Array
from textprep.errors import UsageError
from textprep.selection.blocks import BlockDocuments

# The driver has a histogram for each. This is room for all of GlotLID's languages.
MOST_STRATA = 2500

Stratum: TypeAlias = str | None  # the value as text. Without a field, all documents have None


def split_by_stratum(
    documents: BlockDocuments, column: str, among: Array
) -> Iterator[tuple[Stratum, Array]]:
    """The numbers of those documents that are `among`, by this column of their `values`."""
    numbers = np.flatnonzero(among)
    if column not in documents.values.column_names:
        yield from [(None, numbers)] if len(numbers) else []
        return
    values = documents.values[column].combine_chunks().take(numbers).dictionary_encode("encode")
    codes = values.indices.to_numpy()
    parts = np.split(numbers[np.argsort(codes, kind="stable")], np.cumsum(np.bincount(codes)))
    yield from zip(values.dictionary.to_pylist(), parts, strict=False)


def check_stratum_count(count: int, setting: str) -> None:
    if count > MOST_STRATA:
        raise UsageError(
            f"{setting} has over {MOST_STRATA:,} different values, which is the limit. Name a "
            "field with fewer, or join the rare ones with `case when`."
        )
