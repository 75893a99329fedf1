"""Many ordinary lines of JSON Lines, parsed in one call."""

from functools import cache
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from textprep.arrays import Array
from textprep.readers.formats import Scan
from textprep.readers.formats.json_parsing import is_deeper
from textprep.readers.formats.runs import Run, ids_as_text, numbers_after


def as_run(lines: bytes, scan: Scan) -> Run | None:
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
    ids = ids_as_text(map(attrgetter("id"), records)) if len(scan.fields) > 1 else None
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
