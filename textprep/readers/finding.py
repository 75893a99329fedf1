"""From one path or glob to its files."""

import glob
import posixpath
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from textprep import storage
from textprep.errors import DataError, UsageError
from textprep.readers.formats import format_by_name
from textprep.readers.globs import EVERYTHING, rests_of, split_at_wildcard
from textprep.readers.layouts import curated, layout_above, layout_around, layout_of
from textprep.readers.layouts.base import Layout
from textprep.readers.passing_over import (
    UNFINISHED,
    holds_records,
    why_not_looked_into,
    why_not_read,
)
from textprep.readers.split_names import HELD_OUT, split_of
from textprep.readers.units import TablePart
from textprep.storage import Entry, shown


class Found(NamedTuple):
    entry: Entry
    table: TablePart | None = None
    split: str | None = None  # if the tool that saved it says so
    rank: int | None = None  # its place among its folder's files, if that tool orders them


class _Above(NamedTuple):
    """What the walk knows of the folders that led to this one."""

    identities: frozenset[object] = frozenset()
    layouts: tuple[Layout, ...] = ()
    split: str | None = None
    is_top: bool = True


class Finder:
    def __init__(self, exclude: Sequence[str], every_split: bool) -> None:
        """Without `every_split`, a saved dataset gives no validation or test split beside train."""
        entries = filter(None, map(storage.status, exclude))
        self.excluded = {entry.identity or entry.path for entry in entries}
        self.every_split = every_split
        self.passed_over: dict[str, str] = {}
        self.warnings: dict[str, str] = {}  # at most one for a folder
        self.chosen: set[str] = set()  # the paths that the user picked, by name or by suffix
        self.named: set[str] = set()  # those that were picked one by one
        self._layouts: dict[str, Layout | None] = {}  # a glob may pass a folder twice
        self._copies: dict[str, Layout] = {}  # the first for each `copy_of`
        self._layout_around = cache(layout_around)
        self._curated_split = cache(curated.split_folder)

    def find(self, path: str, entry: Entry | None) -> tuple[str, list[Found]]:
        """`entry` is the path's own. Returns the root that names are relative to, and the files."""
        self._copies.clear()
        if entry is None and glob.has_magic(path) and not path.startswith(("http://", "https://")):
            root, pattern = split_at_wildcard(path)
            found = list(self._walk(root, pattern, self._start(root, None)))
            if not path.endswith("*"):
                self.chosen.update(file.entry.path for file in found)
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

    def _start(self, folder: str, identity: object) -> _Above:
        layout = layout_above(folder)
        # Whoever names one split of a saved dataset has chosen it.
        layouts = (layout,) if layout and not layout.splits else ()
        return _Above(frozenset([identity]), layouts)

    def _named_file(self, entry: Entry) -> Found:
        """A shell's * may have named it, with no regard for what its folder's tool says."""
        _check(entry)
        self.chosen.add(entry.path)
        self.named.add(entry.path)
        if not (layout := self._layout_of_named(entry)):
            return Found(entry)
        if layout.refusal and layout.takes_named_files:
            self.warnings[layout.folder] = f"The files in {shown(layout.folder)} may be incomplete."
        elif layout.refusal:
            raise layout.refusal
        elif reason := layout.why_left_out(entry.path):
            raise DataError(
                f"{shown(entry.path)} is {reason}, so it may hold deleted or repeated rows. Name "
                f"{shown(layout.folder)} in place of its files, or name a copy of this one."
            )
        return Found(entry, (layout.files or {}).get(entry.path), rank=layout.ranks.get(entry.path))

    def _layout_of_named(self, entry: Entry) -> Layout | None:
        folder = entry.path.rpartition("/")[0]
        if curated.SHARD.fullmatch(entry.name) and (layout := self._curated_split(folder)):
            return layout
        is_columnar = format_by_name(entry.name) in ("parquet", "arrow")
        return self._layout_around(folder) if is_columnar else None

    def _walk(self, folder: str, pattern: list[str], above: _Above) -> Iterator[Found]:
        entries = storage.children(folder)
        above = above._replace(layouts=self._layouts_at(folder, entries, above))
        if pattern == EVERYTHING:  # even where a failed job has left no file to read
            _check_layouts(above)
        if listing := _listing_layout(above):
            self._check_complete(listing, folder, entries, pattern)
        describes_data = above.is_top or any(holds_records(entry.name) for entry in entries)
        for entry in entries:
            rests = rests_of(entry.name, pattern)
            if entry.kind != "folder":
                rests = [rest for rest in rests if rest in ([], EVERYTHING)]
            if not rests:
                continue
            is_spelled_out = entry.name in pattern
            reason = None if is_spelled_out else _why_not_corpus(entry, above, describes_data)
            if listing and not is_spelled_out and self._is_held_back(entry, listing, pattern):
                reason = "a held-out split"
            if (entry.identity or entry.path) in self.excluded:
                reason = "this job's output"
            elif entry.identity and entry.identity in above.identities:
                reason = "a link back to a folder above it"
            if reason:
                self.passed_over[shown(entry.path)] = reason
            elif entry.kind != "folder":
                yield self._accept(entry, above)
            else:
                inside: dict[str, Found] = {}
                for rest in rests:
                    below = self._walk(entry.path, rest or EVERYTHING, _entering(entry, above))
                    inside |= {found.entry.path: found for found in below}
                yield from inside.values()

    def _layouts_at(self, folder: str, entries: list[Entry], above: _Above) -> tuple[Layout, ...]:
        if _listing_layout(above):
            return above.layouts  # it has said all there is to say
        if folder not in self._layouts:
            self._layouts[folder] = layout_of(folder, entries)
        return (*above.layouts, layout) if (layout := self._layouts[folder]) else above.layouts

    def _check_complete(
        self, layout: Layout, folder: str, entries: list[Entry], pattern: list[str]
    ) -> None:
        absent = layout.contents.get(folder, set()) - {entry.path for entry in entries}
        for path in sorted(absent):
            if _would_match(layout, path, pattern):
                raise DataError(
                    f"{shown(path)} is part of {layout.name}, but is missing. Restore it, or name "
                    "the files that are there one by one."
                )

    def _is_held_back(self, entry: Entry, layout: Layout, pattern: list[str]) -> bool:
        if self.every_split or split_of(layout.splits.get(entry.path, "")) not in HELD_OUT:
            return False
        return "train" in layout.splits.values() and bool(rests_of("train", pattern))

    def _accept(self, entry: Entry, above: _Above) -> Found:
        _check_layouts(above)
        for layout in above.layouts:
            if layout.copy_of and self._copies.setdefault(layout.copy_of, layout) is not layout:
                raise DataError(
                    f"{shown(self._copies[layout.copy_of].folder)} and {shown(layout.folder)} may "
                    "be two versions of one dataset. Name each one that you mean as an input."
                )
        _check(entry)
        if not (listing := _listing_layout(above)):
            return Found(entry, split=above.split)
        table = (listing.files or {}).get(entry.path)
        return Found(entry, table, above.split, listing.ranks.get(entry.path))


