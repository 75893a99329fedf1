"""Job files, flags and keywords into one validated job."""

import codecs
import difflib
import os
import tomllib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from textprep import storage
from textprep.config.base import Section, choices_of, flag
from textprep.config.jobs import (
    TOKEN_FORMATS,
    BuildJob,
    CompareJob,
    CuratedJob,
    CurateJob,
    SourceSettings,
    TrainBpeJob,
)
from textprep.config.phases import PhaseSettings
from textprep.config.presets import RECIPES, amend_recipe, mode_settings, preset_file
from textprep.config.steps import LAYOUT_STEPS, is_dataset_object, is_ray_dataset, lift_layout_steps
from textprep.errors import UsageError, suggest

JobType = TypeVar("JobType", bound=Section)

# Overriding one of these replaces whichever the job file has.
RIVALS = (
    ("inputs", "dataset", "dataset_object"),
    ("pad_id", "pad_token"),
    ("allow_shrink", "max_shrink"),
)
# The lists of named tables, each with what one of them is called, and its settings.
TABLES: dict[str, tuple[str, type[Section]]] = {
    "sources": ("source", SourceSettings),
    "phases": ("phase", PhaseSettings),
}
HUB_DETAILS = ("dataset_config", "revision")
# Switching such a step off also takes the job file's detail of it away, which would be refused.
STEP_DETAILS = {
    "near_dedup": ["near_threshold"],
    "decontaminate": ["decontaminate_field"],
    "top": ["by", "within"],
    "fim": LAYOUT_STEPS["fim"],
}
# Settings of a build that keep documents out of its train split.
CHOOSING = (
    *("dedup", "near_dedup", "dedup_lines", "decontaminate", "top"),
    *("validation", "holdout", "min_tokens", "phases"),
)


def load_job(kind: type[JobType], inputs: Any, overrides: Mapping[str, Any]) -> JobType:
    """`inputs` may start with a job file. The other inputs and `overrides` replace its values."""
    if inputs is None:
        inputs = []
    inputs = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    overrides, values = dict(overrides), dict[str, Any]()
    preset, mode = overrides.pop("preset", None), overrides.pop("mode", None)
    job_file = None if preset is None else preset_file(preset)
    # After a job file comes data; a run of TOML files is a corpus of them.
    if inputs and _is_toml(inputs[0]) and not any(map(_is_toml, inputs[1:])):
        if job_file:
            raise UsageError("--preset is a job file too. Give one of them.")
        job_file = storage.absolute(inputs.pop(0))
    if job_file:
        values = lift_layout_steps(_read_job_file(job_file))
    _refuse_repeated_thresholds(overrides.get("thresholds"))
    if job_file and job_file in map(preset_file, RECIPES):
        values, overrides = amend_recipe(values, overrides)
    if mode is not None:
        values |= mode_settings(mode)
    if job_file and issubclass(kind, CuratedJob):
        values = _without_build_settings(kind, values, job_file, "output" in overrides)
    if len(inputs) == 1 and (is_dataset_object(inputs[0]) or is_ray_dataset(inputs[0])):
        overrides["dataset_object"] = inputs[0]
    elif any(map(is_ray_dataset, inputs)):
        raise UsageError("A Ray dataset must be the only input. Use its `union`, or `sources`.")
    elif inputs:
        overrides["inputs"] = inputs
    for rivals in RIVALS:
        if any(name in overrides for name in rivals):
            values = {name: value for name, value in values.items() if name not in rivals}
    if inputs:
        values = {name: value for name, value in values.items() if name not in HUB_DETAILS}
    for step, details in STEP_DETAILS.items():
        if step in overrides and not overrides[step]:
            values = {name: value for name, value in values.items() if name not in details}
    if "thresholds" in values and "thresholds" in overrides:  # each replaces only its namesake
        overrides["thresholds"] = [values["thresholds"], overrides["thresholds"]]
    return load_settings(kind, overrides, values, job_file)


def load_settings(
    kind: type[JobType],
    overrides: Mapping[str, Any],
    values: Mapping[str, Any] = {},
    job_file: str | None = None,
    as_flags: bool = True,
) -> JobType:
    """`values` are the job file's. Errors spell the other settings as flags, if `as_flags`."""
    given = {**values, **overrides}
    try:
        return kind.model_validate(given)
    except ValidationError as error:
        problems = []
        for problem in error.errors():
            file = job_file if _comes_from(problem, values, overrides) else None
            problems.append(_explain(kind, given, problem, file, as_flags))
        raise UsageError("\n".join(dict.fromkeys(problems))) from None


def _refuse_repeated_thresholds(flags: object) -> None:
    if isinstance(flags, list):
        typed = (str(text).partition("=")[0] for text in flags if isinstance(text, str))
        for name, times in Counter(name.strip().replace("-", "_") for name in typed).items():
            if times > 1:
                raise UsageError(f"--thresholds sets {name} {times} times. Keep one.")


