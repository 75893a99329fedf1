"""The files that the user's code reads. Python reports each `open` to an audit hook.

They are known only once the code has run, so they cannot be hashed into a result's name. The result
lists them instead, and is reused only while they are the same.
"""

import hashlib
import os
import stat
import sys
import sysconfig
import threading
import time
from functools import cache, lru_cache
from importlib import util
from pathlib import Path
from typing import Any

import xxhash

from textprep.hashing import key_of
from textprep.steps.apply.modules import LIBRARY_FOLDERS

EVENTS = frozenset({"open", "os.listdir", "os.scandir", "sqlite3.connect"})
NOT_DATA = (
    *(f"{sysconfig.get_path(name)}/" for name in ("stdlib", "platstdlib")),
    *(f"{Path(__file__).parents[2]}/", "/proc/", "/sys/"),
)
NOT_READING = os.O_WRONLY | os.O_TRUNC | os.O_EXCL | os.O_APPEND
MISSING = ""
SETTLED_SECONDS = 2  # until then, another edit could leave a file's times as they are

_running = threading.local()  # `files` is set while this thread runs the user's code


class OpenedFiles:
    """Within `with`, it notes what this thread reads.

    It lasts as long as the code's own state does, since that may keep what only one call has read.
    """

    def __init__(self) -> None:
        self.hashes: dict[str, str] = {}  # by path, as each was when it was first opened

    def __enter__(self) -> None:
        _add_hook()
        _running.files = self

    def __exit__(self, *_: object) -> None:
        _running.files = None

    def lasting(self) -> dict[str, str]:
        """Without the temporary ones, which the code has deleted again."""
        found = self.hashes.items()
        self.hashes = {path: hash for path, hash in found if not hash or os.path.exists(path)}
        return self.hashes

    def first_changed(self) -> str | None:
        return next((path for path, hash in self.hashes.items() if hash_of(path) != hash), None)


@cache
def _add_hook() -> None:
    sys.addaudithook(_note)


def _note(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in EVENTS or not (files := getattr(_running, "files", None)):
        return
    if isinstance(arguments[0], int) or (event == "open" and arguments[2] & NOT_READING):
        return
    path = os.fsdecode(arguments[0] or ".")
    if path in files.hashes:
        return
    whole = os.path.abspath(path)
    # Every import lists the folders of `sys.path`, and the output often lies in one of them.
    if (
        whole.startswith(NOT_DATA)
        or LIBRARY_FOLDERS.intersection(whole.split(os.sep))
        or whole in map(os.path.abspath, sys.path)
    ):
        return
    if path.endswith(".pyc") and os.path.basename(os.path.dirname(path)) == "__pycache__":
        path = util.source_from_cache(path)  # of a module that is found as the code runs
    _running.files = None  # hashing opens it too
    try:
        files.hashes[path] = hash_of(path)
    finally:
        _running.files = files


def hash_of(path: str) -> str:
    """Of a file's bytes, or of the names in a folder."""
    try:
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            return key_of(ascii(sorted(set(os.listdir(path)) - {"__pycache__"})))
        if not stat.S_ISREG(status.st_mode):  # reading a pipe would take its content away
            return MISSING
        is_settled = time.time() - status.st_ctime > SETTLED_SECONDS
        stamp = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return _hash_of_file(path, stamp if is_settled else object())
    except (OSError, ValueError):  # the user's own call is about to fail too
        return MISSING


@lru_cache(10_000)
def _hash_of_file(path: str, stamp: object) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
