"""A Delta table: what deltalake says of its latest version's files, columns and deleted rows."""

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
from textprep.readers.layouts.base import Layout, Lookup, has_folders
from textprep.readers.table_rows import packed_deletions
from textprep.readers.units import TablePart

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
    if not find_spec("deltalake"):
        raise missing_extra("delta", f"The Delta table {storage.shown(folder)}")
    try:
        files = _files(folder)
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
        # This also refuses a table with a feature that deltalake cannot read.
        deleted = dict(_deleted_rows(pa.RecordBatchReader.from_stream(delta.deletion_vectors())))
        mapping = delta.metadata().configuration.get("delta.columnMapping.mode", "none").lower()
        empty = set(_empty_partitions(delta))
        schema = pa.schema(delta.schema().to_arrow()).serialize().to_pybytes()
    files: dict[str, TablePart | None] = {}
    for action in added:
        path = unquote(action["path"])
        partition = tuple(
            (name, "" if (f"{root}/{path}", name) in empty else _as_text(value))
            for name, value in (action.get("partition") or {}).items()
        )
        files[path] = TablePart(mapping, partition, deleted.pop(f"{root}/{path}", b""), schema)
    if deleted:
        raise ValueError(f"it deletes rows of {min(deleted)}, which is none of its files")
    return files


def _empty_partitions(delta: Any) -> Iterator[tuple[str, str]]:
    """Each file's URL and column whose value is "". A scan keeps that, where an action has null."""
    texts = {field.name for field in delta.schema().fields if field.type.type == "string"}
    partitions = delta.partitions()
    for name in {name for values in partitions for name in texts if values.get(name) == ""}:
        column = '"' + name.replace('"', '""') + '"'
        for path in delta.file_uris(file_pruning_predicate=f"{column} = ''"):
            yield f"file://{path}", name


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
