"""The charts, as SVG to put inside a page."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import regex
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator, PercentFormatter

from textprep.arrays import Array
from textprep.dataset.dropped import FilterRecord
from textprep.dataset.manifest import SourceRecord
from textprep.inspection.reasons import format_limit, format_value, has_one_limit
from textprep.inspection.report.shards import FILL_BINS, LENGTH_LIMITS

COLORS = ("#3566b8", "#e39a3b", "#3a9d86", "#9268bd", "#cf5f6a", "#69b3d9", "#8f9a45", "#8b6b55")
GREY, INK = "#c3cad5", "#566070"
LONGEST_LABEL = 24
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "textprep",  # the same dataset gives the same page
    "text.parse_math": False,
    "font.size": 9,
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "grid.color": "#e9ecf1",
    "legend.frameon": False,
    "xtick.color": INK,
    "ytick.color": INK,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
}
# Controls, format marks, surrogates, unassigned code points, and line and paragraph separators.
HIDDEN = regex.compile(r"[\p{Cc}\p{Cf}\p{Cs}\p{Cn}\p{Zl}\p{Zp}]")

# Of a threshold's histogram.
HEIGHT = 30  # as in the template, where a bin has the width 1
LEAST_HEIGHT = 1.5  # so that one document in a million shows
MARGIN_BINS = 3
LABEL_SHARE = 0.22  # of the width


def visible(text: str) -> str:
    """Characters that hide, reorder or break text become escapes."""
    return HIDDEN.sub(lambda match: ascii(match[0])[1:-1], text)


def color_of(source: int) -> str:
    return COLORS[source % len(COLORS)]


def draw_lengths(counts: Array) -> str:
    used = np.flatnonzero(counts.sum(axis=0)).tolist() or [0]
    bins = np.arange(used[0], used[-1] + 1)
    with _axes(2.1) as axes:
        for source, heights in enumerate(counts[:, bins]):
            below = counts[:source, bins].sum(axis=0)
            axes.bar(bins - 0.5, heights, 0.92, bottom=below, color=color_of(source))
        edges = np.arange(max(bins[0] - 1, 0), bins[-1] + 1)[:: len(bins) // 8 + 1]
        axes.set_xticks(edges, [f"{limit:,}" for limit in LENGTH_LIMITS[edges]])
        axes.set_ylim(0, max(counts.sum(axis=0).max(), 1) * 1.05)
        _label_axes(axes, "tokens in a document", "documents")
        return _svg(axes)


def draw_fill(counts: Array) -> str:
    with _axes(2.1) as axes:
        places = np.append(np.arange(FILL_BINS) + 0.5, FILL_BINS + 1)
        bars = axes.bar(places, counts, 0.92, color=[GREY] * FILL_BINS + [COLORS[0]])
        short = EngFormatter(places=1, sep="")
        labels = ["" if not n else f"{n:,}" if n < 10_000 else short(n) for n in counts]
        axes.bar_label(bars, labels, padding=2, fontsize=8)
        edges = range(0, FILL_BINS, 2)
        axes.set_xticks([*edges, places[-1]], [*(f"{e / FILL_BINS:.0%}" for e in edges), "full"])
        axes.margins(y=0.12)
        _label_axes(axes, "share of a row that is tokens", "rows")
        return _svg(axes)


def draw_shares(sources: Sequence[SourceRecord]) -> str:
    asked = np.array([source.tokens_wanted for source in sources])
    got = np.array([source.tokens_written for source in sources])
    places = np.arange(len(sources))
    with _axes(0.4 + 0.36 * len(sources)) as axes:
        for shift, word, tokens, color in (
            (-0.2, "asked", asked, GREY),
            (0.2, "got", got, [color_of(place) for place in places.tolist()]),
        ):
            shares = tokens / max(tokens.sum(), 1)
            bars = axes.barh(places + shift, shares, 0.38, color=color)
            axes.bar_label(bars, [f"{word} {share:.1%}" for share in shares], padding=3, fontsize=8)
        axes.set_yticks(places, [_shorten(source.name) for source in sources])
        axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        axes.margins(x=0.24)
        axes.invert_yaxis()
        return _svg(axes)


@contextmanager
def _axes(height: float) -> Iterator[Axes]:
    with style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser draws the text, in its own fonts
        yield Figure(figsize=(5.2, height), layout="constrained").subplots()


def _label_axes(axes: Axes, across: str, counted: str) -> None:
    axes.set(xlabel=across, ylabel=counted)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=True))
    axes.yaxis.set_major_formatter(EngFormatter(sep=""))
    axes.grid(axis="y")


def _shorten(name: str) -> str:
    name = visible(name)
    return name if len(name) <= LONGEST_LABEL else f"{name[: LONGEST_LABEL - 1]}…"


def _svg(axes: Axes) -> str:
    figure, text = axes.figure, io.StringIO()
    assert isinstance(figure, Figure)
    metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(text, format="svg", metadata=metadata, transparent=True)
    return text.getvalue()[text.getvalue().index("<svg") :]


class Histogram(NamedTuple):
    bins: int
    kept: str
    dropped: str
    limit_bin: int  # the first above the limit
    limit: str
    lowest: str  # labels for the two ends; empty where the limit's own would cover one
    highest: str


def draw_histogram(record: FilterRecord) -> Histogram:
    """A threshold's, as two SVG paths. Dozens of them by Matplotlib would take seconds."""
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
    lowest = _edge_label(record.edges[start - 1] if start else 0, record)
    highest = _top_label(record, end)
    limit = format_limit(record)
    if not has_one_limit(record):  # each value is placed by its own limit, so the axis has no unit
        limit, lowest, highest = "limit", "", ""
    share_below = (above - start) / (end - start)
    return Histogram(
        bins=end - start,
        kept=upper if record.side == "min" else lower,
        dropped=lower if record.side == "min" else upper,
        limit_bin=above - start,
        limit=limit,
        lowest=lowest if share_below > LABEL_SHARE * 0.6 and record.limit else "",
        highest=highest if share_below < 1 - LABEL_SHARE else "",
    )


def _top_label(record: FilterRecord, end: int) -> str:
    if end <= len(record.edges):
        return _edge_label(record.edges[end - 1], record)
    top = 2 * record.edges[-1] - record.edges[-2]  # where the last bin would end, were it not open
    if record.scale == "share" and top > 0.98:
        return "100%"
    return _edge_label(record.edges[-1] if record.scale == "count" else top, record) + "+"


def _edge_label(edge: float, record: FilterRecord) -> str:
    return format_value(float(f"{edge:.2g}"), record)
