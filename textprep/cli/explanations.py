"""`textprep inspect --dropped` and `--id`."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby, islice
from typing import Any

from textprep.cli.app import print_json
from textprep.cli.terminal import say, say_table, say_wrapped, stdout
from textprep.config.quantities import counted
from textprep.dataset.manifest import AnyManifest
from textprep.errors import some_of
from textprep.inspection.drops import REJECTED, Drop, drops_of
from textprep.inspection.fates import Fate, fates_of
from textprep.inspection.passages import start_of_match
from textprep.inspection.reasons import Reasons
from textprep.inspection.texts import ItemTexts, Text, Texts

MOST_SHOWN = 20
MOST_LINES, MOST_CHARACTERS = 5, 400  # of a text


def show_dropped(folder: str, manifest: AnyManifest, typed: Sequence[str], as_json: bool) -> None:
    reasons, texts = Reasons(folder, manifest), Texts(folder, manifest)
    chosen = reasons.matching(typed)
    drops = drops_of(folder, manifest, chosen)
    with _quiet_on_a_closed_pipe():
        if not chosen:
            nothing = f"No document was dropped as {' or '.join(typed)}. " if typed else ""
            say_wrapped(nothing + reasons.listed(), error=as_json)
        elif as_json:
            for drop, text in map(texts.with_text, drops):
                print(json.dumps(_drop_fields(drop, reasons) | _text_fields(text)), file=stdout())
        else:
            first = list(islice(drops, MOST_SHOWN + 1))
            _say_drops(first, chosen, reasons, texts, ItemTexts(folder, manifest))


def show_fates(folder: str, manifest: AnyManifest, typed: str, as_json: bool) -> None:
    reasons, texts = Reasons(folder, manifest), Texts(folder, manifest)
    fates = fates_of(folder, manifest, typed, texts)
    with _quiet_on_a_closed_pipe():
        if as_json:
            print_json({"documents": [_fate_fields(fate, reasons, texts) for fate in fates]})
            return
        for number, fate in enumerate(fates[:MOST_SHOWN]):
            if number:
                say("")
            _say_fate(fate, reasons, texts)
        if fates[MOST_SHOWN:]:
            say(f"\nThese are the first {MOST_SHOWN} of {len(fates):,}. --json prints them all.")


@contextmanager
def _quiet_on_a_closed_pipe() -> Iterator[None]:
    try:
        yield
        stdout().flush()
    except BrokenPipeError:  # such as `head`, which has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), stdout().fileno())


def _drop_fields(drop: Drop, reasons: Reasons) -> dict[str, Any]:
    fields = {"file": drop.file, "record": drop.record, "id": drop.id}
    return fields | _reason_fields(drop, reasons)


def _reason_fields(drop: Drop, reasons: Reasons) -> dict[str, Any]:
    fields: dict[str, Any] = {"reason": drop.reason, "detail": reasons.detail(drop)}
    if drop.value is not None:
        fields["value"] = drop.value
    if threshold := reasons.threshold(reasons.source_of(drop.file), drop.reason):
        fields["limit"] = float(threshold.limit)
    if drop.other:
        fields["duplicate_of"] = drop.other._asdict()
    if drop.item:
        fields["benchmark_item"] = drop.item._asdict()
    return fields


def _text_fields(text: Text) -> dict[str, str]:
    fields = {"text": text.text, "why_no_text": text.why_not}
    return {name: value for name, value in fields.items() if value is not None}


def _fate_fields(fate: Fate, reasons: Reasons, texts: Texts) -> dict[str, Any]:
    written = [
        {"split": split, "shard": shard, "rows": sorted(rows)}
        for (split, shard), rows in fate.rows.items()
    ]
    fields = {"file": fate.file, "record": fate.record, "id": fate.id, "written": written}
    why = _reason_fields(fate.drops[0], reasons) if fate.drops else {}
    return fields | why | _text_fields(texts.of(fate.file, fate.record))


def _say_drops(
    drops: list[Drop], chosen: list[str], reasons: Reasons, texts: Texts, items: ItemTexts
) -> None:
    ledger = reasons.manifest.ledger
    counts = {reason: ledger.documents.dropped.get(reason, 0) for reason in chosen}
    rows = {reason: counted(count, "document") for reason, count in counts.items()}
    if REJECTED in rows and ledger.rejected_files:
        rows[REJECTED] += f" and {counted(ledger.rejected_files, 'file')}"
    say_table(list(rows.items()))
    shown = drops[:MOST_SHOWN]
    # First and in order, so that no input is read once for each pair.
    near = {drop.other for drop in shown if drop.other and drop.reason == "near_duplicate"}
    originals = {place: texts.of(*place) for place in sorted(near)}
    held = {place: items.of(*place) for place in sorted({own.item for own in shown if own.item})}
    for drop, text in map(texts.with_text, shown):
        say("")
        _say_line(_heading(drop.file, drop.record, drop.id))
        _say_line(f"  {drop.reason}: {reasons.detail(drop)}")
        item = held[drop.item] if drop.item else Text()
        _say_text(text, start_of_match(text.text, item.text) if text.text and item.text else 0)
        if drop.item:
            say("  The item:")
            _say_text(item)
        elif drop.other and drop.reason == "near_duplicate":
            say("  The document that stays:")
            _say_text(originals[drop.other])
    if drops[MOST_SHOWN:]:
        narrowing = ", and --reason chooses among them" if chosen[1:] else ""
        say(f"\nThese are the first {MOST_SHOWN}. --json prints them all{narrowing}.")


def _say_fate(fate: Fate, reasons: Reasons, texts: Texts) -> None:
    _say_line(_heading(fate.file, fate.record, fate.id))
    for (split, shard), rows in fate.rows.items():
        noun = "row" if len(rows) == 1 else "rows"
        where = f"{noun} {some_of(_spans(rows))}" if rows else "without a sample"
        say(f"  written to {split}, {where}, in {shard}")
    for drop in fate.drops[:1]:
        _say_line(f"  dropped as {drop.reason}: {reasons.detail(drop)}")
    _say_text(texts.of(fate.file, fate.record))


def _spans(rows: Iterable[int]) -> list[str]:
    """Such as ["3 to 5", "9"]."""
    runs = groupby(enumerate(sorted(rows)), key=lambda pair: pair[1] - pair[0])
    spans = ([row for _, row in run] for _, run in runs)
    return [f"{span[0]} to {span[-1]}" if span[1:] else str(span[0]) for span in spans]


def _heading(file: str, record: int | None, id: str | None) -> str:
    place = file if record is None else f"{file}:{record}"
    return place if id is None else f"{place}, id {id[:MOST_CHARACTERS]}"


def _say_line(line: str) -> None:
    say_wrapped(line.replace("\n", "\\n"), indent=4)


def _say_text(text: Text, start: int = 0) -> None:
    if text.why_not:
        _say_line(f"  Its text is not shown: {text.why_not}.")
    if text.text:
        if start:
            say(f"  ... after {counted(start, 'character')}")
        lines = text.text[start : start + MOST_CHARACTERS].split("\n")[:MOST_LINES]
        # With a margin, no text can pass for a heading.
        for line in lines:
            say(f"  | {line}")
        if left := len(text.text) - start - len("\n".join(lines)):
            say(f"  ... and {counted(left, 'more character')}")
