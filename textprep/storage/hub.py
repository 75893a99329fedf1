"""Repositories on the Hugging Face Hub, behind `hf://` URLs.

The Hub allows an anonymous user 500 API calls in five minutes, and six times as many requests to
its `resolve` URLs. `HfFileSystem` spends API calls on every file that it opens, and reads ahead.
Here only listings call the API, once for a commit. Writes are left to the library.

The last part holds code that uses the library, such as `datasets`, to our listings and retries.
"""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any
from urllib.parse import quote, urlsplit

from fsspec import AbstractFileSystem
from huggingface_hub import (
    HfApi,
    HfFileSystem,
    constants,
    get_hf_file_metadata,
    get_session,
    hf_hub_url,
    hf_raise_for_status,
    parse_hf_uri,
)
from huggingface_hub.errors import RemoteEntryNotFoundError
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from textprep import storage
from textprep.errors import StorageError
from textprep.patching import replaced
from textprep.storage.failures import retry
from textprep.storage.paths import Entry, never_changes, shown
from textprep.storage.remote import RemoteStore

LEAST_TIMEOUT_SECONDS = 60  # the library's 10 are short for a page of a large listing
# A build that needs a few folders of a huge repository should not list all of it. One that asks
# for more is taken to be walking a tree.
SINGLE_FOLDERS = 12
# Each node of a cluster looks at a file or two. None of them should list a folder for that.
SINGLE_FILES = 8


class HubStore(RemoteStore):
    def status(self, path: str) -> Entry | None:
        uri = _parse(path)
        if never_changes(path) and self._tree(uri, uri.revision).pays_to_list():
            commit, entry = uri.revision, None
        else:
            commit, entry = self._resolve(uri)
        entry = entry or self._tree(uri, commit).entry(uri.path_in_repo)
        return entry and entry._replace(path=path)

    def children(self, folder: str) -> list[Entry]:
        uri = _parse(folder)
        commit = uri.revision if never_changes(folder) else self._resolve(uri)[0]
        entries = self._tree(uri, commit).children(uri.path_in_repo)
        return [entry._replace(path=f"{folder}/{name}") for name, entry in entries.items()]

    def read(self, path: str, start: int, end: int | None) -> bytes:
        if start == end:
            return b""
        headers = {"Accept-Encoding": "identity"}
        if (start, end) != (0, None):
            headers["Range"] = f"bytes={start}-{'' if end is None else end - 1}"
        try:
            return bytes(_get(self._file_url(_parse(path)), self.fs.token, headers).content)
        except RemoteEntryNotFoundError:
            raise FileNotFoundError(path) from None

    def _file_url(self, uri: Any) -> str:
        name = uri.path_in_repo or ".gitattributes"  # for the top, any name tells the commit
        return hf_hub_url(
            uri.id, name, repo_type=uri.type, revision=uri.revision, endpoint=self.fs.endpoint
        )

    def _resolve(self, uri: Any) -> tuple[str, Entry | None]:
        """The commit at this moment, and the file if it is one. It takes no API call."""
        url, entry = self._file_url(uri), None
        try:
            found = retry(lambda: get_hf_file_metadata(url, self.fs.token, _timeout()))
        except RemoteEntryNotFoundError as error:
            commit = error.response.headers.get("X-Repo-Commit")
        else:
            commit = found.commit_hash
            if uri.path_in_repo and found.size is not None and found.etag:
                entry = _file(uri.path_in_repo, found.size, found.etag)
        if not commit:  # a mirror may leave it out
            ask = partial(HfApi(self.fs.endpoint, self.fs.token).repo_info, timeout=_timeout())
            commit = retry(lambda: ask(uri.id, repo_type=uri.type, revision=uri.revision)).sha
        return str(commit), entry

    def _tree(self, uri: Any, commit: str) -> "Tree":
        return _tree_at(f"{self.fs.endpoint}/api/{uri.type}s/{uri.id}/tree/{commit}", self.fs.token)


