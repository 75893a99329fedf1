"""Records in a list under a key, as in {"version": 1, "data": [...]}. They are streamed too.

`json_stream` cuts out every value at the records' depth. What lies between those is followed here,
to tell the records from the values under other keys. Records count from 1.
"""

import json
import re
from collections.abc import Iterator

from textprep.config.sections import Reading
from textprep.readers.formats import Records, Scan
from textprep.readers.formats.json_parsing import parse
from textprep.readers.formats.json_stream import values_at
from textprep.readers.problems import BadFile, BadRecord

MOST_BYTES_BETWEEN = 16 << 20
TOKEN = re.compile(rb'(?s)"(?:[^"\\]|\\.)*+"?|[\[\]{}:,]|[^\s\[\]{}:,"]+')
LIST = None  # in a path, where an object has a key


class _Outline:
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


def records(scan: Scan) -> Records:
    name = str(scan.settings.records_field)
    outline, wanted = _Outline(), [*name.split("."), LIST]
    has_list = False  # whether the outermost object that is open has had the list
    for between, value in values_at(scan, len(wanted), MOST_BYTES_BETWEEN):
        try:
            for token in outline.follow(between):
                if outline.path == wanted:
                    _check_between_records(token, outline.previous, name, scan)
                    has_list = True
                elif not outline.path and token == b"[":
                    raise _no_list(name, scan)
                elif not outline.path and token != b"{":
                    raise ValueError(f"{token[:20].decode(errors='replace')!r} outside any object")
                elif len(outline.path) == 1 and token == b"}":
                    if not has_list:
                        raise _no_list(name, scan)
                    has_list = False
        except ValueError as error:
            raise BadFile(f"not valid JSON ({error})", record=scan.count + 1) from None
        if value is not None and outline.path == wanted:
            if outline.previous not in (b"[", b","):
                raise BadFile("the list of records lacks a comma", record=scan.count + 1)
            scan.count += 1
            yield scan.count, parse(value, scan)
        outline.previous = b"}"
    if outline.path:
        raise BadFile("the JSON object is cut short", record=scan.count + 1)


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
    outline, found = _Outline(), dict[str, set[str]]()
    try:
        for token in outline.follow(head):
            match outline.path:
                case [] if outline.previous:
                    break
                case [*keys, None, str(key)] if keys and LIST not in keys and token != b":":
                    found.setdefault(".".join(map(str, keys)), set()).add(key)
    except ValueError:
        pass
    return found


def wrapper_advice(problem: BadRecord, head: bytes, settings: Reading) -> BadRecord:
    """The problem of a file's first record, with a better fix if that holds all the others."""
    flags = ("--text-field", "--messages-field", "--max-record-size")
    is_about_shape = any(flag in problem.fix for flag in flags) and "--chat" not in problem.fix
    if settings.records_field or not is_about_shape or not (found := _lists_of_objects(head)):
        return problem
    field = settings.main_field.partition(".")[0]
    for name, keys in found.items():
        if field in keys:
            return problem._replace(
                fix=f"The records are in a list: pass --records-field {name!r}."
            )
    if settings.chat and any(keys & {"role", "from"} for keys in found.values()):
        return problem  # a list of messages, so this is one record
    advice = f"If the records are in a list, pass --records-field {next(iter(found))!r}."
    return problem._replace(fix=f"{problem.fix} {advice}")
