"""An item's question with its choices, as pages lay them out.

Each may be too short to look for by itself. Benchmarks have no common form, so this goes by the
names and shapes of the fields. A wrong guess only adds a text that no page has.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

Fields: TypeAlias = dict[str, list[str]]  # the values at each path, such as "choices.text"

# The likeliest first.
QUESTIONS = ("stem", "question", "query", "problem", "prompt", "input", "goal", "q", "ctx", "text")
OF_CHOICES = re.compile(r"choice|option|ending|candidate|alternative|distractor|targets|scores")
OF_ANSWER = re.compile(r"(answers?|target|continuation|a)(\.text|\.value)?")
OF_METADATA = re.compile(
    r"(\b|_)(id|idx|key|label|alias|tag|keyword|role|url|source|subject|topic|type)(e?s)?$|categor"
)
NUMBERED = re.compile(r"(.*?)([a-j]|\d{1,2})\)?")  # such as "option_b", "ending0" or "options.c"
TYPED_LABEL = re.compile(r"\s*\(?([A-Za-z]|\d{1,2})\s?[.):](?!\d)")
LISTED = re.compile(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)\"""")  # in a cell like ['a', 'b']

ALPHABET = "abcdefghijklmnopqrstuvwxyz"
# Case and punctuation are folded away, so "a" is also "A." and "(a)".
LABELS = (
    tuple(ALPHABET),
    tuple(map(str, range(1, len(ALPHABET) + 1))),
    ("i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix", "x"),
    *(tuple(f"{word} {letter}" for letter in ALPHABET) for word in ("option", "choice")),
)
MOST_LABELLED = 1000  # characters. In a longer text, the labels spoil too few grams to matter
SHORT_QUESTION = 50  # characters. It may need its answer to be told from ordinary text


class Roles(NamedTuple):
    """Which of an item's paths hold what."""

    question: str | None
    choices: list[tuple[str, ...]]  # each set has one path with many values, or the reverse
    is_multiple_choice: bool  # else `choices` are merely lists
    answer: str | None


def questions_in(item: dict[str, Any]) -> Iterator[str]:
    """The texts that are the item's even if they are short."""
    fields: Fields = defaultdict(list)
    inner_items: list[dict[str, Any]] = []
    _collect(item, "", fields, inner_items)
    roles = _roles(tuple((path, len(values) > 1) for path, values in fields.items()))
    question = fields[roles.question][0] if roles.question else ""
    for paths in roles.choices:
        choices = [value for path in paths for value in fields[path]]
        if len(choices) <= len(ALPHABET):
            yield from _layouts(question, choices)
    # Many a quiz asks "Which of these statements is correct?", with other choices.
    if not roles.is_multiple_choice:
        yield question
        if roles.answer and 0 < len(question) < SHORT_QUESTION:
            yield from (f"{question} {to} {fields[roles.answer][0]}" for to in ("", "a", "answer"))
    for inner in inner_items:
        yield from questions_in(inner)


def _layouts(question: str, choices: list[str]) -> Iterator[str]:
    if all(map(TYPED_LABEL.match, choices)):
        yield " ".join([question, *choices])
        choices = [TYPED_LABEL.sub("", choice, count=1) for choice in choices]
    yield (plain := " ".join([question, *choices]))
    for labels in LABELS if len(plain) <= MOST_LABELLED else ():
        yield " ".join([question, *map(" ".join, zip(labels, choices, strict=False))])


def _collect(value: Any, path: str, fields: Fields, inner_items: list[dict[str, Any]]) -> None:
    if isinstance(value, str):
        is_list = value.startswith("[") and OF_CHOICES.search(path)
        listed = ["".join(found) for found in LISTED.findall(value)] if is_list else None
        fields[path] += listed or [value]
    elif isinstance(value, int | float):
        if OF_CHOICES.search(path) or NUMBERED.fullmatch(path):
            fields[path].append(str(value))
    elif isinstance(value, list):
        for inner in value:
            if isinstance(inner, dict) and "question" in inner:  # one of several on a passage
                inner_items.append(inner)
            else:
                _collect(inner, path, fields, inner_items)
    elif isinstance(value, dict):
        if path.endswith(("targets", "scores")) and set(map(type, value.values())) <= {int, float}:
            _collect(list(value), path, fields, inner_items)  # each choice with its score
            return
        for name, inner in value.items():
            _collect(inner, f"{path}.{name}".lstrip(".").lower(), fields, inner_items)


@lru_cache(maxsize=1000)
def _roles(paths: tuple[tuple[str, bool], ...]) -> Roles:
    """Each path comes with whether it has several values."""
    telling = [(path, several) for path, several in paths if not OF_METADATA.search(path)]
    singles = [path for path, several in telling if not several]
    lists: list[tuple[str, ...]] = [(path,) for path, several in telling if several]
    choices = [*_numbered_sets(singles), *(paths for paths in lists if OF_CHOICES.search(paths[0]))]
    # Such as "a) 38, b) 27".
    choices = choices or [(path,) for path in singles if path in ("choices", "options")]
    others = [path for path in singles if not any(path in paths for paths in choices)]
    named = [path for name in QUESTIONS for path in others if _name_of(path) == name]
    question = next(iter(named or others), None)
    answers = (path for path, _ in telling if OF_ANSWER.fullmatch(path) and path != question)
    return Roles(question, choices or lists, bool(choices), next(answers, None))


def _name_of(path: str) -> str:
    return path.rpartition(".")[2].removesuffix("_text").removesuffix("_stem")


def _numbered_sets(paths: list[str]) -> Iterator[tuple[str, ...]]:
    by_stem: dict[str, dict[int, str]] = defaultdict(dict)
    for found in filter(None, map(NUMBERED.fullmatch, paths)):
        number = int(found[2]) if found[2].isdigit() else ALPHABET.index(found[2])
        by_stem[found[1]][number] = found[0]
    for numbered in by_stem.values():
        first = min(numbered)
        if first <= 1 < len(numbered) == max(numbered) - first + 1:
            yield tuple(numbered[number] for number in sorted(numbered))
