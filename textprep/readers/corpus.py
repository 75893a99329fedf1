"""A corpus's files by split, wherever they come from.

A provider may list them. Else `listing` finds them, the text files among them are checked, and each
goes to the split that its path names.
"""

import os
import posixpath
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import TypeAlias

from msgspec.structs import replace

from textprep import storage
from textprep.config.inputs import InputSettings
from textprep.config.steps import is_ray_dataset
from textprep.errors import DataError, UsageError, some_of
from textprep.readers.archives import read_members
from textprep.readers.checkouts import find_checkouts
from textprep.readers.detection import TAR, Detection, detect
from textprep.readers.file_names import (
    HELD_OUT,
    SPLIT_WORDS,
    find_stray_texts,
    infer_splits,
    is_code,
    is_description,
    is_source_tree,
    is_unclear,
    names_one_split,
    seems_held_out,
    split_hints_of,
    split_of,
    splits_of,
    total_size,
)
from textprep.readers.formats import format_by_name
from textprep.readers.formats.text import HUGE_DOCUMENT_BYTES
from textprep.readers.hf_datasets import find_dataset_object, find_hub_dataset, find_saved_dataset
from textprep.readers.listing import DataFiles, Listing, StoreBytes, list_inputs
from textprep.readers.problems import BadFile
from textprep.readers.units import InputFile
from textprep.redaction import escaped
from textprep.storage.failures import report_errors

EarlierNames: TypeAlias = Callable[[], set[str]]  # in an append, the names of the dataset's files

# Corpora that list their own files, in the order in which they are asked. Each takes the settings
# and a way to store rows that lie in no file, and returns None for a corpus of another kind.
PROVIDERS: list[Callable[[InputSettings, StoreBytes], DataFiles | None]] = [
    find_dataset_object,
    find_hub_dataset,
    find_saved_dataset,
]

# A split's name becomes that of a folder in the output.
RESERVED = r"(?i:manifest\.json|readme\.md)|index|tokenizer|versions|rejected"
FOLDER_NAME = re.compile(rf"(?!({RESERVED})$)(?!.{{101}})\w[\w-]*(\.[\w-]+)*", re.ASCII)

MOST_FILES_OPENED = 16  # to tell text from records, where names do not

TAR_NAME = re.compile(r"\.(tar(\.\w+)?|tgz|tbz2|txz|tzst)$", re.IGNORECASE)
# How far the driver looks for splits in archives: see `_list_member_paths`.
MOST_ARCHIVES, MOST_BYTES = 16, 4_000_000_000
FIRST_MEMBERS, FIRST_BYTES = 100, 16 << 20


def find_corpus(
    settings: InputSettings, exclude: Sequence[str], keep: StoreBytes, earlier: EarlierNames = set
) -> Listing:
    if is_ray_dataset(settings.dataset_object):
        [split] = _match_splits([""], settings.split)
        return Listing({split: []}, unwritten={split: settings})
    if found := _ask_providers(settings, keep):
        return _list_data_files(found, settings.split)
    if settings.code and (checkouts := find_checkouts(settings, exclude)):
        return checkouts
    listing = list_inputs(settings.inputs, exclude, every_split=bool(settings.split))
    _check_text_files(listing, settings, earlier)
    files, members = listing.files, _list_member_paths(listing.files, settings)
    # Each file's name, or in its place the paths of its members.
    paths = [members.get(file.name) or [file.name] for file in files]
    if settings.split:
        _check_clear(list(chain(*paths)), earlier)
        splits = iter(splits_of(list(chain(*paths))))
    else:
        splits = iter(_assign_splits(listing, paths, earlier))
    listing.splits = {}
    for file, names in zip(files, paths, strict=True):
        found_splits = [next(splits) for _ in names]
        if settings.split and file.path in listing.saved_splits:
            found_splits = [listing.saved_splits[file.path]]
        for split, part in _divide_by_split(file, names, found_splits).items():
            listing.splits.setdefault(split, []).append(part)
    _choose_splits(listing, settings.split or ["all"])
    return listing


def find_benchmark(settings: InputSettings, exclude: Sequence[str], keep: StoreBytes) -> Listing:
    """Every item counts, so its files are neither sorted into splits nor checked."""
    if found := _ask_providers(settings, keep):
        return _list_data_files(found, settings.split or ["all"])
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


