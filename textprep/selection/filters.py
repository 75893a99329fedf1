"""The filters that a build's settings ask for.

To add one, write a `Filter` and name it in `filters_of`. The ledger and the shard sizes then follow
from its drop lists. Its fields are its cache key, so they must hold all that its verdict depends
on, besides the block: thresholds, and the hash of any model or file that it measures with.
"""

from typing import Any, ClassVar

import numpy as np
import xxhash

from textprep.arrays import Array
from textprep.config.jobs import BuildJob
from textprep.config.records import SelectingJob
from textprep.selection.corpus_blocks import TRAINED, BlockDocuments
from textprep.selection.dedup import Duplicate
from textprep.selection.drop_lists import Filter
from textprep.selection.near.verdicts import EqualCopy, NearCopy
from textprep.steps.checks import Check


class FailsCheck(Filter, frozen=True):
    """A curation filter: it judges what its step has measured of each text."""

    check: Check

    @property
    def reason(self) -> str:  # type: ignore[override]
        return self.check.reason

    def drops(self, documents: BlockDocuments) -> Array:
        return self.check.fails(self.check.values(documents.text_measures(self.check.step)))

    def details(self, documents: BlockDocuments, numbers: Array) -> dict[str, Any]:
        measures = documents.text_measures(self.check.step).take(numbers)
        notes = self.check.notes(measures)
        return {"value": self.check.values(measures)} | ({} if notes is None else {"note": notes})


class _OnLength(Filter, frozen=True):
    def details(self, documents: BlockDocuments, numbers: Array) -> dict[str, Any]:
        return {"value": documents.lengths[numbers]}


class NoTokens(Filter, frozen=True):
    """Some tokenizers encode some texts, such as a lone space, to nothing."""

    reason: ClassVar[str] = "no_tokens"

    def drops(self, documents: BlockDocuments) -> Array:
        return documents.lengths < 1


class NothingTrained(Filter, frozen=True):
    """A conversation in which the assistant never speaks, say."""

    reason: ClassVar[str] = "nothing_trained"

    def drops(self, documents: BlockDocuments) -> Array:
        return documents.column(TRAINED) < 1


class NoText(Filter, frozen=True):
    """A cleaner may leave nothing of a text. The rest of its record still has a length."""

    reason: ClassVar[str] = "empty"

    def drops(self, documents: BlockDocuments) -> Array:
        high, low = np.frombuffer(xxhash.xxh3_128_digest(b""), "<u8")
        is_empty: Array = documents.column("hash_high") == high
        is_empty &= documents.column("hash_low") == low
        return is_empty


class AlreadyAppended(Filter, frozen=True):
    """The start of a file that was appended while it was still being uploaded."""

    reason: ClassVar[str] = "already_appended"
    last_records: dict[str, int]  # by file

    def drops(self, documents: BlockDocuments) -> Array:
        last = np.array([self.last_records.get(name, 0) for name in documents.block.origin.files])
        is_old: Array = documents.records <= last[documents.column("file")]
        return is_old


class TooShort(_OnLength, frozen=True):
    reason: ClassVar[str] = "too_short"
    least_tokens: int

    def drops(self, documents: BlockDocuments) -> Array:
        return documents.lengths < self.least_tokens


class TooLong(_OnLength, frozen=True):
    reason: ClassVar[str] = "too_long"
    most_tokens: int

    def drops(self, documents: BlockDocuments) -> Array:
        return documents.lengths > self.most_tokens


def filters_of(job: SelectingJob, some_are_empty: bool) -> list[Filter]:
    """Those that follow curation and decontamination, in their order. A plain build has none.

    In a mix, `job` is as one source sees it.
    """
    on_length = _on_length(job, some_are_empty)
    if job.near_dedup:
        kinds = [EqualCopy, NearCopy] if job.dedup else [NearCopy]
        return [*on_length, *(kind(job.near_threshold) for kind in kinds)]
    if not job.dedup:
        return on_length
    # Equal texts are equally long. So the order loses no text, unless the sources' limits differ.
    if any("min_tokens" in job.selection_of(source) for source in job.sources):
        return [*on_length, Duplicate()]
    return [Duplicate(), *on_length]


def _on_length(job: SelectingJob, some_are_empty: bool) -> list[Filter]:
    if not isinstance(job, BuildJob):
        return [NoText()] if some_are_empty else []
    filters: list[Filter] = [NoTokens()] if some_are_empty else []
    if job.chat:
        filters.append(NothingTrained())
    if job.min_tokens:
        filters.append(TooShort(job.min_tokens))
    if job.most_tokens is not None:
        filters.append(TooLong(job.most_tokens))
    return filters
