"""JSON in three shapes, none of which is ever held whole.

- JSON Lines, an object on each line. Only this shape has runs.
- Records that span lines: an array of objects, or indented objects one after another.
- Records in a list under a key, as in {"version": 1, "data": [...]}.
"""

import codecs
import json
import re
from collections.abc import Iterator
from functools import cache
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np
import orjson

from textprep.arrays import Array
from textprep.config.inputs import ReadingSettings
from textprep.readers.formats import (
    Records,
    Run,
    Runs,
    Scan,
    format_ids,
    numbers_after,
    read_line_runs,
)
from textprep.readers.problems import BadFile, BadRecord, too_large, undecodable
from textprep.readers.streams import read_chunks, read_lines

# orjson builds every value, at up to 30 times the line's size. Longer lines skip unwanted fields.
LONG_LINE = 16 << 20
CONTAINERS = frozenset((dict, list))
SPANS_LINES = re.compile(rb'\s*(\[|\{[ \t\r]*\n\s*")')

QUOTE_ESCAPE = re.compile(rb'\\[\\"]')
WHOLE_RECORD = msgspec.json.Decoder(dict[str, Any])  # unlike orjson, it rounds no integer
NESTING_STEP = np.zeros(256, np.int8)
NESTING_STEP[list(b"[{")], NESTING_STEP[list(b"]}")] = 1, -1

ANY_ESCAPE = re.compile(rb"\\.", re.DOTALL)
WHITESPACE = b" \t\r\n"

MOST_BYTES_BETWEEN = 16 << 20
TOKEN = re.compile(rb'(?s)"(?:[^"\\]|\\.)*+"?|[\[\]{}:,]|[^\s\[\]{}:,"]+')
LIST = None  # in a path, where an object has a key


def records(scan: Scan) -> Records:
    if scan.settings.records_field:
        return _wrapped_records(scan)
    if not is_line_based(scan.head):
        return _spanning_records(scan)
    return _line_records(read_lines(scan.stream, scan.settings.max_record_size), scan)


def runs(scan: Scan) -> Runs:
    if scan.settings.records_field or not is_line_based(scan.head):
        return records(scan)
    return read_line_runs(scan, _as_run, _line_records)


def is_line_based(head: bytes) -> bool:
    return not SPANS_LINES.match(head)


# One record


def _parse_record(data: bytes, scan: Scan) -> dict[str, Any] | BadRecord:
    """The careful way: it takes all that Python's `json` writes, and explains a refusal."""
    if is_deeper(data, scan.settings.max_nesting):
        return too_deep(scan.settings.max_nesting)
    try:
        if scan.is_whole:
            return WHOLE_RECORD.decode(data)
        return _wanted_fields(data, scan.fields)
    except (ValueError, RecursionError):
        pass
    try:
        record = json.loads(data.decode())
    except UnicodeDecodeError as error:
        return undecodable(data, error, scan.encoding)
    except RecursionError:
        return too_deep(scan.settings.max_nesting)
    except json.JSONDecodeError as error:
        cause = f"not valid JSON ({error.msg.removesuffix(' at')} at character {error.pos + 1})"
        if not data.endswith(b"\n") and error.msg.startswith("Unterminated"):
            return BadRecord(cause, "The file looks cut short: fetch or write it again.")
        return BadRecord(cause)
    except ValueError as error:
        return BadRecord(f"not valid JSON ({error})")
    if type(record) is not dict:
        return BadRecord(
            "the record is not a JSON object", f'Write it as {{"{scan.fields[0]}": ...}}.'
        )
    return record


def _wanted_fields(data: bytes, fields: tuple[str, ...]) -> dict[str, Any]:
    if not data.isascii():
        data.decode()  # msgspec does not check what it skips
    wanted = _top_level_names(fields)
    members = msgspec.json.decode(data, type=dict[str, msgspec.Raw])
    return {
        name: msgspec.json.decode(raw) if name in wanted else None for name, raw in members.items()
    }


