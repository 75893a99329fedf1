"""The files in a dataset folder: their names, which of them are textprep's, and how to read them.

textprep writes only to an empty folder or to one that it has claimed, and it moves or deletes only
*managed* files, whose names prove that it made them.
"""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

import pyarrow as pa

from textprep import storage
from textprep.dataset.formats import FORMATS, BadShard
from textprep.dataset.manifest import MANIFEST, MASK_SUFFIX, PHASES, File, TokenizerRecord
from textprep.errors import DataError, UsageError
from textprep.hashing import key_of, sha256

CARD = "README.md"
CARD_SIGNATURE = "<!-- Written by textprep on every build. -->"
STATE = ".textprep"
TOKENIZER = "tokenizer"
VERSIONS = "versions"
RETIRED = "retired"  # the versions that `gc` deletes
PINS = "pins"
PREVIOUS = f"{STATE}/previous.json"  # the manifest before this one, for reports and `diff`
UNFINISHED = f"{STATE}/unfinished"  # present while files of ours may belong to no version
OWNER = f"{STATE}/owner"

MANAGED_NAME = re.compile(r"(?:\d{8}-)?([0-9a-f]{24})([0-9a-f]{8})(\..+)")
# Besides those of the shards of tokens.
MANAGED_SUFFIXES = (".parquet", ".jsonl", ".jsonl.zst", ".json", ".ids", ".tokenizer", MASK_SUFFIX)
# What Megatron-LM caches in the folder that has a shard's name: cache/GPTDataset_indices/MD5-...
MEGATRON_CACHE_FILE = re.compile(
    r"cache/(?P<reader>\w+)_indices/[0-9a-f]{32}-(?P=reader)-"
    r"(\w+-)?(description\.txt|\w+_index\.npy)"
)
# A folder that holds only these counts as empty.
HARMLESS = {STATE, ".DS_Store", ".git", ".gitattributes", ".gitignore", ".gitkeep", "lost+found"}
MISSING = "missing"  # the `cause` of a `DamagedFile` that is not there

Result = TypeVar("Result")


# Names


def stem_for(*identity: object) -> str:
    """A hash that ends in its own check digits, so that no other program's file looks like ours."""
    digits = key_of(*identity)[:24]
    return digits + key_of(digits)[:8]


def is_managed(path: str) -> bool:
    name = path.rpartition("/")[2]
    if not (match := MANAGED_NAME.fullmatch(name)):
        return bool(storage.TEMPORARY_NAME.fullmatch(name))
    digits, check_digits, suffix = match.groups()
    return key_of(digits)[:8] == check_digits and (
        suffix in MANAGED_SUFFIXES or any(suffix in format.suffixes for format in FORMATS.values())
    )


def is_hidden(path: str) -> bool:
    return any(name.startswith(".") for name in path.split("/"))


def retired_path(path: str) -> str:
    return f"{RETIRED}/{path}"


def is_retired(path: str) -> bool:
    return path.startswith(f"{RETIRED}/")


def spare_path(file: File) -> str:
    """Where a tokenizer file is kept for an older manifest once a newer one has its name."""
    return f"{VERSIONS}/{stem_for(file.sha256)}.tokenizer"


def list_dataset_files(folder: str) -> dict[str, storage.Entry]:
    """Every file but the working state, and what Megatron caches under a shard's name."""
    found = storage.files_under(folder, skip=lambda entry: entry.path == f"{folder}/{STATE}")
    return {
        path: entry
        for path, entry in found.items()
        if not MEGATRON_CACHE_FILE.fullmatch(path.split("/", 2)[-1])
    }


# Whose the folder is, and whether a build has ended in it


def read_owner(output: str) -> str:
    """What textprep keeps in this folder: "dataset", "phases", "tokenizer" or nothing."""
    if owner := storage.read_if_present(f"{output}/{OWNER}"):
        return owner.decode(errors="replace")
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        manifest = json.loads(storage.read_if_present(f"{output}/{MANIFEST}") or "")
        if manifest["format_version"] and "inputs" in manifest:
            return "dataset" if "splits" in manifest else "tokenizer"
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        listed = json.loads(storage.read_if_present(f"{output}/{PHASES}") or "")
        return "phases" if listed["format_version"] and listed["phases"] else ""
    return ""