def _ask_providers(settings: InputSettings, keep: StoreBytes) -> DataFiles | None:
    return next(filter(None, (find(settings, keep) for find in PROVIDERS)), None)


def _list_data_files(found: DataFiles, wanted: Sequence[str]) -> Listing:
    named = found.splits
    chosen = _match_splits(list(named), wanted)
    folders = {posixpath.dirname(path) for split in chosen.values() for _, path in named[split]}
    entries = {entry.path: entry for folder in folders for entry in storage.children(folder)}

    def file(name: str, path: str) -> InputFile:
        if (entry := entries.get(path)) is None or entry.kind != "file":
            raise DataError(f"The dataset's file {storage.shown(path)} is missing. Restore it.")
        status = entry.size, entry.stamp, entry.settled
        return InputFile(os.fsencode(path), name, *status, settings=found.settings)

    splits = {split: [file(*pair) for pair in named[source]] for split, source in chosen.items()}
    origin = dict[str, str | bool](found.origin) | dict(found.settings)
    others = {f"the split {split}": "not chosen" for split in named if split not in chosen.values()}
    return Listing(splits, others, origin)


def _assign_splits(listing: Listing, paths: list[list[str]], earlier: EarlierNames) -> list[str]:
    """Without --split: each path's own split, provided that some path says train."""
    # An archive that is named is like a folder.
    pairs = zip(listing.files, paths, strict=True)
    as_given = {
        file.name
        for file, names in pairs
        if names == [file.name] and (file.path in listing.named or not file.size)
    }
    names = list(chain(*paths))
    hints = list(map(split_hints_of, names))
    splits = infer_splits(Counter(hints))
    if "train" not in splits.values() and any(splits.values()):
        splits = infer_splits(Counter(chain(hints, map(split_hints_of, earlier()))))
    if not any(splits.values()):
        return ["train"] * len(names)
    if 2 * sum(hint.kind == "code" for hint in hints) <= len(hints):  # else they are fixtures
        _check_clear([name for name in names if name not in as_given], earlier)
    has_train, found, in_train = "train" in splits.values(), [], []
    for name, hint in zip(names, hints, strict=True):
        found.append((has_train and name not in as_given and splits[hint]) or "train")
        if found[-1] == "train" and seems_held_out(hint, splits):
            in_train.append(name)
    if in_train:
        listing.warnings.append(
            "Files that are named as validation or test data are read as train: "
            f"{some_of(in_train)}. If that is not meant, pass --split train to leave them out, or "
            "--split all to keep each split apart."
        )
    return found


def _check_clear(paths: list[str], earlier: EarlierNames) -> None:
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
    chosen = _match_splits(list(by_name), wanted)
    for split in sorted(by_name.keys() - chosen.values()):
        listing.pass_over(split, f"the {split} split")
    listing.splits = {split: by_name[source] for split, source in chosen.items()}


def _match_splits(present: list[str], wanted: Sequence[str]) -> dict[str, str]:
    """Output split to input split. Data with no named split ("") is whichever one is asked for."""
    wanted = wanted or ["train"]
    if present == [""] and len(wanted) == 1:
        chosen = {"train" if wanted[0] == "all" else wanted[0]: ""}
    elif "all" in wanted:
        order = [*SPLIT_WORDS, *present]
        chosen = {split: split for split in sorted(present, key=order.index)}
    else:
        chosen = {split: split for split in wanted}
    for split, source in chosen.items():
        if source not in present:
            listed = ", ".join(filter(None, present)) or "none that is named"
            raise UsageError(f"The input has no split {split!r}. It has: {listed}. Set --split.")
        if not FOLDER_NAME.fullmatch(split):
            raise UsageError(f"A split cannot be called {split!r}. Name its files instead.")
    return chosen


def _check_text_files(listing: Listing, settings: InputSettings, earlier: EarlierNames) -> None:
    """Refuses text files that would become documents by accident, and passes over descriptions."""
    files = listing.files
    is_told = bool(settings.model_fields_set & {"text_mode", "separator"})
    strays = [] if settings.input_format else _find_strays(files, settings)
    strays = [file for file in strays if file.path not in listing.chosen]
    descriptions = {file.path for file in strays if is_description(file.name)}
    strays = [file for file in strays if file.path not in descriptions and not is_told]
    if names := [storage.shown(file.path) for file in strays if file.name not in earlier()]:
        raise DataError(
            f"Text files beside the files of records would become documents: {some_of(names)}. "
            "To leave them out, use a glob such as '*.jsonl'. To read them, pass --text-mode file. "
            "For repositories of source code, pass --code."
        )
    for path in sorted(descriptions):
        listing.passed_over[storage.shown(path)] = "describes the dataset"
    files = [file for file in files if file.path not in descriptions]
    if not is_told and is_source_tree(files):
        files = list(map(_as_one_document, files))
    listing.splits["train"] = files


