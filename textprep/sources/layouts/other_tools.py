"""Tables whose logs textprep does not follow, and folders that hold only a tool's state.

Such a table is read where its folder holds the table and no more. Otherwise it is refused.
"""

import gzip
import json
import re
from collections import Counter

from textprep import storage
from textprep.sources.layouts.base import Layout, Lookup, has_folders

EXPORT = "Write the table's rows as Parquet or Delta, and name that."
ICEBERG_METADATA = re.compile(r"v?(\d+)(-[0-9a-f-]+)?(\.gz)?\.metadata\.json(\.gz)?")
HUDI_FILE = re.compile(r"(.+)_\d+-\d+-\d+_\d+\.parquet")  # its group, its writer and its time


def iceberg_table(folder: str, lookup: Lookup) -> Layout | None:
    if not has_folders(lookup, "metadata"):
        return None
    versions = {
        int(found[1]): entry.path
        for entry in storage.children(f"{folder}/metadata")
        if (found := ICEBERG_METADATA.fullmatch(entry.name))
    }
    if not versions:
        return None
    layout = Layout(folder, "an Iceberg table", unread={f"{folder}/metadata"})
    totals = _snapshot_totals(versions[max(versions)])
    present = storage.files_under(folder, skip=lambda entry: entry.path in layout.unread)
    sizes = [entry.size for path, entry in present.items() if path.endswith(".parquet")]
    if totals != (len(sizes), sum(sizes), 0):
        layout.refuse(
            "Its Parquet files are not just those of its current snapshot, so they may hold "
            f"deleted or repeated rows. {EXPORT}"
        )
    return layout


def _snapshot_totals(path: str) -> tuple[int, ...] | None:
    """The data files, bytes and files of deletions that the table has now."""
    data = storage.read(path)
    try:
        metadata = json.loads(gzip.decompress(data) if ".gz" in path.rpartition("/")[2] else data)
        by_id = {snapshot["snapshot-id"]: snapshot for snapshot in metadata["snapshots"]}
        summary = by_id[metadata["current-snapshot-id"]]["summary"]
        return tuple(
            int(summary[f"total-{n}"]) for n in ("data-files", "files-size", "delete-files")
        )
    except (ValueError, KeyError, TypeError, OSError, EOFError, RecursionError):
        return None


def hudi_table(folder: str, lookup: Lookup) -> Layout | None:
    if not has_folders(lookup, ".hoodie"):
        return None
    layout = Layout(folder, "a Hudi table")
    paths = storage.files_under(folder, skip=lambda entry: entry.path.endswith(".hoodie/metadata"))
    groups = Counter(found[1] for path in paths if (found := HUDI_FILE.fullmatch(path)))
    has_changes = any(".log." in path or path.endswith(".replacecommit") for path in paths)
    if has_changes or max(groups.values(), default=0) > 1:
        layout.refuse(f"Its Parquet files hold rows that were changed or deleted. {EXPORT}")
    layout.warning = (
        f"{storage.shown(folder)} is a Hudi table, whose timeline textprep does not read. Files of "
        f"a failed write would count as data. {EXPORT}"
    )
    return layout


def lance_table(folder: str, lookup: Lookup) -> Layout | None:
    if not has_folders(lookup, "_versions", "_transactions", "data"):
        return None
    layout = Layout(folder, "a Lance table")
    layout.refuse(f"textprep does not read that format. {EXPORT}")
    return layout


def datatrove_logs(folder: str, lookup: Lookup) -> Layout | None:
    if not (lookup("executor.json") and has_folders(lookup, "logs")):
        return None
    files = (
        "executor.json",
        "executor.pik",
        "stats.json",
        "ranks_to_run.json",
        "launch_script.slurm",
    )
    state = {f"{folder}/{name}" for name in (*files, "logs", "slurm_logs", "completions", "stats")}
    return Layout(folder, "the logs of datatrove", unread=state)
