"""A Delta table: the files of its log's latest version, without the rows that it has deleted."""

import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any
from urllib.parse import unquote

from textprep import storage
from textprep.errors import DataError, TextprepError, missing_extra
from textprep.sources.layouts.base import Layout, Lookup, has_folders
from textprep.sources.table_rows import STORED_NAME, packed_deletions
from textprep.sources.units import TablePart

LOG = "_delta_log"
COMMIT = re.compile(r"\d{20}\.json")
CHECKPOINT = re.compile(r"\d{20}\.checkpoint\..+")
DELETION_VECTOR = re.compile(r"(\w+/)?deletion_vector_[0-9a-f-]+\.bin")


def table(folder: str, lookup: Lookup) -> Layout | None:
    if not has_folders(lookup, LOG):
        return None
    log = [entry.name for entry in storage.children(f"{folder}/{LOG}")]
    if not any(COMMIT.fullmatch(name) or CHECKPOINT.fullmatch(name) for name in log):
        return None
    try:
        files = _files(folder) if find_spec("deltalake") else _files_only_added(folder, log)
    except TextprepError:
        raise
    except Exception as error:  # deltalake's errors share no base
        cause = " ".join(re.sub(r"\x1b\[\d*m", "", str(error)).split())[:300]
        raise DataError(
            f"Cannot read the log of the Delta table {storage.shown(folder)} ({cause}). "
            "Restore it, or write the table's rows as plain Parquet."
        ) from None
    if outside := [path for path in files if re.match(r"/|\w+:/|\.\./", path)]:
        raise DataError(
            f"The Delta table {storage.shown(folder)} has files elsewhere, as a shallow clone "
            f"does, such as {storage.shown(outside[0])}. Name a deep clone, or plain Parquet."
        )
    return Layout(folder, "a Delta table", {f"{folder}/{p}": part for p, part in files.items()})


def _files(folder: str) -> dict[str, TablePart | None]:
    import deltalake
    import pyarrow as pa

    with _on_disk(folder) as local:
        delta = deltalake.DeltaTable(local)
        root = unquote(delta.table_uri).rstrip("/")
        actions = pa.table(delta.get_add_actions())
        names = [name for name in ("path", "partition") if name in actions.column_names]
        added = actions.select(names).to_pylist()
        deleted = dict(_deleted_rows(pa.RecordBatchReader.from_stream(delta.deletion_vectors())))
        mapping = delta.metadata().configuration.get("delta.columnMapping.mode", "none").lower()
        if mapping == "id":
            raise ValueError("its columns are mapped by id, which textprep does not follow")
        columns = tuple(_columns(json.loads(delta.schema().to_json()), mapping == "name"))
        schema = pa.schema(delta.schema().to_arrow()).serialize().to_pybytes()
    files: dict[str, TablePart | None] = {}
    for action in added:
        path = unquote(action["path"])
        values = (action.get("partition") or {}).items()
        partition = tuple((name, _as_text(value)) for name, value in values)
        files[path] = TablePart(columns, partition, deleted.pop(f"{root}/{path}", b""), schema)
    if deleted:
        raise ValueError(f"it deletes rows of {min(deleted)}, which is none of its files")
    return files


def _as_text(value: object) -> str | None:
    if isinstance(value, bytes):
        return value.decode()
    return None if value is None else str(value)


def _deleted_rows(vectors: Any) -> Iterator[tuple[str, bytes]]:
    """For each file that has any, by its URL."""
    for batch in vectors:
        for url, is_kept in zip(batch["filepath"], batch["selection_vector"], strict=True):
            yield (
                unquote(url.as_py()),
                packed_deletions(~is_kept.values.to_numpy(zero_copy_only=False)),
            )


def _columns(struct: dict[str, Any], is_mapped: bool) -> Iterator[tuple[str, str]]:
    """Each field's name in the table and in the files, nested ones as a.b."""
    for field in struct["fields"]:
        name = field["name"]
        stored = field["metadata"][STORED_NAME] if is_mapped else name
        if isinstance(field["type"], dict) and field["type"]["type"] == "struct":
            for inner_name, inner_stored in _columns(field["type"], is_mapped):
                yield f"{name}.{inner_name}", f"{stored}.{inner_stored}"
        yield name, stored


@contextmanager
def _on_disk(folder: str) -> Iterator[str]:
    """A remote log is copied, since deltalake would not find the credentials that fsspec has."""
    if storage.is_local(folder):
        yield folder
        return
    present = storage.files_under(folder)
    last = storage.read_if_present(f"{folder}/{LOG}/_last_checkpoint")
    first_needed = f"{LOG}/{json.loads(last)['version'] if last else 0:020}"
    with tempfile.TemporaryDirectory() as copy:
        for path, entry in present.items():
            is_needed_log = path.startswith(f"{LOG}/") and path >= first_needed
            if (is_needed_log and ".." not in path.split("/")) or DELETION_VECTOR.fullmatch(path):
                storage.write(f"{copy}/{path}", [storage.read(entry.path)], durable=False)
        yield copy


def _files_only_added(folder: str, log: list[str]) -> dict[str, TablePart | None]:
    """A table that was only ever added to is plain Parquet, and jobs on one need no extra."""
    commits = list(filter(COMMIT.fullmatch, log))
    needs_library = missing_extra("delta", f"The Delta table {storage.shown(folder)}")
    if commits != [f"{version:020}.json" for version in range(len(commits))] or not commits:
        raise needs_library
    files: dict[str, TablePart | None] = {}
    for commit in commits:
        for action in map(json.loads, storage.read(f"{folder}/{LOG}/{commit}").splitlines()):
            added = action.get("add")
            settings = action.get("metaData", {}).get("configuration", {})
            is_mapped = settings.get("delta.columnMapping.mode", "none") != "none"
            if "remove" in action or is_mapped or (added and added.get("deletionVector")):
                raise needs_library
            if added:
                files[unquote(added["path"])] = None
    return files