@cache
def _top_level_names(fields: tuple[str, ...]) -> frozenset[str]:
    return frozenset(fields) | {field.partition(".")[0] for field in fields}


def is_deeper(data: bytes, limit: int) -> bool:
    if data.count(b"[") + data.count(b"{") <= limit:
        return False
    depth, quoted = 0, False
    text = np.frombuffer(QUOTE_ESCAPE.sub(b"", data), np.uint8)
    for start in range(0, len(text), 1 << 20):
        chunk = text[start : start + (1 << 20)]
        in_string = np.logical_xor.accumulate(chunk == ord('"')) ^ quoted
        depths = depth + np.cumsum(NESTING_STEP[chunk] * ~in_string, dtype=np.int32)
        if depths.max() > limit:
            return True
        depth, quoted = depths[-1], in_string[-1]
    return False


def too_deep(limit: int) -> BadRecord:
    return BadRecord(f"the record is nested deeper than {limit}", "Raise --max-nesting.")


# JSON Lines


def _line_records(lines: Iterator[bytes | None], scan: Scan) -> Records:
    limit, max_nesting = scan.settings.max_record_size, scan.settings.max_nesting
    id_holder = "" if scan.is_whole else (scan.settings.id_field or "").partition(".")[0]
    loads = WHOLE_RECORD.decode if scan.is_whole else orjson.loads
    for line in lines:
        scan.count += 1
        if line is None:
            yield scan.count, too_large(limit)
            continue
        if len(line) <= LONG_LINE:
            try:
                record = loads(line)
            except (ValueError, RecursionError):
                pass
            else:
                if (
                    type(record) is dict
                    and (len(line) <= 2 * max_nesting or _is_shallow(record, max_nesting))
                    # orjson rounds integers above 64 bits
                    and not (id_holder and type(record.get(id_holder)) in (float, dict))
                ):
                    yield scan.count, record
                    continue
        line = line.removeprefix(codecs.BOM_UTF8)  # files that were joined keep their marks
        if line and not line.isspace():
            yield scan.count, _parse_record(line, scan)


def _is_shallow(record: dict[str, Any], limit: int) -> bool:
    """Looks at the nested values alone: the text is long, and may be full of brackets."""
    level: list[Any] = [record]
    for _ in range(limit):
        level = [
            value
            for holder in level
            for value in (holder.values() if type(holder) is dict else holder)
            if type(value) in CONTAINERS
        ]
        if not level:
            return True
    return False


def _as_run(lines: bytes, scan: Scan) -> Run | None:
    """None unless each line is one object, with a string for its text and a plain id."""
    data = np.frombuffer(lines, np.uint8)
    ends = np.flatnonzero(data == ord("\n"))
    starts = np.append(0, ends[:-1] + 1)
    if not _are_in_braces(data, starts, ends):
        return None
    max_nesting = scan.settings.max_nesting
    may_be_deep = ends - starts > 2 * max_nesting
    for start, end in zip(starts[may_be_deep].tolist(), ends[may_be_deep].tolist(), strict=True):
        if is_deeper(lines[start:end], max_nesting):
            return None
    try:
        records = _decoder(*scan.fields).decode_lines(lines)
    except (ValueError, RecursionError):
        return None
    if len(records) != len(ends):  # a line has two objects
        return None
    texts = list(map(str.encode, map(attrgetter("text"), records)))
    ids = format_ids(map(attrgetter("id"), records)) if len(scan.fields) > 1 else None
    return Run(numbers_after(scan.count, len(texts)), texts, ids)


def _are_in_braces(data: Array, starts: Array, ends: Array) -> bool:
    """Then no object spans two lines, which msgspec would allow: `}` and `{` need a comma there."""
    lasts = ends - 1 - (data[ends - 1] == ord("\r"))
    return bool((data[starts] == ord("{")).all() and (data[lasts] == ord("}")).all())


