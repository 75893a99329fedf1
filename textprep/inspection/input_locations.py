"""Where a version's inputs lay, and how they were read. A manifest holds no path.

Each version has one such note in the working state. It is no part of the cache, so `gc` keeps it.
"""

from typing import Any

from msgspec import Struct

from textprep import storage
from textprep.dataset.folder import STATE, is_managed, stem_for
from textprep.dataset.manifest import MANIFEST, Manifest
from textprep.dataset.versions import list_older_versions, load_pins, stem_of
from textprep.engine.cache import Stored, read_sealed, write_sealed
from textprep.hashing import sha256
from textprep.readers.units import TablePart
from textprep.selection.measures import AnyMeasure

NOTES = f"{STATE}/inputs"


class NotedStep(Struct, omit_defaults=True):
    """Enough to show a text as a later step saw it."""

    reason: str
    edit: dict[str, Any] | None = None  # its table of `[[steps]]`, if it edits and costs little
    is_stored: bool = False  # whether the cache has its results, since it costs much


class HowRead(Struct):
    """Of one split, or one source of a mix."""

    settings: dict[str, Any]  # those of `ReadingSettings`
    # In an archive, the fields that are asked for can decide how many records there are.
    fields: tuple[str, ...]
    is_whole: bool
    steps: list[NotedStep] = []
    cache: str = ""  # percent-encoded


class Stretch(Struct, array_like=True):
    """One range of a file. The manifest has its hash."""

    start: int
    end: int
    lines_before: int
    file_number: int = 0  # in its unit
    stored: list[tuple[str, str]] = []  # for each such step, the cache file and its maker


class NotedFile(Struct, omit_defaults=True):
    path: str  # percent-encoded, since a legal name need not be Unicode
    how_read: int  # its number in the note
    stretches: list[Stretch]
    had_secret: bool = False  # whether its URL has lost a password or a query
    table: TablePart | None = None
    settings: tuple[tuple[str, str | bool], ...] = ()  # from its dataset's card
    stamp: str | None = None  # its status when it was read, if that can be trusted
    members: bytes = b""  # see `InputFile`


class MeasuredColumn(Struct):
    name: str
    by_source: dict[int, AnyMeasure]  # all of one type

    @property
    def arrow_type(self) -> Any:
        return next(iter(self.by_source.values())).arrow_type


class DocumentIndex(Struct):
    """See `documents.py`."""

    cache: str  # percent-encoded. It is empty for the one in the job's output
    columns: list[MeasuredColumn]
    parts: list[Stored]  # each has a list of `UnitTables`
    records: int


class InputLocations(Struct):
    how_read: list[HowRead] = []
    files: dict[str, NotedFile] = {}  # by their names in the manifest
    benchmarks: "InputLocations | None" = None  # the same for those of --decontaminate
    documents: DocumentIndex | None = None  # for a query


def write_locations(folder: str, manifest: Manifest, note: InputLocations) -> None:
    """Call it before the commit, so that no crash leaves a version without its note."""
    if note != read_locations(folder, manifest):
        write_sealed(_path_for(folder, manifest), note)
    current = storage.read_if_present(f"{folder}/{MANIFEST}") or b""
    needed = {
        stem_of(manifest),
        stem_for(sha256([current])),
        *map(stem_of, load_pins(folder).values()),
    }
    needed |= {
        path.rpartition("-")[2].removesuffix(".json") for path in list_older_versions(folder)
    }
    for entry in storage.children(f"{folder}/{NOTES}"):
        if is_managed(entry.path) and entry.name.removesuffix(".json") not in needed:
            storage.delete(entry.path)


def read_locations(folder: str, manifest: Manifest) -> InputLocations | None:
    return read_sealed(_path_for(folder, manifest), InputLocations)


def _path_for(folder: str, manifest: Manifest) -> str:
    return f"{folder}/{NOTES}/{stem_of(manifest)}.json"
