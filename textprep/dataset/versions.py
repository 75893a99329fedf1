"""The older manifests that `--keep-versions` holds."""

from collections.abc import Iterable

from textprep import storage
from textprep.dataset.folder import VERSIONS, is_own, listing, stem_for
from textprep.dataset.manifest import (
    MANIFEST,
    AnyManifest,
    Manifest,
    load_any_manifest,
    of_tokens,
    to_json,
)
from textprep.errors import DataError
from textprep.hashing import sha256


def older_versions(paths: Iterable[str]) -> list[str]:
    """Those of the paths that are older manifests, newest first."""
    own = (path for path in paths if path.startswith(f"{VERSIONS}/") and is_own(path))
    return sorted((path for path in own if path.endswith(".json")), reverse=True)


def kept_versions(folder: str) -> list[str]:
    entries = storage.children(f"{folder}/{VERSIONS}")
    return older_versions(f"{VERSIONS}/{entry.name}" for entry in entries)


def load_version(folder: str, version: int) -> Manifest:
    """For whatever needs tokens."""
    return of_tokens(load_any_version(folder, version), storage.shown(f"{folder}/{MANIFEST}"))


def load_any_version(folder: str, version: int) -> AnyManifest:
    """0 is the current one, 1 the one before it."""
    if version == 0:
        return load_any_manifest(folder)
    kept = kept_versions(folder)
    if not 0 < version <= len(kept):
        raise DataError(
            f"{storage.shown(folder)} keeps {len(kept)} older version(s), so there is no version "
            f"{version}. Build with --keep-versions to keep more."
        )
    return load_any_manifest(folder, kept[version - 1])


def archive(folder: str, manifest: AnyManifest) -> None:
    kept, stem = older_versions(listing(folder)), stem_of(manifest)
    if kept and stem in kept[0]:  # archived by a run that did not get to its commit
        return
    number = int(kept[0].rpartition("/")[2][:8]) + 1 if kept else 1
    storage.write(f"{folder}/{VERSIONS}/{number:08d}-{stem}.json", [to_json(manifest)])


def stem_of(manifest: AnyManifest) -> str:
    """The end of an archived manifest's name, which follows from its content."""
    return stem_for(sha256([to_json(manifest)]))
