"""From the paths and globs that users name to the sorted files of a corpus.

A glob is a list of names, and is matched one folder at a time. So the walk meets every folder on
the way, and can ask whether another tool keeps it.
"""

import fnmatch
import glob
import os
import posixpath
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple, TypeAlias

import bracex

from textprep import storage
from textprep.config.inputs import InputSettings
from textprep.errors import DataError, UsageError
from textprep.hashing import Buffer
from textprep.readers.file_names import (
    HELD_OUT,
    UNFINISHED,
    holds_records,
    split_of,
    why_not_looked_into,
    why_not_read,
)
from textprep.readers.formats import format_by_name
from textprep.readers.layouts import (
    CURATED_SHARD,
    FolderLayout,
    find_layout,
    find_layout_above,
    find_layout_around,
    read_curated_split,
)
from textprep.readers.units import InputFile, TablePart
from textprep.storage import Entry, shown

MOST_EXPANSIONS = 1_000_000
VERSION_CONTROL = (".git", ".hg", ".svn")
EVERYTHING = ["**"]  # the glob that a folder stands for


@dataclass
class Listing:
    """A corpus's files, and what there is to say about how they were found."""

    splits: dict[str, list[InputFile]] = field(default_factory=dict)
    passed_over: dict[str, str] = field(default_factory=dict)  # path to reason
    origin: dict[str, str | bool] = field(default_factory=dict)  # of a Hub dataset
    warnings: list[str] = field(default_factory=list)
    chosen: set[str] = field(default_factory=set)  # paths picked by name or suffix, not by folder
    named: set[str] = field(default_factory=set)  # those that were picked one by one
    saved_splits: dict[str, str] = field(default_factory=dict)  # by path, where a tool says
    root: str = ""  # to which the files' names are relative, as are these two
    input_folders: set[str] = field(default_factory=set)
    checkouts: set[str] = field(default_factory=set)  # the folders that have a `.git`
    # By split, the settings that hold a Ray dataset. The runner has its rows written to files.
    unwritten: dict[str, InputSettings] = field(default_factory=dict)

    @property
    def files(self) -> list[InputFile]:
        return [file for files in self.splits.values() for file in files]

    def pass_over(self, split: str, reason: str) -> None:
        for file in self.splits.pop(split):
            _, mark, part = file.name.rpartition("#")
            self.passed_over[shown(file.path) + (mark + part if file.members else "")] = reason


# Stores bytes where workers see them, and returns the path.
StoreBytes: TypeAlias = Callable[[Buffer], str]


class DataFiles(NamedTuple):
    """The files of a corpus that lists them itself. See `PROVIDERS` in `corpus.py`."""

    splits: dict[str, list[tuple[str, str]]]  # each file's name and path; "" is a nameless split
    origin: dict[str, str]  # for the manifest
    settings: tuple[tuple[str, str | bool], ...] = ()  # for reading the files

    @classmethod
    def under(cls, root: str, paths: dict[str, list[str]], **origin: str) -> "DataFiles":
        splits = {
            split: [(path.removeprefix(f"{root}/"), path) for path in files]
            for split, files in paths.items()
        }
        return cls(splits, origin)


class _FoundFile(NamedTuple):
    entry: Entry
    table: TablePart | None = None
    split: str | None = None  # if the tool that saved it says so
    rank: int | None = None  # its place among its folder's files, if that tool orders them


class _Ancestors(NamedTuple):
    """What the walk knows of the folders that led to this one."""

    identities: frozenset[object] = frozenset()
    layouts: tuple[FolderLayout, ...] = ()
    split: str | None = None
    is_top: bool = True


def list_inputs(
    inputs: Sequence[str],
    exclude: Sequence[str] = (),
    every_split: bool = False,
    are_checkouts: bool = False,
) -> Listing:
    """`exclude` names folders that are never corpus, such as the job's own output."""
    if not inputs:
        raise UsageError("No input is named. Give files, folders or globs, or a job file.")
    listing = Listing()
    finder = (_CheckoutFinder if are_checkouts else _Finder)(listing, exclude, every_split)
    roots, found = [], []
    for typed in inputs:
        for root, files in _expand_and_find(finder, typed):
            roots.append(_as_comparable(root))
            found += files
    listing.root = common = posixpath.commonpath(roots)
    listing.input_folders = {_relative_name(root, common) for root in roots}
    listing.checkouts = {_relative_name(folder, common) for folder in finder.checkouts}
    found.sort(key=lambda file: _sort_key(file, common))
    times_found = Counter(file.entry.identity for file in found)

    by_path: dict[str, InputFile] = {}
    for entry, table, split, _ in found:
        name = _relative_name(entry.path, common)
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
    listing.warnings += finder.warnings.values()
    return listing


