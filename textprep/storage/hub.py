"""Repositories on the Hugging Face Hub, behind `hf://` URLs.

The Hub allows an anonymous user 500 API calls in five minutes, and six times as many requests to
its `resolve` URLs. `HfFileSystem` spends API calls on every file that it opens, and reads ahead.
Here only listings call the API, once for a commit. Writes are left to the library.
"""

from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any
from urllib.parse import quote, urlsplit

from huggingface_hub import (
    constants,
    get_hf_file_metadata,
    get_session,
    hf_hub_url,
    hf_raise_for_status,
    parse_hf_uri,
)
from huggingface_hub.errors import RemoteEntryNotFoundError
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from textprep.errors import StorageError
from textprep.storage.entry import Entry
from textprep.storage.hub_tree import Node, Tree
from textprep.storage.paths import never_changes, shown
from textprep.storage.remote import RemoteStore, retried

LEAST_TIMEOUT_SECONDS = 60  # the library's 10 are short for a page of a large listing


class HubStore(RemoteStore):
    def status(self, path: str) -> Entry | None:
        uri = _parsed(path)
        if never_changes(path) and self._tree(path, uri.revision).pays_to_list():
            commit, node = uri.revision, None
        else:
            commit, node = self._resolve(path)
        node = node or self._tree(path, commit).node(uri.path_in_repo)
        return node and _entry(path, node)

    def children(self, folder: str) -> list[Entry]:
        uri = _parsed(folder)
        commit = uri.revision if never_changes(folder) else self._resolve(folder)[0]
        nodes = self._tree(folder, commit).children(uri.path_in_repo)
        return [_entry(f"{folder}/{name}", node) for name, node in nodes.items()]

    def read(self, path: str, start: int, end: int | None) -> bytes:
        if start == end:
            return b""
        headers = {"Accept-Encoding": "identity"}
        if (start, end) != (0, None):
            headers["Range"] = f"bytes={start}-{'' if end is None else end - 1}"
        try:
            return bytes(_get(self._file_url(path), self.fs.token, headers).content)
        except RemoteEntryNotFoundError:
            raise FileNotFoundError(path) from None

    def _file_url(self, path: str) -> str:
        uri = _parsed(path)
        name = uri.path_in_repo or ".gitattributes"  # for the top, any name tells the commit
        return hf_hub_url(
            uri.id, name, repo_type=uri.type, revision=uri.revision, endpoint=self.fs.endpoint
        )

    def _resolve(self, path: str) -> tuple[str, Node | None]:
        """The path's commit at this moment, and the file if it is one. It takes no API call."""
        url, node = self._file_url(path), None
        try:
            found = retried(lambda: get_hf_file_metadata(url, self.fs.token, _timeout()))
        except RemoteEntryNotFoundError as error:
            commit = error.response.headers.get("X-Repo-Commit")
        else:
            commit = found.commit_hash
            if _parsed(path).path_in_repo and found.size is not None and found.etag:
                node = Node(found.size, found.etag)
        return commit or self._commit_by_api(path), node

    def _commit_by_api(self, path: str) -> str:
        """For a mirror that leaves the commit out of its other answers."""
        uri = _parsed(path)
        url = f"{self._api_url(path)}/revision/{quote(uri.revision or 'main', safe='')}"
        return str(_get(url, self.fs.token, {}).json()["sha"])

    def _api_url(self, path: str) -> str:
        uri = _parsed(path)
        return f"{self.fs.endpoint}/api/{uri.type}s/{uri.id}"

    def _tree(self, path: str, commit: str) -> Tree:
        return _tree_at(f"{self._api_url(path)}/tree/{commit}", self.fs.token)


def _parsed(path: str) -> Any:
    try:
        return parse_hf_uri(path)
    except ValueError:
        raise StorageError(
            f"{shown(path)} is not a place on the Hub. "
            "Write it as hf://datasets/OWNER/NAME[@REVISION]/PATH."
        ) from None


def _entry(path: str, node: Node) -> Entry:
    if node.etag is None:
        return Entry(path, "folder")
    return Entry(path, "file", node.size, f"{node.size}:{node.etag}")


@lru_cache(maxsize=16)
def _tree_at(url: str, token: str | None) -> Tree:
    return Tree(partial(_paths_in, url, token))


def _paths_in(
    tree_url: str, token: str | None, folder: str, recursive: bool
) -> Iterator[tuple[str, Node]]:
    """Page by page, so that a failure repeats one page. The library's own loop cannot resume."""
    url = f"{tree_url}/{quote(folder, safe='')}".rstrip("/")
    try:
        page = _get(f"{url}?recursive={str(recursive).lower()}&expand=false", token, {})
    except RemoteEntryNotFoundError:
        return
    while True:
        for found in page.json():
            yield found["path"], _node(found)
        if "next" not in page.links:
            return
        # Only the link's cursor is used: a mirror's links may name a host that is not to get
        # the token.
        page = _get(f"{url}?{urlsplit(page.links['next']['url']).query}", token, {})


def _node(found: dict[str, Any]) -> Node:
    if found["type"] != "file":
        return Node()
    # The hash that a `resolve` URL gives as the ETag.
    return Node(found["size"], (found.get("lfs") or found)["oid"])


def _timeout() -> int:
    return max(constants.HF_HUB_DOWNLOAD_TIMEOUT, LEAST_TIMEOUT_SECONDS)


def _get(url: str, token: str | None, headers: dict[str, str]) -> Any:
    def attempt() -> Any:
        # The client drops the token when it follows a redirect to another host.
        all_headers = build_hf_headers(token=token) | headers
        response = get_session().get(url, headers=all_headers, timeout=_timeout())
        hf_raise_for_status(response)
        return response

    return retried(attempt)
