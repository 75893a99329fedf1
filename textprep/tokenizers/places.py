"""Finds a tokenizer or a model by its path, its URL or its name on the Hub.

A tokenizer is several small files, which the driver reads from a `Place`: a `Folder` or a
`HubRepository`. A model is one large `ModelFile`, which each machine needs on its disk.
"""

import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import xxhash

from textprep import storage
from textprep.errors import DataError, StorageError, UsageError, some_of
from textprep.hashing import key_of
from textprep.storage.failures import cause_of, hub_failure, report_errors

TEMPLATE_FOLDER = "additional_chat_templates"
HEAD_BYTES = 4096
LISTING_SECONDS = 10
WHAT_TO_NAME = (
    "Give --tokenizer a Hub name (log in for a gated one), a tokenizer.json, a SentencePiece "
    ".model or the folder of one, or a tiktoken name or rank file."
)
HUB_FILE = re.compile(
    r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?P<revision>@[^/]+)?(/(?P<file>.+))?", re.ASCII
)


class Place(ABC):
    location: str  # as transformers takes it, with `revision`
    revision: str | None = None
    shown: str

    def __init__(self) -> None:
        self.warnings: list[str] = []

    @property
    @abstractmethod
    def names(self) -> set[str]:
        """Its files, with at least those of `TEMPLATE_FOLDER` by their relative paths."""

    @abstractmethod
    def read(self, name: str) -> bytes | None:
        """None if there is no such file."""

    def has(self, name: str) -> bool:
        """For a file that is seldom there, and not worth a request that fails."""
        return name in self.names

    def head(self, name: str) -> bytes:
        return (self.read(name) or b"")[:HEAD_BYTES]

    def settings(self, name: str) -> dict[str, Any]:
        """A file that holds a JSON object. An absent one is empty."""
        try:
            found = json.loads(self.read(name) or "{}")
            if not isinstance(found, dict):
                raise ValueError("it holds no object")
        except (ValueError, RecursionError) as error:
            raise DataError(
                f"{self.shown}/{name} is not valid JSON settings ({error}). Fetch or save it again."
            ) from None
        return found


class Folder(Place):
    def __init__(self, path: str) -> None:
        super().__init__()
        self.location, self.shown = path, storage.shown(path)

    @cached_property
    def names(self) -> set[str]:
        return _list_files(self.location)

    def read(self, name: str) -> bytes | None:
        return storage.read_if_present(f"{self.location}/{name}")

    def has(self, name: str) -> bool:
        return storage.status(f"{self.location}/{name}") is not None

    def head(self, name: str) -> bytes:
        return storage.read(f"{self.location}/{name}", 0, HEAD_BYTES)


