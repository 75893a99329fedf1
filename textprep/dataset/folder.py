"""The names in a dataset folder, and how textprep knows its own files from anyone else's."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from textprep import storage
from textprep.dataset.formats import FORMATS, shard_format
from textprep.dataset.manifest import MASK_SUFFIX, File, TokenizerRecord
from textprep.dataset.megatron_cache import CACHED_FILE
from textprep.errors import DataError
from textprep.hashing import key_of, sha256

CARD = "README.md"
STATE = ".textprep"
TOKENIZER = "tokenizer"
VERSIONS = "versions"
RETIRED = "retired"  # the versions that `gc` deletes
PINS = "pins"
PREVIOUS = f"{STATE}/previous.json"  # the manifest before this one, for reports and `diff`
UNFINISHED = f"{STATE}/unfinished"  # present while files of ours may belong to no version

OWN_NAME = re.compile(r"(?:\d{8}-)?([0-9a-f]{24})([0-9a-f]{8})(\..+)")
# Besides those of the shards of tokens.
OWN_SUFFIXES = (".parquet", ".jsonl", ".jsonl.zst", ".json", ".ids", ".tokenizer", MASK_SUFFIX)

Result = TypeVar("Result")


def stem_for(*identity: object) -> str:
    """A hash that ends in its own check digits, so that no other program's file looks like ours."""
    digits = key_of(*identity)[:24]
    return digits + key_of(digits)[:8]


def is_own(path: str) -> bool:
    name = path.rpartition("/")[2]
    if not (match := OWN_NAME.fullmatch(name)):
        return bool(storage.TEMPORARY_NAME.fullmatch(name))
    return key_of(match[1])[:8] == match[2] and (
        match[3] in OWN_SUFFIXES or any(match[3] in shard_format(own).suffixes for own in FORMATS)
    )


def is_hidden(path: str) -> bool:
    return any(name.startswith(".") for name in path.split("/"))


def listing(folder: str) -> dict[str, storage.Entry]:
    """Every file but the working state, and what Megatron caches under a shard's name."""
    found = storage.files_under(folder, skip=lambda entry: entry.path == f"{folder}/{STATE}")
    return {
        path: entry
        for path, entry in found.items()
        if not CACHED_FILE.fullmatch(path.split("/", 2)[-1])
    }


def mark_unfinished(folder: str) -> None:
    if not storage.status(f"{folder}/{UNFINISHED}"):
        storage.write(f"{folder}/{UNFINISHED}", [b"A build has not ended here.\n"])


def has_lost_manifest(folder: str) -> bool:
    """For a folder that has none: whether a build has ended there all the same."""
    return bool(storage.status(f"{folder}/{CARD}")) and not storage.status(f"{folder}/{UNFINISHED}")


def retired_path(path: str) -> str:
    return f"{RETIRED}/{path}"


def is_retired(path: str) -> bool:
    return path.startswith(f"{RETIRED}/")


def read_either(read: Callable[[str], Result], first: str, second: str) -> Result:
    """A refresh may move a file between its own path and its retired one at any moment."""
    for path in (first, second):
        with suppress(storage.MissingFile):
            return read(path)
    return read(first)  # it may have moved back in between


def view_file(folder: str, path: str) -> memoryview:
    """A file of any version, retired or not."""
    return read_either(storage.view, f"{folder}/{path}", f"{folder}/{retired_path(path)}")


def spare_path(file: File) -> str:
    """Where a tokenizer file is kept for an older manifest once a newer one has its name."""
    return f"{VERSIONS}/{stem_for(file.sha256)}.tokenizer"


def tokenizer_files(folder: str, record: TokenizerRecord) -> dict[str, bytes]:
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
