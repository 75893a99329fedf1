"""The items of a benchmark's file, also where the file's records are not its items."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import chain, groupby, islice
from typing import Any, TypeAlias

from textprep.errors import DataError
from textprep.readers.formats import format_by_name
from textprep.readers.formats.delimited import SEPARATORS
from textprep.readers.problems import BadFile, BadRecord
from textprep.readers.range_reader import RangeReader
from textprep.readers.record_texts import texts_in

Item: TypeAlias = dict[str, Any]
Numbered: TypeAlias = Iterator[tuple[int, Item]]

ASKED = ("text",)  # of a format, beside the whole record
OF_AN_ITEM = re.compile(r"(?i)question|stem|problem|passage|article|context|story|text")
PART_OF_AN_ITEM = re.compile(r"(?i)choices|options|endings|answers|messages|turns|conversations?")
SENTENCE = re.compile(r"(\S+\s+){3}\S|\?|[^\x00-\u2fff]{8}|.{50}")
KEY = re.compile(r"[A-Za-z]|\d")  # which choice is right
LONG_TEXT = 32  # characters. Keywords and the names of metrics are shorter
NUMBER = re.compile(r"-?\d[\d.]*")


def items_in(reader: RangeReader, fields: Sequence[str]) -> Numbered:
    """An item's number is its line, or else its place among the file's items."""
    last = 0
    for number, item in _items(reader, fields):
        last = max(number, last + 1)
        yield last, item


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
            for item in _unwrapped(record):
                yield number, _as_named(item, record, fields)
        else:
            yield from chain(first, records)
        is_empty = False
    if is_empty and reader.format in SEPARATORS:
        yield from _rows(_first_row(reader, None), iter(()), {}, fields)


def _records(reader: RangeReader) -> Iterator[tuple[str, int, Item]]:
    """Each with its file within an archive. None is skipped, since its leaks would go unseen."""

    def refusal(number: int | None, cause: str) -> DataError:
        return DataError(f"{reader.place(number)}: {cause}. Correct it, or save it as JSON Lines.")

    try:
        for number, record in reader.records(ASKED, is_whole=True):
            if isinstance(record, BadRecord):
                raise refusal(number, reader.explained(number, record).cause)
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


def _unwrapped(record: Item) -> list[Item]:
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
    columns = [dict(enumerate(of)) if isinstance(of, list) else of for of in record.values()]
    if len(columns) < 2 or not all(isinstance(column, dict) for column in columns):
        return []
    rows = columns[0].keys()
    has_names = "question" in record or (all(map(_is_id, rows)) and not all(map(_is_id, record)))
    is_table = has_names and all(column.keys() == rows for column in columns)
    if not is_table or not any(str in map(type, column.values()) for column in columns):
        return []  # with no column of texts, they may be splits of equal size
    return [{name: of[row] for name, of in zip(record, columns, strict=True)} for row in rows]


def _held_by(holder: Item) -> Iterator[Item]:
    """The entries of its lists, and its values that are keyed by id.

    A plain text beside them, such as a description or an instruction, is no item.
    """
    are_ids = all(map(_is_id, holder))
    are_all_objects = all(isinstance(part, dict) for part in holder.values())
    for name, part in holder.items():
        if isinstance(part, dict):
            if are_all_objects or _is_id(name) or max(_lengths(part), default=0) >= LONG_TEXT:
                yield from _unwrapped(part)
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
    return (len(text) for _, text in texts_in(value))
