"""Folders in which another tool keeps its own state, read as that tool would read them.

A folder goes in, and a `FolderLayout` comes out, or None for a plain folder. Each kind is one
function, and one line of `BY_MARKER` or `BY_NAMES` at the end of this file.
"""

import json
import posixpath
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias
from urllib.parse import unquote

from textprep import storage
from textprep.errors import DataError, StorageError, TextprepError, UsageError
from textprep.readers import delta
from textprep.readers.file_names import METADATA
from textprep.readers.problems import HADOOP_PART
from textprep.readers.units import TablePart
from textprep.storage import Entry, shown

Lookup: TypeAlias = Callable[[str], Entry | None]  # an entry of the folder, by its name
# Between a table's root and its files: partitions, Delta's random prefixes, Iceberg's data/, and
# the Hub's snapshots/.
INSIDE_A_TABLE = re.compile(r".+=.*|[A-Za-z0-9]{2}|data|snapshots")

ICEBERG_METADATA = re.compile(r"v?\d+(-[0-9a-f-]+)?(\.gz)?\.metadata\.json(\.gz)?")

STREAM_LOG = "_spark_metadata"
STREAM_BATCH = re.compile(r"(\d+)(\.compact)?")
TRANSACTION = re.compile(r"-tid-(\d+)-")  # in the names of Databricks' files

# The results of `map` and `filter`, and their locks.
LEFTOVER = re.compile(r"cache-[0-9a-f]{8,}.*\.arrow|.*\.lock|tmp\w{8}")
# NAME/CONFIG[-HASH]/VERSION[/HASH]. Either hash changes when the dataset's files do.
CACHED_BUILD = re.compile(r"(?s)(.*?)(-[0-9a-f]{16})?/\d+\.\d+\.\d+(/[0-9a-f]{16,})?")
DAMAGED_DATASET = "is a damaged saved dataset. Save it again."

CURATED = "the output of `textprep curate`"
MANIFEST = "manifest.json"
CURATED_KIND = re.compile(rb'"kind":\s*"records"')
CURATED_SHARD = re.compile(r"[0-9a-f]{32}\.(parquet|jsonl\.zst)")


@dataclass
class FolderLayout:
    """What a tool would read of its folder. Paths are whole."""

    folder: str
    name: str  # such as "a Delta table"
    files: dict[str, TablePart | None] | None = None  # if the tool reads these and no others
    unread: set[str] = field(default_factory=set)  # else the files and folders that it leaves out
    splits: dict[str, str] = field(default_factory=dict)  # by folder
    is_ordered: bool = False  # whether `files` has a folder's files in an order of its own
    copy_of: str = ""  # equal for folders that may hold the same data
    refusal: TextprepError | None = None  # unless a glob wants none of the folder's files
    takes_named_files: bool = False  # in spite of that refusal

    def refuse(self, why: str) -> None:
        self.refusal = DataError(f"{shown(self.folder)} is {self.name}. {why}")

    @cached_property
    def contents(self) -> dict[str, set[str]]:
        """For each folder on the way to one of `files`, its entries that are on the way too."""
        contents: dict[str, set[str]] = {}
        for path in self.files or ():
            while len(path) > len(self.folder):
                parent = path.rpartition("/")[0]
                contents.setdefault(parent, set()).add(path)
                path = parent
        return contents

    @cached_property
    def ranks(self) -> dict[str, int]:
        """Each file's place, if they are ordered."""
        return {path: rank for rank, path in enumerate(self.files or ()) if self.is_ordered}

    def why_left_out(self, path: str) -> str | None:
        is_listed = path in self.contents.get(path.rpartition("/")[0], ())
        if path in self.unread or (self.files is not None and not is_listed):
            return f"in {self.name}, but not its data"
        return None


def find_layout(folder: str, entries: list[Entry]) -> FolderLayout | None:
    by_name = {entry.name: entry for entry in entries}
    try:
        by_names = (recognise(folder, by_name.keys()) for recognise in BY_NAMES)
        return _find_by_marker(folder, by_name.get) or next(filter(None, by_names), None)
    except (DataError, UsageError) as error:
        return FolderLayout(folder, "another tool's folder", refusal=error)


