"""The published quality rules as data, and the limits that users may set for them."""

import tomllib
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

from textprep.errors import suggest

Thresholds: TypeAlias = dict[str, float | bool]  # by "rule set.name"; False switches a rule off


class Rule(NamedTuple):
    """Its name starts with `min_` or `max_`, and a document beyond that limit is dropped."""

    measure: str  # a column of its rule set's measures
    default: float  # for English; False if the rule is off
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
        "min_stop_word_share": Rule("stop_word_share", False, "of the words are stop words"),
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
    "refinedweb": {
        "max_removed_words": Rule("removed_words", 0.05, "of the words were removed"),
        "min_words": Rule("words", 1, "words left", "count"),
    },
    "code": {
        "max_vendored": Rule("vendored", 0, "as the mark of a vendored path", "count"),
        "max_generated": Rule("generated", 0, "as the mark of a generated file", "count"),
        "max_lines": Rule("lines", 100_000, "lines", "count"),
        "max_data_lines": Rule("data_lines", 512, "lines of data or plain text", "count"),
        "max_mean_line": Rule("mean_line", 100, "characters in a mean line", "count"),
        "max_longest_line": Rule("longest_line", 1000, "characters in a line", "count"),
        "max_markup_line": Rule("markup_line", 100_000, "characters in a line of markup", "count"),
        "min_letters": Rule("letters", 0.25, "of the characters are letters"),
        "max_encoded_run": Rule("encoded_run", 1024, "characters of encoded data at once", "count"),
        "max_encoded": Rule("encoded", 0.5, "of the text is encoded data"),
    },
}
EDITING_RULE_SETS = ("c4", "refinedweb")
NO_LIMITS = "no_limits"  # in place of a rule's name, for a document in a language that has none

# These decide how a text is edited or measured, so a change reads the text again.
PARAMETERS: dict[str, dict[str, int | float | bool]] = {
    "c4": {
        "max_word_length": 1000,
        "remove_citations": True,
        "terminal_punctuation": True,
        "min_line_words": 3,
        "remove_javascript": True,
        "remove_policies": True,
    },
    "fineweb": {"short_line_length": 30},
    "refinedweb": {
        "min_line_words": 2,
        "remove_numbers": True,
        "remove_counters": True,
        "max_uppercase": 0.5,
        "max_phrase_line_words": 10,
    },
}


def check_rule_sets(names: tuple[str, ...]) -> tuple[str, ...]:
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
    elif isinstance(parameters.get(name), float):
        is_valid = (
            isinstance(limit, int | float) and not isinstance(limit, bool) and 0 <= limit <= 1
        )
        expected = "a share from 0 to 1"
    elif name in parameters:
        is_valid = isinstance(limit, int) and not isinstance(limit, bool) and 0 <= limit < 1 << 31
        expected = "a whole number"
    else:
        most = 1 if rules[name].scale == "share" else 10**15
        is_valid = isinstance(limit, int | float) and limit is not True and 0 <= limit <= most
        expected = f"a {'share from 0 to 1' if most == 1 else 'number from 0'}, or false for none"
    if not is_valid:
        raise ValueError(f"{rule_set}.{name} takes {expected}")
