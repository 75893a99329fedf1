"""What every layout returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

from textprep.errors import DataError, TextprepError
from textprep.readers.units import TablePart
from textprep.storage import Entry, shown

Lookup: TypeAlias = Callable[[str], Entry | None]  # an entry of the folder, by its name


@dataclass
class Layout:
    """What a tool would read of its folder. Paths are whole."""

    folder: str
    name: str  # such as "a Delta table"
    files: dict[str, TablePart | None] | None = None  # if the tool reads these and no others
    unread: set[str] = field(default_factory=set)  # else the files and folders that it leaves out
    splits: dict[str, str] = field(default_factory=dict)  # by folder
    is_ordered: bool = False  # whether `files` has a folder's files in an order of its own
    copy_of: str = ""  # equal for folders that may hold the same data
    refusal: TextprepError | None = None  # unless a glob wants none of the folder's files
    takes_named_files: bool = False  # in spite of that refusal

    def refuse(self, why: str) -> None:
        self.refusal = DataError(f"{shown(self.folder)} is {self.name}. {why}")

    @cached_property
    def contents(self) -> dict[str, set[str]]:
        """For each folder on the way to one of `files`, its entries that are on the way too."""
        contents: dict[str, set[str]] = {}
        for path in self.files or ():
            while len(path) > len(self.folder):
                parent = path.rpartition("/")[0]
                contents.setdefault(parent, set()).add(path)
                path = parent
        return contents

    @cached_property
    def ranks(self) -> dict[str, int]:
        """Each file's place, if they are ordered."""
        return {path: rank for rank, path in enumerate(self.files or ()) if self.is_ordered}

    def why_left_out(self, path: str) -> str | None:
        is_listed = path in self.contents.get(path.rpartition("/")[0], ())
        if path in self.unread or (self.files is not None and not is_listed):
            return f"in {self.name}, but not its data"
        return None


def has_folders(lookup: Lookup, *names: str) -> bool:
    return all((entry := lookup(name)) and entry.kind == "folder" for name in names)