def find_layout_around(folder: str) -> FolderLayout | None:
    """That of a folder which is not listed, or of the table that it lies in."""

    def lookup(name: str) -> Entry | None:
        with suppress(StorageError):  # the user may have no right to look there
            return storage.status(f"{folder}/{name}")
        return None

    if not folder or folder.endswith(":/") or folder.startswith(("http://", "https://")):
        return None
    try:
        return _find_by_marker(folder, lookup) or find_layout_above(folder)
    except (DataError, UsageError) as error:
        return FolderLayout(folder, "another tool's folder", refusal=error)


def find_layout_above(folder: str) -> FolderLayout | None:
    parent, _, name = folder.rpartition("/")
    return find_layout_around(parent) if INSIDE_A_TABLE.fullmatch(name) else None


def _find_by_marker(folder: str, lookup: Lookup) -> FolderLayout | None:
    return next(filter(None, (recognise(folder, lookup) for recognise in BY_MARKER)), None)


def _has_folders(lookup: Lookup, *names: str) -> bool:
    return all((entry := lookup(name)) and entry.kind == "folder" for name in names)


@contextmanager
def _reporting_damage(path: str, problem: str) -> Iterator[None]:
    """For a tool's JSON file that is not as that tool writes it."""
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise DataError(f"{shown(path)} {problem}") from None


# Table formats


def delta_table(folder: str, lookup: Lookup) -> FolderLayout | None:
    if not (_has_folders(lookup, delta.LOG) and delta.has_commits(folder)):
        return None
    return FolderLayout(folder, "a Delta table", delta.list_files(folder))


def iceberg_table(folder: str, lookup: Lookup) -> FolderLayout | None:
    entries = storage.children(f"{folder}/metadata") if _has_folders(lookup, "metadata") else []
    if not any(ICEBERG_METADATA.fullmatch(entry.name) for entry in entries):
        return None
    return _refuse_table(folder, "an Iceberg table", "read_iceberg")


def hudi_table(folder: str, lookup: Lookup) -> FolderLayout | None:
    if _has_folders(lookup, ".hoodie"):
        return _refuse_table(folder, "a Hudi table", "read_hudi")
    if lookup(".hoodie_partition_metadata"):
        return _refuse_table(folder, "a partition of a Hudi table", "read_hudi")
    return None


def lance_table(folder: str, lookup: Lookup) -> FolderLayout | None:
    if not _has_folders(lookup, "_versions", "_transactions", "data"):
        return None
    return _refuse_table(folder, "a Lance table", "read_lance")


def _refuse_table(folder: str, name: str, reader: str) -> FolderLayout:
    """One that only its own library reads rightly."""
    layout = FolderLayout(folder, name)
    layout.refuse(
        "Its files alone do not say which rows and columns it has. In Python, open it with "
        f"ray.data.{reader}, and pass that dataset to textprep.build or textprep.curate."
    )
    return layout


# Spark, Hadoop and datatrove


def spark_output(folder: str, names: Collection[str]) -> FolderLayout | None:
    """Hadoop reads no name that starts with an underscore, but for a partition's."""
    if "_SUCCESS" not in names and not any(map(HADOOP_PART.match, names)):
        return None
    unread = {name for name in names if name.startswith("_") and "=" not in name}
    unread |= _find_uncommitted(folder, names)
    paths = {f"{folder}/{name}" for name in unread}
    return FolderLayout(folder, "the output of Spark or Hadoop", unread=paths)


def unfinished_spark_output(folder: str, lookup: Lookup) -> FolderLayout | None:
    if not _has_folders(lookup, "_temporary") or lookup("_SUCCESS"):
        return None
    layout = FolderLayout(folder, "the output of a Spark or Hadoop job", takes_named_files=True)
    layout.refuse(
        "It has _temporary/ and no _SUCCESS, so that job has failed or is still running. Let it "
        "finish. To read what is there, name its files one by one, or remove _temporary/."
    )
    return layout


def _find_uncommitted(folder: str, names: Collection[str]) -> set[str]:
    """On Databricks, the files of failed and of overwritten jobs stay until a vacuum."""
    stale = set()
    for name in names:
        if name.startswith("_committed_"):
            stale.update(_read_removed(f"{folder}/{name}"))
        elif (found := TRANSACTION.search(name)) and f"_started_{found[1]}" in names:
            if f"_committed_{found[1]}" not in names:
                stale.add(name)
    return stale


