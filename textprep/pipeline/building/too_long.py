"""Conversations that do not fit in a row. Dropping many of them must be the user's choice."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from textprep.config.jobs import BuildJob
from textprep.dataset.dropped import FilterRecord
from textprep.errors import TooMuchDropped
from textprep.selection.filters import TooLong

NOTABLE_SHARE, MOST_SHARE = 0.01, 0.1
KEPT_SHARE = 0.99  # by the length that the error names


def check_lengths(job: BuildJob, filters: Sequence[FilterRecord], is_meant: bool) -> list[str]:
    """Returns warnings."""
    warnings = []
    for record, loss in _losses(job, filters):
        advice = f"--seq-len {_length_that_keeps_most(record)} keeps {KEPT_SHARE:.0%} of them."
        if record.dropped > MOST_SHARE * record.reached and not is_meant:
            raise TooMuchDropped(
                f"{loss}. {advice} Or pass --overflow truncate to keep the turns that fit, or "
                "--overflow drop to leave such conversations out."
            )
        warnings.append(f"{loss}, and were dropped. {advice}")
    return warnings


def _losses(job: BuildJob, filters: Sequence[FilterRecord]) -> Iterator[tuple[FilterRecord, str]]:
    for record in filters:
        is_of_chats = record.reason == TooLong.reason and job.of_file_set(record.source or "").chat
        if is_of_chats and record.dropped > NOTABLE_SHARE * record.reached:
            source = f" of the source {record.source!r}" if record.source else ""
            count = f"{record.dropped:,} of the {record.reached:,} conversations{source}"
            share = record.dropped / record.reached
            yield record, f"{count} ({share:.1%}) do not fit in a row of {job.seq_len:,} tokens"


def _length_that_keeps_most(record: FilterRecord) -> int:
    """The first edge of the histogram that is enough. Each is a quarter above the one before."""
    last_bin = int(np.cumsum(record.counts).searchsorted(KEPT_SHARE * sum(record.counts)))
    return math.ceil(record.edges[min(last_bin, len(record.edges) - 1)])
