"""For the report: each threshold's histogram, and examples from both sides of it."""

from collections.abc import Container, Iterable, Iterator, Sequence
from copy import copy
from itertools import takewhile
from typing import Literal

import numpy as np

from textprep.arrays import Array
from textprep.dataset.dropped import Example, FilterRecord
from textprep.engine.cache.blocks import read_table
from textprep.selection.corpus_blocks import BlockDocuments
from textprep.selection.drop_lists import Filter
from textprep.selection.filters import TooLong, TooShort
from textprep.steps.checks import Check

BINS = 40
BINS_PER_DOUBLING, MOST_DOUBLINGS = 3, 20
EXAMPLES = 3  # on each side
TOKENIZING = "tokenizing"  # the step whose measures are the block's own table


def edges_of(check: Check) -> list[float]:
    """They follow from the threshold alone, so that the counts of all tasks add up."""
    limit = check.limit
    if check.scale == "count":  # such values span orders of magnitude
        reach = BINS_PER_DOUBLING * MOST_DOUBLINGS
        anchor = limit if 1 <= limit <= 2**MOST_DOUBLINGS else 1
        edges = [anchor * 2 ** (n / BINS_PER_DOUBLING) for n in range(-reach, reach + 1)]
        edges = [edge for edge in edges if 1 <= edge <= 2**MOST_DOUBLINGS]
    else:
        top = 5 * limit or 1
        if check.scale == "share":  # what passes a least share may lie anywhere up to 1
            top = 1 if check.side == "min" else min(top, 1)
        bins_below = round(BINS * limit / top)
        width = limit / bins_below if bins_below else top / BINS
        edges = [n * width for n in range(1, round(top / width))]
    # Rounded, since powers differ in their last digit from one machine to the next.
    rounded = {float(f"{edge:.6g}") for edge in edges} - {float(f"{limit:.6g}")}
    return sorted(rounded | {float(limit)})


def length_checks(filters: Sequence[Filter]) -> list[Check]:
    """The limits on a document's tokens, which have histograms like those of curation."""

    def on_tokens(reason: str, side: Literal["min", "max"], limit: int) -> Check:
        measure = {"step": TOKENIZING, "column": "length", "description": "tokens"}
        return Check(reason=reason, side=side, limit=limit, scale="count", **measure)

    checks = []
    for rule in filters:
        if isinstance(rule, TooShort):
            checks.append(on_tokens(rule.reason, "min", rule.least_tokens))
        if isinstance(rule, TooLong):
            checks.append(on_tokens(rule.reason, "max", rule.most_tokens))
    return checks


def reasons_before_lengths(filters: Sequence[Filter]) -> list[str]:
    earlier = takewhile(lambda rule: not isinstance(rule, TooShort | TooLong), filters)
    return [rule.reason for rule in earlier]


def records_of(
    documents: BlockDocuments,
    checks: Sequence[Check],
    before_lengths: Container[str],
    source: str | None,
) -> Iterator[FilterRecord]:
    """`checks` are in the order in which they judged."""
    is_left = np.ones(len(documents.table), np.bool_)
    for check in checks:
        if check.step == TOKENIZING:
            values = documents.lengths.astype(np.float64)
            is_left &= ~_gone_for(before_lengths, documents)
        else:
            values = check.values(documents.text_measures(check.step))
        edges = edges_of(check)
        fails, has_value = check.fails(values), is_left & ~np.isnan(values)
        # A value at the limit passes, so it belongs to the bin on that side.
        bins = np.searchsorted(edges, values[has_value], "right" if check.side == "min" else "left")
        distances = np.abs(values - check.limit)
        yield FilterRecord(
            source=source,
            reason=check.reason,
            side=check.side,
            limit=float(check.limit),  # as the memo gives it back, so a rerun has the same bytes
            description=check.description,
            scale=check.scale,
            reached=int(is_left.sum()),
            dropped=int((is_left & fails).sum()),
            edges=edges,
            counts=np.bincount(bins, minlength=len(edges) + 1).tolist(),
            kept_examples=_nearest(documents, values, distances, has_value & ~fails),
            dropped_examples=_nearest(documents, values, distances, has_value & fails),
        )
        is_left &= ~fails


def _gone_for(reasons: Container[str], documents: BlockDocuments) -> Array:
    is_gone = np.zeros(len(documents.table), np.bool_)
    for dropped in documents.block.drop_lists:
        if dropped.reason in reasons:
            is_gone[read_table(documents.cache, dropped.documents)["document"].to_numpy()] = True
    return is_gone


def _nearest(
    documents: BlockDocuments, values: Array, distances: Array, among: Array
) -> list[Example]:
    numbers = np.flatnonzero(among)
    if len(numbers) > EXAMPLES:  # spares sorting them all
        farthest = np.partition(distances[numbers], EXAMPLES)[EXAMPLES]
        numbers = numbers[distances[numbers] <= farthest]
    nearest = numbers[np.argsort(distances[numbers], kind="stable")[:EXAMPLES]]
    return [
        Example(
            documents.block.origin.files[documents.table["file"][number].as_py()],
            int(documents.records[number]),
            documents.table["id"][number].as_py(),
            float(values[number]),
        )
        for number in nearest.tolist()
    ]


def added_up(records: Iterable[FilterRecord]) -> list[FilterRecord]:
    """One for each threshold. Its examples are the first, so that few files need be read."""
    totals: dict[tuple[str | None, str], FilterRecord] = {}
    for record in records:
        if (total := totals.get((record.source, record.reason))) is None:
            totals[record.source, record.reason] = copy(record)
            continue
        total.reached += record.reached
        total.dropped += record.dropped
        total.counts = np.add(total.counts, record.counts).tolist()
        total.kept_examples = (total.kept_examples + record.kept_examples)[:EXAMPLES]
        total.dropped_examples = (total.dropped_examples + record.dropped_examples)[:EXAMPLES]
    return list(totals.values())