def _read_removed(path: str) -> list[str]:
    problem = "should list what a job added and removed, but is damaged. Restore or remove it."
    with _reporting_damage(path, problem):
        return list(json.loads(storage.read(path) or b"{}").get("removed", []))


def spark_stream(folder: str, lookup: Lookup) -> FolderLayout | None:
    """A batch that failed leaves files that its log does not name."""
    if not _has_folders(lookup, STREAM_LOG):
        return None
    batches = {
        int(found[1]): entry.path
        for entry in storage.children(f"{folder}/{STREAM_LOG}")
        if (found := STREAM_BATCH.fullmatch(entry.name))
    }
    # A compact file repeats all batches up to its own.
    first = max((number for number in batches if batches[number].endswith("compact")), default=0)
    needed = range(first, max(batches, default=-1) + 1)
    if (lost := next((number for number in needed if number not in batches), None)) is not None:
        raise DataError(f"{shown(folder)}/{STREAM_LOG} lacks batch {lost}. Restore it.")
    files = [f"{folder}/{path}" for number in needed for path in _read_stream_log(batches[number])]
    return FolderLayout(folder, "the output of a Spark stream", dict.fromkeys(files))


def _read_stream_log(log: str) -> list[str]:
    """The log has whole URLs, but the folder may have moved: only partitions and names count."""
    with _reporting_damage(log, "is damaged. Restore it."):
        _version, *lines = storage.read(log).splitlines()
        entries = list(map(json.loads, lines))
        urls = [unquote(entry["path"]) for entry in entries if entry["action"] == "add"]
    paths = []
    for url in urls:
        *folders, path = url.split("/")
        # The stream's own folder may be named like a partition.
        while folders and "=" in folders[-1] and f"/{folders[-1]}/{STREAM_LOG}/" not in log:
            path = f"{folders.pop()}/{path}"
        paths.append(path)
    return paths


def spark_checkpoint(folder: str, lookup: Lookup) -> FolderLayout | None:
    if not (_has_folders(lookup, "offsets", "commits") and lookup("metadata")):
        return None
    state = {f"{folder}/{name}" for name in ("offsets", "commits", "metadata", "sources", "state")}
    return FolderLayout(folder, "the checkpoint of a Spark stream", unread=state)


def datatrove_logs(folder: str, lookup: Lookup) -> FolderLayout | None:
    if not (lookup("executor.json") and _has_folders(lookup, "logs")):
        return None
    files = (
        "executor.json",
        "executor.pik",
        "stats.json",
        "ranks_to_run.json",
        "launch_script.slurm",
    )
    state = {f"{folder}/{name}" for name in (*files, "logs", "slurm_logs", "completions", "stats")}
    return FolderLayout(folder, "the logs of datatrove", unread=state)


# What `datasets` and `huggingface_hub` keep on a disk


def saved_dataset(folder: str, lookup: Lookup) -> FolderLayout | None:
    """The folder also holds caches of `map` calls, so only its own list tells what is data."""
    state = lookup("state.json")
    if not state or state.kind != "file" or b'"_data_files"' not in storage.read(state.path):
        return None
    return FolderLayout(folder, "a saved dataset", dict.fromkeys(list_saved_files(folder)))


def saved_splits(folder: str, lookup: Lookup) -> FolderLayout | None:
    if not (lookup("dataset_dict.json") and (names := list_saved_splits(folder))):
        return None
    splits = {f"{folder}/{name}": name for name in names if name == "train" or lookup(name)}
    files = [path for split_folder in splits for path in list_saved_files(split_folder)]
    return FolderLayout(folder, "a saved dataset", dict.fromkeys(files), splits=splits)


def list_saved_splits(folder: str) -> list[str]:
    """Empty unless a `DatasetDict` was saved there."""
    with _reporting_damage(folder, DAMAGED_DATASET):
        listed = storage.read_if_present(f"{folder}/dataset_dict.json")
        return list(map(str, json.loads(listed)["splits"])) if listed else []