def _as_one_document(file: InputFile) -> InputFile:
    """A source tree's fixtures may look like anything."""
    may_be_refused = not is_code(file.name) or file.size > HUGE_DOCUMENT_BYTES
    return replace(file, settings=(("text_mode", "file"),)) if may_be_refused else file


def _find_strays(files: list[InputFile], settings: InputSettings) -> list[InputFile]:
    """Where names do not tell text from records, one file is opened for all that are alike."""
    by_kind: dict[str | None, list[InputFile]] = defaultdict(list)
    unknown: dict[str, list[InputFile]] = defaultdict(list)
    for file in files:
        name = posixpath.basename(file.name)
        if not file.size:
            continue
        if kind := "text" if is_code(name) else format_by_name(name):
            by_kind["text" if kind == "text" else "records"].append(file)
        else:
            unknown[re.sub(r"\d", "", posixpath.splitext(name)[1] or name)].append(file)
    if len(by_kind) + len(unknown) > 1:
        for alike in sorted(unknown.values(), key=total_size, reverse=True)[:MOST_FILES_OPENED]:
            by_kind[_detect_text_or_records(alike[0], settings)] += alike
    return find_stray_texts(by_kind["text"], by_kind["records"])


def _detect_text_or_records(file: InputFile, settings: InputSettings) -> str | None:
    """None for a file that reading will report."""
    try:
        with _open_and_detect(file, settings) as (kind, head, _):
            if kind.format != "text":
                return "records"
            return None if b"\0" in head else "text"
    except BadFile:
        return None


def _list_member_paths(files: list[InputFile], settings: InputSettings) -> dict[str, list[str]]:
    """By an archive's name: the path of each member, or "" for one that is no document.

    Only a pass through all of an archive gives its members' names, and the driver makes that pass
    at every run. So it looks into a few archives at most, and on past their first members only if
    one of those names a split. Workers notice splits that it has missed, and the job is refused.
    """
    archives = [
        file for file in files if TAR_NAME.search(file.name) and not names_one_split(file.name)
    ]
    if len(archives) > MOST_ARCHIVES or sum(file.size for file in archives) > MOST_BYTES:
        return {}
    return {file.name: _list_members(file, settings) for file in archives}


def _list_members(file: InputFile, settings: InputSettings) -> list[str]:
    paths, size, names_a_split = list[str](), 0, False
    try:
        with _open_and_detect(file, settings) as (kind, _, content):
            for member in read_members(content) if kind.format == TAR else ():
                split = split_hints_of(member.name).split
                is_other = member.why_not_corpus() or (is_description(member.name) and not split)
                paths.append("" if is_other else f"{file.name}/{member.name}")
                names_a_split |= bool(split and not is_other)
                size += member.size
                if not names_a_split and (len(paths) > FIRST_MEMBERS or size > FIRST_BYTES):
                    break
    except BadFile:  # reading will report it
        return []
    return paths if names_a_split else []


def _divide_by_split(file: InputFile, paths: list[str], splits: list[str]) -> dict[str, InputFile]:
    """An archive with several splits becomes one file for each, such as `data.tar#test`.

    `splits` has that of each path. Any other file stays whole.
    """
    if len(splits) == 1:
        return {splits[0]: file}
    found = dict.fromkeys(split for path, split in zip(paths, splits, strict=True) if path)
    rest = "train" if "train" in found else next(iter(found))
    splits = [split if path else rest for path, split in zip(paths, splits, strict=True)]
    if len(found) == 1:
        return {rest: file}
    return {
        part: replace(
            file,
            name=f"{file.name}#{part or 'train'}",
            members=zlib.compress(bytes(split == part for split in splits)),
        )
        for part in found
    }


@contextmanager
def _open_and_detect(file: InputFile, settings: InputSettings) -> Iterator[Detection]:
    with report_errors("read", file.path), storage.opener(file.path, file.size)() as stream:
        yield detect(file.name, stream, settings)
