"""From what users name to the sorted files of a corpus."""

import fnmatch
import glob
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from textprep import storage
from textprep.errors import DataError, UsageError
from textprep.sources.formats import format_by_name
from textprep.sources.units import InputFile
from textprep.storage import Entry, shown

MARKERS = re.compile(
    r"_success|_done|_temporary|_(started|committed)_.*|_(common_)?metadata|_delta_log"
    r"|__macosx|__pycache__|thumbs\.db|desktop\.ini|.*_\$folder\$|~\$.*",
    re.IGNORECASE | re.DOTALL,
)
CHECKSUMS = re.compile(
    r".*\.(crc|md5|sha\d*|sha\d+sum|md5sum)|(checksums?|(md5|sha\d+)sums?)(\.\w+)?",
    re.IGNORECASE | re.DOTALL,
)
METADATA = re.compile(
    r"(readme|licen[cs]e|citation)(\.(md|txt|rst|cff))?"
    r"|(dataset_infos?|dataset_dict|state|metadata|manifest|croissant)\.json",
    re.IGNORECASE,
)
UNFINISHED = (".part", ".partial", ".crdownload", ".incomplete", ".aria2")


class Listing(NamedTuple):
    splits: dict[str, list[InputFile]]
    passed_over: dict[str, str]  # path to reason
    origin: dict[str, str]  # of a Hub dataset

    @property
    def files(self) -> list[InputFile]:
        return [file for files in self.splits.values() for file in files]


def list_inputs(inputs: Sequence[str], exclude: Sequence[str] = ()) -> Listing:
    """`exclude` names folders that are never corpus, such as the job's own output."""
    if not inputs:
        raise UsageError("No input is named. Give files, folders or globs, or a job file.")
    finder = _Finder(exclude)
    roots, found = [], []
    for typed in inputs:
        root, entries = finder.find(storage.absolute(typed))
        if not entries:
            passed = [f"{path} ({why})" for path, why in list(finder.passed_over.items())[:3]]
            note = f" Passed over: {', '.join(passed)}; name a file to read it." if passed else ""
            raise DataError(
                f"No input matches {shown(typed)}. Check the path, and that its disk is mounted."
                + note
            )
        roots.append(_comparable(root))
        found += entries
    common = posixpath.commonpath(roots)
    named = sorted(
        ((_name(entry.path, common), entry) for entry in found), key=lambda pair: pair[0]
    )
    files: dict[object, InputFile] = {}
    for name, entry in named:
        file = InputFile(os.fsencode(entry.path), name, entry.size, entry.stamp, entry.settled)
        # By real path, not inode: hard links are how some stores keep separate, equal files.
        real = os.path.realpath(entry.path) if entry.identity in finder.repeated else entry.path
        if files.setdefault(real, file) is not file:
            finder.passed_over[shown(entry.path)] = "already read"
    return Listing({"train": list(files.values())}, finder.passed_over, {})


def _comparable(path: str) -> str:
    return path if storage.is_local(path) else "/" + shown(path).replace("://", ":/")


def _name(path: str, root: str) -> str:
    relative = _comparable(path)[len(root) :].lstrip("/")
    return os.fsencode(relative).decode(errors="backslashreplace")


class _Finder:
    def __init__(self, exclude: Sequence[str]) -> None:
        entries = filter(None, map(storage.status, exclude))
        self.excluded = {entry.identity or entry.path for entry in entries}
        self.passed_over: dict[str, str] = {}
        self.identities: set[tuple[int, int]] = set()
        self.repeated: set[tuple[int, int]] = set()

    def find(self, path: str) -> tuple[str, list[Entry]]:
        """The root that names are relative to, and the files."""
        entry = storage.status(path)
        if entry is None and glob.has_magic(path) and not path.startswith(("http://", "https://")):
            root, pattern = _split_at_wildcard(path)
            return root, list(self._match(root, pattern, True, frozenset()))
        if entry is None:
            return path, []
        if entry.kind == "folder":
            if (entry.identity or entry.path) in self.excluded:
                raise UsageError(f"{shown(path)} is both input and output. Choose another output.")
            return path, list(self._match(path, ["**"], True, frozenset([entry.identity])))
        if entry.kind == "special file":
            raise DataError(f"{shown(path)} is a pipe or a device. Save it to a file first.")
        return posixpath.dirname(path.partition("?")[0] if "://" in path else path), [
            self._accept(entry)
        ]

    def _match(
        self, folder: str, pattern: list[str], at_top: bool, above: frozenset[object]
    ) -> Iterator[Entry]:
        entries = storage.children(folder)
        # Deep in a tree of text files, a README is one more document.
        describes_data = at_top or any(_holds_records(entry) for entry in entries)
        for entry in entries:
            rests = _rests(entry.name, pattern)
            if entry.kind != "folder":
                rests = [rest for rest in rests if rest in ([], ["**"])]
            if not rests:
                continue
            spelled_out = entry.name in pattern
            reason = None if spelled_out else _why_not_corpus(entry, describes_data)
            if (entry.identity or entry.path) in self.excluded:
                reason = "this job's output"
            elif entry.identity and entry.identity in above:
                reason = "a link back to a folder above it"
            if reason:
                self.passed_over[shown(entry.path)] = reason
            elif entry.kind != "folder":
                yield self._accept(entry)
            else:
                inside: dict[str, Entry] = {}
                for rest in rests:
                    below = self._match(entry.path, rest or ["**"], False, above | {entry.identity})
                    inside |= {found.path: found for found in below}
                yield from inside.values()

    def _accept(self, entry: Entry) -> Entry:
        if entry.kind == "broken link":
            raise DataError(f"{shown(entry.path)} is a link to nothing. Mend or remove it.")
        if entry.name.lower().endswith(UNFINISHED):
            raise DataError(f"{shown(entry.path)} is an unfinished download. Finish or remove it.")
        if entry.identity:
            if entry.identity in self.identities:
                self.repeated.add(entry.identity)
            self.identities.add(entry.identity)
        return entry


def _split_at_wildcard(path: str) -> tuple[str, list[str]]:
    names = path.split("/")
    first = next(index for index, name in enumerate(names) if glob.has_magic(name))
    # A folder such as "data [v2]" is meant as it is spelled.
    while first < len(names) - 1 and (
        not glob.has_magic(names[first]) or storage.status("/".join(names[: first + 1]))
    ):
        first += 1
    return "/".join(names[:first]) or "/", names[first:]


def _rests(name: str, pattern: list[str]) -> list[list[str]]:
    """What is left of `pattern` after it has matched `name`, in each way that it can."""
    if not pattern:
        return []
    if pattern[0] == "**":
        return [pattern, *_rests(name, pattern[1:])]
    return [pattern[1:]] if name == pattern[0] or fnmatch.fnmatchcase(name, pattern[0]) else []


def _holds_records(entry: Entry) -> bool:
    return format_by_name(entry.name) not in (None, "text") and not METADATA.fullmatch(entry.name)


def _why_not_corpus(entry: Entry, describes_data: bool) -> str | None:
    if entry.name.startswith("."):
        return "hidden"
    if MARKERS.fullmatch(entry.name):
        return "a marker or system file"
    if entry.kind == "folder":
        return None
    if entry.kind == "special file":
        return "not a regular file"
    if CHECKSUMS.fullmatch(entry.name):
        return "a checksum"
    if describes_data and METADATA.fullmatch(entry.name):
        return "describes the dataset"
    return None
