"""The settings that choose and edit documents. Each source of a mix may have its own."""

import tomllib
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, TypeAlias

from pydantic import AfterValidator, BeforeValidator, PlainValidator

from textprep.config.base import Names, Path, Section, comma_list, setting
from textprep.config.quality import PARAMETERS, RULES
from textprep.config.quantities import Share, Whole
from textprep.errors import suggest

Function: TypeAlias = Callable[[Any], Any]
Thresholds: TypeAlias = dict[str, float | bool]  # by "rule set.name"; False switches a rule off


def _none_if_false(value: object) -> object:
    """TOML has no null, with which a source could switch off a step of its job."""
    return None if value is False else value


def _conditions(value: object) -> object:
    """A list of one may be written as its condition, and an empty one as None or False."""
    return () if value is None or value is False else [value] if isinstance(value, str) else value


def _not_blank(value: str) -> str:
    if not value.strip():
        raise ValueError("it is empty")
    return value


def _listed(value: object) -> object:
    """An unset shell variable must not switch a filter off."""
    names = comma_list(value)
    if not names and value not in ([], ()):
        raise ValueError("it is empty")
    return names


def _functions(value: Any) -> tuple[str | Function, ...]:
    functions = tuple(value) if isinstance(value, list | tuple) else (value,)
    if not all(isinstance(function, str) or callable(function) for function in functions):
        raise ValueError("write it like module:function or file.py:function")
    return functions


def _rule_sets(names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if name not in RULES:
            raise ValueError(f"there are no rules {name!r}. {suggest(name, RULES)}")
        if names.count(name) > 1:
            raise ValueError(f"it has {name} twice")
    return names


def as_thresholds(value: Any) -> Thresholds:
    """From a job file's tables, or from flags such as "gopher.min_words=100"."""
    thresholds = {}
    for dotted, limit in _flattened(value, ""):
        rule_set, _, name = dotted.partition(".")
        rule_set, name = rule_set.replace("_", "-"), name.replace("-", "_")
        _check_threshold(rule_set, name, limit)
        thresholds[f"{rule_set}.{name}"] = limit
    return thresholds


def _flattened(value: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from _flattened(inner, f"{prefix}{key}.")
    elif prefix:
        yield prefix.removesuffix("."), value
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _flattened(inner, "")
    else:
        try:
            table = tomllib.loads(value)
        except (tomllib.TOMLDecodeError, TypeError):
            table = {}
        if not table:
            raise ValueError("write each like gopher.min_words=100 or gopher.max_hashes=false")
        yield from _flattened(table, "")


def _check_threshold(rule_set: str, name: str, limit: object) -> None:
    if rule_set not in RULES:
        raise ValueError(f"there are no rules {rule_set!r}. {suggest(rule_set, RULES)}")
    rules, parameters = RULES[rule_set], PARAMETERS.get(rule_set, {})
    if name not in rules and name not in parameters:
        raise ValueError(f"{rule_set} has no {name!r}. {suggest(name, [*rules, *parameters])}")
    if isinstance(parameters.get(name), bool):
        is_valid, expected = isinstance(limit, bool), "true or false"
    elif name in parameters:
        is_valid = isinstance(limit, int) and not isinstance(limit, bool) and 0 <= limit < 1 << 31
        expected = "a whole number"
    else:
        most = 1 if rules[name].scale == "share" else 10**15
        is_valid = isinstance(limit, int | float) and limit is not True and 0 <= limit <= most
        expected = f"a {'share from 0 to 1' if most == 1 else 'number from 0'}, or false for none"
    if not is_valid:
        raise ValueError(f"{rule_set}.{name} takes {expected}")


class Curating(Section):
    title = "Curation"
    where: Annotated[
        tuple[Annotated[str, AfterValidator(_not_blank)], ...], BeforeValidator(_conditions)
    ] = setting(
        (),
        'Keep only the records whose fields pass this SQL condition, such as "score > 3". With '
        "several, a record must pass them all.",
    )
    apply: Annotated[tuple[str | Function, ...], PlainValidator(_functions)] = setting(
        (),
        "Run your function on each record. It returns the text, a dict of fields, or None to drop "
        "the record. Name it as module:function or file.py:function.",
    )
    apply_version: str | None = setting(
        None,
        "Any label. Change it to make --apply run again, after a change that textprep cannot see, "
        "as in a database on a server or in a model that compiled code loads.",
    )
    apply_batch_size: Whole | None = setting(
        None,
        "Give the function of --apply a list of up to this many records. It returns a list with a "
        "result for each.",
        gt=0,
    )
    language: Annotated[Names, BeforeValidator(_listed)] = setting(
        (), "Keep only the documents in these languages, such as en,de."
    )
    language_threshold: Share = setting(
        0.65, "The least score, from 0 to 1, that a document needs for one of those languages."
    )
    language_model: Annotated[Path | None, BeforeValidator(_none_if_false)] = setting(
        None,
        "A fastText model that detects languages, by its path or Hub name. By default, CLD2 "
        "detects them.",
    )
    quality: Annotated[Names, BeforeValidator(_listed), AfterValidator(_rule_sets)] = setting(
        (),
        "Drop the documents that fail these published quality rules: `gopher`, "
        "`gopher-repetition`, `c4` or `fineweb`. They apply in the order given.",
    )
    thresholds: Annotated[Thresholds, PlainValidator(as_thresholds)] = setting(
        {},
        "Change one limit of --quality, as in gopher.min_words=100. The value `false` switches a "
        "rule off.",
    )
    classifier: Annotated[Path | None, BeforeValidator(_none_if_false)] = setting(
        None, "A fastText model that scores each document, by its path or Hub name."
    )
    classifier_label: str | None = setting(
        None, "The classifier's label for the documents to keep."
    )
    min_score: Share = setting(
        0.5, "The least score, from 0 to 1, that a document needs for that label."
    )

    def unused_curation(self) -> dict[str, str]:
        """A complaint about each setting whose step is not asked for, by its name."""
        found: dict[str, str] = {}
        for step, names in (
            ("apply", ["apply_version", "apply_batch_size"]),
            ("language", ["language_threshold", "language_model"]),
            ("classifier", ["classifier_label", "min_score"]),
        ):
            for name in () if getattr(self, step) else names:
                found |= self.complaint(name, f"without --{step}", "Add that, or leave it out.")
        for name in self.thresholds:
            if (rule_set := name.partition(".")[0]) not in self.quality:
                found[name] = (
                    f"The threshold {name} has no effect without --quality {rule_set}. "
                    "Add that, or leave it out."
                )
        return found
