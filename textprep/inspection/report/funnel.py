"""The steps that dropped documents, in the order in which they ran, each with examples."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from textprep.dataset.dropped import Example, FilterRecord
from textprep.dataset.manifest import Manifest
from textprep.inspection.drops import (
    CorpusOrder,
    Drop,
    Part,
    Place,
    is_among,
    iter_drops,
    lacks_lists,
    list_parts,
)
from textprep.inspection.reasons import Cause, Reasons, find_leak, format_example
from textprep.inspection.report.charts import Histogram, draw_histogram
from textprep.inspection.texts import InputTexts, ItemTexts, Text

EXAMPLES = 3  # on each side
MANY_THRESHOLDS = 80  # with more, as in a large mix, each gets one example on each side
MOST_CHARACTERS, MOST_LINES = 300, 5  # of an example's text
MOST_INPUT_BYTES = 500_000_000  # to read for all of their texts


@dataclass
class Quote:
    place: Place
    id: str | None = None
    caption: str = ""
    other: "Quote | None" = None  # the document, or the benchmark's item, that it went for
    is_item: bool = False
    is_from_the_middle: bool = False
    lines: tuple[str, ...] = ()
    characters_left: int = 0
    why_no_text: str | None = None
    note: str | None = None  # why its text is not the one that the step saw

    def fill(self, found: Text, start: int = 0) -> None:
        self.why_no_text, self.note, self.is_from_the_middle = found.why_not, found.note, start > 0
        if text := (found.text or "")[start:]:
            self.lines = tuple(text[:MOST_CHARACTERS].splitlines()[:MOST_LINES])
            self.characters_left = max(len(text.rstrip()) - len("\n".join(self.lines)), 0)


class FunnelRow(NamedTuple):
    cause: Cause
    meaning: str
    histogram: Histogram | None
    reached: int
    dropped: int
    kept_quotes: list[Quote]
    dropped_quotes: list[Quote]

    @property
    def quotes(self) -> list[Quote]:
        others = [quote.other for quote in self.dropped_quotes if quote.other]
        return [*self.kept_quotes, *self.dropped_quotes, *others]


class Funnel(NamedTuple):
    source: str | None
    read: int
    rows: list[FunnelRow]


def build_funnels(folder: str, manifest: Manifest) -> list[Funnel]:
    """One for each source of a mix. None at all if nothing was measured or dropped."""
    reasons, documents = Reasons(folder, manifest), manifest.ledger.documents
    if not reasons.thresholds and not documents.dropped:
        return []
    lists = _DropCounts(list_parts(folder, manifest), reasons)
    if manifest.sources and not lacks_lists(manifest):
        funnels = [
            _build_funnel(source.name, source.documents_read, lists) for source in manifest.sources
        ]
    else:  # the ledger also knows what has no list
        for reason, count in documents.dropped.items():
            if not reasons.is_shared(None, reason):
                lists.counts[Cause(None, reason)] = count
        funnels = [_build_funnel(None, documents.read, lists)]
    _fill_quotes(folder, manifest, [row for funnel in funnels for row in funnel.rows])
    return funnels


class _DropCounts:
    """How many documents went for each cause, and where the first are listed.

    The manifest's counts spare opening a list, unless its rows are of several sources or it has a
    reason that steps share.
    """

    def __init__(self, parts: list[Part], reasons: Reasons) -> None:
        self.reasons = reasons
        self.load = lru_cache(maxsize=1)(lambda number: parts[number].load())
        self.counts = Counter[Cause]()
        self.first_part: dict[Cause, int] = {}
        self.repeated: set[Drop] = set()
        for number, part in enumerate(parts):
            for cause, count in self._count(number, part):
                self.counts[cause] += count
                self.first_part.setdefault(cause, number)

    def _count(self, number: int, part: Part) -> Iterator[tuple[Cause, int]]:
        if not part.first:
            for drop in iter_drops(self.load(number)):
                if drop.record is not None and drop not in self.repeated:
                    yield self.reasons.cause_of(drop), 1
                if drop.reason == "only_delimiters":  # it is listed once for each epoch
                    self.repeated.add(drop)
            return
        source = self.reasons.source_of(part.first[0])
        for reason, count in part.reasons.items():
            if self.reasons.is_shared(source, reason):
                for step in self._rows(number, reason)["step"].value_counts().to_pylist():
                    yield Cause(source, reason, step["values"]), step["counts"]
            else:
                yield Cause(source, reason), count

    def _rows(self, number: int, reason: str) -> pa.Table:
        table = self.load(number)
        return table.filter(is_among(table["reason"], [reason]))

    def first_drops(self, cause: Cause) -> Iterator[Drop]:
        if cause in self.first_part:
            rows = self._rows(self.first_part[cause], cause.reason)
            if cause.step is not None:
                rows = rows.filter(pc.equal(rows["step"], cause.step))
            for drop in iter_drops(rows):
                if drop.record is not None and self.reasons.source_of(drop.file) == cause.source:
                    yield drop


def _build_funnel(source: str | None, read: int, lists: _DropCounts) -> Funnel:
    reasons, rows, left = lists.reasons, [], read
    causes = [cause for cause in (*lists.counts, *reasons.thresholds) if cause.source == source]
    most = EXAMPLES if len(reasons.thresholds) <= MANY_THRESHOLDS else 1
    for cause in reasons.in_order(source, causes):
        if threshold := reasons.thresholds.get(cause):
            histogram = draw_histogram(threshold)
            kept = _quote_examples(threshold.kept_examples[:most], threshold)
            gone = _quote_examples(threshold.dropped_examples[:most], threshold)
        else:
            histogram, kept = None, []
            gone = [_quote_drop(drop, reasons) for drop in islice(lists.first_drops(cause), most)]
        dropped = lists.counts[cause]
        rows.append(FunnelRow(cause, reasons.meaning(cause), histogram, left, dropped, kept, gone))
        left -= dropped
    return Funnel(source, read, rows)


def _quote_examples(examples: list[Example], threshold: FilterRecord) -> list[Quote]:
    return [
        Quote(Place(example.file, example.record), example.id, format_example(example, threshold))
        for example in examples
    ]


def _quote_drop(drop: Drop, reasons: Reasons) -> Quote:
    caption = reasons.explain(drop) if drop.value is not None or drop.note else ""
    place = drop.original or drop.item
    other = place and Quote(place, is_item=drop.item is not None)
    return Quote(Place(drop.file, drop.record or 0), drop.id, caption, other)


def _fill_quotes(folder: str, manifest: Manifest, rows: list[FunnelRow]) -> None:
    """In the order of their files, so that none is read twice."""
    quotes = [(quote, row.cause) for row in rows for quote in row.quotes]
    items, item_texts = {}, ItemTexts(folder, manifest, MOST_INPUT_BYTES)
    of_items = [quote for quote, _ in quotes if quote.is_item]
    for quote in sorted(of_items, key=lambda quote: quote.place):
        items[quote.place] = item_texts.of(*quote.place)
        quote.fill(items[quote.place])

    order, texts = CorpusOrder(manifest), InputTexts(folder, manifest, MOST_INPUT_BYTES)
    of_documents = [(quote, cause) for quote, cause in quotes if not quote.is_item]
    for quote, cause in sorted(of_documents, key=lambda pair: order.key(*pair[0].place)):
        found = texts.of(*quote.place, cause.reason, cause.step)
        item = items[quote.other.place].text if quote.other and quote.other.is_item else None
        quote.fill(found, find_leak(found.text, item))