def list_saved_files(folder: str) -> list[str]:
    with _reporting_damage(folder, DAMAGED_DATASET):
        listed = json.loads(storage.read(f"{folder}/state.json"))["_data_files"]
        return [f"{folder}/{posixpath.basename(file['filename'])}" for file in listed]


def dataset_cache(folder: str, names: Collection[str]) -> FolderLayout | None:
    """Where `load_dataset` keeps a dataset."""
    if "dataset_info.json" not in names:
        return None
    unread = {f"{folder}/{name}" for name in names if LEFTOVER.fullmatch(name)}
    build = CACHED_BUILD.fullmatch(folder)
    return FolderLayout(
        folder, "a cache of `datasets`", unread=unread, copy_of=build[1] if build else ""
    )


def hub_cache(folder: str, lookup: Lookup) -> FolderLayout | None:
    """A repository in the Hub's cache has each revision that was ever fetched."""
    if not (_has_folders(lookup, "snapshots") and any(map(lookup, ("blobs", "refs", "trees")))):
        return None
    layout = FolderLayout(folder, "a cached Hub repository")
    snapshots = {entry.name: entry.path for entry in storage.children(f"{folder}/snapshots")}
    main = (storage.read_if_present(f"{folder}/refs/main") or b"").decode(errors="replace").strip()
    if main not in snapshots and len(snapshots) > 1:
        layout.refuse("It has several revisions, and none is main. Name one of its snapshots.")
    layout.unread = {entry.path for entry in storage.children(folder)} - {f"{folder}/snapshots"}
    for name, path in snapshots.items():
        if main in snapshots and name != main:
            layout.unread.add(path)
        else:
            top = storage.children(path)
            layout.unread |= {entry.path for entry in top if METADATA.fullmatch(entry.name)}
    return layout


def shared_blobs(folder: str, lookup: Lookup) -> FolderLayout | None:
    """The cache's snapshots link to these files, of which there is one for every revision."""
    is_store = folder.endswith("/blobs") and lookup(".huggingface-shared-blobs")
    return FolderLayout(folder, "the Hub's cache", files={}) if is_store else None


# The output of `textprep curate`: the shards of its current version, in the manifest's order


def curated_output(folder: str, lookup: Lookup) -> FolderLayout | None:
    may_be_curated = _has_folders(lookup, "index") and lookup(MANIFEST)
    if not (may_be_curated and (splits := _read_curated_shards(folder))):
        return None
    files = dict.fromkeys(path for paths in splits.values() for path in paths)
    names = {f"{folder}/{split}": split for split in splits}
    return FolderLayout(folder, CURATED, files, splits=names, is_ordered=True)


def curated_split(folder: str, names: Collection[str]) -> FolderLayout | None:
    return read_curated_split(folder) if any(map(CURATED_SHARD.fullmatch, names)) else None


def read_curated_split(folder: str) -> FolderLayout | None:
    """A split's folder may also hold the shards of older versions, and of a run that failed."""
    parent, _, split = folder.rpartition("/")
    if not (splits := _read_curated_shards(parent)):
        return None
    return FolderLayout(folder, CURATED, dict.fromkeys(splits.get(split, ())), is_ordered=True)


def _read_curated_shards(folder: str) -> dict[str, list[str]]:
    """By split. Empty for a folder of any other kind."""
    path = f"{folder}/{MANIFEST}"
    if not CURATED_KIND.search(data := storage.read_if_present(path) or b""):
        return {}
    with _reporting_damage(path, "is damaged. Restore it, or run the curate command again."):
        manifest = json.loads(data)
        if manifest.get("kind") != "records" or "format_version" not in manifest:
            return {}
        return {
            name: [f"{folder}/{shard['path']}" for shard in split["shards"]]
            for name, split in manifest["splits"].items()
        }


# In the order in which they are asked. These go by a few fixed names.
BY_MARKER = [
    delta_table,
    spark_stream,
    spark_checkpoint,
    iceberg_table,
    hudi_table,
    lance_table,
    datatrove_logs,
    saved_dataset,
    saved_splits,
    hub_cache,
    shared_blobs,
    curated_output,
    unfinished_spark_output,
]
# These need every name in the folder.
BY_NAMES = [spark_output, dataset_cache, curated_split]
