"""JSON whose records span lines: an array of objects, or indented objects one after another.

Only brackets and strings are followed here, to find where each record ends. Records count from 1.
"""

import re
from collections.abc import Iterator

import numpy as np

from textprep.readers.formats import Records, Scan
from textprep.readers.formats.json_parsing import NESTING_STEP, parse, too_deep
from textprep.readers.problems import BadFile, too_large
from textprep.readers.streams import chunks_of

ESCAPE = re.compile(rb"\\.", re.DOTALL)
WHITESPACE = b" \t\r\n"


def records(scan: Scan) -> Records:
    in_array = scan.head.lstrip().startswith(b"[")
    expected = b"[" if in_array else b""
    for spaced, record in values_at(scan, int(in_array)):
        before = spaced.translate(None, WHITESPACE)
        if record is None:
            if before != (b"" if not in_array else b"]" if scan.count else b"[]"):
                raise _misplaced(before, scan)
        elif before != expected:
            raise _misplaced(before, scan)
        else:
            scan.count += 1
            expected = b"," if in_array else b""
            yield scan.count, parse(record, scan)


def _misplaced(found: bytes, scan: Scan) -> BadFile:
    if found in (b"", b"[", b",") and scan.head.lstrip().startswith(b"["):
        return BadFile("the JSON array is cut short or lacks a comma", record=scan.count + 1)
    return BadFile(
        f"found {found[:20].decode(errors='replace')!r} where a JSON object should start",
        f'Write one object a line, or one array of objects like {{"{scan.fields[0]}": ...}}.',
        scan.count + 1,
    )


def values_at(
    scan: Scan, level: int, most_between: int = 20
) -> Iterator[tuple[bytes, bytes | None]]:
    """Each object or list that opens at depth `level`, and what stood before it. Last, the tail."""
    limit, max_nesting = scan.settings.max_record_size, scan.settings.max_nesting
    depth, quoted, escaped = 0, False, False
    before, held, inside = b"", bytearray(), False
    for chunk in chunks_of(scan.stream):
        masked = ESCAPE.sub(b"__", b"_" + chunk[1:] if escaped else chunk)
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
