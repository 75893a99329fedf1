"""The folders of one commit on the Hugging Face Hub, in few API calls."""

import posixpath
from collections.abc import Callable, Iterable
from typing import NamedTuple

# A build that needs a few folders of a huge repository should not list all of it. One that asks
# for more is taken to be walking a tree.
SINGLE_FOLDERS = 12
# Each node of a cluster looks at a file or two. None of them should list a folder for that.
SINGLE_FILES = 8


class Node(NamedTuple):
    size: int = 0
    etag: str | None = None  # None for a folder


class Tree:
    """Paths are relative to the repository, whose top is "". Nothing here ever goes stale."""

    def __init__(self, fetch: Callable[[str, bool], Iterable[tuple[str, Node]]]) -> None:
        """`fetch(folder, recursive)` gives the paths in a folder; none if it does not exist."""
        self.fetch = fetch
        self.folders: dict[str, dict[str, Node]] = {}
        self.fetched: list[str] = []
        self.looks = 0

    def pays_to_list(self) -> bool:
        """Counts a look at one path, and says whether a listing should answer it."""
        self.looks += 1
        return bool(self.fetched) or self.looks > SINGLE_FILES

    def node(self, path: str) -> Node | None:
        parent, name = posixpath.split(path)
        if not path:
            return Node() if self.children("") else None
        return self.children(parent).get(name)

    def children(self, folder: str) -> dict[str, Node]:
        if folder not in self.folders and not self._is_ruled_out(folder):
            if len(self.fetched) < SINGLE_FOLDERS:
                self._list(folder, recursive=False)
            else:  # each such listing holds the one before, so there is at most one for a level
                self._list(posixpath.commonpath([folder, self.fetched[-1]]), recursive=True)
        return self.folders.get(folder, {})

    def _is_ruled_out(self, folder: str) -> bool:
        while folder:
            folder, name = posixpath.split(folder)
            if folder in self.folders:
                return self.folders[folder].get(name) != Node()
        return False

    def _list(self, top: str, *, recursive: bool) -> None:
        folders: dict[str, dict[str, Node]] = {top: {}}
        for path, node in self.fetch(top, recursive):
            if path != top:  # the listing of a file is that file
                parent, name = posixpath.split(path)
                folders.setdefault(parent, {})[name] = node
        self.folders |= folders
        self.fetched.append(top)
