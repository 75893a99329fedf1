"""Holds code that uses `huggingface_hub`, such as `datasets`, to our listings and retries."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from fsspec import AbstractFileSystem
from huggingface_hub import HfFileSystem, get_session

from textprep import storage
from textprep.patching import replaced
from textprep.storage.entry import Entry


class Unanswered(Exception):
    """Of no type that `datasets` would take for a missing file."""

    def __init__(self, response: Any) -> None:
        super().__init__(f"the server answered {response.status_code}")
        self.response = response


@contextmanager
def failing_loudly() -> Iterator[None]:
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
def sharing_listings() -> Iterator[None]:
    """Left alone, the library lists a large tree folder by folder, and we would list it again."""
    own_ls: Any = HfFileSystem.ls
    own_info: Any = HfFileSystem.info

    def ls(fs: Any, path: str, detail: bool = True, **options: Any) -> Any:
        if not storage.never_changes(url := _url(path)):
            return own_ls(fs, path, detail, **options)
        infos = [_info(entry) for entry in storage.children(url)] or [info(fs, path)]
        return infos if detail else [found["name"] for found in infos]

    def info(fs: Any, path: str, **options: Any) -> Any:
        if not storage.never_changes(url := _url(path)):
            return own_info(fs, path, **options)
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
