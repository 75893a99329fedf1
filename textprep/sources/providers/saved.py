"""A folder that `datasets` wrote with `save_to_disk`."""

import json
import posixpath

from textprep import storage
from textprep.config.sections import Corpus
from textprep.errors import DataError
from textprep.sources.providers import DataFiles, Keep


def find(settings: Corpus, keep: Keep) -> DataFiles | None:
    """The folder also holds caches of `map` calls, so only its own list tells what is data."""
    if len(settings.inputs) != 1:
        return None
    entry = storage.status(folder := storage.absolute(settings.inputs[0]))
    if entry is None or entry.kind != "folder":
        return None
    try:
        if splits := storage.read_if_present(f"{folder}/dataset_dict.json"):
            names = json.loads(splits)["splits"]
            return DataFiles.under(
                folder, {name: _saved_files(f"{folder}/{name}") for name in names}
            )
        if b'"_data_files"' in (storage.read_if_present(f"{folder}/state.json") or b""):
            return DataFiles.under(folder, {"": _saved_files(folder)})
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(
            f"{storage.shown(folder)} is a damaged saved dataset ({error!r}). Save it again."
        ) from None
    return None


def _saved_files(folder: str) -> list[str]:
    listed = json.loads(storage.read(f"{folder}/state.json"))["_data_files"]
    return [f"{folder}/{posixpath.basename(file['filename'])}" for file in listed]
