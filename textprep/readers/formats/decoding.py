"""Formats give a text as bytes, which is how it is tokenized. A whole record has it as `str`."""

from typing import Any

from textprep.readers.formats import Scan
from textprep.readers.problems import BadRecord, undecodable


def with_text_decoded(
    record: dict[str, Any], scan: Scan, field: str | None = None
) -> dict[str, Any] | BadRecord:
    """`field` is the text's, unless another is named."""
    holder: Any = record
    name = field or scan.fields[0]
    if name not in record:
        *steps, name = name.split(".")
        for step in steps:
            holder = holder.get(step) if isinstance(holder, dict) else None
    if isinstance(holder, dict) and isinstance(data := holder.get(name), bytes):
        try:
            holder[name] = data.decode()
        except UnicodeDecodeError as error:
            return undecodable(data, error, scan.encoding)
    return record
