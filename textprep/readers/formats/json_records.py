"""JSON Lines, and through `json_stream` and `json_wrapped` the other shapes of JSON."""

import codecs
import re
from collections.abc import Iterator
from typing import Any

import orjson

from textprep.readers.formats import Records, Scan, json_runs, json_stream, json_wrapped
from textprep.readers.formats.json_parsing import WHOLE_RECORD, parse
from textprep.readers.formats.runs import Runs, runs_of_lines
from textprep.readers.problems import too_large

# orjson builds every value, at up to 30 times the line's size. Longer lines skip unwanted fields.
LONG_LINE = 16 << 20
CONTAINERS = frozenset((dict, list))
SPANS_LINES = re.compile(rb'\s*(\[|\{[ \t\r]*\n\s*")')


def is_line_based(head: bytes) -> bool:
    return not SPANS_LINES.match(head)


def records(scan: Scan) -> Records:
    if scan.settings.records_field:
        return json_wrapped.records(scan)
    if not is_line_based(scan.head):
        return json_stream.records(scan)
    return _records_of(scan.unfinished_lines(), scan)


def runs(scan: Scan) -> Runs:
    if scan.settings.records_field or not is_line_based(scan.head):
        return records(scan)
    return runs_of_lines(scan, json_runs.as_run, _records_of)


def _records_of(lines: Iterator[bytes | None], scan: Scan) -> Records:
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
            yield scan.count, parse(line, scan)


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
