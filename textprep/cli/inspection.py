"""`textprep inspect`."""

from itertools import groupby
from typing import TYPE_CHECKING, Annotated, Any

import typer

from textprep import storage
from textprep.cli.app import Dataset, Version, command, print_json
from textprep.cli.terminal import say, say_table
from textprep.config.quantities import format_size
from textprep.errors import UsageError

if TYPE_CHECKING:
    from textprep.dataset.manifest import AnyManifest, Manifest, RecordsManifest


@command(
    "Show a dataset's contents, a row, or what was dropped.",
    "textprep inspect dataset/ --row 0",
    "textprep inspect dataset/ --dropped --reason duplicate",
)
def inspect(
    dataset: Dataset,
    row: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="Show this row, counted from 0, and where its text came from."
        ),
    ] = None,
    files: Annotated[
        bool, typer.Option("--files", help="Print the shards' paths in reading order.")
    ] = False,
    split: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The split for --row and --files. [default: train]"),
    ] = None,
    version: Version = "0",
    dropped: Annotated[
        bool, typer.Option("--dropped", help="List the dropped documents, and why each went.")
    ] = False,
    reason: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="With --dropped, list only this reason, such as duplicate or gopher. Repeatable.",
        ),
    ] = None,
    document: Annotated[
        str | None,
        typer.Option(
            "--id",
            metavar="ID",
            help="Say what became of the document with this id, or at FILE:RECORD.",
        ),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one JSON object; with --dropped, one a line.")
    ] = False,
) -> None:
    """Show what a dataset or a trained tokenizer holds.

    With a flag, it traces one row or one document, or lists the documents that were dropped.
    """
    views = {
        "--row": row is not None,
        "--files": files,
        "--dropped": dropped,
        "--id": document is not None,
    }
    if len(asked := [flag for flag, is_asked in views.items() if is_asked]) > 1:
        raise UsageError(f"{' and '.join(asked)} cannot be combined. Give one of them.")
    if reason and not dropped:
        raise UsageError("--reason is for --dropped. Add that, or leave it out.")
    if split is not None and not files and row is None:
        raise UsageError("--split is for --row and --files. Add one, or leave it out.")
    from textprep.dataset.manifest import HoldsTokenizer
    from textprep.dataset.versions import load_any_version

    folder = storage.absolute(dataset)
    try:
        manifest = load_any_version(folder, version)
    except HoldsTokenizer:
        if row is not None or split is not None:
            raise UsageError(
                f"{storage.shown(folder)} holds a tokenizer, which has no rows or splits. "
                "Leave out --row and --split, or name a dataset."
            ) from None
        if dropped or document is not None:
            raise UsageError(
                f"{storage.shown(folder)} holds a tokenizer, which lists no documents. "
                f"Leave out {asked[0]}, or name a dataset."
            ) from None
        _show_tokenizer(folder, files, as_json)
        return
    if split is None:
        split = "train" if "train" in manifest.splits else next(iter(manifest.splits), "train")
    if dropped:
        from textprep.cli.explanations import show_dropped

        show_dropped(folder, manifest, reason or (), as_json)
    elif document is not None:
        from textprep.cli.explanations import show_fates

        show_fates(folder, manifest, document, as_json)
    elif files:
        _show_files(folder, manifest, split, as_json)
    elif manifest.kind == "records":
        _show_records(folder, manifest, row, as_json)
    elif row is not None:
        (print_json if as_json else _say_row)(_traced_row(folder, manifest, split, row))
    elif as_json:
        print_json(_summary(manifest))
    else:
        say_table(_summary_rows(manifest))


def _show_tokenizer(folder: str, files: bool, as_json: bool) -> None:
    from textprep.cli.tables import tokenizer_rows
    from textprep.dataset.trained import load_tokenizer_manifest

    manifest = load_tokenizer_manifest(folder)
    paths = [f"{folder}/{file.path}" for file in manifest.files]
    if files and as_json:
        print_json({"files": paths})
    elif files:
        say("\n".join(paths))
    elif as_json:
        print_json(
            {
                "kind": manifest.kind,
                "vocab_size": manifest.vocab_size,
                "settings": manifest.settings,
                "input_files": len(manifest.inputs),
                "input_bytes": sum(file.bytes for file in manifest.inputs),
                "ledger": manifest.ledger,
                "files": manifest.files,
            }
        )
    else:
        say_table(tokenizer_rows(manifest))