def _sort_key(found: _FoundFile, root: str) -> tuple[str, int]:
    """By name, unless the tool that wrote a folder gives its files an order."""
    name = _relative_name(found.entry.path, root)
    if found.rank is None:
        return name, 0
    return name.removesuffix(found.entry.name), found.rank


def _expand_and_find(finder: "_Finder", typed: str) -> list[tuple[str, list[_FoundFile]]]:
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
    for expanded in map(storage.absolute, paths):
        root, files = finder.find(expanded, status(expanded))
        if not files:
            raise _no_match(finder, f"{shown(expanded)}, which {shown(typed)} names")
        found.append((root, files))
    return found


def _no_match(finder: "_Finder", what: str) -> DataError:
    passed = [f"{path} ({why})" for path, why in list(finder.listing.passed_over.items())[:3]]
    note = f" Passed over: {', '.join(passed)}; name a file to read it." if passed else ""
    return DataError(
        f"No input matches {what}. Check the path, and that its disk is mounted.{note}"
    )


def _as_comparable(path: str) -> str:
    return path if storage.is_local(path) else "/" + storage.public_url(path).replace("://", ":/")


def _relative_name(path: str, root: str) -> str:
    relative = _as_comparable(path)[len(root) :].removeprefix("/")
    return os.fsencode(relative).decode(errors="backslashreplace")