@cache
def _decoder(text_field: str, id_field: str = "") -> msgspec.json.Decoder[Any]:
    fields: list[tuple[str, Any]] = [("text", str)]
    if id_field:
        fields.append(("id", str | int | None))
    names = {"text": text_field, "id": id_field}
    return msgspec.json.Decoder(msgspec.defstruct("Record", fields, rename=names, gc=False))


# Records that span lines


def _spanning_records(scan: Scan) -> Records:
    in_array = scan.head.lstrip().startswith(b"[")
    expected = b"[" if in_array else b""
    for spaced, record in _split_values(scan, int(in_array)):
        before = spaced.translate(None, WHITESPACE)
        if record is None:
            if before != (b"" if not in_array else b"]" if scan.count else b"[]"):
                raise _misplaced(before, scan)
        elif before != expected:
            raise _misplaced(before, scan)
        else:
            scan.count += 1
            expected = b"," if in_array else b""
            yield scan.count, _parse_record(record, scan)


def _misplaced(found: bytes, scan: Scan) -> BadFile:
    if found in (b"", b"[", b",") and scan.head.lstrip().startswith(b"["):
        return BadFile("the JSON array is cut short or lacks a comma", record=scan.count + 1)
    return BadFile(
        f"found {found[:20].decode(errors='replace')!r} where a JSON object should start",
        f'Write one object a line, or one array of objects like {{"{scan.fields[0]}": ...}}.',
        scan.count + 1,
    )


def _split_values(
    scan: Scan, level: int, most_between: int = 20
) -> Iterator[tuple[bytes, bytes | None]]:
    """Each object or list that opens at depth `level`, and what stood before it. Last, the tail.

    Only brackets and strings are followed here, to find where each value ends.
    """
    limit, max_nesting = scan.settings.max_record_size, scan.settings.max_nesting
    depth, quoted, escaped = 0, False, False
    before, held, inside = b"", bytearray(), False
    for chunk in read_chunks(scan.stream):
        masked = ANY_ESCAPE.sub(b"__", b"_" + chunk[1:] if escaped else chunk)
        escaped = masked.endswith(b"\\")
        text = np.frombuffer(masked, np.uint8)
        in_string = np.logical_xor.accumulate(text == ord('"')) ^ quoted
        steps = NESTING_STEP[text] * ~in_string
        brackets = np.flatnonzero(steps)
        depths = depth + np.cumsum(steps[brackets], dtype=np.int64)
        opening = steps[brackets] > 0
        edges = brackets[depths == level + opening] + ~opening[depths == level + opening]
        start = 0
        for edge in edges.tolist():
            if inside:
                held += chunk[start:edge]
                _check_size(len(held), limit, scan)
                yield before, bytes(held)
                before, held = b"", bytearray()
            else:
                before += chunk[start:edge]
            start, inside = edge, not inside
        if inside:
            held += chunk[start:]
            _check_size(len(held), limit, scan)
        else:
            # Trailing spaces are not held, since there may be no end to them.
            before += chunk[start:] if in_string[-1] else chunk[start:].rstrip(WHITESPACE)
            if len(found := before.translate(None, WHITESPACE)) > most_between:
                raise _misplaced(found, scan)
        depth, quoted = int(depths[-1]) if len(depths) else depth, bool(in_string[-1])
        if depth > level + max_nesting + len(chunk):
            raise BadFile(*too_deep(max_nesting), scan.count + 1)
    if inside:
        raise BadFile("the file ends inside a record", record=scan.count + 1)
    yield before, None


def _check_size(size: int, limit: int, scan: Scan) -> None:
    if size > limit:
        raise BadFile(*too_large(limit), scan.count + 1)


# Records under a key


