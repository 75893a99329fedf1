"""A dataset's versions: their ids, which of them are kept, and how a reader names one.

A version is a manifest. The current one is `manifest.json`. `--keep-versions` holds the ones before
it in `versions/`, the rest wait for `gc` in `retired/`, and a pin is a copy of any of them in
`pins/`.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from textprep import storage
from textprep.dataset.folder import PINS, PREVIOUS, RETIRED, VERSIONS, is_own, stem_for
from textprep.dataset.manifest import (
    File,
    Manifest,
    Shard,
    load_manifest,
    to_json,
)
from textprep.errors import DataError, UsageError, some_of
from textprep.hashing import key_of, sha256

# The letter keeps YAML and spreadsheets from taking an id for a number.
ID = re.compile(r"v[0-9a-f]{11}")
NUMBER = re.compile(r"[-+]?[0-9]{1,10}")
FINGERPRINT = re.compile(r"[0-9a-f]{32}")
PIN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")
ARCHIVED = re.compile(rf"({VERSIONS}|{RETIRED})/\d{{8}}-[0-9a-f]{{32}}\.json")
HOW_TO_KEEP = "To keep a version through `gc`, use `textprep pin` or --keep-versions."


class Kept(NamedTuple):
    manifest: Manifest
    number: int | None  # None for one that only a pin keeps
    pin: str | None


def stem_of(manifest: Manifest) -> str:
    """The end of an archived manifest's name, which follows from its content."""
    return stem_for(sha256([to_json(manifest)]))


def id_of(manifest: Manifest) -> str:
    return f"v{stem_of(manifest)[:11]}"


def fingerprint_of(shards: Sequence[Shard]) -> str:
    """A sampler state's `dataset`. It follows from the content, so that a dataset may move."""
    return key_of([shard.content for shard in shards])


def id_in(archived: str) -> str:
    """That of the manifest at this path."""
    return f"v{archived.rpartition('-')[2][:11]}"


def older_versions(paths: Iterable[str]) -> list[str]:
    """Those of the paths that are older manifests, newest first."""
    archived = filter(is_own, filter(ARCHIVED.fullmatch, paths))
    return sorted(archived, key=lambda path: path.split("/")[::-1], reverse=True)


def kept_versions(folder: str) -> list[str]:
    return older_versions(
        f"{place}/{entry.name}"
        for place in (VERSIONS, RETIRED)
        for entry in storage.children(f"{folder}/{place}")
    )


def archive(folder: str, manifest: Manifest, place: str) -> None:
    """As the newest of the older versions. `place` is `VERSIONS` or `RETIRED`."""
    kept, stem = kept_versions(folder), stem_of(manifest)
    if kept and stem in kept[0]:  # archived by a run that did not get to its commit
        return
    number = int(kept[0].rpartition("/")[2][:8]) + 1 if kept else 1
    storage.write(f"{folder}/{place}/{number:08d}-{stem}.json", [to_json(manifest)])


def pin_path(name: str) -> str:
    return f"{PINS}/{name}.json"


def pin_names(folder: str) -> list[str]:
    files = (entry.name for entry in storage.children(f"{folder}/{PINS}"))
    names = (name.removesuffix(".json") for name in files if name.endswith(".json"))
    return list(filter(PIN_NAME.fullmatch, names))


def pinned(folder: str) -> dict[str, Manifest]:
    """By name. A damaged pin is an error, since nobody can tell which files it keeps."""
    found = {}
    for name in pin_names(folder):
        try:
            found[name] = load_manifest(folder, pin_path(name))
        except DataError:
            if storage.status(f"{folder}/{pin_path(name)}"):  # else it was unpinned just now
                raise DataError(
                    f"{storage.shown(folder)}/{pin_path(name)} is no manifest that this textprep "
                    "can read, so the files that it pins are unknown. Restore it, or give it up "
                    "with `textprep unpin`."
                ) from None
    return found


def all_kept(folder: str) -> Iterator[Kept]:
    """Newest first, and then the pins. A version comes once for each thing that keeps it."""
    yield Kept(load_manifest(folder), 0, None)
    for number, path in enumerate(kept_versions(folder), 1):
        with suppress(DataError):  # a damaged one keeps nothing alive
            yield Kept(load_manifest(folder, path), number, None)
    for name, manifest in pinned(folder).items():
        yield Kept(manifest, None, name)


def previous_manifest(folder: str) -> Manifest | None:
    """The one before the current one, whether its shards are kept or not."""
    if storage.status(f"{folder}/{PREVIOUS}"):
        return load_manifest(folder, PREVIOUS)
    return _numbered(folder, 1) if kept_versions(folder) else None


def load_version(folder: str, version: int | str) -> Manifest:
    """By a number, an id, a pin's name, or a sampler state's `dataset`."""
    if isinstance(version, int) or NUMBER.fullmatch(version):
        return _numbered(folder, int(version))
    if ID.fullmatch(version) or FINGERPRINT.fullmatch(version):
        for manifest, _, _ in all_kept(folder):
            if version in _names_of(manifest):
                return manifest
        raise gone(folder, version)
    if version not in (names := pin_names(folder)):
        load_manifest(folder)  # the likelier mistake is the path
        has = f"Its pins are {some_of(names)}" if names else "It has no pins"
        raise DataError(
            f"{storage.shown(folder)} has no version or pin {version!r}. {has}, and "
            "`textprep versions` lists its ids."
        )
    return load_manifest(folder, pin_path(version))


def _numbered(folder: str, number: int) -> Manifest:
    """0 is the current one, 1 the one before it."""
    if number < 0:
        raise UsageError(f"There is no version {number}. The one before the current one is 1.")
    if number == 0:
        return load_manifest(folder)
    kept = kept_versions(folder)
    if number > len(kept):
        raise DataError(
            f"{storage.shown(folder)} keeps {len(kept)} older version(s), so there is no version "
            f"{number}. {HOW_TO_KEEP}"
        )
    return load_manifest(folder, kept[number - 1])


def _names_of(manifest: Manifest) -> set[str]:
    splits = manifest.splits.values()
    return {id_of(manifest), *(fingerprint_of(split.shards) for split in splits)}


def raise_if_gone(folder: str, version: str, missing: File) -> None:
    """For a reader that finds a file missing. It returns if the file should be there."""
    needed = (file for kept in all_kept(folder) for file in kept.manifest.data_files)
    if not any(missing.path == file.path for file in needed):
        raise gone(folder, version) from None


def gone(folder: str, version: str) -> DataError:
    """`version` is an id, or a sampler state's `dataset`."""
    shown, current = storage.shown(folder), load_manifest(folder)
    for earlier in current.appended_to or ():
        splits = current.splits.items()
        shards = (split.shards[: earlier.shards.get(name, 0)] for name, split in splits)
        if version == earlier.version or version in map(fingerprint_of, shards):
            return DataError(
                f"{shown} no longer keeps the version {version}, but the current one has only "
                f"appended to it. Open that: a sampler's state goes on there. {HOW_TO_KEEP}"
            )
    return DataError(
        f"{shown} no longer has the version {version}: `textprep gc` has deleted it, unless it is "
        f"another dataset's. {HOW_TO_KEEP}"
    )


load_any_version = load_version  # MOVED
