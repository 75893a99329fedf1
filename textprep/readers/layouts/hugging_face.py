"""What `datasets` and `huggingface_hub` keep on a disk."""

import json
import posixpath
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from textprep import storage
from textprep.errors import DataError
from textprep.readers.layouts.base import Layout, Lookup, has_folders
from textprep.readers.passing_over import METADATA

# The results of `map` and `filter`, and their locks.
LEFTOVER = re.compile(r"cache-[0-9a-f]{8,}.*\.arrow|.*\.lock|tmp\w{8}")
# NAME/CONFIG[-HASH]/VERSION[/HASH]. Either hash changes when the dataset's files do.
CACHED_BUILD = re.compile(r"(?s)(.*?)(-[0-9a-f]{16})?/\d+\.\d+\.\d+(/[0-9a-f]{16,})?")


def saved_dataset(folder: str, lookup: Lookup) -> Layout | None:
    """The folder also holds caches of `map` calls, so only its own list tells what is data."""
    state = lookup("state.json")
    if not state or state.kind != "file" or b'"_data_files"' not in storage.read(state.path):
        return None
    return Layout(folder, "a saved dataset", dict.fromkeys(saved_files(folder)))


def saved_splits(folder: str, lookup: Lookup) -> Layout | None:
    if not (lookup("dataset_dict.json") and (names := split_names(folder))):
        return None
    splits = {f"{folder}/{name}": name for name in names if name == "train" or lookup(name)}
    files = [path for split_folder in splits for path in saved_files(split_folder)]
    return Layout(folder, "a saved dataset", dict.fromkeys(files), splits=splits)


def split_names(folder: str) -> list[str]:
    """Empty unless a `DatasetDict` was saved there."""
    with _damage_reported(folder):
        listed = storage.read_if_present(f"{folder}/dataset_dict.json")
        return list(map(str, json.loads(listed)["splits"])) if listed else []


def saved_files(folder: str) -> list[str]:
    with _damage_reported(folder):
        listed = json.loads(storage.read(f"{folder}/state.json"))["_data_files"]
        return [f"{folder}/{posixpath.basename(file['filename'])}" for file in listed]


@contextmanager
def _damage_reported(folder: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DataError(
            f"{storage.shown(folder)} is a damaged saved dataset ({error!r}). Save it again."
        ) from None


def dataset_cache(folder: str, names: Collection[str]) -> Layout | None:
    """Where `load_dataset` keeps a dataset."""
    if "dataset_info.json" not in names:
        return None
    unread = {f"{folder}/{name}" for name in names if LEFTOVER.fullmatch(name)}
    build = CACHED_BUILD.fullmatch(folder)
    return Layout(folder, "a cache of `datasets`", unread=unread, copy_of=build[1] if build else "")


def hub_cache(folder: str, lookup: Lookup) -> Layout | None:
    """A repository in the Hub's cache has each revision that was ever fetched."""
    if not (has_folders(lookup, "snapshots") and any(map(lookup, ("blobs", "refs", "trees")))):
        return None
    layout = Layout(folder, "a cached Hub repository")
    snapshots = {entry.name: entry.path for entry in storage.children(f"{folder}/snapshots")}
    main = (storage.read_if_present(f"{folder}/refs/main") or b"").decode(errors="replace").strip()
    if main not in snapshots and len(snapshots) > 1:
        layout.refuse("It has several revisions, and none is main. Name one of its snapshots.")
    layout.unread = {entry.path for entry in storage.children(folder)} - {f"{folder}/snapshots"}
    for name, path in snapshots.items():
        if main in snapshots and name != main:
            layout.unread.add(path)
        else:
            top = storage.children(path)
            layout.unread |= {entry.path for entry in top if METADATA.fullmatch(entry.name)}
    return layout


def shared_blobs(folder: str, lookup: Lookup) -> Layout | None:
    """The cache's snapshots link to these files, of which there is one for every revision."""
    is_store = folder.endswith("/blobs") and lookup(".huggingface-shared-blobs")
    return Layout(folder, "the Hub's cache", files={}) if is_store else None