def _wrapped_records(scan: Scan) -> Records:
    """Every value at the records' depth is cut out. What lies between tells which are records."""
    name = str(scan.settings.records_field)
    tracker, wanted = _PathTracker(), [*name.split("."), LIST]
    has_list = False  # whether the outermost object that is open has had the list
    for between, value in _split_values(scan, len(wanted), MOST_BYTES_BETWEEN):
        try:
            for token in tracker.follow(between):
                if tracker.path == wanted:
                    _check_between_records(token, tracker.previous, name, scan)
                    has_list = True
                elif not tracker.path and token == b"[":
                    raise _no_list(name, scan)
                elif not tracker.path and token != b"{":
                    raise ValueError(f"{token[:20].decode(errors='replace')!r} outside any object")
                elif len(tracker.path) == 1 and token == b"}":
                    if not has_list:
                        raise _no_list(name, scan)
                    has_list = False
        except ValueError as error:
            raise BadFile(f"not valid JSON ({error})", record=scan.count + 1) from None
        if value is not None and tracker.path == wanted:
            if tracker.previous not in (b"[", b","):
                raise BadFile("the list of records lacks a comma", record=scan.count + 1)
            scan.count += 1
            yield scan.count, _parse_record(value, scan)
        tracker.previous = b"}"
    if tracker.path:
        raise BadFile("the JSON object is cut short", record=scan.count + 1)


class _PathTracker:
    """Follows the tokens of JSON. `path` has an entry for each object and list that is open."""

    def __init__(self) -> None:
        self.path: list[str | None] = []
        self.previous = b""

    def follow(self, text: bytes) -> Iterator[bytes]:
        """Yields each token while `path` is still that of the place before it."""
        for match in TOKEN.finditer(text):
            yield (token := match[0])
            if token in (b"{", b"["):
                self.path.append("" if token == b"{" else LIST)
            elif token in (b"}", b"]", b":"):
                if not self.path or (self.path[-1] is LIST) != (token == b"]"):
                    raise ValueError(f"a stray {token.decode()}")
                if token == b":":
                    self.path[-1] = str(json.loads(self.previous))
                else:
                    self.path.pop()
            self.previous = token


def _check_between_records(token: bytes, previous: bytes, name: str, scan: Scan) -> None:
    if (previous, token) not in ((b"}", b","), (b"}", b"]"), (b"[", b"]")):
        raise BadFile(
            f"found {token[:20].decode(errors='replace')!r} where a record of {name!r} should be",
            f'Write each as an object like {{"{scan.fields[0]}": ...}}.',
            scan.count + 1,
        )


def _no_list(name: str, scan: Scan) -> BadFile:
    found = _lists_of_objects(scan.head)
    fix = f"Try --records-field {next(iter(found))!r}." if found else "Leave out --records-field."
    return BadFile(f"it holds a value that has no list under {name!r}", fix, scan.count + 1)


def _lists_of_objects(head: bytes) -> dict[str, set[str]]:
    """Each such list in the first object, by its name, with the keys that its objects have."""
    tracker, found = _PathTracker(), dict[str, set[str]]()
    try:
        for token in tracker.follow(head):
            match tracker.path:
                case [] if tracker.previous:
                    break
                case [*keys, None, str(key)] if keys and LIST not in keys and token != b":":
                    found.setdefault(".".join(map(str, keys)), set()).add(key)
    except ValueError:
        pass
    return found


def advise_on_wrapper(problem: BadRecord, head: bytes, settings: ReadingSettings) -> BadRecord:
    """The problem of a file's first record, with a better fix if that holds all the others."""
    flags = ("--text-field", "--messages-field", "--max-record-size", "Use 'prompt'")
    is_about_shape = any(flag in problem.fix for flag in flags) and "--chat" not in problem.fix
    if settings.records_field or not is_about_shape or not (found := _lists_of_objects(head)):
        return problem
    field = settings.main_field.partition(".")[0]
    for name, keys in found.items():
        if field in keys:
            return problem._replace(
                fix=f"The records are in a list: pass --records-field {name!r}."
            )
    if settings.reads_messages and any(keys & {"role", "from"} for keys in found.values()):
        return problem  # a list of messages, so this is one record
    advice = f"If the records are in a list, pass --records-field {next(iter(found))!r}."
    return problem._replace(fix=f"{problem.fix} {advice}")
