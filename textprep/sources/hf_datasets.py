"""Hugging Face datasets, resolved to their data files so that workers can read them in parallel."""

import json
import posixpath
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple
from unittest.mock import patch

from textprep import storage
from textprep.config.sections import Corpus
from textprep.errors import DataError, UsageError
from textprep.hashing import Buffer
from textprep.storage.paths import without_secrets

EXPORT_BYTES = 32 << 20


class DataFiles(NamedTuple):
    root: str
    splits: dict[str, list[str]]  # paths, in the order in which `datasets` reads them
    origin: dict[str, str]  # for the manifest


def on_the_hub(settings: Corpus) -> DataFiles:
    import datasets
    from huggingface_hub import HfApi

    name = str(settings.dataset)
    try:
        commit = str(HfApi().dataset_info(name, revision=settings.revision).sha)
        # Neither the viewer's metadata nor a download count is wanted for a list of files.
        with patch.multiple(
            datasets.config, USE_PARQUET_EXPORT=False, HF_UPDATE_DOWNLOAD_COUNTS=False
        ):
            builder = datasets.load_dataset_builder(name, settings.dataset_config, revision=commit)
    except Exception as error:
        reason = " ".join(without_secrets(str(error)).split())[:300]
        raise UsageError(
            f"Cannot find the files of the dataset {name!r} ({reason}). Check --dataset, "
            "--dataset-config and --revision, and log in for a gated one."
        ) from None
    config, root = builder.config, f"hf://datasets/{name}@{commit}"
    splits = {str(split): list(paths) for split, paths in config.data_files.items()}
    paths = [path for own in splits.values() for path in own]
    if getattr(config, "filters", None) or not all(path.startswith(root + "/") for path in paths):
        raise UsageError(
            f"The dataset {name!r} is more than a list of its own files. "
            "Load it with `datasets`, and pass the Dataset to textprep.build."
        )
    if builder.name == "text" and not {"text_mode", "separator"} & settings.model_fields_set:
        raise UsageError(
            f"The dataset {name!r} is plain text. Say what a document is: --text-mode line, "
            "as `datasets` reads it, or paragraph, or file."
        )
    return DataFiles(root, splits, {"dataset": name, "config": config.name, "revision": commit})


def saved_to_disk(folder: str) -> DataFiles | None:
    """The folder also holds caches of `map` calls, so only its own list tells what is data."""
    entry = storage.status(folder)
    if entry is None or entry.kind != "folder":
        return None
    try:
        if splits := storage.read_if_present(f"{folder}/dataset_dict.json"):
            names = json.loads(splits)["splits"]
            return DataFiles(folder, {name: _saved_files(f"{folder}/{name}") for name in names}, {})
        if b'"_data_files"' in (storage.read_if_present(f"{folder}/state.json") or b""):
            return DataFiles(folder, {"": _saved_files(folder)}, {})
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(
            f"{storage.shown(folder)} is a damaged saved dataset ({error!r}). Save it again."
        ) from None
    return None


def _saved_files(folder: str) -> list[str]:
    listed = json.loads(storage.read(f"{folder}/state.json"))["_data_files"]
    return [f"{folder}/{posixpath.basename(file['filename'])}" for file in listed]


def in_memory(
    value: Any, fields: Sequence[str], keep: Callable[[Buffer], str]
) -> dict[str, list[tuple[str, str]]]:
    """Each split's (name, path). Rows that no file has as they are get written through `keep`."""
    import datasets

    splits = {}
    for split, dataset in value.items() if isinstance(value, dict) else [("", value)]:
        if not isinstance(dataset, datasets.Dataset):
            raise UsageError("A streaming dataset has no files to share out. Use --dataset NAME.")
        if dataset.format["type"] == "custom":
            raise UsageError(
                "The dataset has a transform, which workers cannot run. Use its `map`."
            )
        paths = _backing_files(dataset) or map(keep, _exported(dataset, fields))
        names = (posixpath.join(split, f"{number:05d}.arrow") for number in range(1 << 62))
        splits[str(split)] = list(zip(names, paths, strict=False))
    return splits


def _backing_files(dataset: Any) -> list[str]:
    from datasets.table import MemoryMappedTable

    rows = getattr(dataset.data, "blocks", [[dataset.data]])
    untouched = dataset._indices is None and all(
        len(row) == 1
        and isinstance(row[0], MemoryMappedTable)
        and all(step[0] == "replace_schema_metadata" for step in row[0].replays)
        for row in rows
    )
    return [row[0].path for row in rows] if untouched else []


def _exported(dataset: Any, fields: Sequence[str]) -> Iterator[Buffer]:
    import pyarrow as pa

    wanted = {*fields, *(field.partition(".")[0] for field in fields)}
    if not (columns := [name for name in dataset.column_names if name in wanted]):
        listed = ", ".join(map(repr, dataset.column_names))
        raise DataError(f"The dataset has no column {fields[0]!r}, but {listed}. Set text_field.")

    def as_file(tables: list[pa.Table]) -> Buffer:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, tables[0].schema.remove_metadata()) as writer:
            for table in tables:
                writer.write_table(table.combine_chunks())
        return memoryview(sink.getvalue()).cast("B")

    tables, size = [], 0
    for table in dataset.select_columns(columns).with_format("arrow").iter(batch_size=256):
        tables.append(table)
        size += table.nbytes
        if size >= EXPORT_BYTES:
            yield as_file(tables)
            tables, size = [], 0
    if tables:
        yield as_file(tables)