class Tree:
    """The folders of one commit, in few API calls. Nothing here ever goes stale.

    Paths are relative to the repository, whose top is "".
    """

    def __init__(self, url: str, token: str | None) -> None:
        self.url, self.token = url, token
        self.folders: dict[str, dict[str, Entry]] = {}
        self.fetched: list[str] = []
        self.looks = 0

    def pays_to_list(self) -> bool:
        """Counts a look at one path, and says whether a listing should answer it."""
        self.looks += 1
        return bool(self.fetched) or self.looks > SINGLE_FILES

    def entry(self, path: str) -> Entry | None:
        parent, name = posixpath.split(path)
        if not path:
            return Entry("", "folder") if self.children("") else None
        return self.children(parent).get(name)

    def children(self, folder: str) -> dict[str, Entry]:
        if folder not in self.folders and not self._is_ruled_out(folder):
            if len(self.fetched) < SINGLE_FOLDERS:
                self._list(folder, recursive=False)
            else:  # each such listing holds the one before, so there is at most one for a level
                self._list(posixpath.commonpath([folder, self.fetched[-1]]), recursive=True)
        return self.folders.get(folder, {})

    def _is_ruled_out(self, folder: str) -> bool:
        while folder:
            folder, name = posixpath.split(folder)
            if folder in self.folders:
                entry = self.folders[folder].get(name)
                return entry is None or entry.kind != "folder"
        return False

    def _list(self, top: str, *, recursive: bool) -> None:
        folders: dict[str, dict[str, Entry]] = {top: {}}
        for entry in self._fetch(top, recursive):
            if entry.path != top:  # the listing of a file is that file
                parent, name = posixpath.split(entry.path)
                folders.setdefault(parent, {})[name] = entry
        self.folders |= folders
        self.fetched.append(top)

    def _fetch(self, folder: str, recursive: bool) -> Iterator[Entry]:
        """Nothing if the folder does not exist.

        The library's `list_repo_tree` would wait in silence, start over once it has given up on a
        page, and send the token to any host that a mirror's link to the next page names.
        """
        url = f"{self.url}/{quote(folder, safe='')}".rstrip("/")
        try:
            page = _get(f"{url}?recursive={str(recursive).lower()}&expand=false", self.token, {})
        except RemoteEntryNotFoundError:
            return
        yield from map(_listed_entry, page.json())
        while "next" in page.links:
            page = _get(f"{url}?{urlsplit(page.links['next']['url']).query}", self.token, {})
            yield from map(_listed_entry, page.json())


_tree_at = lru_cache(maxsize=16)(Tree)


def _parse(path: str) -> Any:
    try:
        return parse_hf_uri(path)
    except ValueError:
        raise StorageError(
            f"{shown(path)} is not a place on the Hub. "
            "Write it as hf://datasets/OWNER/NAME[@REVISION]/PATH."
        ) from None


def _listed_entry(found: dict[str, Any]) -> Entry:
    if found["type"] != "file":
        return Entry(found["path"], "folder")
    # The hash that a `resolve` URL gives as the ETag.
    return _file(found["path"], found["size"], (found.get("lfs") or found)["oid"])


def _file(path: str, size: int, etag: str) -> Entry:
    return Entry(path, "file", size, f"{size}:{etag}")


def _timeout() -> int:
    return max(constants.HF_HUB_DOWNLOAD_TIMEOUT, LEAST_TIMEOUT_SECONDS)


def _get(url: str, token: str | None, headers: dict[str, str]) -> Any:
    def attempt() -> Any:
        # The client drops the token when it follows a redirect to another host.
        all_headers = build_hf_headers(token=token) | headers
        response = get_session().get(url, headers=all_headers, timeout=_timeout())
        hf_raise_for_status(response)
        return response

    return retry(attempt)


class Unanswered(Exception):
    """Of no type that `datasets` would take for a missing file."""

    def __init__(self, response: Any) -> None:
        super().__init__(f"the server answered {response.status_code}")
        self.response = response


@contextmanager
def raise_on_failure() -> Iterator[None]:
    """Left alone, the library waits in silence, and `datasets` goes on without the file."""

    def check(response: Any) -> None:
        may_pass = response.status_code in (408, 429) or response.status_code >= 500
        if may_pass or response.headers.get("X-Error-Code") == "GatedRepo":
            raise Unanswered(response)

    hooks = get_session().event_hooks["response"]
    hooks.append(check)
    try:
        yield
    finally:
        hooks.remove(check)


@contextmanager
def share_listings() -> Iterator[None]:
    """Left alone, the library lists a large tree folder by folder, and we would list it again."""
    library_ls: Any = HfFileSystem.ls
    library_info: Any = HfFileSystem.info

    def ls(fs: Any, path: str, detail: bool = True, **options: Any) -> Any:
        if not never_changes(url := _url(path)):
            return library_ls(fs, path, detail, **options)
        infos = [_info(entry) for entry in storage.children(url)] or [info(fs, path)]
        return infos if detail else [found["name"] for found in infos]

    def info(fs: Any, path: str, **options: Any) -> Any:
        if not never_changes(url := _url(path)):
            return library_info(fs, path, **options)
        if entry := storage.status(url):
            return _info(entry)
        raise FileNotFoundError(path)

    with replaced(HfFileSystem, ls=ls, info=info, find=AbstractFileSystem.find):
        yield


def _url(path: str) -> str:
    return "hf://" + path.removeprefix("hf://").rstrip("/")


def _info(entry: Entry) -> dict[str, Any]:
    kind = "directory" if entry.kind == "folder" else "file"
    return {"name": entry.path.removeprefix("hf://"), "type": kind, "size": entry.size}
