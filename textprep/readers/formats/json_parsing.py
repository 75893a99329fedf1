"""One JSON record, parsed with care. JSON Lines and the streamed kinds of JSON share this."""

import json
import re
from functools import cache
from typing import Any

import msgspec
import numpy as np

from textprep.readers.formats import Scan
from textprep.readers.problems import BadRecord, undecodable

ESCAPE = re.compile(rb'\\[\\"]')
WHOLE_RECORD = msgspec.json.Decoder(dict[str, Any])  # unlike orjson, it rounds no integer
NESTING_STEP = np.zeros(256, np.int8)
NESTING_STEP[list(b"[{")], NESTING_STEP[list(b"]}")] = 1, -1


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
