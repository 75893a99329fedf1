"""A folder that `datasets` wrote with `save_to_disk`, as the only input: with its own splits."""

from textprep import storage
from textprep.config.sections import Corpus
from textprep.readers.layouts.hugging_face import saved_dataset, saved_files, split_names
from textprep.readers.providers import DataFiles, Keep


def find(settings: Corpus, keep: Keep) -> DataFiles | None:
    if len(settings.inputs) != 1:
        return None
    entry = storage.status(folder := storage.absolute(settings.inputs[0]))
    if entry is None or entry.kind != "folder":
        return None
    if names := split_names(folder):
        return DataFiles.under(folder, {name: saved_files(f"{folder}/{name}") for name in names})
    layout = saved_dataset(folder, lambda name: storage.status(f"{folder}/{name}"))
    return DataFiles.under(folder, {"": list(layout.files or ())}) if layout else None
