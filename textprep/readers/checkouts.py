"""`--code`: tells a folder of checkouts from one of records, and finds each file's repository."""

import os
import posixpath
from collections.abc import Sequence
from functools import cache

from msgspec.structs import replace

from textprep.config.inputs import InputSettings
from textprep.errors import UsageError
from textprep.readers.detection import TAR_SUFFIXES
from textprep.readers.file_names import total_size
from textprep.readers.formats import format_by_name
from textprep.readers.listing import Listing, list_inputs
from textprep.readers.source_files import is_program
from textprep.readers.units import InputFile

AS_CODE = "input_format", "code"  # among a file's settings
# Without `.git`, a folder is a checkout if it has a program, or one of these.
AT_A_ROOT = ("license", "licence", "copying", "package.json", ".gitignore", ".github", "src")
FIXTURES = (".json", ".csv", ".tsv")  # a repository may have much of these, and few programs
SHARE_OF_RECORDS = 0.9  # of the bytes. A dataset's folder has a script or two beside them


def find_checkouts(settings: InputSettings, exclude: Sequence[str]) -> Listing | None:
    """None if the input is records."""
    if settings.input_format not in (None, "code"):
        return None
    listing = list_inputs(settings.inputs, exclude, are_checkouts=True)
    if not settings.input_format and _holds_records(listing):
        return None
    if len(settings.split) > 1:
        raise UsageError("Checkouts have no splits. Leave out --split, and use --validation.")
    files = _with_repositories(listing)
    listing.splits = {next((name for name in settings.split if name != "all"), "train"): files}
    return listing


def _holds_records(listing: Listing) -> bool:
    if listing.checkouts - listing.input_folders:  # a dataset may be a clone itself
        return False
    programs = sum(is_program(file.name) for file in listing.files)
    records = [
        file
        for file in listing.files
        if format_by_name(file.name) not in (None, "text") or _is_archive(file.name)
        if not (programs and file.name.lower().endswith(FIXTURES))
    ]
    if not programs:
        return bool(records)
    is_most = total_size(records) > SHARE_OF_RECORDS * total_size(listing.files)
    return is_most and len(records) >= programs


def _is_archive(name: str) -> bool:
    return name.lower().endswith(TAR_SUFFIXES) or ".tar." in name[-9:].lower()


def _with_repositories(listing: Listing) -> list[InputFile]:
    """A file's is the nearest folder with a `.git`. Else it is its input, or a folder in that."""
    roots = set(listing.checkouts)
    for folder in listing.input_folders - {_input_of(listing, name) for name in listing.checkouts}:
        prefix = f"{folder}/" if folder else ""
        inside = (f.name.removeprefix(prefix) for f in listing.files if f.name.startswith(prefix))
        if any(map(_shows_a_root, inside)):
            roots.add(folder)

    @cache
    def root_of(folder: str) -> str:
        top = folder
        while folder not in roots and folder not in listing.input_folders and folder:
            top, folder = folder, posixpath.dirname(folder)
        return folder if folder in roots else top

    def described(file: InputFile) -> InputFile:
        root = root_of(posixpath.dirname(file.name))
        name = root or os.fsencode(posixpath.basename(listing.root)).decode(
            errors="backslashreplace"
        )
        path = file.name[len(root) :].removeprefix("/")
        return replace(file, settings=(AS_CODE, ("repo", name), ("path", path)))

    return list(map(described, listing.files))


def _input_of(listing: Listing, folder: str) -> str:
    while folder and folder not in listing.input_folders:
        folder = posixpath.dirname(folder)
    return folder


def _shows_a_root(path: str) -> bool:
    name, _, below = path.lower().partition("/")
    return name.removesuffix(".txt").removesuffix(".md") in AT_A_ROOT or (
        not below and is_program(name)
    )
