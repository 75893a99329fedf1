"""Values of one kind, as a column for DuckDB. All but plain numbers travel as text.

`pyarrow.array` would guess types, and would first import pandas.
"""

import json
import math
from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa

from textprep.arrays import Ragged, arrow_column
from textprep.config.base import SURROGATE
from textprep.steps.where import kinds
from textprep.steps.where.kinds import Cell, Kind, ListOf, Object


def column_of(values: Sequence[Any], kind: Kind, members: Collection[str]) -> pa.Array:
    if kind == kinds.NULL:
        return pa.nulls(len(values))
    if kind in (kinds.INTEGER, kinds.BOOLEAN):
        return arrow_column(np.array(values, np.int64))
    if kind == kinds.FLOAT:
        return arrow_column(np.array(list(map(_as_float, values))))
    if isinstance(kind, ListOf | Object):
        values = [json.dumps(_for_json(value, kind, members)) for value in values]
    elif kind != kinds.TEXT:
        values = [_spelled(value, kind) for value in values]
    texts = Ragged.of_bytes(list(map(_as_utf8, values)))
    buffers = [None, pa.py_buffer(texts.offsets), pa.py_buffer(texts.values)]
    return pa.Array.from_buffers(pa.large_string(), len(values), buffers)


def as_type(column: str, kind: Kind, sql_type: str) -> str:
    """SQL that makes what `column_of` gave into values of this type."""
    if isinstance(kind, ListOf | Object):
        column = f"CAST({column} AS JSON)"
    elif isinstance(kind, Cell) and sql_type == "TIMESTAMP":
        column = f"in_utc({column})"
    return f"CAST({column} AS {sql_type})"


def _as_float(number: float | Decimal) -> float:
    try:
        return float(number)
    except OverflowError:
        return math.inf if number > 0 else -math.inf


def _as_utf8(text: object) -> bytes:
    if isinstance(text, bytes):
        return text
    try:
        return str(text).encode()
    except UnicodeEncodeError:
        return SURROGATE.sub("\ufffd", str(text)).encode()


def _spelled(value: Any, kind: Kind) -> str:
    if kind == kinds.BLOB:
        return "\\x" + str(value.hex(" ")).replace(" ", "\\x")
    if kind == kinds.FLOAT:
        return repr(_as_float(value))
    if isinstance(value, datetime) and value.tzinfo:
        return str(value.astimezone(UTC).replace(tzinfo=None))
    if isinstance(value, timedelta):
        return f"{value // timedelta(microseconds=1)} microseconds"
    return f"{value:f}" if isinstance(value, Decimal) else _as_utf8(value).decode()


def _for_json(value: Any, kind: Kind, members: Collection[str]) -> Any:
    if kind == kinds.NULL or value is None or value != value:
        return None
    if kind == kinds.MIXED:
        return {"mixed": True}
    if isinstance(kind, ListOf):
        return [_for_json(inner, kind.element, members) for inner in value]
    if isinstance(kind, Object):
        own = {str(name): inner for name, inner in dict(value).items()}
        wanted = kinds.members_of(kind, members).items()
        return {name: _for_json(own.get(name), inner, members) for name, inner in wanted}
    return _spelled(value, kind)
