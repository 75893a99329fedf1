"""The reading settings that a dataset's card gives, as textprep's own."""

import csv
from dataclasses import fields
from typing import Any

from pydantic import ValidationError

from textprep.config.sections import Corpus, Parsing
from textprep.errors import UsageError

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


def card_settings(config: Any, settings: Corpus) -> tuple[dict[str, str | bool], list[str]]:
    """Those that the user has not given, and the card's options that textprep does not follow."""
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
    return _checked({name: ours[name] for name in ours if name not in given}, settings), ignored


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


def _checked(ours: dict[str, str | bool], settings: Corpus) -> dict[str, str | bool]:
    try:
        parsing = Parsing.model_validate({"text_mode": settings.text_mode} | ours)
    except ValidationError as error:
        raise UsageError(
            f"The card of {settings.dataset!r} has settings that cannot be used "
            f"({error.errors()[0]['msg']}). Give your own in their place: {', '.join(ours)}."
        ) from None
    return {name: getattr(parsing, name) for name in ours}
