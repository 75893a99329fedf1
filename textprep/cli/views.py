"""What `textprep inspect` prints, as text or as JSON. Each `show_` function is one of its modes."""

import json
from collections.abc import Iterable, Sequence
from itertools import groupby, islice
from typing import Any

from textprep import storage
from textprep.cli.tables import manifest_rows, tokenizer_rows
from textprep.cli.terminal import (
    ignore_closed_pipe,
    print_json,
    say,
    say_table,
    say_wrapped,
    stdout,
)
from textprep.config.quantities import counted
from textprep.dataset.folder import list_dataset_files, read_tokenizer_files, retired_path
from textprep.dataset.manifest import (
    Manifest,
    TokenizerManifest,
    load_tokenizer_manifest,
    shards_of,
)
from textprep.dataset.shards import SEQUENCES
from textprep.dataset.versions import id_of
from textprep.errors import UsageError, some_of
from textprep.inspection.drops import REJECTED, Drop, read_drops
from textprep.inspection.lookup import Outcome, look_up
from textprep.inspection.reasons import Reasons, find_leak
from textprep.inspection.texts import InputTexts, ItemTexts, Text
from textprep.loader.dataset import Piece, dataset_of
from textprep.tokenizers.base import Tokenizer
from textprep.tokenizers.loading import restore_tokenizer

MOST_SHOWN = 20
MOST_LINES, MOST_CHARACTERS = 5, 400  # of a text


def show_contents(manifest: Manifest, as_json: bool) -> None:
    if not as_json:
        say_table(manifest_rows(manifest))
        return
    if manifest.has_tokens:
        samples = manifest.samples or None
        of_kind = {"layout": manifest.layout, "samples": samples, "tokenizer": manifest.tokenizer}
    else:
        of_kind = {name: getattr(manifest, name) for name in ("format", "text_field", "fields")}
    splits = {
        name: {
            "shards": len(split.shards),
            "rows": split.rows,
            "tokens": split.tokens,
            "documents": split.documents,
            "bytes": sum(file.bytes for shard in split.shards for file in shard.files),
        }
        for name, split in manifest.splits.items()
    }
    print_json(
        {
            "kind": manifest.kind,
            **of_kind,
            "version": id_of(manifest),
            **_origin_fields(manifest),
            "splits": splits,
            "sources": manifest.sources,
            "benchmarks": manifest.benchmarks or [],
            **({"preferences": manifest.preferences} if manifest.preferences else {}),
        }
    )


def show_tokenizer(folder: str, files: bool, as_json: bool) -> None:
    manifest = load_tokenizer_manifest(folder)
    paths = [f"{folder}/{file.path}" for file in manifest.files]
    if files and as_json:
        print_json({"files": paths})
    elif files:
        say("\n".join(paths))
    elif as_json:
        fields = {"kind": manifest.kind, "vocab_size": manifest.vocab_size}
        print_json(fields | _origin_fields(manifest) | {"files": manifest.files})
    else:
        say_table(tokenizer_rows(manifest))


def _origin_fields(manifest: Manifest | TokenizerManifest) -> dict[str, Any]:
    return {
        "settings": manifest.settings,
        "input_files": len(manifest.inputs),
        "input_bytes": sum(file.bytes for file in manifest.inputs),
        "ledger": manifest.ledger,
    }


def show_files(folder: str, manifest: Manifest, split: str, as_json: bool) -> None:
    present = list_dataset_files(folder)
    paths = []
    for shard in shards_of(folder, manifest, split):
        has_moved = shard.path not in present and retired_path(shard.path) in present
        paths.append(f"{folder}/{retired_path(shard.path) if has_moved else shard.path}")
    if as_json:
        print_json({"split": split, "files": paths})
    else:
        for path in paths:
            say(path)


def show_row(folder: str, manifest: Manifest, split: str, row: int, as_json: bool) -> None:
    if not manifest.has_tokens:
        raise UsageError(
            f"{storage.shown(folder)} holds records, and --row shows tokens. Read the shards that "
            "--files lists, or find one record with --id."
        )
    show = print_json if as_json else _say_sides if manifest.has_sides else _say_row
    show(_trace_row(folder, manifest, split, row))


