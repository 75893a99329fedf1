"""The files of a Hugging Face dataset: on the Hub, saved in a folder, or an object in Python.

Each `find_` function is one of the `PROVIDERS` of `corpus.py`. `datasets` says which files a Hub
dataset has. Workers read them as any others, with the settings that the dataset's card gives.
"""

import csv
import posixpath
from collections.abc import Callable, Iterator
from dataclasses import fields
from typing import Any, NoReturn, TypeVar

import pyarrow as pa
from pydantic import ValidationError

from textprep import storage
from textprep.config.inputs import InputSettings, ParsingSettings
from textprep.errors import DataError, TextprepError, UsageError
from textprep.hashing import Buffer
from textprep.patching import replaced
from textprep.readers.layouts import list_saved_files, list_saved_splits, saved_dataset
from textprep.readers.listing import DataFiles, StoreBytes
from textprep.redaction import without_secrets
from textprep.storage.failures import (
    HUB_LOGIN,
    answer_in,
    cause_of,
    is_transient,
    needs_login,
    report_errors,
)

T = TypeVar("T")

EXPORT_BYTES = 32 << 20

# A card's options, by their names in `datasets`. These are the values of its `sample_by`.
TEXT_MODES = {"line": "line", "paragraph": "paragraph", "document": "file"}
# These decide how `datasets` works or types its columns, and not which texts there are.
HARMLESS = {
    *("name", "version", "data_dir", "data_files", "description", "features", "columns"),
    *("chunksize", "block_size", "batch_size", "use_threads", "engine", "memory_map"),
    *("keep_default_na", "na_filter", "doublequote", "on_bad_lines", "on_bad_files", "verbose"),
    *("error_bad_lines", "warn_bad_lines", "encoding_errors", "skip_blank_lines", "index_col"),
    *("usecols", "mangle_dupe_cols", "true_values", "false_values", "thousands", "decimal"),
    *("float_precision", "date_format", "fragment_scan_options", "newlines_in_values"),
    *("on_mixed_types", "parse_agent_traces"),
}
# The setting with which a user overrides an option, whatever its value.
OVERRIDES = {
    "field": "records_field",
    "sep": "csv_separator",
    "delimiter": "csv_separator",
    "quoting": "csv_quotes",
    "escapechar": "csv_escapes",
}


def find_hub_dataset(settings: InputSettings, keep: StoreBytes) -> DataFiles | None:
    """The data files of one commit."""
    if not (name := settings.dataset):
        return None
    from huggingface_hub import HfApi

    commit = str(_ask_hub(name, lambda: HfApi().dataset_info(name, revision=settings.revision)).sha)
    builder = _ask_hub(name, lambda: _load_builder(name, settings.dataset_config, commit))
    config, root = builder.config, f"hf://datasets/{name}@{commit}"
    splits = {str(split): list(paths) for split, paths in config.data_files.items()}
    paths = [path for files in splits.values() for path in files]
    if getattr(config, "filters", None) or not all(path.startswith(root + "/") for path in paths):
        raise UsageError(
            f"The dataset {name!r} is more than a list of its own files. "
            "Load it with `datasets`, and pass the Dataset to textprep.build."
        )
    reading, ignored = _read_card(config, settings)
    if ignored:
        raise UsageError(
            f"The card of {name!r} sets {', '.join(ignored)}, which textprep does not follow. Load "
            "it with `datasets`, and pass the Dataset to textprep.build. Or name its files as "
            f"hf://datasets/{name}/PATH in place of --dataset, to read them without the card."
        )
    given = {*settings.model_fields_set, *reading}
    if builder.name == "text" and given.isdisjoint({"text_mode", "separator"}):
        raise UsageError(
            f"The dataset {name!r} is plain text. Say what a document is: --text-mode line, "
            "as `datasets` reads it, or paragraph, or file."
        )
    found = DataFiles.under(root, splits, dataset=name, config=config.name, revision=commit)
    return found._replace(settings=tuple(reading.items()))


def _load_builder(name: str, config: str | None, commit: str) -> Any:
    import datasets

    from textprep.storage.hub import share_listings

    with (
        # Neither the viewer's metadata nor a download count is wanted for a list of files.
        replaced(datasets.config, USE_PARQUET_EXPORT=False, HF_UPDATE_DOWNLOAD_COUNTS=False),
        # After any failure, `datasets` would turn to whatever it has cached under this name.
        replaced(datasets.load, CachedDatasetModuleFactory=_nothing_cached),
        share_listings(),
    ):
        # As a URL, or a local folder of that name would be taken for it.
        return datasets.load_dataset_builder(f"hf://datasets/{name}", config, revision=commit)


def _nothing_cached(name: str, **_: object) -> NoReturn:
    raise FileNotFoundError(name)


def _ask_hub(name: str, question: Callable[[], T]) -> T:
    """Ask the Hub through its libraries, with the retries and waits of any other request."""
    from textprep.storage.failures import retry
    from textprep.storage.hub import Unanswered, raise_on_failure

    def attempt() -> T:
        try:
            with raise_on_failure():
                return question()
        except TextprepError:
            raise
        except Exception as error:
            if isinstance(error, Unanswered) and is_transient(error):
                raise
            raise _not_found(name, error) from None

    with report_errors("list", f"hf://datasets/{name}"):
        return retry(attempt)


