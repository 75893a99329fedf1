"""The items of a benchmark's file, and their questions as pages lay them out.

Benchmarks have no common form, and a file's records need not be its items. So this goes by the
names and shapes of the fields.
"""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache, reduce
from itertools import chain, groupby, islice
from typing import Any, NamedTuple, TypeAlias

from textprep.errors import DataError
from textprep.readers.fields import is_within, iter_texts
from textprep.readers.formats import format_by_name
from textprep.readers.formats.delimited import SEPARATORS
from textprep.readers.problems import BadFile, BadRecord
from textprep.readers.range_reader import RangeReader

Item: TypeAlias = dict[str, Any]
Numbered: TypeAlias = Iterator[tuple[int, Item]]
Fields: TypeAlias = dict[str, list[str]]  # the values at each path, such as "choices.text"

ASKED_FIELDS = ("text",)  # of a format, beside the whole record
OF_AN_ITEM = re.compile(r"(?i)question|stem|problem|passage|article|context|story|text")
PART_OF_AN_ITEM = re.compile(r"(?i)choices|options|endings|answers|messages|turns|conversations?")
SENTENCE = re.compile(r"(\S+\s+){3}\S|\?|[^\x00-\u2fff]{8}|.{50}")
KEY = re.compile(r"[A-Za-z]|\d")  # which choice is right
LONG_TEXT = 32  # characters. Keywords and the names of metrics are shorter
NUMBER = re.compile(r"-?\d[\d.]*")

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


def read_items(reader: RangeReader, fields: Sequence[str]) -> Numbered:
    """An item's number is its line, or else its place among the file's items."""
    last = 0
    for number, item in _items(reader, fields):
        last = max(number, last + 1)
        yield last, item


def select_fields(value: Any, fields: Sequence[str], path: str = "") -> Any:
    """Only these fields of it. With no field, all."""
    if not fields or any(is_within(path, field) for field in fields):
        return value
    if isinstance(value, dict):
        prefix = f"{path}." if path else ""
        return {
            name: select_fields(inner, fields, f"{prefix}{name}") for name, inner in value.items()
        }
    return (
        [select_fields(inner, fields, path) for inner in value] if isinstance(value, list) else None
    )


def _items(reader: RangeReader, fields: Sequence[str]) -> Numbered:
    is_empty = True
    for member, of_member in groupby(_records(reader), key=lambda found: found[0]):
        records = ((number, record) for _, number, record in of_member)
        first = list(islice(records, 2))
        format = format_by_name(member) if member else reader.format
        if format in SEPARATORS:
            # Names are cut short and numbered, so the file's own first row is better.
            header = [re.sub(r"_\d$", "", name) for name in first[0][1]]
            cells = header if member else _first_row(reader, len(header)) or header
            yield from _rows(cells, chain(first, records), first[0][1], fields)
        elif format == "json" and len(first) == 1:
            [(number, record)] = first
            for item in _unwrap(record):
                yield number, _as_named(item, record, fields)
        else:
            yield from chain(first, records)
        is_empty = False
    if is_empty and reader.format in SEPARATORS:
        yield from _rows(_first_row(reader, None), iter(()), {}, fields)


def _records(reader: RangeReader) -> Iterator[tuple[str, int, Item]]:
    """Each with its file within an archive. None is skipped, or documents with it would stay."""

    def refusal(number: int | None, cause: str) -> DataError:
        return DataError(f"{reader.place(number)}: {cause}. Correct it, or save it as JSON Lines.")

    try:
        for number, record in reader.records(ASKED_FIELDS, is_whole=True):
            if isinstance(record, BadRecord):
                raise refusal(number, reader.explain(number, record).cause)
            yield re.sub(r":\d+$", "", reader.member) if reader.member else "", number, record
    except BadFile as damage:
        raise refusal(damage.record, damage.cause) from None


def _first_row(reader: RangeReader, width: int | None) -> list[str]:
    head = reader.head.decode(errors="replace")
    for separator in SEPARATORS[reader.kind.format]:
        row = next(filter(any, csv.reader(io.StringIO(head, newline=""), delimiter=separator)), [])
        if width in (None, len(row)):
            return row
    return []


def _rows(first_row: list[str], records: Numbered, second: Item, fields: Sequence[str]) -> Numbered:
    """A table's format takes its first row for the header, though MMLU's tables have none."""
    pairs = zip(first_row, second.values(), strict=False)
    is_like_second = not any(map(OF_AN_ITEM.fullmatch, first_row)) and any(
        shape.fullmatch(above) and shape.fullmatch(below)
        for above, below in pairs
        for shape in (KEY, NUMBER)
    )
    is_item = is_like_second or any(map(SENTENCE.search, first_row))
    if not is_item or any(cell in fields for cell in first_row):
        yield from records
    else:
        yield 1, _row_as_item(first_row)
        yield from ((number, _row_as_item(list(row.values()))) for number, row in records)


