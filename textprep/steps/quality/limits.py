"""The filters of a rule set that judges each document by the limits of its language."""

from typing import Any

import pyarrow as pa

from textprep.arrays import Array
from textprep.selection.blocks import BlockDocuments
from textprep.selection.filters import Threshold, VaryingThreshold, map_keys
from textprep.steps.quality.languages import load_profiles

PROFILE = "profile"  # a measure: the name of a document's profile, or else its detector's label


class HasLimits(Threshold, frozen=True, kw_only=True):
    """Drops the documents whose language has no profile."""

    limits_version: str  # a filter's fields are its key

    def values(self, measures: pa.Table) -> Array:
        return map_keys(measures[PROFILE], lambda name: name in load_profiles().by_name)

    def details(self, documents: BlockDocuments, numbers: Array) -> dict[str, Any]:
        return {"note": documents.measures(self.step)[PROFILE].take(numbers)}


class LimitByLanguage(VaryingThreshold, frozen=True, kw_only=True):
    key_column: str = PROFILE
    limits_version: str
    rule: str  # as "rule set.name"
    default: float | None  # English's

    def limit_for(self, key: str) -> float | None:
        profile = load_profiles().by_name.get(key)
        return profile.limits.get(self.rule, self.default) if profile else None