class HubRepository(Place):
    """What is in the Hub's cache is used without asking again, so that ids do not move."""

    def __init__(self, name: str) -> None:
        """`name` may end in @REVISION."""
        # The library's own look-ups take 0.3 s to import.
        from huggingface_hub.constants import HF_HUB_CACHE

        super().__init__()
        self.location, _, revision = name.partition("@")
        self.revision, self.shown = revision or None, storage.shown(name)
        folder = f"models--{self.location.replace('/', '--')}"
        self._cache = f"{HF_HUB_CACHE}/{folder}"
        self._listings = f"{_assets_folder()}/{folder}"
        self._has_read = False

    @property
    def _commit(self) -> str:
        """The cached one."""
        revision = self.revision or "main"
        known = storage.read_if_present(f"{self._cache}/refs/{revision}")
        return known.decode() if known else revision

    @property
    def _snapshot(self) -> str:
        return f"{self._cache}/snapshots/{self._commit}"

    @property
    def _revision_to_ask_for(self) -> str | None:
        # Asking for a branch again would mix two commits' files, and move the cache's branch.
        return self._commit if self._has_read else self.revision

    @property
    def names(self) -> set[str]:
        return self._listing or _list_files(self._snapshot)

    @cached_property
    def _listing(self) -> set[str] | None:
        """None while the Hub cannot be asked. A commit never changes, so its list is kept."""
        if kept := storage.read_if_present(f"{self._listings}/{self._commit}"):
            return set(kept.decode(errors="replace").split("\n"))
        from huggingface_hub import model_info

        try:
            found = model_info(
                self.location, revision=self._revision_to_ask_for, timeout=LISTING_SECONDS
            )
        except Exception:
            return None
        names = {file.rfilename for file in found.siblings or ()}
        with suppress(StorageError):  # a cache may be read-only
            storage.write(f"{self._listings}/{found.sha}", ["\n".join(sorted(names)).encode()])
        return names or None

    def fetch(self, name: str) -> str:
        """The file's path in the Hub's cache, after a download if need be."""
        if os.path.isfile(cached := f"{self._snapshot}/{name}"):
            return cached
        from huggingface_hub import hf_hub_download

        return hf_hub_download(self.location, name, revision=self._revision_to_ask_for)

    def read(self, name: str) -> bytes | None:
        data = storage.read_if_present(f"{self._snapshot}/{name}")
        if data is None and not self._is_known_to_lack(name):
            data = self._download(name)
        self._has_read |= data is not None
        return data

    def _is_known_to_lack(self, name: str) -> bool:
        if storage.status(f"{self._cache}/.no_exist/{self._commit}/{name}"):
            return True
        return self._listing is not None and name not in self._listing

    def _download(self, name: str) -> bytes | None:
        from huggingface_hub import errors

        try:
            path = self.fetch(name)
        except errors.RemoteEntryNotFoundError:
            return None
        except Exception as error:
            # Offline, a cache that has the vocabulary and never needed this file must still do.
            if not (self._has_read and isinstance(error, errors.LocalEntryNotFoundError)):
                raise cannot_load(self, error) from None
            if self._listing:
                raise StorageError(
                    f"{self.shown}/{name} is part of the tokenizer, and could not be downloaded. "
                    "Run again when the Hub can be reached, or give --tokenizer a folder."
                ) from None
            return None
        return storage.read(path)


def _list_files(folder: str) -> set[str]:
    entries = storage.children(folder)
    names = {entry.name for entry in entries if entry.kind == "file"}
    if any(entry.name == TEMPLATE_FOLDER and entry.kind == "folder" for entry in entries):
        templates = storage.children(f"{folder}/{TEMPLATE_FOLDER}")
        names |= {f"{TEMPLATE_FOLDER}/{entry.name}" for entry in templates}
    return names


def cannot_load(place: Place, cause: object) -> UsageError:
    reason = str(cause).strip().partition("\n")[0].partition(". ")[0][:160]
    message = f"Cannot load the tokenizer {place.shown!r} ({reason}). {WHAT_TO_NAME}"
    return hub_failure(cause)(message)


class ModelFile(ABC):
    """The driver finds it, and it travels to the workers."""

    shown: str
    version: str | None  # changes whenever the bytes may have; None if nothing tells

    @abstractmethod
    def fetch(self) -> str:
        """Its path on this machine, after a download if need be."""

    def fix_for_other_bytes(self, path: str) -> str:
        """For a worker that finds other bytes at `path` than the driver did."""
        copy = storage.shown(os.path.realpath(path))  # the Hub's cache links to its files
        return f"Delete {copy} there, and run the command again."


def find_model(typed: str, flag: str, suffixes: tuple[str, ...]) -> ModelFile:
    """`typed` is the path or URL of a file or its folder, or OWNER/NAME[@REVISION][/FILE].

    Of a folder or a repository, it takes the only file that has one of the `suffixes`.
    """
    path = storage.absolute(typed)
    entry = storage.status(path)
    on_hub = HUB_FILE.fullmatch(typed)
    # A mistyped path, such as models/good.bin, is no Hub name.
    if entry is None and on_hub and not on_hub["repository"].endswith(suffixes):
        repository = HubRepository(on_hub["repository"] + (on_hub["revision"] or ""))
        if not (on_hub["file"] or repository.names):
            raise UsageError(
                f"{flag}: there is no file {typed}, and the Hub shows no model of that name. Check "
                "the name and the connection. For a private model, log in with `hf auth login` or "
                "HF_TOKEN."
            )
        return _HubFile(repository, on_hub["file"] or _only_model(repository, flag, suffixes))
    if entry and entry.kind == "folder":
        entry = storage.status(f"{path}/{_only_model(Folder(path), flag, suffixes)}")
    if entry is None or entry.kind != "file":
        raise UsageError(
            f"{flag}: there is no file {storage.shown(path)}. Name a model by its path, by a URL, "
            "or by a Hub name such as OWNER/NAME."
        )
    return _LocalFile(entry) if storage.is_local(path) else _RemoteFile(entry)


