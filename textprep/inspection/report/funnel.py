"""The steps that dropped documents, in the order in which they ran, each with examples."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import pyarrow as pa

from textprep.dataset.dropped import Example
from textprep.dataset.manifest import AnyManifest
from textprep.inspection.drops import (
    CorpusOrder,
    Drop,
    Part,
    Place,
    drops_in,
    is_among,
    lacks_lists,
    parts_of,
)
from textprep.inspection.passages import start_of_match
from textprep.inspection.reasons import Reasons, Threshold
from textprep.inspection.report.histogram import Histogram, histogram_of
from textprep.inspection.texts import ItemTexts, Text, Texts

EXAMPLES = 3  # on each side
MANY_THRESHOLDS = 80  # with more, as in a large mix, each gets one example on each side
MOST_CHARACTERS, MOST_LINES = 300, 5  # of an example's text
MOST_INPUT_BYTES = 500_000_000  # to read for all of their texts


@dataclass
class Quote:
    place: Place
    id: str | None
    caption: str
    other: "Quote | None" = None  # the document, or the benchmark's item, that it went for
    is_item: bool = False
    is_from_the_middle: bool = False
    lines: tuple[str, ...] = ()
    characters_left: int = 0
    why_no_text: str | None = None


class Stage(NamedTuple):
    reason: str
    meaning: str
    histogram: Histogram | None
    reached: int
    dropped: int
    kept_quotes: list[Quote]
    dropped_quotes: list[Quote]


class Funnel(NamedTuple):
    source: str | None
    read: int
    stages: list[Stage]


def funnels_of(folder: str, manifest: AnyManifest) -> list[Funnel]:
    """One for each source of a mix. None at all if nothing was measured or dropped."""
    reasons = Reasons(folder, manifest)
    if not reasons.filters and not manifest.ledger.documents.dropped:
        return []
    lists = _Lists(parts_of(folder, manifest), reasons)
    if manifest.sources and not lacks_lists(manifest):
        funnels = [
            _funnel(source.name, source.documents_read, lists.counts[source.name], lists)
            for source in manifest.sources
        ]
    else:
        documents = manifest.ledger.documents
        funnels = [_funnel(None, documents.read, documents.dropped, lists)]

    quotes = list(_quotes_in(funnels))
    items, item_texts = {}, ItemTexts(folder, manifest, MOST_INPUT_BYTES)
    for quote in sorted((own for own in quotes if own.is_item), key=lambda own: own.place):
        items[quote.place] = item_texts.of(*quote.place)
        _fill(quote, items[quote.place])

    order, texts = CorpusOrder(manifest), Texts(folder, manifest, MOST_INPUT_BYTES)
    of_documents = [quote for quote in quotes if not quote.is_item]
    for quote in sorted(of_documents, key=lambda own: order.key(*own.place)):
        found = texts.of(*quote.place)
        item = items[quote.other.place].text if quote.other and quote.other.is_item else None
        _fill(quote, found, start_of_match(found.text, item) if found.text and item else 0)
    return funnels


def _fill(quote: Quote, found: Text, start: int = 0) -> None:
    quote.why_no_text, quote.is_from_the_middle = found.why_not, start > 0
    if text := (found.text or "")[start:]:
        quote.lines = tuple(text[:MOST_CHARACTERS].splitlines()[:MOST_LINES])
        quote.characters_left = max(len(text.rstrip()) - len("\n".join(quote.lines)), 0)


class _Lists:
    """What the lists of drops say of each source. Few of them need to be opened for it."""

    def __init__(self, parts: list[Part], reasons: Reasons) -> None:
        self.reasons = reasons
        self.load = lru_cache(maxsize=1)(lambda number: parts[number].load())
        self.counts: dict[str | None, Counter[str]] = defaultdict(Counter)
        self.first_with: dict[tuple[str | None, str], int] = {}  # by source and reason
        repeated: set[Drop] = set()
        for number, part in enumerate(parts):
            if part.first:
                self._count(number, reasons.source_of(part.first[0]), part.reasons)
                continue
            for drop in drops_in(self.load(number)):
                if drop.record is not None and drop not in repeated:
                    self._count(number, reasons.source_of(drop.file), {drop.reason: 1})
                if drop.reason == "only_delimiters":  # it is listed once for each epoch
                    repeated.add(drop)

    def _count(self, number: int, source: str | None, counts: dict[str, int]) -> None:
        self.counts[source].update(counts)
        for reason in counts:
            self.first_with.setdefault((source, reason), number)

    def first_drops(self, source: str | None, reason: str) -> Iterator[Drop]:
        if (source, reason) in self.first_with:
            table: pa.Table = self.load(self.first_with[source, reason])
            for drop in drops_in(table.filter(is_among(table["reason"], [reason]))):
                if drop.record is not None and self.reasons.source_of(drop.file) == source:
                    yield drop


def _funnel(source: str | None, read: int, dropped: dict[str, int], lists: _Lists) -> Funnel:
    reasons, stages, left = lists.reasons, [], read
    records = {own.reason: own for own in reasons.filters if own.source == source}
    most = EXAMPLES if len(reasons.filters) <= MANY_THRESHOLDS else 1
    for reason in reasons.in_order([*dropped, *records], source):
        threshold, histogram, kept = reasons.threshold(source, reason), None, []
        if threshold and (record := records.get(reason)):
            histogram = histogram_of(record, threshold)
            kept = [_measured(one, threshold) for one in record.kept_examples[:most]]
            gone = [_measured(one, threshold) for one in record.dropped_examples[:most]]
        else:
            drops = islice(lists.first_drops(source, reason), most)
            gone = [_explained(drop, reasons) for drop in drops]
        meaning, count = reasons.meaning(source, reason), dropped.get(reason, 0)
        stages.append(Stage(reason, meaning, histogram, left, count, kept, gone))
        left -= count
    return Funnel(source, read, stages)


def _measured(example: Example, threshold: Threshold) -> Quote:
    return Quote(Place(example.file, example.record), example.id, threshold.shown(example.value))


def _explained(drop: Drop, reasons: Reasons) -> Quote:
    caption = reasons.detail(drop) if drop.value is not None or drop.note else ""
    place = drop.other or drop.item
    other = place and Quote(place, None, "", is_item=drop.item is not None)
    return Quote(Place(drop.file, drop.record or 0), drop.id, caption, other)


def _quotes_in(funnels: list[Funnel]) -> Iterator[Quote]:
    for stage in (stage for funnel in funnels for stage in funnel.stages):
        for quote in stage.kept_quotes + stage.dropped_quotes:
            yield quote
            if quote.other:
                yield quote.other
