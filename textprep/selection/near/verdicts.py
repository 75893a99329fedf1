"""The filters of near-dedup. They need the measure that `finding.with_near_copies` adds."""

from typing import Any, ClassVar

import numpy as np

from textprep.arrays import Array
from textprep.selection.corpus_blocks import BlockDocuments
from textprep.selection.drop_lists import Filter

MEASURE = "near-copies"


class NearCopy(Filter, frozen=True):
    reason: ClassVar[str] = "near_duplicate"
    threshold: float

    def drops(self, documents: BlockDocuments) -> Array:
        is_copy = np.zeros(len(documents.table), np.bool_)
        if copies := documents.measure(MEASURE):
            is_copy[copies["document"].to_numpy()] = self.among(copies["is_equal"].to_numpy())
        return is_copy

    def among(self, is_equal: Array) -> Array | bool:
        return True

    def details(self, documents: BlockDocuments, numbers: Array) -> dict[str, Any]:
        copies = documents.measure(MEASURE)
        assert copies is not None
        own = copies.take(copies["document"].to_numpy().searchsorted(numbers))
        columns = {"value": "similarity", "duplicate_file": "file", "duplicate_record": "record"}
        return {column: own[name] for column, name in columns.items()}


class EqualCopy(NearCopy, frozen=True):
    """For `--dedup` beside `--near-dedup`. `Duplicate` could name an original that goes too."""

    reason: ClassVar[str] = "duplicate"

    def among(self, is_equal: Array) -> Array:
        return is_equal