class _Finder:
    """Finds the files of each path or glob. It notes in the listing what it passes over."""

    def __init__(self, listing: Listing, exclude: Sequence[str], every_split: bool) -> None:
        """Without `every_split`, a saved dataset gives no validation or test split beside train."""
        entries = filter(None, map(storage.status, exclude))
        self.excluded = {entry.identity or entry.path for entry in entries}
        self.listing, self.every_split = listing, every_split
        self.warnings: dict[str, str] = {}  # at most one for a folder
        self.checkouts: set[str] = set()
        self._layouts: dict[str, FolderLayout | None] = {}  # a glob may pass a folder twice
        self._copies: dict[str, FolderLayout] = {}  # the first for each `copy_of`
        self._layout_around = cache(find_layout_around)
        self._curated_split = cache(read_curated_split)

    def find(self, path: str, entry: Entry | None) -> tuple[str, list[_FoundFile]]:
        """`entry` is the path's own. Returns the root that names are relative to, and the files."""
        self._copies.clear()
        if entry is None and glob.has_magic(path) and not path.startswith(("http://", "https://")):
            root, pattern = _split_at_wildcard(path)
            found = list(self._walk(root, pattern, self._start(root, None)))
            if not path.endswith("*"):
                self.listing.chosen.update(file.entry.path for file in found)
            return root, found
        if entry is None:
            return path, []
        if entry.kind == "folder":
            if (entry.identity or entry.path) in self.excluded:
                raise UsageError(f"{shown(path)} is both input and output. Choose another output.")
            return path, list(self._walk(path, EVERYTHING, self._start(path, entry.identity)))
        if entry.kind == "special file":
            raise DataError(f"{shown(path)} is a pipe or a device. Save it to a file first.")
        root = posixpath.dirname(path.partition("?")[0] if "://" in path else path)
        return root, [self._named_file(entry)]

    def _start(self, folder: str, identity: object) -> _Ancestors:
        layout = find_layout_above(folder)
        # Whoever names one split of a saved dataset has chosen it.
        layouts = (layout,) if layout and not layout.splits else ()
        return _Ancestors(frozenset([identity]), layouts)

    def _named_file(self, entry: Entry) -> _FoundFile:
        """A shell's * may have named it, with no regard for what its folder's tool says."""
        _check_entry(entry)
        self.listing.chosen.add(entry.path)
        self.listing.named.add(entry.path)
        if not (layout := self._layout_of_named(entry)):
            return _FoundFile(entry)
        if layout.refusal and layout.takes_named_files:
            self.warnings[layout.folder] = f"The files in {shown(layout.folder)} may be incomplete."
        elif layout.refusal:
            raise layout.refusal
        elif reason := layout.why_left_out(entry.path):
            raise DataError(
                f"{shown(entry.path)} is {reason}, so it may hold deleted or repeated rows. Name "
                f"{shown(layout.folder)} in place of its files, or name a copy of this one."
            )
        return _in_layout(entry, layout)

    def _layout_of_named(self, entry: Entry) -> FolderLayout | None:
        folder = entry.path.rpartition("/")[0]
        if CURATED_SHARD.fullmatch(entry.name) and (layout := self._curated_split(folder)):
            return layout
        is_columnar = format_by_name(entry.name) in ("parquet", "arrow")
        return self._layout_around(folder) if is_columnar else None

    def _walk(self, folder: str, pattern: list[str], above: _Ancestors) -> Iterator[_FoundFile]:
        """The files below the folder that match what is left of the glob."""
        entries = storage.children(folder)
        if not _layout_with_list(above):  # such a layout has said all there is to say
            if folder not in self._layouts:
                self._layouts[folder] = find_layout(folder, entries)
            if layout := self._layouts[folder]:
                above = above._replace(layouts=(*above.layouts, layout))
        if pattern == EVERYTHING:  # even where a failed job has left no file to read
            _check_layouts(above)
        if listed := _layout_with_list(above):
            _check_complete(listed, folder, entries, pattern)
        describes_data = above.is_top or any(holds_records(entry.name) for entry in entries)
        for entry in entries:
            rests = _match_name(entry.name, pattern)
            if entry.kind != "folder":
                rests = [rest for rest in rests if rest in ([], EVERYTHING)]
            if not rests:
                continue
            is_spelled_out = entry.name in pattern
            reason = None if is_spelled_out else _why_not_corpus(entry, above, describes_data)
            if listed and not is_spelled_out and self._is_held_back(entry, listed, pattern):
                reason = "a held-out split"
            if (entry.identity or entry.path) in self.excluded:
                reason = "this job's output"
            elif entry.identity and entry.identity in above.identities:
                reason = "a link back to a folder above it"
            if reason:
                self.listing.passed_over[shown(entry.path)] = reason
            elif entry.kind != "folder":
                yield self._accept(entry, above)
            else:
                inside: dict[str, _FoundFile] = {}
                for rest in rests:
                    below = self._walk(entry.path, rest or EVERYTHING, _enter(entry, above))
                    inside |= {found.entry.path: found for found in below}
                yield from inside.values()

    def _is_held_back(self, entry: Entry, layout: FolderLayout, pattern: list[str]) -> bool:
        if self.every_split or split_of(layout.splits.get(entry.path, "")) not in HELD_OUT:
            return False
        return "train" in layout.splits.values() and bool(_match_name("train", pattern))

    def _accept(self, entry: Entry, above: _Ancestors) -> _FoundFile:
        _check_layouts(above)
        for layout in above.layouts:
            if layout.copy_of and self._copies.setdefault(layout.copy_of, layout) is not layout:
                raise DataError(
                    f"{shown(self._copies[layout.copy_of].folder)} and {shown(layout.folder)} may "
                    "be two versions of one dataset. Name each one that you mean as an input."
                )
        _check_entry(entry)
        return _in_layout(entry, _layout_with_list(above), above.split)


class _CheckoutFinder(_Finder):
    """In a repository every file is corpus, whatever it is called, and no folder is a tool's."""

    def _start(self, folder: str, identity: object) -> _Ancestors:
        return _Ancestors()

    def _named_file(self, entry: Entry) -> _FoundFile:
        _check_entry(entry)
        return _FoundFile(entry)

    def _walk(self, folder: str, pattern: list[str], above: _Ancestors) -> Iterator[_FoundFile]:
        entries, inside = storage.children(folder), dict[str, _FoundFile]()
        if is_checkout := any(entry.name in VERSION_CONTROL for entry in entries):
            self.checkouts.add(folder)
        for entry in entries:
            rests = _match_name(entry.name, pattern)
            if entry.kind != "folder" and not any(rest in ([], EVERYTHING) for rest in rests):
                continue
            # A stranger's link could lead to any file. One that collects checkouts is the user's.
            may_link = above.is_top and entry.kind == "folder" and not is_checkout
            if reason := self._why_not_read(entry, may_link) if rests else None:
                self.listing.passed_over[shown(entry.path)] = reason
            elif entry.kind == "file":
                yield _FoundFile(entry)
            else:
                for rest in rests:
                    below = self._walk(entry.path, rest or EVERYTHING, _Ancestors(is_top=False))
                    inside |= {found.entry.path: found for found in below}
        yield from inside.values()

    def _why_not_read(self, entry: Entry, may_link: bool) -> str | None:
        if entry.name in VERSION_CONTROL:
            return "a repository's history"
        if (entry.identity or entry.path) in self.excluded:
            return "this job's output"
        if storage.is_local(entry.path) and not may_link and os.path.islink(entry.path):
            return "a link"
        return None if entry.kind in ("file", "folder") else "not a regular file"


