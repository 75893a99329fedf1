"""What Spark and Hadoop write: a job's output, and a streaming query's output and checkpoint."""

import json
import re
from collections.abc import Collection
from urllib.parse import unquote

from textprep import storage
from textprep.errors import DataError
from textprep.readers.layouts.base import Layout, Lookup, has_folders
from textprep.readers.notes import PART

STREAM_LOG = "_spark_metadata"
BATCH = re.compile(r"(\d+)(\.compact)?")
TRANSACTION = re.compile(r"-tid-(\d+)-")  # in the names of Databricks' files


def job_output(folder: str, names: Collection[str]) -> Layout | None:
    """Hadoop reads no name that starts with an underscore, but for a partition's."""
    if "_SUCCESS" not in names and not any(map(PART.match, names)):
        return None
    unread = {name for name in names if name.startswith("_") and "=" not in name}
    unread |= _not_committed(folder, names)
    paths = {f"{folder}/{name}" for name in unread}
    return Layout(folder, "the output of Spark or Hadoop", unread=paths)


def unfinished_job(folder: str, lookup: Lookup) -> Layout | None:
    if not has_folders(lookup, "_temporary") or lookup("_SUCCESS"):
        return None
    layout = Layout(folder, "the output of a Spark or Hadoop job", takes_named_files=True)
    layout.refuse(
        "It has _temporary/ and no _SUCCESS, so that job has failed or is still running. Let it "
        "finish. To read what is there, name its files one by one, or remove _temporary/."
    )
    return layout


def _not_committed(folder: str, names: Collection[str]) -> set[str]:
    """On Databricks, the files of failed and of overwritten jobs stay until a vacuum."""
    stale = set()
    for name in names:
        if name.startswith("_committed_"):
            stale.update(_removed_by(f"{folder}/{name}"))
        elif (found := TRANSACTION.search(name)) and f"_started_{found[1]}" in names:
            if f"_committed_{found[1]}" not in names:
                stale.add(name)
    return stale


def _removed_by(path: str) -> list[str]:
    try:
        return list(json.loads(storage.read(path) or b"{}").get("removed", []))
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise DataError(
            f"{storage.shown(path)} should list what a job added and removed, but is damaged. "
            "Restore or remove it."
        ) from None


def stream_output(folder: str, lookup: Lookup) -> Layout | None:
    """A batch that failed leaves files that its log does not name."""
    if not has_folders(lookup, STREAM_LOG):
        return None
    batches = {
        int(found[1]): entry.path
        for entry in storage.children(f"{folder}/{STREAM_LOG}")
        if (found := BATCH.fullmatch(entry.name))
    }
    # A compact file repeats all batches up to its own.
    first = max((number for number in batches if batches[number].endswith("compact")), default=0)
    needed = range(first, max(batches, default=-1) + 1)
    if (lost := next((number for number in needed if number not in batches), None)) is not None:
        raise DataError(f"{storage.shown(folder)}/{STREAM_LOG} lacks batch {lost}. Restore it.")
    files = [f"{folder}/{path}" for number in needed for path in _logged_files(batches[number])]
    return Layout(folder, "the output of a Spark stream", dict.fromkeys(files))


def _logged_files(log: str) -> list[str]:
    """The log has whole URLs, but the folder may have moved: only partitions and names count."""
    try:
        _version, *lines = storage.read(log).splitlines()
        entries = list(map(json.loads, lines))
        urls = [unquote(entry["path"]) for entry in entries if entry["action"] == "add"]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise DataError(f"{storage.shown(log)} is damaged. Restore it.") from None
    paths = []
    for url in urls:
        *folders, path = url.split("/")
        # The stream's own folder may be named like a partition.
        while folders and "=" in folders[-1] and f"/{folders[-1]}/{STREAM_LOG}/" not in log:
            path = f"{folders.pop()}/{path}"
        paths.append(path)
    return paths


def stream_checkpoint(folder: str, lookup: Lookup) -> Layout | None:
    if not (has_folders(lookup, "offsets", "commits") and lookup("metadata")):
        return None
    state = {f"{folder}/{name}" for name in ("offsets", "commits", "metadata", "sources", "state")}
    return Layout(folder, "the checkpoint of a Spark stream", unread=state)
