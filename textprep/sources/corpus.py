"""A corpus's files by split, wherever they come from."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence

from textprep import storage
from textprep.config.evaluation import EvalSamplesJob
from textprep.config.overlaps import is_ray_dataset
from textprep.config.sections import Corpus
from textprep.errors import DataError, UsageError, some_of
from textprep.sources.listing import Listing, list_inputs
from textprep.sources.passing_over import holds_records
from textprep.sources.providers import DataFiles, Keep, provided
from textprep.sources.split_names import (
    SPLIT_WORDS,
    held_out_among,
    is_unclear,
    split_of,
    splits_of,
)
from textprep.sources.units import InputFile

RESERVED = r"(?i:manifest\.json|readme\.md)|index|tokenizer|versions|rejected"
FOLDER_NAME = re.compile(rf"(?!({RESERVED})$)(?!.{{101}})\w[\w-]*(\.[\w-]+)*", re.ASCII)


def find_corpus(settings: Corpus, exclude: Sequence[str], keep: Keep) -> Listing:
    if is_ray_dataset(settings.dataset_object):
        [split] = _chosen([""], settings.split)
        return Listing({split: []}, unwritten={split: settings})
    if found := provided(settings, keep):
        return _listing(found, settings.split)
    listing = list_inputs(settings.inputs, exclude, every_split=bool(settings.split))
    by_name: dict[str, list[InputFile]] = {}
    splits = splits_of([file.name for file in listing.files])
    for file, split in zip(listing.files, splits, strict=True):
        by_name.setdefault(listing.saved_splits.get(file.path, split), []).append(file)
    # Held-out data is what evaluation samples are made of.
    if not isinstance(settings, EvalSamplesJob):
        listing.warnings += _split_warnings(listing.files, by_name, bool(settings.split))
    if not settings.split:
        return listing
    if "" in by_name and len(by_name) > 1:
        if "train" in by_name or not {"train", "all"} & set(settings.split):
            raise UsageError(
                f"The name of {by_name[''][0].name} does not say its split, as other files' names "
                "do. Rename it, or name only the files of one split."
            )
        by_name["train"] = by_name.pop("")  # all that is not held out
    chosen = _chosen(list(by_name), settings.split)
    for split in sorted(by_name.keys() - chosen.values()):
        listing.passed_over |= {storage.shown(f.path): f"the {split} split" for f in by_name[split]}
    listing.splits = {split: by_name[own] for split, own in chosen.items()}
    return listing


def _split_warnings(
    files: list[InputFile], by_split: dict[str, list[InputFile]], is_split: bool
) -> Iterator[str]:
    names = [file.name for file in files if file.size]
    if not is_split and (held_out := held_out_among(names)):
        advice = "Pass --split train to leave them out, or --split all to keep each split apart."
        if "" in by_split and "train" in by_split:
            advice += f" First leave out the files of no split, such as {by_split[''][0].name}."
        yield (
            "Files that are named as validation or test data are read as train: "
            f"{some_of(held_out)}. {advice}"
        )
    # Without --split, only the names of data files are taken to be about splits.
    unclear = [name for name in names if is_unclear(name) and (is_split or holds_records(name))]
    if unclear:
        read_as = split_of(unclear[0]) if is_split else "train"
        yield (
            f"These paths name more than one split: {some_of(unclear)}. The first is taken for "
            f"{read_as}. Name the folder that holds the splits as the input, or rename the files."
        )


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


def _listing(found: DataFiles, wanted: Sequence[str]) -> Listing:
    named = found.splits
    chosen = _chosen(list(named), wanted)
    folders = {posixpath.dirname(path) for own in chosen.values() for _, path in named[own]}
    entries = {entry.path: entry for folder in folders for entry in storage.children(folder)}

    def file(name: str, path: str) -> InputFile:
        if (entry := entries.get(path)) is None or entry.kind != "file":
            raise DataError(f"The dataset's file {storage.shown(path)} is missing. Restore it.")
        status = entry.size, entry.stamp, entry.settled
        return InputFile(os.fsencode(path), name, *status, settings=found.settings)

    splits = {split: [file(*pair) for pair in named[own]] for split, own in chosen.items()}
    origin = dict[str, str | bool](found.origin) | dict(found.settings)
    return Listing(splits, origin=origin, warnings=list(found.warnings), chosen=set(entries))