def _without_build_settings(
    kind: type[CuratedJob], values: dict[str, Any], job_file: str, has_own_output: bool
) -> dict[str, Any]:
    """A build's job file serves the other commands too, so that all see the same corpus."""
    foreign = values.keys() & BuildJob.model_fields.keys() - kind.model_fields.keys()
    if kind is CompareJob:  # it writes nothing, and may follow a tokenizer's training
        foreign |= values.keys() & TrainBpeJob.model_fields.keys() - kind.model_fields.keys()
    if kind is CurateJob and values.get("format") in TOKEN_FORMATS:
        foreign.add("format")
    if not foreign:
        return values
    if "output" in values and not has_own_output and kind is not CompareJob:
        raise UsageError(
            f"{storage.shown(job_file)} has settings of `textprep build`, such as {min(foreign)}, "
            "so its output is that command's folder. Name another with --output."
        )
    left_out = tuple(name for name in CHOOSING if name in foreign and values[name])
    if values.get("overflow") == "drop":
        left_out += ("overflow",)
    kept = {name: value for name, value in values.items() if name not in foreign}
    return kept | {"left_out": left_out}


def _is_toml(value: object) -> bool:
    return isinstance(value, str | os.PathLike) and os.fspath(value).lower().endswith(".toml")


def _comes_from(problem: ErrorDetails, values: Mapping[str, Any], over: Mapping[str, Any]) -> bool:
    return bool(problem["loc"]) and problem["loc"][0] in values and problem["loc"][0] not in over


def _read_job_file(path: str) -> dict[str, Any]:
    name = storage.shown(path)
    data = storage.read_if_present(path)
    if data is None:
        raise UsageError(f"There is no job file {name}. Check the path.")
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if utf16 else "utf-8-sig")
        return _with_underscores(tomllib.loads(text if "\n" in text else text.replace("\r", "\n")))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{name}, line {line}: not UTF-8. Save the file as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{name} is not a valid job file: {error}. Correct the TOML.") from None


def _with_underscores(table: dict[str, Any]) -> dict[str, Any]:
    """Keys may be spelled like the flags."""
    result: dict[str, Any] = {}
    for key, value in table.items():
        if (name := key.replace("-", "_")) in result:
            raise ValueError(f"{name} is set twice")
        if name in TABLES and isinstance(value, dict):  # [sources.web] for [[sources]]
            value = [{"name": n, **t} if isinstance(t, dict) else t for n, t in value.items()]
        if isinstance(value, list):
            value = [_with_underscores(item) if isinstance(item, dict) else item for item in value]
        result[name] = value
    return result


def _explain(
    kind: type[Section],
    given: Mapping[str, Any],
    problem: ErrorDetails,
    job_file: str | None,
    as_flags: bool,
) -> str:
    place = f"{storage.shown(job_file)}: " if job_file else ""
    model, path = kind, problem["loc"]
    if table := str(path[0]) if len(path) > 1 and path[0] in TABLES else "":
        noun, model = TABLES[table]
        place += f"In the {noun} {_name_of(given[table], int(path[1]))}: "
        path = path[2:]
    cause = problem["msg"].removeprefix("Value error, ")
    names, value = [part for part in path if isinstance(part, str)], problem["input"]
    if not names:
        return place + cause
    name, end = names[0], "" if cause.endswith((".", "?")) else "."
    label = name if job_file or table or not as_flags else flag(name)
    if problem["type"] == "extra_forbidden":
        return place + (_misplaced(kind, name, table, job_file) or _unknown(model, name, value))
    if problem["type"] == "missing":
        return f"{place}{label} is required: {model.model_fields[name].description}"
    if problem["type"] == "literal_error":
        choices = choices_of(model.model_fields[name].annotation)
        return f"{place}{label} cannot be {value!r}. {suggest(str(value), choices)}"
    if name in ("thresholds", "steps"):  # the value may be long
        return f"{place}In {label}: {cause}{end}"
    return f"{place}{label} cannot be {value!r}: {cause[0].lower()}{cause[1:]}{end}"


def _name_of(tables: Any, index: int) -> str:
    match tables[index] if isinstance(tables, Sequence) else None:
        case {"name": str(name)}:
            return repr(name)
    return f"number {index + 1}"


def _misplaced(kind: type[Section], name: str, table: str, job_file: str | None) -> str:
    """For a setting that exists, but at another level. `table` is the one that has it, if any."""
    if table and name in kind.model_fields:
        # In TOML, every key below a table's heading belongs to that table.
        level = f"to the top of the file, above the {table}" if job_file else f"out of the {table}"
        return f"{name!r} is a setting of the whole job. Move it {level}."
    for other, (noun, model) in TABLES.items():
        if other != table and other in kind.model_fields and name in model.model_fields:
            return f"{name!r} is a setting of a {noun}. Move it into one of the {other}."
    return ""


def _unknown(model: type[Section], name: str, value: object) -> str:
    if isinstance(value, dict) and value.keys() & model.model_fields.keys():
        return f"[{name}] is not a table of a job file. Put its keys at the top level."
    close = difflib.get_close_matches(name.lower(), model.model_fields, n=1, cutoff=0.5)
    hint = f"Did you mean {close[0]!r}?" if close else "--help lists the settings."
    return f"Unknown setting {name!r}. {hint}"
