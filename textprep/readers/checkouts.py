"""`--code`: tells a folder of checkouts from one of records, and finds each file's repository."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import pairwise, takewhile

from msgspec.structs import replace

from textprep import storage
from textprep.config.inputs import InputSettings
from textprep.errors import UsageError
from textprep.readers.detection import TAR_SUFFIXES
from textprep.readers.file_names import total_size
from textprep.readers.formats import format_by_name
from textprep.readers.listing import Listing, list_inputs
from textprep.readers.source_files import VENDORED, is_program
from textprep.readers.units import InputFile

AS_CODE = "input_format", "code"  # among a file's settings
# Without `.git`, a folder is a checkout if it has a program, or one of these.
AT_A_ROOT = ("license", "licence", "copying", ".gitignore", ".github", "src")
FIXTURES = (".json", ".csv", ".tsv")  # a repository may have much of these, and few programs
SHARE_OF_RECORDS = 0.9  # of an input's bytes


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
    """Refuses an input of records beside programs, since either reading would lose one of them."""
    has_programs = any(is_program(file.name) for file in listing.files)
    has_clones = bool(listing.checkouts - listing.input_folders)  # a dataset may be a clone itself

    def is_records(file: InputFile) -> bool:
        is_fixture = (has_programs or has_clones) and file.name.lower().endswith(FIXTURES)
        is_known = format_by_name(file.name) not in (None, "text") or _is_archive(file.name)
        return is_known and not is_fixture

    if not has_programs:
        return any(map(is_records, listing.files))
    by_input = defaultdict(list)
    for file in listing.files:
        is_named = file.path in listing.named
        by_input[file.name if is_named else _input_of(listing, file.name)].append(file)
    with_clones = {_input_of(listing, name) for name in listing.checkouts - listing.input_folders}
    for name, files in by_input.items():
        records = list(filter(is_records, files))
        if name not in with_clones and total_size(records) > SHARE_OF_RECORDS * total_size(files):
            raise UsageError(
                f"{storage.shown(records[0].path)} looks like records, and the input has source "
                "files too. To read every file as one of a checkout, pass --input-format code. "
                "Otherwise name the records alone, or make each kind a source of a mix."
            )
    tables = [file for file in listing.files if format_by_name(file.name) in ("parquet", "arrow")]
    if 2 * total_size(tables) > total_size(listing.files):
        listing.warnings.append(
            f"The input was read as checkouts, so {storage.shown(tables[0].path)} counts as a "
            "binary file. To read its records, name such files alone."
        )
    return False


def _is_archive(name: str) -> bool:
    return name.lower().endswith(TAR_SUFFIXES) or ".tar." in name[-9:].lower()


def _with_repositories(listing: Listing) -> list[InputFile]:
    """A file's is the nearest folder with a `.git`. Else it is its input, or a folder in that."""
    roots = listing.checkouts | set(_find_checkouts_above(listing))
    for folder in listing.input_folders - roots:
        prefix = f"{folder}/" if folder else ""
        inside = (f.name.removeprefix(prefix) for f in listing.files if f.name.startswith(prefix))
        if roots.isdisjoint(_ancestors(folder)) and any(map(_shows_a_root, inside)):
            roots.add(folder)

    @cache
    def root_of(folder: str) -> str:
        if not (found := [above for above in _ancestors(folder) if above in roots]):
            below = takewhile(lambda above: above not in listing.input_folders, _ancestors(folder))
            return [folder, *below][-1]
        for inner, outer in pairwise(found):  # a submodule may be a copy of another project
            if VENDORED.search(f"{inner[len(outer) :]}/"):
                return root_of(outer)
        return found[0]

    def described(file: InputFile) -> InputFile:
        root = root_of(posixpath.dirname(file.name))
        name = root or os.fsencode(posixpath.basename(listing.root)).decode(
            errors="backslashreplace"
        )
        path = file.name[len(root) :].removeprefix("/")
        return replace(file, settings=(AS_CODE, ("repo", name), ("path", path)))

    return list(map(described, listing.files))


def _ancestors(name: str) -> Iterator[str]:
    """Itself first. The last is "", which all inputs lie in."""
    yield name
    while name:
        yield (name := posixpath.dirname(name))


def _input_of(listing: Listing, name: str) -> str:
    return next((above for above in _ancestors(name) if above in listing.input_folders), "")


def _find_checkouts_above(listing: Listing) -> Iterator[str]:
    """Where the inputs are files or folders of one."""
    for name in {above for folder in listing.input_folders for above in _ancestors(folder)}:
        if storage.status(posixpath.join(listing.root, name, ".git")):
            yield name


def _shows_a_root(path: str) -> bool:
    name, _, below = path.lower().partition("/")
    return name.removesuffix(".txt").removesuffix(".md") in AT_A_ROOT or (
        not below and is_program(name)
    )
