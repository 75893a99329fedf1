"""A corpus's files by split, wherever they come from."""

import os
import posixpath
import re
from collections.abc import Sequence

from textprep import storage
from textprep.config.sections import Corpus
from textprep.errors import DataError, UsageError
from textprep.sources.listing import Listing, list_inputs
from textprep.sources.providers import Keep, provided
from textprep.sources.units import InputFile

SPLIT_WORDS = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev"),
    "test": ("test", "testing"),
}
FOLDER_NAME = re.compile(r"(?!(index|tokenizer|versions|rejected)$)\w[\w-]{0,99}", re.ASCII)


def find_corpus(settings: Corpus, exclude: Sequence[str], keep: Keep) -> Listing:
    if found := provided(settings, keep):
        return _listing(found.splits, settings.split, found.origin)
    listing = list_inputs(settings.inputs, exclude)
    if not settings.split:
        return listing
    by_name: dict[str, list[InputFile]] = {}
    for file in listing.files:
        by_name.setdefault(_split_in(file.name), []).append(file)
    if "" in by_name and len(by_name) > 1:
        raise UsageError(
            f"The name of {by_name[''][0].name} does not say its split, as other files' names do. "
            "Rename it, or name only the files of one split."
        )
    chosen = _chosen(list(by_name), settings.split)
    return listing._replace(splits={split: by_name[own] for split, own in chosen.items()})


def _split_in(name: str) -> str:
    words = set(re.findall("[a-z]+", name.lower()))
    return next((split for split, names in SPLIT_WORDS.items() if words.intersection(names)), "")


def _chosen(present: list[str], wanted: Sequence[str]) -> dict[str, str]:
    """Output split to input split. Data with no named split ("") is whichever one is asked for."""
    wanted = wanted or ["train"]
    if present == [""] and len(wanted) == 1:
        chosen = {"train" if wanted[0] == "all" else wanted[0]: ""}
    elif "all" in wanted:
        order = [*SPLIT_WORDS, *present]
        chosen = {split: split for split in sorted(present, key=order.index)}
    else:
        chosen = {split: split for split in wanted}
    for split, own in chosen.items():
        if own not in present:
            listed = ", ".join(filter(None, present)) or "none that is named"
            raise UsageError(f"The input has no split {split!r}. It has: {listed}. Set --split.")
        if not FOLDER_NAME.fullmatch(split):
            raise UsageError(f"A split cannot be called {split!r}. Name its files instead.")
    return chosen


def _listing(
    named: dict[str, list[tuple[str, str]]], wanted: Sequence[str], origin: dict[str, str]
) -> Listing:
    chosen = _chosen(list(named), wanted)
    folders = {posixpath.dirname(path) for own in chosen.values() for _, path in named[own]}
    entries = {entry.path: entry for folder in folders for entry in storage.children(folder)}

    def file(name: str, path: str) -> InputFile:
        if (entry := entries.get(path)) is None or entry.kind != "file":
            raise DataError(f"The dataset's file {storage.shown(path)} is missing. Restore it.")
        return InputFile(os.fsencode(path), name, entry.size, entry.stamp, entry.settled)

    splits = {split: [file(*pair) for pair in named[own]] for split, own in chosen.items()}
    return Listing(splits, {}, origin)
