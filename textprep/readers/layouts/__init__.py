"""Folders in which another tool keeps its own state, read as that tool would read them.

A folder goes in, and a `Layout` comes out, or None for a plain folder. Each kind is a function
like `delta.table`, and one line here.
"""

import re
from contextlib import suppress

from textprep import storage
from textprep.errors import DataError, StorageError, UsageError
from textprep.readers.layouts import curated, delta, hugging_face, other_tools, spark
from textprep.readers.layouts.base import Layout, Lookup
from textprep.storage import Entry

# In the order in which they are asked. These go by a few fixed names.
BY_MARKER = [
    delta.table,
    spark.stream_output,
    spark.stream_checkpoint,
    other_tools.iceberg_table,
    other_tools.hudi_table,
    other_tools.lance_table,
    other_tools.datatrove_logs,
    hugging_face.saved_dataset,
    hugging_face.saved_splits,
    hugging_face.hub_cache,
    hugging_face.shared_blobs,
    curated.whole_folder,
    spark.unfinished_job,
]
# These need every name in the folder.
BY_NAMES = [
    spark.job_output,
    hugging_face.dataset_cache,
    curated.one_split,
]
# Between a table's root and its files: partitions, Delta's random prefixes, Iceberg's data/, and
# the Hub's snapshots/.
INSIDE_A_TABLE = re.compile(r".+=.*|[A-Za-z0-9]{2}|data|snapshots")


def layout_of(folder: str, entries: list[Entry]) -> Layout | None:
    by_name = {entry.name: entry for entry in entries}
    try:
        by_names = (recognise(folder, by_name.keys()) for recognise in BY_NAMES)
        return _by_marker(folder, by_name.get) or next(filter(None, by_names), None)
    except (DataError, UsageError) as error:
        return Layout(folder, "another tool's folder", refusal=error)


def layout_around(folder: str) -> Layout | None:
    """That of a folder which is not listed, or of the table that it lies in."""

    def lookup(name: str) -> Entry | None:
        with suppress(StorageError):  # the user may have no right to look there
            return storage.status(f"{folder}/{name}")
        return None

    if not folder or folder.endswith(":/") or folder.startswith(("http://", "https://")):
        return None
    try:
        return _by_marker(folder, lookup) or layout_above(folder)
    except (DataError, UsageError) as error:
        return Layout(folder, "another tool's folder", refusal=error)


def layout_above(folder: str) -> Layout | None:
    parent, _, name = folder.rpartition("/")
    return layout_around(parent) if INSIDE_A_TABLE.fullmatch(name) else None


def _by_marker(folder: str, lookup: Lookup) -> Layout | None:
    return next(filter(None, (recognise(folder, lookup) for recognise in BY_MARKER)), None)
