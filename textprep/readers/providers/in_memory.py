"""A `Dataset` or `DatasetDict` from Python. Rows that no file has as they are get written."""

import posixpath
from collections.abc import Iterator
from typing import Any

from textprep.config.sections import Corpus
from textprep.errors import DataError, UsageError
from textprep.hashing import Buffer
from textprep.readers.providers import DataFiles, Keep

EXPORT_BYTES = 32 << 20


def find(settings: Corpus, keep: Keep) -> DataFiles | None:
    if (value := settings.dataset_object) is None:
        return None
    import datasets

    splits = {}
    for split, dataset in value.items() if isinstance(value, dict) else [("", value)]:
        if not isinstance(dataset, datasets.Dataset):
            raise UsageError(
                "A streaming dataset has no files to share out. Name it with --dataset."
            )
        if dataset.format["type"] == "custom":
            raise UsageError(
                "The dataset has a transform, which workers cannot run. Use its `map`."
            )
        paths = _backing_files(dataset) or map(keep, _exported(dataset, settings))
        names = (posixpath.join(split, f"{number:05d}.arrow") for number in range(1 << 62))
        splits[str(split)] = list(zip(names, paths, strict=False))
    return DataFiles(splits, {})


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


def wanted_fields(settings: Corpus) -> tuple[str, ...] | None:
    """None for all."""
    return None if settings.needs_every_field else settings.wanted_fields()


def wanted_columns(names: list[str], fields: tuple[str, ...] | None) -> list[str]:
    if fields is None:
        return list(names)
    wanted = {*fields, *(field.partition(".")[0] for field in fields)}
    if not (columns := [name for name in names if name in wanted]):
        listed = ", ".join(map(repr, names))
        raise DataError(f"The dataset has no column {fields[0]!r}, but {listed}. Set text_field.")
    return columns


def as_file(tables: list[Any]) -> Buffer:
    import pyarrow as pa

    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, tables[0].schema.remove_metadata()) as writer:
        for table in tables:
            writer.write_table(table.combine_chunks())
    return memoryview(sink.getvalue()).cast("B")


def _exported(dataset: Any, settings: Corpus) -> Iterator[Buffer]:
    columns = wanted_columns(dataset.column_names, wanted_fields(settings))
    tables, size = [], 0
    for table in dataset.select_columns(columns).with_format("arrow").iter(batch_size=256):
        tables.append(table)
        size += table.nbytes
        if size >= EXPORT_BYTES:
            yield as_file(tables)
            tables, size = [], 0
    if tables:
        yield as_file(tables)
