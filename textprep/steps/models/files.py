"""A model's files, by their hashes. A worker loads only the bytes that the driver has hashed."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import msgspec

from textprep import storage
from textprep.errors import StorageError, UsageError, errors_prefixed
from textprep.steps.models import this_machine
from textprep.storage.failures import report_errors
from textprep.tokenizers.places import ModelFile, models_folder


class ModelInfo(msgspec.Struct):
    sha256: str
    labels: list[str]


def read_info(file: ModelFile, check: Callable[[str], list[str]]) -> ModelInfo:
    """It is noted by the file's status, so that a refresh need not read gigabytes.

    `check` gets the file's path, refuses a damaged file, and returns any labels that it has.
    """
    note = f"{models_folder()}/{file.version}.json"
    if file.version:
        with suppress(StorageError, msgspec.DecodeError):
            return msgspec.json.decode(storage.read(note), type=ModelInfo)
    path = file.fetch()
    labels = check(path)
    info = ModelInfo(_hash_file(path), labels)
    if file.version:
        with suppress(StorageError):  # the folder may be read-only
            storage.write(note, [msgspec.json.encode(info)])
    return info


def forget_model_hashes() -> None:
    """For `--recheck`, after which each model is hashed again."""
    for entry in storage.children(models_folder()):
        if entry.name.endswith(".json"):
            storage.delete(entry.path)


@contextmanager
def checked_path(file: ModelFile, sha256: str, flag: str) -> Iterator[str]:
    """In a worker. The file has this hash, and stays as it is while the block loads it."""
    with errors_prefixed(f"{flag}, on {this_machine()}"):
        path = file.fetch()
    before = storage.status(path)
    if _hash_file(path) == sha256:
        yield path
        after = storage.status(path)
        if before and after and before.stamp == after.stamp:
            return
    raise UsageError(
        f"{flag}, on {this_machine()}: {file.shown} has other bytes than the driver found. "
        f"{file.fix_for_other_bytes(path)}"
    )


def _hash_file(path: str) -> str:
    with report_errors("read", path), open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
