"""What differs from the version before."""

from typing import Any, NamedTuple

from textprep import storage
from textprep.dataset import folder as names
from textprep.dataset.manifest import AnyManifest, load_any_manifest
from textprep.dataset.versions import kept_versions, load_any_version


class Changes(NamedTuple):
    counts: list[tuple[str, int, int]]  # what, before and now
    inputs: dict[str, list[str]]  # the paths added, changed and removed
    settings: list[tuple[str, object, object]]
    shards_kept: int


def previous_manifest(folder: str) -> AnyManifest | None:
    if storage.status(f"{folder}/{names.PREVIOUS}"):
        return load_any_manifest(folder, names.PREVIOUS)
    return load_any_version(folder, 1) if kept_versions(folder) else None


def changes_between(before: AnyManifest, now: AnyManifest) -> Changes:
    old, new = ({file.path: file for file in manifest.inputs} for manifest in (before, now))
    old_counts, old_settings, new_settings = _counts(before), _settings(before), _settings(now)
    old_shards = {shard.sha256 for shard in before.shards}
    return Changes(
        counts=[(what, old_counts[what], count) for what, count in _counts(now).items()],
        inputs={
            "added": [path for path in new if path not in old],
            "changed": [path for path in new if path in old and new[path] != old[path]],
            "removed": [path for path in old if path not in new],
        },
        settings=[
            (name, old_settings.get(name), new_settings.get(name))
            for name in sorted(old_settings | new_settings)
            if old_settings.get(name) != new_settings.get(name)
        ],
        shards_kept=sum(shard.sha256 in old_shards for shard in now.shards),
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


def _settings(manifest: AnyManifest) -> dict[str, Any]:
    of_sources = {
        f"{source.name}.{name}": value
        for source in manifest.sources
        for name, value in source.settings.items()
    }
    if manifest.kind == "records":
        return manifest.settings | of_sources
    return manifest.settings | of_sources | {"tokenizer": manifest.tokenizer.fingerprint[:12]}