def _show_records(folder: str, manifest: "RecordsManifest", row: int | None, as_json: bool) -> None:
    from textprep.cli.tables import records_rows

    if row is not None:
        raise UsageError(
            f"{storage.shown(folder)} holds records, and --row shows tokens. Read the shards that "
            "--files lists, or find one record with --id."
        )
    if as_json:
        own = {name: getattr(manifest, name) for name in ("format", "text_field", "fields")}
        print_json({"kind": manifest.kind} | own | _contents(manifest))
    else:
        say_table(records_rows(manifest))


def _show_files(folder: str, manifest: "AnyManifest", split: str, as_json: bool) -> None:
    from textprep.dataset.folder import listing, retired_path
    from textprep.loader.dataset import shards_of

    present = listing(folder)
    paths = []
    for shard in shards_of(folder, manifest, split):
        has_moved = shard.path not in present and retired_path(shard.path) in present
        paths.append(f"{folder}/{retired_path(shard.path) if has_moved else shard.path}")
    if as_json:
        print_json({"split": split, "files": paths})
    else:
        for path in paths:
            say(path)


def _summary(manifest: "Manifest") -> dict[str, Any]:
    return {
        "kind": manifest.kind,
        "layout": manifest.layout,
        "samples": manifest.samples or None,
        "tokenizer": manifest.tokenizer,
    } | _contents(manifest)


def _contents(manifest: "AnyManifest") -> dict[str, Any]:
    from textprep.dataset.versions import id_of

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
    return {
        "version": id_of(manifest),
        "settings": manifest.settings,
        "input_files": len(manifest.inputs),
        "input_bytes": sum(file.bytes for file in manifest.inputs),
        "ledger": manifest.ledger,
        "splits": splits,
        "sources": manifest.sources,
        "benchmarks": manifest.benchmarks or [],
    }


def _summary_rows(manifest: "Manifest") -> list[tuple[str, str]]:
    from textprep.cli.tables import benchmark_rows, ledger_rows
    from textprep.config.quantities import counted

    summary, layout, tokenizer = _summary(manifest), manifest.layout, manifest.tokenizer
    if samples := summary["samples"]:
        shape = f"{samples.kind} samples of at most {samples.max_seq_length:,} ids"
    else:
        shape = f"rows of {layout.seq_len:,} ids" if layout.seq_len else "one document a row"
    added = {"start": layout.bos_id, "end": layout.eos_id, "pad": layout.pad_id}
    vocabulary = [tokenizer.name or tokenizer.kind, counted(tokenizer.vocab_size, "id")]
    vocabulary += [f"{name} {value}" for name, value in added.items() if value is not None]
    size = format_size(summary["input_bytes"])
    appends = (
        f", after {counted(len(manifest.appended_to), 'append')}" if manifest.appended_to else ""
    )
    rows = [
        ("Version", summary["version"] + appends),
        ("Format", f"{layout.format}, {layout.dtype}, {shape}"),
        ("Tokenizer", ", ".join(vocabulary)),
        ("Input", f"{counted(summary['input_files'], 'file')}, {size}"),
        *ledger_rows(manifest.ledger),
        *benchmark_rows(manifest.benchmarks or ()),
    ]
    for name, split in summary["splits"].items():
        counts = [counted(split[f"{n}s"], n) for n in ("shard", "row", "document", "token")]
        rows.append((f"Split {name}", ", ".join([*counts, format_size(split["bytes"])])))
    total = sum(source.tokens_written for source in manifest.sources) or 1
    for source in manifest.sources:
        tokens, share = counted(source.tokens_written, "token"), source.tokens_written / total
        rows.append(
            (f"Source {source.name}", f"{tokens}, {share:.2%} of train, {source.epochs:g} epochs")
        )
    return rows


def _traced_row(folder: str, manifest: "Manifest", split: str, row: int) -> dict[str, Any]:
    from textprep.dataset.folder import tokenizer_files
    from textprep.loader.dataset import Dataset as Reader
    from textprep.tokenizers.loading import restore

    dataset, record = Reader(folder, manifest, split), manifest.tokenizer
    if not 0 <= row < len(dataset):
        raise UsageError(
            f"There is no --row {row}: split {split} of {storage.shown(folder)} has "
            f"{len(dataset):,} row(s), counted from 0."
        )
    ids, pieces = dataset[row].tolist(), dataset.pieces(row)
    tokenizer = restore(record.kind, tokenizer_files(folder, record))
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
