"""What `textprep curate` wrote: the shards of its current version, in the manifest's order."""

import json
import re
from collections.abc import Collection

from textprep import storage
from textprep.errors import DataError
from textprep.readers.layouts.base import Layout, Lookup, has_folders

NAME = "the output of `textprep curate`"
MANIFEST = "manifest.json"
KIND = re.compile(rb'"kind":\s*"records"')
SHARD = re.compile(r"[0-9a-f]{32}\.(parquet|jsonl\.zst)")


def whole_folder(folder: str, lookup: Lookup) -> Layout | None:
    if not (has_folders(lookup, "index") and lookup(MANIFEST) and (splits := _shards(folder))):
        return None
    files = dict.fromkeys(path for paths in splits.values() for path in paths)
    names = {f"{folder}/{split}": split for split in splits}
    return Layout(folder, NAME, files, splits=names, is_ordered=True)


def one_split(folder: str, names: Collection[str]) -> Layout | None:
    return split_folder(folder) if any(map(SHARD.fullmatch, names)) else None


def split_folder(folder: str) -> Layout | None:
    """A split's folder may also hold the shards of older versions, and of a run that failed."""
    parent, _, split = folder.rpartition("/")
    if not (splits := _shards(parent)):
        return None
    return Layout(folder, NAME, dict.fromkeys(splits.get(split, ())), is_ordered=True)


def _shards(folder: str) -> dict[str, list[str]]:
    """By split. Empty for a folder of any other kind."""
    path = f"{folder}/{MANIFEST}"
    if not KIND.search(data := storage.read_if_present(path) or b""):
        return {}
    try:
        manifest = json.loads(data)
        if manifest.get("kind") != "records" or "format_version" not in manifest:
            return {}
        return {
            name: [f"{folder}/{shard['path']}" for shard in split["shards"]]
            for name, split in manifest["splits"].items()
        }
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise DataError(
            f"{storage.shown(path)} is damaged. Restore it, or run the curate command again."
        ) from None
