"""A dataset's versions: their ids, which of them are kept, and how a reader names one.

A version is a manifest. The current one is `manifest.json`. `--keep-versions` holds the ones before
it in `versions/`, the rest wait for `gc` in `retired/`, and a pin is a copy of any of them in
`pins/`.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct

from textprep import storage
from textprep.dataset.folder import PINS, PREVIOUS, RETIRED, VERSIONS, is_managed, stem_for
from textprep.dataset.manifest import File, Manifest, Shard, load_manifest, to_json
from textprep.dataset.run_records import read_commit_times
from textprep.errors import DataError, UsageError, some_of
from textprep.hashing import key_of, sha256

# The letter keeps YAML and spreadsheets from taking an id for a number.
ID = re.compile(r"v[0-9a-f]{11}")
NUMBER = re.compile(r"[-+]?[0-9]{1,10}")
FINGERPRINT = re.compile(r"[0-9a-f]{32}")
PIN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")
ARCHIVED = re.compile(rf"({VERSIONS}|{RETIRED})/\d{{8}}-[0-9a-f]{{32}}\.json")
HOW_TO_KEEP = "To keep a version through `gc`, use `textprep pin` or --keep-versions."


class KeptVersion(NamedTuple):
    manifest: Manifest
    number: int | None  # None for one that only a pin keeps
    pin: str | None


class VersionSummary(Struct, kw_only=True):
    """A line of `textprep versions`: a version, with all that keeps it."""

    version: str
    number: int | None  # None for one that only pins keep
    pins: list[str] = []
    committed: str | None  # None once its run record has gone
    shards: int
    documents: int
    tokens: int


def stem_of(manifest: Manifest) -> str:
    """The end of an archived manifest's name, which follows from its content."""
    return stem_for(sha256([to_json(manifest)]))


def id_of(manifest: Manifest) -> str:
    return f"v{stem_of(manifest)[:11]}"


def fingerprint_of(shards: Sequence[Shard]) -> str:
    """A sampler state's `dataset`. It follows from the content, so that a dataset may move."""
    return key_of([shard.content for shard in shards])


def load_version(folder: str, version: int | str) -> Manifest:
    """By a number, an id, a pin's name, or a sampler state's `dataset`."""
    if isinstance(version, int) or NUMBER.fullmatch(version):
        return _load_numbered(folder, int(version))
    if ID.fullmatch(version) or FINGERPRINT.fullmatch(version):
        for manifest, _, _ in load_kept_versions(folder):
            if version in _names_of(manifest):
                return manifest
        raise version_gone_error(folder, version)
    if version not in (names := list_pins(folder)):
        load_manifest(folder)  # the likelier mistake is the path
        has = f"Its pins are {some_of(names)}" if names else "It has no pins"
        raise DataError(
            f"{storage.shown(folder)} has no version or pin {version!r}. {has}, and "
            "`textprep versions` lists its ids."
        )
    return load_manifest(folder, pin_path(version))


def _load_numbered(folder: str, number: int) -> Manifest:
    """0 is the current one, 1 the one before it."""
    if number < 0:
        raise UsageError(f"There is no version {number}. The one before the current one is 1.")
    if number == 0:
        return load_manifest(folder)
    kept = list_older_versions(folder)
    if number > len(kept):
        raise DataError(
            f"{storage.shown(folder)} keeps {len(kept)} older version(s), so there is no version "
            f"{number}. {HOW_TO_KEEP}"
        )
    return load_manifest(folder, kept[number - 1])


def _names_of(manifest: Manifest) -> set[str]:
    splits = manifest.splits.values()
    return {id_of(manifest), *(fingerprint_of(split.shards) for split in splits)}


def load_previous_manifest(folder: str) -> Manifest | None:
    """The one before the current one, whether its shards are kept or not."""
    if storage.status(f"{folder}/{PREVIOUS}"):
        return load_manifest(folder, PREVIOUS)
    return _load_numbered(folder, 1) if list_older_versions(folder) else None


def load_kept_versions(folder: str) -> Iterator[KeptVersion]:
    """Newest first, and then the pins. A version comes once for each thing that keeps it."""
    yield KeptVersion(load_manifest(folder), 0, None)
    for number, path in enumerate(list_older_versions(folder), 1):
        with suppress(DataError):  # a damaged one keeps nothing alive
            yield KeptVersion(load_manifest(folder, path), number, None)
    for name, manifest in load_pins(folder).items():
        yield KeptVersion(manifest, None, name)


def list_versions(folder: str) -> list[VersionSummary]:
    """The numbered ones come first, from the current one back."""
    listed: dict[str, VersionSummary] = {}
    times = read_commit_times(folder)
    for manifest, number, pin in load_kept_versions(folder):
        if (version := id_of(manifest)) not in listed:
            listed[version] = VersionSummary(
                version=version,
                number=number,
                committed=times.get(version),
                shards=len(list(manifest.shards)),
                documents=manifest.ledger.documents.written,
                tokens=manifest.ledger.tokens.written,
            )
        if pin:
            listed[version].pins.append(pin)
    return list(listed.values())


def list_older_versions(folder: str) -> list[str]:
    """The paths of their manifests, newest first."""
    return older_manifests(
        f"{place}/{entry.name}"
        for place in (VERSIONS, RETIRED)
        for entry in storage.children(f"{folder}/{place}")
    )


def older_manifests(paths: Iterable[str]) -> list[str]:
    """Those of the paths that are older manifests, newest first."""
    archived = filter(is_managed, filter(ARCHIVED.fullmatch, paths))
    return sorted(archived, key=lambda path: path.split("/")[::-1], reverse=True)


def archived_id(archived: str) -> str:
    """That of the manifest at this path."""
    return f"v{archived.rpartition('-')[2][:11]}"


def archive(folder: str, manifest: Manifest, place: str) -> None:
    """As the newest of the older versions. `place` is `VERSIONS` or `RETIRED`."""
    kept, stem = list_older_versions(folder), stem_of(manifest)
    if kept and stem in kept[0]:  # archived by a run that did not get to its commit
        return
    number = int(kept[0].rpartition("/")[2][:8]) + 1 if kept else 1
    storage.write(f"{folder}/{place}/{number:08d}-{stem}.json", [to_json(manifest)])


def pin_path(name: str) -> str:
    return f"{PINS}/{name}.json"


def list_pins(folder: str) -> list[str]:
    files = (entry.name for entry in storage.children(f"{folder}/{PINS}"))
    names = (name.removesuffix(".json") for name in files if name.endswith(".json"))
    return list(filter(PIN_NAME.fullmatch, names))


def load_pins(folder: str) -> dict[str, Manifest]:
    """By name. A damaged pin is an error, since nobody can tell which files it keeps."""
    found = {}
    for name in list_pins(folder):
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


def raise_if_gone(folder: str, version: str, missing: File) -> None:
    """For a reader that finds a file missing. It returns if the file should be there."""
    needed = (file for kept in load_kept_versions(folder) for file in kept.manifest.data_files)
    if not any(missing.path == file.path for file in needed):
        raise version_gone_error(folder, version) from None


def version_gone_error(folder: str, version: str) -> DataError:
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
