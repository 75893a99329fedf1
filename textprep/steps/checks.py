"""A measure held to a threshold."""

from typing import Literal, NamedTuple

import pyarrow as pa
from msgspec import Struct

from textprep.arrays import Array
from textprep.steps.steps import Step


class Check(Struct, frozen=True, tag=True, kw_only=True):
    """Its class and fields are its cache key. A value at the limit passes, and so does NaN."""

    reason: str  # as the ledger names it
    step: str  # the name of the step whose measures it reads
    column: str
    side: Literal["min", "max"]
    limit: float
    description: str  # of the measure, to follow a number
    scale: Literal["share", "ratio", "count"]

    def values(self, measures: pa.Table) -> Array:
        values: Array = measures[self.column].to_numpy()
        return values

    def notes(self, measures: pa.Table) -> pa.ChunkedArray | None:
        """A word for each document, if the number alone does not explain a drop."""
        return None

    def fails(self, values: Array) -> Array:
        return values < self.limit if self.side == "min" else values > self.limit


class Filtered(NamedTuple):
    """What one setting, such as `--language`, comes to."""

    step: Step
    checks: list[Check]
    recorded: dict[str, object]  # its settings for the manifest, with hashes in place of paths