def check_ownership(output: str, holds: str) -> None:
    """`holds` is as for `read_owner`."""
    entry = storage.status(output)
    if entry and entry.kind != "folder":
        raise UsageError(f"The output {storage.shown(output)} is a file. Name a folder.")
    names = [child.name for child in storage.children(output) if child.name not in HARMLESS]
    foreign = names if read_owner(output) != holds else []
    if not foreign and CARD in names and holds == "dataset":
        foreign = [] if CARD_SIGNATURE.encode() in storage.read(f"{output}/{CARD}") else [CARD]
    if foreign and {holds, read_owner(output)} == {"dataset", "phases"}:
        raise UsageError(
            f"{storage.shown(output)} was built {'without' if holds == 'phases' else 'with'} "
            "phases, so its files lie elsewhere than this job's would. Choose a new --output. "
            f"With --cache-dir {storage.shown(output)}/{STATE}, that reuses the work."
        )
    if foreign:
        holds = "dataset" if holds == "phases" else holds
        listed = ", ".join(map(storage.shown, foreign[:3])) + (", ..." if foreign[3:] else "")
        raise UsageError(
            f"{storage.shown(output)} holds files that are no part of a textprep {holds} "
            f"({listed}). Choose a new or empty folder for --output, or move them away."
        )


def claim_folder(output: str, holds: str) -> None:
    if storage.read_if_present(f"{output}/{OWNER}") != holds.encode():
        storage.write(f"{output}/{OWNER}", [holds.encode()])


def mark_unfinished(folder: str) -> None:
    if not storage.status(f"{folder}/{UNFINISHED}"):
        storage.write(f"{folder}/{UNFINISHED}", [b"A build has not ended here.\n"])


def has_lost_manifest(folder: str) -> bool:
    """For a folder that has none: whether a build has ended there all the same."""
    return bool(storage.status(f"{folder}/{CARD}")) and not storage.status(f"{folder}/{UNFINISHED}")


# Reading the files that a manifest lists


class DamagedFile(DataError):
    """`cause` is the message without the file and the fix."""

    cause = ""


@contextmanager
def open_checked(folder: str, file: File, *, hashed: bool) -> Iterator[memoryview]:
    """A file of any version, retired or not. Its size is always checked.

    What the block finds wrong with it is blamed on it too.
    """
    with blame_file(folder, file):
        paths = f"{folder}/{file.path}", f"{folder}/{retired_path(file.path)}"
        data = read_either(storage.view, *paths)
        check_size(file, len(data))
        if hashed and sha256([data]) != file.sha256:
            raise BadShard("its SHA-256 is not the manifest's")
        yield data


@contextmanager
def blame_file(folder: str, file: File) -> Iterator[None]:
    """Whatever the block finds wrong with the file becomes one message."""
    try:
        yield
    except storage.MissingFile:
        fix = "If `textprep gc` has deleted its version, open the dataset again. If not, mend"
        raise _failure(folder, file, MISSING, f"is missing. {fix}") from None
    except (BadShard, pa.ArrowException, OSError, KeyError, UnicodeDecodeError) as error:
        raise damaged_file_error(folder, file, str(error).strip().rstrip(".")) from None


def damaged_file_error(folder: str, file: File, cause: str) -> DamagedFile:
    return _failure(folder, file, cause, f"is damaged: {cause}. Mend")


def _failure(folder: str, file: File, cause: str, opening: str) -> DamagedFile:
    path = storage.shown(f"{folder}/{file.path}")
    failure = DamagedFile(f"{path} {opening} it with the same build command and --recheck.")
    failure.cause = cause
    return failure


def check_size(file: File, size: int) -> None:
    if size != file.bytes:
        raise BadShard(f"{size:,} bytes where {file.bytes:,} were written")


def read_either(read: Callable[[str], Result], first: str, second: str) -> Result:
    """A refresh may move a file between its own path and its retired one at any moment."""
    for path in (first, second):
        with suppress(storage.MissingFile):
            return read(path)
    return read(first)  # it may have moved back in between


def read_tokenizer_files(folder: str, record: TokenizerRecord) -> dict[str, bytes]:
    files = {}
    for file in record.files:
        for path in (file.path, spare_path(file), retired_path(spare_path(file))):
            data = storage.read_if_present(f"{folder}/{path}")
            if data is not None and sha256([data]) == file.sha256:
                files[file.path.removeprefix(f"{TOKENIZER}/")] = data
                break
        else:
            raise DataError(
                f"{storage.shown(folder)}/{file.path} is missing or changed. Build again."
            )
    return files
