"""Where a model's file is: on a disk, behind a URL or on the Hub. fastText needs it on a disk."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path

import xxhash
from filelock import FileLock
from huggingface_hub import constants

from textprep import storage
from textprep.errors import UsageError, some_of
from textprep.hashing import key_of
from textprep.storage.entry import Entry
from textprep.storage.failures import cause_of, hub_failure
from textprep.storage.paths import reporting
from textprep.tokenizers.places import HubRepository

SUFFIXES = (".bin", ".ftz")
HUB_NAME = re.compile(
    r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>[^/]+))?(/(?P<file>.+))?", re.ASCII
)


def kept_folder() -> str:
    """This machine's folder for downloaded models, and for what is known of model files."""
    return f"{constants.HF_ASSETS_CACHE}/textprep/models"


class ModelPlace(ABC):
    """It travels to the workers."""

    shown: str
    version: str | None  # changes whenever the bytes may have; None if nothing tells

    @abstractmethod
    def on_disk(self) -> str:
        """The file's path on this machine, after a download if need be."""

    def if_it_differs(self, path: str) -> str:
        """The fix, for a worker that finds other bytes there than the driver did."""
        return f"Delete {storage.shown(path)} there, and run the command again."


class OnDisk(ModelPlace):
    def __init__(self, entry: Entry) -> None:
        self.path, self.shown = entry.path, storage.shown(entry.path)
        self.version = key_of(os.fsencode(entry.path), entry.stamp) if entry.settled else None

    def on_disk(self) -> str:
        if not os.path.isfile(self.path):
            raise UsageError(
                f"There is no file {self.shown}. Put the model at the same path on every node, "
                "or name it by a URL or a Hub name."
            )
        return self.path

    def if_it_differs(self, path: str) -> str:
        return "Put the same file on every node, and leave it as it is while the job runs."


class BehindUrl(ModelPlace):
    def __init__(self, entry: Entry) -> None:
        self.url, self.size, self.shown = entry.path, entry.size, storage.shown(entry.path)
        self.version = entry.stamp and key_of(self.url, entry.stamp)
        self.copy_name = self.version or self._fetched_anew()

    def on_disk(self) -> str:
        path = f"{kept_folder()}/{self.copy_name}.model"
        # The lock lets one worker of a machine download for all.
        with reporting("write", path), FileLock(f"{path}.lock"):
            if not os.path.exists(path):
                storage.write(path, self._parts())
        return path

    def _fetched_anew(self) -> str:
        """Without an ETag only the bytes tell whether a copy is current, so they name it."""
        digest = xxhash.xxh3_128()

        def hashed() -> Iterator[bytes]:
            for part in self._parts():
                digest.update(part)
                yield part

        with storage.staged(kept_folder(), hashed()) as publish:
            publish(f"{digest.hexdigest()}.model")
        return digest.hexdigest()

    def _parts(self) -> Iterator[bytes]:
        with storage.opener(self.url, self.size)() as file:
            yield from storage.chunks(file, 0, self.size)


class OnHub(ModelPlace):
    """As with a tokenizer, what is in the Hub's cache is used without asking again."""

    def __init__(self, repository: str, revision: str | None, file: str) -> None:
        self.repository, self.revision, self.file = repository, revision, file
        self.shown = f"{repository}/{file}"
        path = self.on_disk()
        # Workers get the driver's commit, wherever the branch is by then.
        self.revision = Path(path.removesuffix(file)).name
        entry = storage.status(path)
        self.version = entry and OnDisk(entry).version

    def on_disk(self) -> str:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache

        try:
            cached = try_to_load_from_cache(self.repository, self.file, revision=self.revision)
            if isinstance(cached, str):
                return cached
            return hf_hub_download(self.repository, self.file, revision=self.revision)
        except Exception as error:  # the library's errors share no base
            raise hub_failure(error)(
                f"There is no file {self.shown} on this machine, and the Hub does not give it "
                f"({cause_of(error)}). Check the name and the connection. For a "
                "gated or private model, log in with `hf auth login` or HF_TOKEN, on every node."
            ) from None

    def if_it_differs(self, path: str) -> str:
        return super().if_it_differs(os.path.realpath(path))  # the cache links to its files


def place_of(name: str, flag: str) -> ModelPlace:
    """`name` is the path or URL of a file or its folder, or OWNER/NAME[@REVISION][/FILE]."""
    path = storage.absolute(name)
    entry = storage.status(path)
    if entry is None and (hub := _as_hub_name(name)):
        return OnHub(hub["repository"], hub["revision"], hub["file"] or _file_on_hub(name, flag))
    if entry and entry.kind == "folder":
        files = {child.name: child for child in storage.children(path) if child.kind == "file"}
        entry = files[_only_model(files, storage.shown(path), flag)]
    if entry is None or entry.kind != "file":
        raise UsageError(
            f"{flag}: there is no file {storage.shown(path)}. Name a fastText model by its path, "
            "by a URL, or by a Hub name such as OWNER/NAME."
        )
    return OnDisk(entry) if storage.is_local(path) else BehindUrl(entry)


def _as_hub_name(name: str) -> re.Match[str] | None:
    """A mistyped path, such as models/good.bin, is none."""
    found = HUB_NAME.fullmatch(name)
    return None if found and found["repository"].endswith(SUFFIXES) else found


def _file_on_hub(name: str, flag: str) -> str:
    if not (files := HubRepository(name).names):
        raise UsageError(
            f"{flag}: there is no file {name}, and the Hub shows no model of that name. Check the "
            "name and the connection. For a private model, log in with `hf auth login` or HF_TOKEN."
        )
    return _only_model(files, name, flag)


def _only_model(files: Iterable[str], holder: str, flag: str) -> str:
    models = sorted(file for file in files if file.endswith(SUFFIXES))
    if not models:
        raise UsageError(
            f"{flag}: {holder} has no .bin or .ftz file. If its fastText model has another name, "
            f"write {holder}/FILE."
        )
    if len(models) > 1:
        raise UsageError(
            f"{flag}: {holder} has several models ({some_of(models)}). "
            f"Name one, such as {holder}/{models[0]}."
        )
    return models[0]