def _in_layout(entry: Entry, layout: FolderLayout | None, split: str | None = None) -> _FoundFile:
    if layout is None or layout.files is None:
        return _FoundFile(entry, split=split)
    return _FoundFile(entry, layout.files.get(entry.path), split, layout.ranks.get(entry.path))


def _why_not_corpus(entry: Entry, above: _Ancestors, describes_data: bool) -> str | None:
    listed = _layout_with_list(above)
    if listed and not listed.why_left_out(entry.path):
        return None
    if entry.kind == "folder":
        reason = why_not_looked_into(entry.name)
    elif entry.kind == "special file":
        reason = why_not_looked_into(entry.name) or "not a regular file"
    else:
        reason = why_not_read(entry.name, describes_data)
    by_layout = (layout.why_left_out(entry.path) for layout in above.layouts)
    return reason or next(filter(None, by_layout), None)


def _check_complete(
    layout: FolderLayout, folder: str, entries: list[Entry], pattern: list[str]
) -> None:
    absent = layout.contents.get(folder, set()) - {entry.path for entry in entries}
    for path in sorted(absent):
        if _would_match(layout, path, pattern):
            raise DataError(
                f"{shown(path)} is part of {layout.name}, but is missing. Restore it, or name "
                "the files that are there one by one."
            )


def _would_match(layout: FolderLayout, path: str, pattern: list[str]) -> bool:
    """Whether the pattern would find one of the layout's files at or below this path."""
    return any(
        rest in ([], EVERYTHING)
        or any(_would_match(layout, below, rest) for below in layout.contents.get(path, ()))
        for rest in _match_name(posixpath.basename(path), pattern)
    )


def _layout_with_list(above: _Ancestors) -> FolderLayout | None:
    """The layout that lists its files, if there is one. It is the innermost."""
    return above.layouts[-1] if above.layouts and above.layouts[-1].files is not None else None


def _enter(folder: Entry, above: _Ancestors) -> _Ancestors:
    # A folder that its tool leaves out is entered only if a glob spells it out.
    layouts = tuple(layout for layout in above.layouts if not layout.why_left_out(folder.path))
    split = layouts[-1].splits.get(folder.path, above.split) if layouts else None
    return _Ancestors(above.identities | {folder.identity}, layouts, split, is_top=False)


def _check_layouts(above: _Ancestors) -> None:
    for layout in above.layouts:
        if layout.refusal:
            raise layout.refusal


def _check_entry(entry: Entry) -> None:
    if entry.kind == "broken link":
        raise DataError(f"{shown(entry.path)} is a link to nothing. Mend or remove it.")
    if entry.name.lower().endswith(UNFINISHED):
        raise DataError(f"{shown(entry.path)} is an unfinished download. Finish or remove it.")


def _split_at_wildcard(path: str) -> tuple[str, list[str]]:
    names = path.split("/")
    first = next(index for index, name in enumerate(names) if glob.has_magic(name))
    # A folder such as "data [v2]" is meant as it is spelled.
    while first < len(names) - 1 and (
        not glob.has_magic(names[first]) or storage.status("/".join(names[: first + 1]))
    ):
        first += 1
    return "/".join(names[:first]) or "/", names[first:]


def _match_name(name: str, pattern: list[str]) -> list[list[str]]:
    """What is left of `pattern` after it has matched `name`, in each way that it can."""
    if not pattern:
        return []
    if pattern[0] == "**":
        return [pattern, *_match_name(name, pattern[1:])]
    return [pattern[1:]] if name == pattern[0] or fnmatch.fnmatchcase(name, pattern[0]) else []
