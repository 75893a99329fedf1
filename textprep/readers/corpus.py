"""A corpus's files by split, wherever they come from."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain

from textprep import storage
from textprep.config.overlaps import is_ray_dataset
from textprep.config.sections import Corpus
from textprep.errors import DataError, UsageError, some_of
from textprep.readers.archives.splits import member_paths, parts_of
from textprep.readers.listing import Listing, list_inputs
from textprep.readers.providers import DataFiles, Keep, provided
from textprep.readers.split_names import (
    HELD_OUT,
    SPLIT_WORDS,
    implied_splits,
    is_unclear,
    seems_held_out,
    signs_of,
    split_of,
    splits_of,
)
from textprep.readers.text_files import Earlier, check_text_files
from textprep.readers.units import InputFile
from textprep.redaction import escaped

RESERVED = r"(?i:manifest\.json|readme\.md)|index|tokenizer|versions|rejected"
FOLDER_NAME = re.compile(rf"(?!({RESERVED})$)(?!.{{101}})\w[\w-]*(\.[\w-]+)*", re.ASCII)


def find_corpus(
    settings: Corpus, exclude: Sequence[str], keep: Keep, earlier: Earlier = set
) -> Listing:
    if is_ray_dataset(settings.dataset_object):
        [split] = _chosen([""], settings.split)
        return Listing({split: []}, unwritten={split: settings})
    if found := provided(settings, keep):
        return _listing(found, settings.split)
    listing = list_inputs(settings.inputs, exclude, every_split=bool(settings.split))
    check_text_files(listing, settings, earlier)
    files, members = listing.files, member_paths(listing.files, settings)
    # Each file's name, or in its place the paths of its members.
    paths = [members.get(file.name) or [file.name] for file in files]
    if settings.split:
        _check_clear(list(chain(*paths)), earlier)
        splits = iter(splits_of(list(chain(*paths))))
    else:
        splits = iter(_implied(listing, paths, earlier))
    listing.splits = {}
    for file, names in zip(files, paths, strict=True):
        found_splits = [next(splits) for _ in names]
        if settings.split and file.path in listing.saved_splits:
            found_splits = [listing.saved_splits[file.path]]
        for split, part in parts_of(file, names, found_splits).items():
            listing.splits.setdefault(split, []).append(part)
    _choose_splits(listing, settings.split or ["all"])
    return listing


def find_benchmark(settings: Corpus, exclude: Sequence[str], keep: Keep) -> Listing:
    """Every item counts, so its files are neither sorted into splits nor doubted."""
    if found := provided(settings, keep):
        return _listing(found, settings.split or ["all"])
    return list_inputs(settings.inputs, exclude, every_split=True)


def leave_out_held_out(listing: Listing, asked: Sequence[str]) -> None:
    """For a job that trains on all that it reads, where "all" cannot mean the held-out splits."""
    held_out = [split for split in listing.splits if split_of(split) in HELD_OUT]
    is_only_split = len(held_out) == len(listing.splits)
    is_named = bool(asked) and "all" not in asked
    if not (is_named or is_only_split):
        for split in held_out:
            listing.pass_over(split, f"the {split} split, which is held out")
    elif held_out and not (is_named and is_only_split):
        listing.warnings.append(
            f"Held-out data goes to train ({', '.join(held_out)}), as --split asks. If that is "
            "not meant, set it to train."
        )


def _implied(listing: Listing, paths: list[list[str]], earlier: Earlier) -> list[str]:
    """Without --split: each path's own split, provided that some path says train."""
    # An archive that is named is like a folder.
    pairs = zip(listing.files, paths, strict=True)
    as_given = {
        file.name
        for file, names in pairs
        if names == [file.name] and (file.path in listing.named or not file.size)
    }
    names = list(chain(*paths))
    signs = list(map(signs_of, names))
    splits = implied_splits(Counter(signs))
    if "train" not in splits.values() and any(splits.values()):
        splits = implied_splits(Counter(chain(signs, map(signs_of, earlier()))))
    if not any(splits.values()):
        return ["train"] * len(names)
    if 2 * sum(shown.kind == "code" for shown in signs) <= len(signs):  # else they are fixtures
        _check_clear([name for name in names if name not in as_given], earlier)
    has_train, found, in_train = "train" in splits.values(), [], []
    for name, shown in zip(names, signs, strict=True):
        found.append((has_train and name not in as_given and splits[shown]) or "train")
        if found[-1] == "train" and seems_held_out(shown, splits):
            in_train.append(name)
    if in_train:
        listing.warnings.append(
            "Files that are named as validation or test data are read as train: "
            f"{some_of(in_train)}. If that is not meant, pass --split train to leave them out, or "
            "--split all to keep each split apart."
        )
    return found


def _check_clear(paths: list[str], earlier: Earlier) -> None:
    unclear = [path for path in paths if is_unclear(path) and path not in earlier()]
    if unclear and len(paths) > 1:
        raise UsageError(
            f"These paths name more than one split: {some_of(unclear)}. Name the folder that holds "
            "the splits as the input, or name the files one by one, with no --split."
        )


def _choose_splits(listing: Listing, wanted: Sequence[str]) -> None:
    by_name = listing.splits
    if "" in by_name and len(by_name) > 1:
        if "train" in by_name or not {"train", "all"} & set(wanted):
            raise UsageError(
                f"The name of {escaped(by_name[''][0].name)} does not say its split, as other "
                "files' names do. Rename it, or name only the files of one split."
            )
        by_name["train"] = by_name.pop("")  # all that is not held out
    chosen = _chosen(list(by_name), wanted)
    for split in sorted(by_name.keys() - chosen.values()):
        listing.pass_over(split, f"the {split} split")
    listing.splits = {split: by_name[own] for split, own in chosen.items()}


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
    others = {f"the split {split}": "not chosen" for split in named if split not in chosen.values()}
    return Listing(splits, others, origin)
