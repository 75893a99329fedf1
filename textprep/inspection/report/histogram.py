"""A threshold's histogram, as two SVG paths. Dozens of them by Matplotlib would take seconds."""

from typing import NamedTuple

import numpy as np

from textprep.dataset.dropped import FilterRecord
from textprep.inspection.reasons import Threshold

HEIGHT = 30  # as in the template, where a bin has the width 1
LEAST_HEIGHT = 1.5  # so that one document in a million shows
MARGIN_BINS = 3
LABEL_SHARE = 0.22  # of the width


class Histogram(NamedTuple):
    bins: int
    kept: str
    dropped: str
    limit_bin: int  # the first above the limit
    limit: str
    lowest: str  # labels for the two ends; empty where the limit's own would cover one
    highest: str


def histogram_of(record: FilterRecord, threshold: Threshold) -> Histogram:
    counts, above = np.array(record.counts), record.edges.index(record.limit) + 1
    start, end = 0, len(counts)
    if record.scale == "count":  # its bins span six orders of magnitude
        used = [*np.flatnonzero(counts).tolist(), above - 1, above]
        start, end = max(min(used) - MARGIN_BINS, 0), min(max(used) + 1 + MARGIN_BINS, end)
    # By the square root, since most documents lie in one or two bins of most measures.
    heights = HEIGHT * np.sqrt(counts / max(counts.max(), 1))

    def path(bins: range) -> str:
        bars = ((n - start, max(heights[n], LEAST_HEIGHT)) for n in bins if counts[n])
        return "".join(f"M{left} {HEIGHT}v-{height:.1f}h.9V{HEIGHT}z" for left, height in bars)

    lower, upper = path(range(start, above)), path(range(above, end))
    lowest = _label(record.edges[start - 1] if start else 0, threshold)
    highest = _top_label(record, threshold, end)
    share_below = (above - start) / (end - start)
    return Histogram(
        bins=end - start,
        kept=upper if record.side == "min" else lower,
        dropped=lower if record.side == "min" else upper,
        limit_bin=above - start,
        limit=threshold.shown_limit,
        lowest=lowest if share_below > LABEL_SHARE * 0.6 and record.limit else "",
        highest=highest if share_below < 1 - LABEL_SHARE else "",
    )


def _top_label(record: FilterRecord, threshold: Threshold, end: int) -> str:
    if end <= len(record.edges):
        return _label(record.edges[end - 1], threshold)
    top = 2 * record.edges[-1] - record.edges[-2]  # where the last bin would end, were it not open
    if record.scale == "share" and top > 0.98:
        return "100%"
    return _label(record.edges[-1] if record.scale == "count" else top, threshold) + "+"


def _label(edge: float, threshold: Threshold) -> str:
    return threshold.shown(float(f"{edge:.2g}"))
