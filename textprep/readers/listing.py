"""From what users name to the sorted files of a corpus."""

import os
import posixpath
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache

import bracex

from textprep import storage
from textprep.config.sections import Corpus
from textprep.errors import DataError, UsageError
from textprep.readers.finding import Finder, Found
from textprep.readers.units import InputFile
from textprep.storage import Entry, shown

MOST_EXPANSIONS = 1_000_000


@dataclass
class Listing:
    splits: dict[str, list[InputFile]] = field(default_factory=dict)
    passed_over: dict[str, str] = field(default_factory=dict)  # path to reason
    origin: dict[str, str | bool] = field(default_factory=dict)  # of a Hub dataset
    warnings: list[str] = field(default_factory=list)
    chosen: set[str] = field(default_factory=set)  # paths picked by name or suffix, not by folder
    named: set[str] = field(default_factory=set)  # those that were picked one by one
    saved_splits: dict[str, str] = field(default_factory=dict)  # by path, where a tool says
    # By split, the settings that hold a Ray dataset. The runner has its rows written to files.
    unwritten: dict[str, Corpus] = field(default_factory=dict)

    @property
    def files(self) -> list[InputFile]:
        return [file for files in self.splits.values() for file in files]

    def pass_over(self, split: str, reason: str) -> None:
        for file in self.splits.pop(split):
            _, mark, part = file.name.rpartition("#")
            self.passed_over[shown(file.path) + (mark + part if file.members else "")] = reason


def list_inputs(
    inputs: Sequence[str], exclude: Sequence[str] = (), every_split: bool = False
) -> Listing:
    """`exclude` names folders that are never corpus, such as the job's own output."""
    if not inputs:
        raise UsageError("No input is named. Give files, folders or globs, or a job file.")
    finder = Finder(exclude, every_split)
    roots, found = [], []
    for typed in inputs:
        for root, files in _find(finder, typed):
            roots.append(_comparable(root))
            found += files
    common = posixpath.commonpath(roots)
    named = sorted(
        ((_name(one.entry.path, common), one) for one in found), key=lambda pair: _place(*pair)
    )
    times_found = Counter(one.entry.identity for one in found)

    listing = Listing({}, finder.passed_over, {}, list(finder.warnings.values()))
    listing.chosen, listing.named = finder.chosen, finder.named
    by_path: dict[str, InputFile] = {}
    for name, (entry, table, split, _) in named:
        file = InputFile(
            os.fsencode(entry.path), name, entry.size, entry.stamp, entry.settled, table
        )
        # By real path, not inode: hard links are how some stores keep separate, equal files.
        is_repeated = entry.identity and times_found[entry.identity] > 1
        real = os.path.realpath(entry.path) if is_repeated else entry.path
        if by_path.setdefault(real, file) is not file:
            listing.passed_over[shown(entry.path)] = "already read"
        elif split:
            listing.saved_splits[entry.path] = split
    listing.splits["train"] = list(by_path.values())
    return listing


def _place(name: str, found: Found) -> tuple[str, int]:
    """By name, unless the tool that wrote a folder gives its files an order."""
    if found.rank is None:
        return name, 0
    return name.removesuffix(found.entry.name), found.rank


def _find(finder: Finder, typed: str) -> list[tuple[str, list[Found]]]:
    """A root and its files for each path that the braces give, unless a name really has them."""
    path = storage.absolute(typed)
    entry = storage.status(path)
    if entry and entry.kind == "file" and typed.endswith("/") and storage.is_also_folder(path):
        entry = Entry(path, "folder")
    as_typed = finder.find(path, entry)
    if as_typed[1]:
        return [as_typed]
    try:
        paths = bracex.expand(path, keep_escapes=True, limit=MOST_EXPANSIONS)
    except (bracex.ExpansionLimitException, RecursionError):
        raise UsageError(
            f"The braces of {shown(typed)} give over {MOST_EXPANSIONS:,} names. Use a * instead."
        ) from None
    if paths == [path]:
        raise _no_match(finder, shown(typed))

    # One listing of a bucket's folder takes the place of a request for each name.
    siblings = cache(lambda folder: {entry.path: entry for entry in storage.children(folder)})

    def status(path: str) -> Entry | None:
        is_bucket = not storage.is_local(path) and not path.startswith(("http://", "https://"))
        listed = siblings(path.rpartition("/")[0]) if is_bucket and len(paths) > 20 else {}
        return listed.get(path) or storage.status(path)

    found = []
    for own in map(storage.absolute, paths):
        found.append(finder.find(own, status(own)))
        if not found[-1][1]:
            raise _no_match(finder, f"{shown(own)}, which {shown(typed)} names")
    return found


def _no_match(finder: Finder, what: str) -> DataError:
    passed = [f"{path} ({why})" for path, why in list(finder.passed_over.items())[:3]]
    note = f" Passed over: {', '.join(passed)}; name a file to read it." if passed else ""
    return DataError(
        f"No input matches {what}. Check the path, and that its disk is mounted.{note}"
    )


def _comparable(path: str) -> str:
    return path if storage.is_local(path) else "/" + storage.public_url(path).replace("://", ":/")


def _name(path: str, root: str) -> str:
    relative = _comparable(path)[len(root) :].removeprefix("/")
    return os.fsencode(relative).decode(errors="backslashreplace")
