"""Tables that only their own library reads rightly, and folders that hold only a tool's state."""

import re

from textprep import storage
from textprep.readers.layouts.base import Layout, Lookup, has_folders

ICEBERG_METADATA = re.compile(r"v?\d+(-[0-9a-f-]+)?(\.gz)?\.metadata\.json(\.gz)?")


def iceberg_table(folder: str, lookup: Lookup) -> Layout | None:
    entries = storage.children(f"{folder}/metadata") if has_folders(lookup, "metadata") else []
    if not any(ICEBERG_METADATA.fullmatch(entry.name) for entry in entries):
        return None
    return _for_ray_data(folder, "an Iceberg table", "read_iceberg")


def hudi_table(folder: str, lookup: Lookup) -> Layout | None:
    if has_folders(lookup, ".hoodie"):
        return _for_ray_data(folder, "a Hudi table", "read_hudi")
    if lookup(".hoodie_partition_metadata"):
        return _for_ray_data(folder, "a partition of a Hudi table", "read_hudi")
    return None


def lance_table(folder: str, lookup: Lookup) -> Layout | None:
    if not has_folders(lookup, "_versions", "_transactions", "data"):
        return None
    return _for_ray_data(folder, "a Lance table", "read_lance")


def _for_ray_data(folder: str, name: str, reader: str) -> Layout:
    layout = Layout(folder, name)
    layout.refuse(
        "Its files alone do not say which rows and columns it has. In Python, open it with "
        f"ray.data.{reader}, and pass that dataset to textprep.build or textprep.curate."
    )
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