def _trace_row(folder: str, manifest: Manifest, split: str, row: int) -> dict[str, Any]:
    dataset, record = dataset_of(folder, manifest, split), manifest.tokenizer
    if not 0 <= row < len(dataset):
        raise UsageError(
            f"There is no --row {row}: split {split} of {storage.shown(folder)} has "
            f"{len(dataset):,} row(s), counted from 0."
        )
    tokenizer = restore_tokenizer(record.kind, read_tokenizer_files(folder, record))
    if manifest.has_sides:
        return {"split": split, "row": row} | _trace_sides(
            dataset[row], dataset.pieces(row)[0], tokenizer
        )
    ids, pieces = dataset[row].tolist(), dataset.pieces(row)
    traced: dict[str, Any] = {
        "split": split,
        "row": row,
        "ids": ids,
        "padding": len(ids) - sum(piece.end - piece.start for piece in pieces),
        "pieces": [
            piece._asdict() | {"text": tokenizer.decode(ids[piece.start : piece.end])}
            for piece in pieces
        ],
    }
    if manifest.layout.has_mask:
        mask = traced["loss_mask"] = dataset.with_boundaries()[row]["loss_mask"].tolist()
        for piece in traced["pieces"]:
            runs = groupby(range(piece["start"], piece["end"]), key=mask.__getitem__)
            piece["stretches"] = [
                {"trained": is_trained, "text": tokenizer.decode(ids[slot] for slot in slots)}
                for is_trained, slots in runs
            ]
    return traced


def _trace_sides(row: Any, piece: Piece, tokenizer: Tokenizer) -> dict[str, Any]:
    traced = {"file": piece.file, "record": piece.record, "id": piece.id, **row}
    for name in SEQUENCES:
        if (key := f"{name}_ids") in row:
            traced |= {key: row[key].tolist(), name: tokenizer.decode(row[key])}
    return traced


def _say_sides(traced: dict[str, Any]) -> None:
    origin = f"{traced['file']}, record {traced['record']}"
    origin += f", id {traced['id']}" if traced["id"] is not None else ""
    origin += f", margin {traced['margin']:g}" if "margin" in traced else ""
    say(f"Row {traced['row']} of {traced['split']}: {origin}".replace("\n", "\\n"))
    for name in (name for name in SEQUENCES if name in traced):
        label = f", labelled {'good' if traced['label'] else 'bad'}" if name == "completion" else ""
        say("")
        say(f"{name.title()}{label}: {counted(len(traced[f'{name}_ids']), 'token')}")
        for line in traced[name].replace("\n", "↵\n").removesuffix("\n").split("\n"):
            say(f"  | {line}")


def _say_row(traced: dict[str, Any]) -> None:
    size = f"{len(traced['ids']):,} ids, {traced['padding']:,} of them padding"
    say(f"Row {traced['row']} of {traced['split']}: {size}")
    if "loss_mask" in traced:
        say(f"{sum(traced['loss_mask']):,} are trained: those on the lines marked +")
    for piece in traced["pieces"]:
        origin = f"{piece['file']}, record {piece['record']}"
        origin += f", id {piece['id']}" if piece["id"] is not None else ""
        origin += f", from its token {piece['offset']}" if piece["offset"] else ""
        say("")
        say(f"[{piece['start']}:{piece['end']}] {origin}".replace("\n", "\\n"))
        # With a margin, no text can pass for a heading.
        for line in [] if "stretches" in piece else piece["text"].split("\n"):
            say(f"  | {line}")
        for stretch in piece.get("stretches", ()):
            # A line also ends where the mask changes, so the text's own line breaks are shown.
            for line in stretch["text"].replace("\n", "↵\n").removesuffix("\n").split("\n"):
                say(f"  {'+' if stretch['trained'] else '|'} {line}")


def show_dropped(folder: str, manifest: Manifest, typed: Sequence[str], as_json: bool) -> None:
    reasons, texts = Reasons(folder, manifest), InputTexts(folder, manifest)
    chosen = reasons.match(typed)
    drops = read_drops(folder, manifest, chosen)
    with ignore_closed_pipe():
        if not chosen:
            nothing = f"No document was dropped as {' or '.join(typed)}. " if typed else ""
            say_wrapped(nothing + reasons.describe(), error=as_json)
        elif as_json:
            for drop, text in map(texts.with_text, drops):
                fields = _place_fields(drop) | _reason_fields(drop, reasons) | _text_fields(text)
                print(json.dumps(fields), file=stdout())
        else:
            first = list(islice(drops, MOST_SHOWN + 1))
            _say_counts(manifest, chosen)
            _say_drops(first[:MOST_SHOWN], reasons, texts, ItemTexts(folder, manifest))
            if first[MOST_SHOWN:]:
                narrowing = ", and --reason chooses among them" if chosen[1:] else ""
                say(f"\nThese are the first {MOST_SHOWN}. --json prints them all{narrowing}.")


def _say_counts(manifest: Manifest, reasons: list[str]) -> None:
    dropped, files = manifest.ledger.documents.dropped, manifest.ledger.rejected_files
    rows = {reason: counted(dropped.get(reason, 0), "document") for reason in reasons}
    if REJECTED in rows and files:
        rows[REJECTED] += f" and {counted(files, 'file')}"
    say_table(rows.items())


