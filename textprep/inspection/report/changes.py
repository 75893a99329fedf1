"""What differs from the version before."""

from typing import Any, NamedTuple

from msgspec.structs import astuple

from textprep.dataset import changes
from textprep.dataset.manifest import AnyManifest


class Changes(NamedTuple):
    counts: list[tuple[str, int, int]]  # what, before and now
    inputs: dict[str, list[str]]  # the paths added, changed and removed
    settings: list[tuple[Any, ...]]  # the name, before and now
    shards_kept: int


def changes_between(before: AnyManifest, now: AnyManifest) -> Changes:
    made_from, old_counts = changes.Changes.between_versions(before, now), _counts(before)
    old_shards = {shard.content for shard in before.shards}
    return Changes(
        counts=[(what, old_counts[what], count) for what, count in _counts(now).items()],
        inputs={verb: getattr(made_from, verb) for verb in ("added", "changed", "removed")},
        settings=list(map(astuple, made_from.settings)),
        shards_kept=sum(shard.content in old_shards for shard in now.shards),
    )


def _counts(manifest: AnyManifest) -> dict[str, int]:
    counts = {
        "Input files": len(manifest.inputs),
        "Documents read": manifest.ledger.documents.read,
        "Documents written": manifest.ledger.documents.written,
        "Tokens written": manifest.ledger.tokens.written,
        "Rows": sum(split.rows for split in manifest.splits.values()),
        "Shards": len(list(manifest.shards)),
    }
    if manifest.kind == "records":
        del counts["Tokens written"], counts["Rows"]
    return counts
