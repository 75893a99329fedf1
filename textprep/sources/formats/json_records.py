"""JSON Lines, and through `json_stream` arrays and indented objects."""

import codecs
import json
import re
from functools import cache
from typing import Any

import msgspec
import numpy as np
import orjson

from textprep.sources.formats import Records, Scan
from textprep.sources.problems import BadRecord, too_large, undecodable
from textprep.sources.streams import lines_of

# orjson builds every value, at up to 30 times the line's size. Longer lines skip unwanted fields.
LONG_LINE = 16 << 20
SPANS_LINES = re.compile(rb'\s*(\[|\{[ \t\r]*\n\s*")')
ESCAPE = re.compile(rb'\\[\\"]')
NESTING_STEP = np.zeros(256, np.int8)
NESTING_STEP[list(b"[{")], NESTING_STEP[list(b"]}")] = 1, -1


def is_line_based(head: bytes) -> bool:
    return not SPANS_LINES.match(head)


def records(scan: Scan) -> Records:
    if not is_line_based(scan.head):
        from textprep.sources.formats import json_stream

        yield from json_stream.records(scan)
        return
    limit, max_nesting = scan.settings.max_record_size, scan.settings.max_nesting
    id_holder = (scan.settings.id_field or "").partition(".")[0]
    for line in lines_of(scan.stream, limit):
        scan.count += 1
        if line is None:
            yield scan.count, too_large(limit)
            continue
        if len(line) <= LONG_LINE:
            try:
                record = orjson.loads(line)
            except orjson.JSONDecodeError:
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
    nested = [value for value in record.values() if type(value) in (dict, list)]
    try:
        return not nested or not is_deeper(orjson.dumps(nested), limit)
    except orjson.JSONEncodeError:
        return False


def is_deeper(data: bytes, limit: int) -> bool:
    if data.count(b"[") + data.count(b"{") <= limit:
        return False
    depth, quoted = 0, False
    text = np.frombuffer(ESCAPE.sub(b"", data), np.uint8)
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


def parse(data: bytes, scan: Scan) -> dict[str, Any] | BadRecord:
    """The careful way: it takes all that Python's `json` writes, and explains a refusal."""
    if is_deeper(data, scan.settings.max_nesting):
        return too_deep(scan.settings.max_nesting)
    try:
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