def _say_drops(drops: list[Drop], reasons: Reasons, texts: InputTexts, items: ItemTexts) -> None:
    # First and in order, so that no input is read once for each pair.
    near = [
        (drop.original, drop)
        for drop in drops
        if drop.original and reasons.kind(reasons.cause_of(drop)) == "near_duplicate"
    ]
    originals = {drop: texts.of(*place, drop.reason, drop.step) for place, drop in sorted(near)}
    held = {place: items.of(*place) for place in sorted({drop.item for drop in drops if drop.item})}
    for drop, text in map(texts.with_text, drops):
        say("")
        _say_heading(drop)
        _say_line(f"  {reasons.cause_of(drop).label}: {reasons.explain(drop)}")
        item = held[drop.item] if drop.item else Text()
        _say_text(text, find_leak(text.text, item.text))
        if drop.item:
            say("  The item:")
            _say_text(item)
        elif drop in originals:
            say("  The document that stays:")
            _say_text(originals[drop])


def show_documents(folder: str, manifest: Manifest, typed: str, as_json: bool) -> None:
    reasons, texts = Reasons(folder, manifest), InputTexts(folder, manifest)
    outcomes = look_up(folder, manifest, typed, texts)
    with ignore_closed_pipe():
        if as_json:
            fields = [_outcome_fields(outcome, reasons, texts) for outcome in outcomes]
            print_json({"documents": fields})
            return
        for number, outcome in enumerate(outcomes[:MOST_SHOWN]):
            if number:
                say("")
            _say_outcome(outcome, reasons, texts)
        if outcomes[MOST_SHOWN:]:
            say(f"\nThese are the first {MOST_SHOWN} of {len(outcomes):,}. --json prints them all.")


def _outcome_fields(outcome: Outcome, reasons: Reasons, texts: InputTexts) -> dict[str, Any]:
    written = [
        {"split": split, "shard": shard, "rows": sorted(rows)}
        for (split, shard), rows in outcome.rows.items()
    ]
    why = _reason_fields(outcome.drops[0], reasons) if outcome.drops else {}
    return _place_fields(outcome) | {"written": written} | why | _text_fields(outcome.text(texts))


def _say_outcome(outcome: Outcome, reasons: Reasons, texts: InputTexts) -> None:
    _say_heading(outcome)
    for (split, shard), rows in outcome.rows.items():
        noun = "row" if len(rows) == 1 else "rows"
        where = f"{noun} {some_of(_format_ranges(rows))}" if rows else "without a sample"
        say(f"  written to {split}, {where}, in {shard}")
    for drop in outcome.drops[:1]:
        _say_line(f"  dropped as {reasons.cause_of(drop).label}: {reasons.explain(drop)}")
    _say_text(outcome.text(texts))


def _format_ranges(rows: Iterable[int]) -> list[str]:
    """Such as ["3 to 5", "9"]."""
    runs = groupby(enumerate(sorted(rows)), key=lambda pair: pair[1] - pair[0])
    spans = ([row for _, row in run] for _, run in runs)
    return [f"{span[0]} to {span[-1]}" if span[1:] else str(span[0]) for span in spans]


def _place_fields(document: Drop | Outcome) -> dict[str, Any]:
    return {"file": document.file, "record": document.record, "id": document.id}


def _reason_fields(drop: Drop, reasons: Reasons) -> dict[str, Any]:
    cause = reasons.cause_of(drop)
    threshold = reasons.threshold_of(drop)
    fields = {
        "reason": drop.reason,
        "step": cause.step,
        "detail": reasons.explain(drop),
        "value": drop.value,
        "limit": threshold and float(threshold.limit),
        "duplicate_of": drop.original and drop.original._asdict(),
        "benchmark_item": drop.item and drop.item._asdict(),
    }
    return {name: value for name, value in fields.items() if value is not None}


def _text_fields(text: Text) -> dict[str, str]:
    fields = {"text": text.text, "text_note": text.note, "why_no_text": text.why_not}
    return {name: value for name, value in fields.items() if value is not None}


def _say_heading(document: Drop | Outcome) -> None:
    place = document.file if document.record is None else f"{document.file}:{document.record}"
    _say_line(place if document.id is None else f"{place}, id {document.id[:MOST_CHARACTERS]}")


def _say_line(line: str) -> None:
    say_wrapped(line.replace("\n", "\\n"), indent=4)


def _say_text(text: Text, start: int = 0) -> None:
    if text.why_not:
        _say_line(f"  Its text is not shown: {text.why_not}.")
    if text.note:
        _say_line(f"  This is the text as it was read: {text.note}.")
    if text.text:
        if start:
            say(f"  ... after {counted(start, 'character')}")
        lines = text.text[start : start + MOST_CHARACTERS].split("\n")[:MOST_LINES]
        # With a margin, no text can pass for a heading.
        for line in lines:
            say(f"  | {line}")
        if left := len(text.text) - start - len("\n".join(lines)):
            say(f"  ... and {counted(left, 'more character')}")