def find_model_folder(typed: str) -> Place | None:
    """The folder or repository, if `typed` names a whole one."""
    path, on_hub = storage.absolute(typed), HUB_FILE.fullmatch(typed)
    if entry := storage.status(path):
        return Folder(path) if entry.kind == "folder" else None
    is_repository = on_hub and not on_hub["file"] and not typed.endswith((".bin", ".ftz"))
    return HubRepository(typed) if is_repository else None


def _only_model(place: Place, flag: str, suffixes: tuple[str, ...]) -> str:
    models = sorted(name for name in place.names if name.endswith(suffixes))
    if not models:
        raise UsageError(
            f"{flag}: {place.shown} has no {' or '.join(suffixes)} file. If its model has another "
            f"name, write {place.shown}/FILE."
        )
    if len(models) > 1:
        raise UsageError(
            f"{flag}: {place.shown} has several models ({some_of(models)}). "
            f"Name one, such as {place.shown}/{models[0]}."
        )
    return models[0]


class _LocalFile(ModelFile):
    def __init__(self, entry: storage.Entry) -> None:
        self.path, self.shown = entry.path, storage.shown(entry.path)
        self.version = key_of(os.fsencode(entry.path), entry.stamp) if entry.settled else None

    def fetch(self) -> str:
        if not os.path.isfile(self.path):
            raise UsageError(
                f"There is no file {self.shown}. Put the model at the same path on every node, "
                "or name it by a URL or a Hub name."
            )
        return self.path

    def fix_for_other_bytes(self, path: str) -> str:
        return "Put the same file on every node, and leave it as it is while the job runs."


class _RemoteFile(ModelFile):
    def __init__(self, entry: storage.Entry) -> None:
        self.url, self.size, self.shown = entry.path, entry.size, storage.shown(entry.path)
        self.version = entry.stamp and key_of(self.url, entry.stamp)
        self.copy_name = self.version or self._download_under_its_hash()

    def fetch(self) -> str:
        from filelock import FileLock

        path = f"{models_folder()}/{self.copy_name}.model"
        # The lock lets one worker of a machine download for all.
        with report_errors("write", path), FileLock(f"{path}.lock"):
            if not os.path.exists(path):
                storage.write(path, self._chunks())
        return path

    def _download_under_its_hash(self) -> str:
        """Without an ETag only the bytes tell whether a copy is current, so they name it."""
        digest = xxhash.xxh3_128()

        def hashed_chunks() -> Iterator[bytes]:
            for chunk in self._chunks():
                digest.update(chunk)
                yield chunk

        with storage.staged(models_folder(), hashed_chunks()) as publish:
            publish(f"{digest.hexdigest()}.model")
        return digest.hexdigest()

    def _chunks(self) -> Iterator[bytes]:
        with storage.opener(self.url, self.size)() as file:
            yield from storage.chunks(file, 0, self.size)


class _HubFile(ModelFile):
    def __init__(self, repository: HubRepository, name: str) -> None:
        self.name, self.shown = name, f"{repository.location}/{name}"
        path = self._fetch_from(repository)
        # Workers get the driver's commit, wherever the branch is by then.
        commit = os.path.basename(path.removesuffix(f"/{name}"))
        self.repository = f"{repository.location}@{commit}"
        entry = storage.status(path)
        self.version = entry and _LocalFile(entry).version

    def fetch(self) -> str:
        return self._fetch_from(HubRepository(self.repository))

    def _fetch_from(self, repository: HubRepository) -> str:
        try:
            return repository.fetch(self.name)
        except Exception as error:  # the library's errors share no base
            raise hub_failure(error)(
                f"There is no file {self.shown} on this machine, and the Hub does not give it "
                f"({cause_of(error)}). Check the name and the connection. For a "
                "gated or private model, log in with `hf auth login` or HF_TOKEN, on every node."
            ) from None


def models_folder() -> str:
    """This machine's folder for downloaded models, and for what is known of model files."""
    return f"{_assets_folder()}/models"


def _assets_folder() -> str:
    from huggingface_hub.constants import HF_ASSETS_CACHE

    return f"{HF_ASSETS_CACHE}/textprep"