def _not_found(name: str, error: Exception) -> UsageError:
    if needs_login(error) and answer_in(error).status:
        fix = f"Check --dataset. {HUB_LOGIN}"
    else:
        fix = "Check --dataset, --dataset-config and --revision."
    reason = without_secrets(cause_of(error))[:300]
    return UsageError(f"Cannot find the files of the dataset {name!r} ({reason}). {fix}")


def _read_card(config: Any, settings: InputSettings) -> tuple[dict[str, str | bool], list[str]]:
    """The card's settings that the user has not given, and its options that we do not follow."""
    plain = type(config)()
    options = {field.name: getattr(config, field.name) for field in fields(config)}
    ours: dict[str, str | bool] = {}
    ignored, given = [], set(settings.model_fields_set)
    for option, value in options.items():
        if option not in HARMLESS and value != getattr(plain, option):
            if found := _as_setting(option, value):
                ours[found[0]] = found[1]
            elif _has_effect(option, options) and OVERRIDES.get(option) not in given:
                ignored.append(option)
    if settings.separator:
        given.add("text_mode")
    if settings.text_mode != "line":
        given.add("keep_newlines")  # it has no effect
    ours = {name: value for name, value in ours.items() if name not in given}
    return _validate_card(ours, settings), ignored


def _has_effect(option: str, options: dict[str, Any]) -> bool:
    match option, options[option]:
        case "na_values", values:  # an empty cell is no document here either
            return bool(options["na_filter"]) and values not in ("", [], [""])
        case ("header", 0) | ("lineterminator", "\n"):
            return False
        case "quoting", csv.QUOTE_ALL | csv.QUOTE_NONNUMERIC:
            return False
    return True


def _as_setting(option: str, value: Any) -> tuple[str, str | bool] | None:
    match option, value:
        case "field", str() if "." not in value:
            return "records_field", value
        case "encoding", str():
            return "encoding", value
        case "sep" | "delimiter", str() if len(value) == 1:
            return "csv_separator", value
        case "quoting", csv.QUOTE_NONE:
            return "csv_quotes", False
        case "escapechar", "\\":
            return "csv_escapes", "anywhere"
        case "sample_by", str() if value in TEXT_MODES:
            return "text_mode", TEXT_MODES[value]
        case "keep_linebreaks", True:
            return "keep_newlines", True
    return None


def _validate_card(ours: dict[str, str | bool], settings: InputSettings) -> dict[str, str | bool]:
    try:
        parsing = ParsingSettings.model_validate({"text_mode": settings.text_mode} | ours)
    except ValidationError as error:
        raise UsageError(
            f"The card of {settings.dataset!r} has settings that cannot be used "
            f"({error.errors()[0]['msg']}). Give your own in their place: {', '.join(ours)}."
        ) from None
    return {name: getattr(parsing, name) for name in ours}


def find_saved_dataset(settings: InputSettings, keep: StoreBytes) -> DataFiles | None:
    """A folder that `save_to_disk` wrote, as the only input: with its own splits."""
    if len(settings.inputs) != 1:
        return None
    entry = storage.status(folder := storage.absolute(settings.inputs[0]))
    if entry is None or entry.kind != "folder":
        return None
    if names := list_saved_splits(folder):
        splits = {name: list_saved_files(f"{folder}/{name}") for name in names}
        return DataFiles.under(folder, splits)
    layout = saved_dataset(folder, lambda name: storage.status(f"{folder}/{name}"))
    return DataFiles.under(folder, {"": list(layout.files or ())}) if layout else None


def find_dataset_object(settings: InputSettings, keep: StoreBytes) -> DataFiles | None:
    """A `Dataset` or `DatasetDict`. Rows that no file has as they are get written."""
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
        paths = _backing_files(dataset) or map(keep, _export(dataset, settings))
        splits[str(split)] = [
            (posixpath.join(split, f"{number:05d}.arrow"), path)
            for number, path in enumerate(paths)
        ]
    return DataFiles(splits, {})


def _backing_files(dataset: Any) -> list[str]:
    """Empty unless they hold exactly the rows that it shows."""
    from datasets.table import MemoryMappedTable

    rows = getattr(dataset.data, "blocks", [[dataset.data]])
    untouched = dataset._indices is None and all(
        len(row) == 1
        and isinstance(row[0], MemoryMappedTable)
        and all(step[0] == "replace_schema_metadata" for step in row[0].replays)
        for row in rows
    )
    return [row[0].path for row in rows] if untouched else []


def wanted_fields(settings: InputSettings) -> tuple[str, ...] | None:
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


def as_file(tables: list[pa.Table]) -> Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, tables[0].schema.remove_metadata()) as writer:
        for table in tables:
            writer.write_table(table.combine_chunks())
    return memoryview(sink.getvalue()).cast("B")


def _export(dataset: Any, settings: InputSettings) -> Iterator[Buffer]:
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
