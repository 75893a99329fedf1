"""Where a tokenizer's files are: in a folder, or in a repository on the Hub."""

import json
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import cached_property
from typing import Any

from textprep import storage
from textprep.errors import DataError, StorageError, UsageError
from textprep.storage.failures import hub_failure

TEMPLATE_FOLDER = "additional_chat_templates"
HEAD_BYTES = 4096
LISTING_SECONDS = 10
WHAT_TO_NAME = (
    "Give --tokenizer a Hub name (log in for a gated one), a tokenizer.json, a SentencePiece "
    ".model or the folder of one, or a tiktoken name or rank file."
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
        return _names_in(self.location)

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
        from huggingface_hub.constants import HF_ASSETS_CACHE, HF_HUB_CACHE

        super().__init__()
        self.location, _, revision = name.partition("@")
        self.revision, self.shown = revision or None, storage.shown(name)
        folder = f"models--{self.location.replace('/', '--')}"
        self._cache = f"{HF_HUB_CACHE}/{folder}"
        self._listings = f"{HF_ASSETS_CACHE}/textprep/{folder}"
        self._has_read = False

    @property
    def _commit(self) -> str:
        """The cached one."""
        revision = self.revision or "main"
        known = storage.read_if_present(f"{self._cache}/refs/{revision}")
        return known.decode() if known else revision

    @property
    def _revision_to_ask_for(self) -> str | None:
        # Asking for a branch again would mix two commits' files, and move the cache's branch.
        return self._commit if self._has_read else self.revision

    @property
    def names(self) -> set[str]:
        return self._listing or _names_in(f"{self._cache}/snapshots/{self._commit}")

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

    def read(self, name: str) -> bytes | None:
        data = storage.read_if_present(f"{self._cache}/snapshots/{self._commit}/{name}")
        if data is None and not self._is_known_to_lack(name):
            data = self._download(name)
        self._has_read |= data is not None
        return data

    def _is_known_to_lack(self, name: str) -> bool:
        if storage.status(f"{self._cache}/.no_exist/{self._commit}/{name}"):
            return True
        return self._listing is not None and name not in self._listing

    def _download(self, name: str) -> bytes | None:
        from huggingface_hub import errors, hf_hub_download

        try:
            path = hf_hub_download(self.location, name, revision=self._revision_to_ask_for)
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


def _names_in(folder: str) -> set[str]:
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