def _row_as_item(cells: list[str]) -> Item:
    """Cells of one word, such as an id, may come before the question."""
    at = next((n for n, cell in enumerate(cells) if " " in cell or not cell.isascii()), 0)
    item: Item = {"id": cells[:at], "question": cells[at]}
    rest = cells[at + 1 :]
    if rest and (len(rest) == 1 or KEY.fullmatch(rest[-1])):
        item["answer"] = rest.pop()
    return item | {"choices": rest}


def _unwrap(record: Item) -> list[Item]:
    """The items of one JSON object, if it holds little else. Otherwise it is an item itself."""
    is_item = any(OF_AN_ITEM.fullmatch(name) and isinstance(record[name], str) for name in record)
    if is_item and "examples" not in record:
        return [record]
    items = _by_column(record) or list(_held_by(record))
    return items if 2 * sum(_lengths(items)) > sum(_lengths(record)) else [record]


def _as_named(item: Item, wrapper: Item, fields: Sequence[str]) -> Item:
    """A field may be named from the file's top, as in "examples.input"."""
    for names in (field.split(".") for field in fields):
        inner, depth = wrapper, 0
        while depth < len(names) and isinstance(inner, dict) and names[depth] in inner:
            inner, depth = inner[names[depth]], depth + 1
        if depth and names[0] not in item and isinstance(inner, list | dict):
            return reduce(lambda held, name: {name: held}, reversed(names[:depth]), item)
    return item


def _by_column(record: Item) -> list[Item]:
    """Such as {"question": {"0": ..., "1": ...}, "answer": {...}}, which pandas writes."""
    columns = [
        dict(enumerate(part)) if isinstance(part, list) else part for part in record.values()
    ]
    if len(columns) < 2 or not all(isinstance(column, dict) for column in columns):
        return []
    rows = columns[0].keys()
    has_names = "question" in record or (all(map(_is_id, rows)) and not all(map(_is_id, record)))
    is_table = has_names and all(column.keys() == rows for column in columns)
    if not is_table or not any(str in map(type, column.values()) for column in columns):
        return []  # with no column of texts, they may be splits of equal size
    return [
        {name: column[row] for name, column in zip(record, columns, strict=True)} for row in rows
    ]


def _held_by(holder: Item) -> Iterator[Item]:
    """The entries of its lists, and its values that are keyed by id.

    A plain text beside them, such as a description or an instruction, is no item.
    """
    are_ids = all(map(_is_id, holder))
    are_all_objects = all(isinstance(part, dict) for part in holder.values())
    for name, part in holder.items():
        if isinstance(part, dict):
            if are_all_objects or _is_id(name) or max(_lengths(part), default=0) >= LONG_TEXT:
                yield from _unwrap(part)
        elif are_ids and not (isinstance(part, list) and dict in map(type, part)):
            yield _as_item(part)
        elif isinstance(part, list) and not PART_OF_AN_ITEM.fullmatch(name):
            if dict in map(type, part) or max(_lengths(part), default=0) >= LONG_TEXT:
                yield from map(_as_item, part)


def _is_id(key: object) -> bool:
    return any(map(str.isdigit, str(key)))


def _as_item(entry: Any) -> Item:
    return entry if isinstance(entry, dict) else {"text": entry}


def _lengths(value: Any) -> Iterator[int]:
    return (len(text) for _, text in iter_texts(value))


# Questions with their choices


class Roles(NamedTuple):
    """Which of an item's paths hold what."""

    question: str | None
    choices: list[tuple[str, ...]]  # each set has one path with many values, or the reverse
    is_multiple_choice: bool  # else `choices` are merely lists
    answer: str | None


def question_texts(item: Item) -> Iterator[str]:
    """The texts that are the item's even if they are short.

    A question and its choices may each be too short to look for alone. A wrong guess at their
    layout only adds a text that no page has.
    """
    fields: Fields = defaultdict(list)
    inner_items: list[Item] = []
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
        yield from question_texts(inner)


def _layouts(question: str, choices: list[str]) -> Iterator[str]:
    if all(map(TYPED_LABEL.match, choices)):
        yield " ".join([question, *choices])
        choices = [TYPED_LABEL.sub("", choice, count=1) for choice in choices]
    yield (plain := " ".join([question, *choices]))
    for labels in LABELS if len(plain) <= MOST_LABELLED else ():
        yield " ".join([question, *map(" ".join, zip(labels, choices, strict=False))])


def _collect(value: Any, path: str, fields: Fields, inner_items: list[Item]) -> None:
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
