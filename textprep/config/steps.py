"""The settings of the steps, and the published quality rules as data."""

import os
import sys
import tomllib
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self, TypeAlias

from pydantic import AfterValidator, BeforeValidator, PlainValidator, model_validator

from textprep.config.base import Names, Path, Section, comma_list, setting
from textprep.config.quantities import Share, Whole
from textprep.errors import suggest


class Rule(NamedTuple):
    """Its name starts with `min_` or `max_`, and a document beyond that limit is dropped."""

    measure: str  # a column of its rule set's measures
    default: float
    description: str  # of the measure, to follow a number
    scale: Literal["share", "ratio", "count"] = "share"  # a ratio may exceed 1


# By rule set and name, in the order in which they judge.
RULES: dict[str, dict[str, Rule]] = {
    "gopher": {
        "min_words": Rule("words", 50, "words", "count"),
        "max_words": Rule("words", 100_000, "words", "count"),
        "min_word_length": Rule("word_length", 3, "characters in a mean word", "count"),
        "max_word_length": Rule("word_length", 10, "characters in a mean word", "count"),
        "max_hashes": Rule("hashes", 0.1, "# signs for each word", "ratio"),
        "max_ellipses": Rule("ellipses", 0.1, "ellipses for each word", "ratio"),
        "max_bullet_lines": Rule("bullet_lines", 0.9, "of the lines start with a bullet"),
        "max_ellipsis_lines": Rule("ellipsis_lines", 0.3, "of the lines end in an ellipsis"),
        "min_alphabetic_words": Rule("alphabetic_words", 0.8, "of the words have a letter"),
        "min_stop_words": Rule("stop_words", 2, "of the eight stop words", "count"),
    },
    "gopher-repetition": {
        "min_characters": Rule("characters", 1, "characters", "count"),
        "max_paragraphs": Rule("paragraphs", 0.3, "of the paragraphs are repeats"),
        "max_paragraph_characters": Rule(
            "paragraph_characters", 0.2, "of the text is in repeated paragraphs"
        ),
        "max_lines": Rule("lines", 0.3, "of the lines are repeats"),
        "max_line_characters": Rule("line_characters", 0.2, "of the text is in repeated lines"),
        **{
            f"max_top_{n}grams": Rule(
                f"top_{n}grams", limit, f"of the text is its commonest {n} words in a row", "ratio"
            )
            for n, limit in {2: 0.2, 3: 0.18, 4: 0.16}.items()
        },
        **{
            f"max_repeated_{n}grams": Rule(
                f"repeated_{n}grams", limit, f"of the text is in repeats of {n} words in a row"
            )
            for n, limit in {5: 0.15, 6: 0.14, 7: 0.13, 8: 0.12, 9: 0.11, 10: 0.1}.items()
        },
    },
    "c4": {
        "max_lorem_ipsum_lines": Rule("lorem_ipsum_lines", 0, "lines with lorem ipsum", "count"),
        "max_brace_lines": Rule("brace_lines", 0, "lines with a curly brace", "count"),
        "min_sentences": Rule("sentences", 5, "sentences", "count"),
    },
    "fineweb": {
        "min_lines": Rule("lines", 1, "lines that are not blank", "count"),
        "min_punctuated_lines": Rule("punctuated_lines", 0.12, "of the lines end a sentence"),
        "max_short_lines": Rule("short_lines", 0.67, "of the lines are short"),
        "max_line_characters": Rule("line_characters", 0.01, "of the text is in repeated lines"),
        "max_newlines": Rule("newlines", 0.3, "newlines for each word", "ratio"),
    },
}

# These decide how a text is edited or measured, so a change reads the text again.
PARAMETERS: dict[str, dict[str, int | bool]] = {
    "c4": {
        "max_word_length": 1000,
        "remove_citations": True,
        "terminal_punctuation": True,
        "min_line_words": 3,
        "remove_javascript": True,
        "remove_policies": True,
    },
    "fineweb": {"short_line_length": 30},
}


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


class CurationSettings(Section):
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


def is_dataset_object(value: object) -> bool:
    """Such as a `datasets.Dataset`. That library is slow to import."""
    return type(value).__module__.startswith("datasets.")


def is_ray_dataset(value: object) -> bool:
    data = sys.modules.get("ray.data")  # whoever has such a dataset has imported this
    return data is not None and isinstance(value, data.Dataset)


def _benchmarks(value: Any) -> tuple[Any, ...]:
    given = value if isinstance(value, list | tuple) else [value]
    benchmarks = tuple(os.fspath(name) if isinstance(name, os.PathLike) else name for name in given)
    if not all((isinstance(name, str) and name) or is_dataset_object(name) for name in benchmarks):
        raise ValueError("name each benchmark by its path, its URL or its name on the Hub")
    return benchmarks


class CorpusStepSettings(Section):
    title = "Selection"
    near_dedup: bool = setting(
        False, "Drop each document whose text is nearly the same as an earlier one's."
    )
    near_threshold: Share = setting(
        0.8, "How alike two texts must be for --near-dedup, from 0.5 to 1.", ge=0.5
    )
    decontaminate: Annotated[tuple[Any, ...], PlainValidator(_benchmarks)] = setting(
        (),
        "Drop the training documents that hold an item of this benchmark. Name it by its files or "
        "its Hub name.",
    )
    decontaminate_field: Names = setting(
        (),
        "Look only for this field of the benchmark's items. By default, every long field is "
        "looked for.",
    )
    max_too_short: Share = setting(
        0.1,
        "Refuse a benchmark if more than this share of its items are too short to look for, since "
        "the documents that hold those stay.",
    )

    @model_validator(mode="after")
    def _the_details_are_used(self) -> Self:
        if not self.near_dedup:
            self.refuse("near_threshold", "without --near-dedup", "Add that, or leave it out.")
        if not self.decontaminate:
            fix = "Add that, or leave it out."
            self.refuse("decontaminate_field", "without --decontaminate", fix)
        return self
