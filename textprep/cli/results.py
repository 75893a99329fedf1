"""What `query` prints."""

import json
import math
from collections.abc import Iterator
from decimal import Decimal
from itertools import islice
from typing import Any

import pyarrow as pa

from textprep.cli.terminal import ignore_closed_pipe, say, say_warnings, stdout
from textprep.errors import UsageError
from textprep.redaction import escaped

MOST_ROWS = 1000  # of a table, all of which decide its widths


def _rows(result: pa.RecordBatchReader) -> Iterator[tuple[Any, ...]]:
    for batch in result:
        for start in range(0, len(batch), MOST_ROWS):
            columns = batch.slice(start, MOST_ROWS).columns
            yield from zip(*(column.to_pylist() for column in columns), strict=True)


def print_result(result: pa.RecordBatchReader) -> None:
    rows = list(islice(_rows(result), MOST_ROWS + 1))
    columns = []
    for number, field in enumerate(result.schema):
        cells = [field.name, *(_format(row[number], field.name) for row in rows[:MOST_ROWS])]
        cells = list(map(escaped, cells))
        is_number = any(isinstance(row[number], int | float | Decimal) for row in rows)
        align, width = str.rjust if is_number else str.ljust, max(map(len, cells))
        columns.append([align(cell, width) for cell in cells])
    with ignore_closed_pipe():
        for cells_of_line in zip(*columns, strict=True):
            say("  ".join(cells_of_line).rstrip())
    if len(rows) > MOST_ROWS:
        say_warnings([f"These are only the first {MOST_ROWS:,} rows. --json prints them all."])


def _format(value: object, column: str) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1e5 else f"{value:.6g}"
    if type(value) is int and column != "record":  # which is there to be copied
        return f"{value:,}"
    return value if isinstance(value, str) else json.dumps(_plain(value), ensure_ascii=False)


def print_lines(result: pa.RecordBatchReader) -> None:
    names = result.schema.names
    if repeated := [name for name in names if names.count(name) > 1]:
        raise UsageError(f"Two columns are called {repeated[0]!r}. Name one with `as`.")
    with ignore_closed_pipe():
        for row in _rows(result):
            print(json.dumps(dict(zip(names, map(_plain, row), strict=True))), file=stdout())


def _plain(value: object) -> object:
    """As JSON can hold it."""
    if isinstance(value, dict):
        return {name: _plain(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, float | Decimal):
        return float(value) if math.isfinite(value) else None
    return value if isinstance(value, int | str | None) else str(value)
