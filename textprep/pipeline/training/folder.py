"""A trained tokenizer's folder and its manifest."""

from contextlib import suppress
from typing import Any

import msgspec

from textprep import storage
from textprep.config.jobs import Job
from textprep.config.sections import Parsing
from textprep.dataset.folder import is_own
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import FORMAT_VERSION, MANIFEST, File, Input, NewerFormat, to_json
from textprep.hashing import sha256
from textprep.pipeline import accounting
from textprep.pipeline.reading import ReadingStage
from textprep.pipeline.summary import TrainSummary
from textprep.pipeline.workspace import Workspace

REJECTED = "rejected.jsonl"


class TokenizerManifest(msgspec.Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    kind: str = "tokenizer"
    vocab_size: int = 0
    settings: dict[str, Any] = {}
    files: list[File] = []
    ledger: Ledger | None = None
    inputs: list[Input] = []


def previous_manifest(space: Workspace) -> TokenizerManifest:
    data = storage.read_if_present(f"{space.output}/{MANIFEST}") or b"{}"
    with suppress(msgspec.DecodeError):
        manifest = msgspec.json.decode(data, type=TokenizerManifest)
        if manifest.format_version > FORMAT_VERSION:
            raise NewerFormat(f"{storage.shown(space.output)} is from a newer textprep. Upgrade.")
        return manifest
    return TokenizerManifest()


def save_tokenizer(
    job: Job,
    space: Workspace,
    stage: ReadingStage,
    previous: TokenizerManifest,
    files: dict[str, bytes],
    settings: dict[str, Any],
    rejections: list[bytes],
    summary: TrainSummary,
) -> None:
    ledger = accounting.reading_ledger(stage)
    ledger.documents.written = ledger.documents.read - sum(ledger.documents.dropped.values())
    if rejections:
        files = files | {REJECTED: b"".join(rejections)}
        space.warnings.append(f"Some input was rejected: see {summary.output}/{REJECTED}")
    manifest = TokenizerManifest(
        vocab_size=summary.vocab_size,
        settings=settings | {"limit": job.limit} | job.section(Parsing).model_dump(mode="json"),
        files=[File(name, sha256([data]), len(data)) for name, data in sorted(files.items())],
        ledger=ledger,
        inputs=accounting.inputs_of(stage),
    )
    superseded = {file.path for file in previous.files} - files.keys()
    space.lock.confirm()
    storage.write_together(space.output, files | {MANIFEST: to_json(manifest)})
    for entry in storage.children(space.output):
        if entry.name in superseded or is_own(entry.name):
            storage.delete(entry.path)
    summary.ledger = ledger
