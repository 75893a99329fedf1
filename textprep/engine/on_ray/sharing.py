"""A worker must see the driver's folders and files, and not others that have the same paths."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import NamedTuple

from textprep import storage
from textprep.engine.on_ray.proof import this_node
from textprep.errors import StorageError, UsageError, nearest_class
from textprep.storage.paths import never_changes


class View(NamedTuple):
    """What the driver sees."""

    markers: tuple[str, ...]  # a file of this run in each folder that workers write to
    stamps: tuple[tuple[str, str | None], ...]  # some files that they read, and the status of each

    def check(self) -> None:
        """Raise unless this process sees the same."""
        _check_once(self)
        # On a disk it costs nothing to look again, and a disk can be unmounted.
        _check_markers(filter(storage.is_local, self.markers))


def view_of(markers: Iterable[str], files: Iterable[str]) -> View:
    # A Hub commit is the same everywhere, and the Hub rations its answers.
    files = [path for path in files if not never_changes(path)]
    stamps = [(path, entry.stamp) for path in files if (entry := storage.status(path))]
    return View(tuple(markers), tuple(stamps))


@contextmanager
def marked(folders: Iterable[str]) -> Iterator[list[str]]:
    """Yields a marker in each folder."""
    name = f".textprep-{secrets.token_hex(8)}.tmp"
    markers = [f"{folder}/{name}" for folder in dict.fromkeys(folders)]
    try:
        for marker in markers:
            storage.write(marker, [b"x"], durable=False)
        yield markers
    finally:
        for marker in markers:
            with suppress(StorageError):
                storage.delete(marker)


@lru_cache(maxsize=8)
def _check_once(view: View) -> None:
    try:
        _check_markers(view.markers)
        for path, stamp in view.stamps:
            _check_file(path, stamp)
    except StorageError as error:
        raise nearest_class(error)(f"{this_node()}: {error}") from None


def _check_markers(markers: Iterable[str]) -> None:
    for marker in markers:
        if not storage.status(marker):
            raise _not_shared(marker.rpartition("/")[0])


def _check_file(path: str, stamp: str | None) -> None:
    if not (entry := storage.status(path)):
        raise _not_shared(path)
    if entry.stamp != stamp:  # a reader would take that for an edit in mid-run
        raise UsageError(
            f"{this_node()} has its own copy of {storage.shown(path)}, or the file is being "
            "written. Put the input on a disk that every node mounts at the same path, or on "
            "object storage."
        )


def _not_shared(path: str) -> UsageError:
    return UsageError(
        f"{this_node()} does not see {storage.shown(path)} as the driver does. Put the input, "
        "--output and --cache-dir on a disk that every node mounts at the same path, or on object "
        "storage."
    )


def refuse_job_folder(path: str) -> None:
    """`ray job submit` runs in a copy of the working folder that Ray later deletes."""
    if "/runtime_resources/working_dir_files/" in os.path.realpath(path) and storage.is_local(path):
        raise UsageError(
            f"{storage.shown(path)} is inside the job's temporary copy of its working folder, "
            "which the workers do not share. Give an absolute path on a shared disk, or a URL."
        )