def _why_not_corpus(entry: Entry, above: _Above, describes_data: bool) -> str | None:
    listing = _listing_layout(above)
    if listing and not listing.why_left_out(entry.path):
        return None
    if entry.kind == "folder":
        reason = why_not_looked_into(entry.name)
    elif entry.kind == "special file":
        reason = why_not_looked_into(entry.name) or "not a regular file"
    else:
        reason = why_not_read(entry.name, describes_data)
    by_layout = (layout.why_left_out(entry.path) for layout in above.layouts)
    return reason or next(filter(None, by_layout), None)


def _would_match(layout: Layout, path: str, pattern: list[str]) -> bool:
    """Whether the pattern would find one of the layout's files at or below this path."""
    return any(
        rest in ([], EVERYTHING)
        or any(_would_match(layout, below, rest) for below in layout.contents.get(path, ()))
        for rest in rests_of(posixpath.basename(path), pattern)
    )


def _listing_layout(above: _Above) -> Layout | None:
    """The layout that lists its files, if there is one. It is the innermost."""
    return above.layouts[-1] if above.layouts and above.layouts[-1].files is not None else None


def _entering(folder: Entry, above: _Above) -> _Above:
    # A folder that its tool leaves out is entered only if a glob spells it out.
    layouts = tuple(layout for layout in above.layouts if not layout.why_left_out(folder.path))
    split = layouts[-1].splits.get(folder.path, above.split) if layouts else None
    return _Above(above.identities | {folder.identity}, layouts, split, is_top=False)


def _check_layouts(above: _Above) -> None:
    for layout in above.layouts:
        if layout.refusal:
            raise layout.refusal


def _check(entry: Entry) -> None:
    if entry.kind == "broken link":
        raise DataError(f"{shown(entry.path)} is a link to nothing. Mend or remove it.")
    if entry.name.lower().endswith(UNFINISHED):
        raise DataError(f"{shown(entry.path)} is an unfinished download. Finish or remove it.")
