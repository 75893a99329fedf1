"""Finds the cells of many rows of CSV at once, where the quoting is strictly regular.

Regular means that a quote opens a cell, closes it or is doubled within it. Then a separator or a
newline ends a cell exactly if an even number of quotes comes before it.

Arrow's CSV reader cannot stand in: it gives no row's line, and takes broken quoting in silence.
"""

from typing import NamedTuple

import numpy as np

from textprep.arrays import Array

QUOTE, LF, CR = b'"\n\r'


class CellLayout(NamedTuple):
    """The complete rows at the start of some bytes, less the empty lines."""

    text: bytes
    has_quotes: bool  # whether a quote means anything in it
    size: int  # in bytes; 0 if the first row is not complete yet
    line_count: int
    starts: Array  # by row and column: where the cell starts, with its quote
    ends: Array
    first_lines: Array  # by row, from 0
    last_lines: Array
    line_starts: Array  # by line, and the end of the last one
    line_separators: Array  # by line: how many it has, inside quotes or not

    def column(self, index: int) -> list[bytes]:
        return self._cells(self.starts[:, index], self.ends[:, index])

    def row(self, index: int) -> list[str]:
        return [cell.decode() for cell in self._cells(self.starts[index], self.ends[index])]

    def row_as_typed(self, index: int) -> bytes:
        return self.text[self.starts[index, 0] : self.line_starts[self.last_lines[index] + 1]]

    def _cells(self, starts: Array, ends: Array) -> list[bytes]:
        text = self.text
        is_quoted = (np.frombuffer(text, np.uint8)[starts] == QUOTE) & self.has_quotes
        spans = zip((starts + is_quoted).tolist(), (ends - is_quoted).tolist(), strict=True)
        cells = [text[start:end] for start, end in spans]
        for index in np.flatnonzero(is_quoted).tolist():
            cell = cells[index]
            # Looking for one byte is many times as fast as looking for two.
            if QUOTE in cell:
                cell = cell.replace(b'""', b'"')
            cells[index] = cell.replace(b"\r\n", b"\n") if CR in cell else cell
        return cells


def find_cells(text: bytes, separator: int, width: int, has_quotes: bool) -> CellLayout | None:
    """`text` starts with a row. None if it is irregular, or a row has another width."""
    data = np.frombuffer(text, np.uint8)
    is_mark = (data == separator) | (data == LF)
    if has_quotes:
        is_mark |= data == QUOTE
    if CR in text:
        is_mark |= data == CR
    places = np.flatnonzero(is_mark)
    marks = data[places]
    is_quote = marks == QUOTE
    is_outside = ~np.logical_xor.accumulate(is_quote)
    if not _are_quotes_regular(data, places[is_quote], separator):
        return None
    if not _are_followed_by(data, places[is_outside & (marks == CR)], [LF]):
        return None

    newlines, is_separator = np.flatnonzero(marks == LF), marks == separator
    line_ends = places[newlines]
    last_lines = np.flatnonzero(is_outside[newlines])  # of each row
    line_count = int(last_lines[-1]) + 1 if len(last_lines) else 0
    line_starts = np.append(0, line_ends[:line_count] + 1)
    size = int(line_starts[-1])
    first_lines = np.append(0, last_lines + 1)[:-1]

    row_starts, row_ends = line_starts[first_lines], line_ends[last_lines]
    row_ends -= (row_ends > row_starts) & (data[row_ends - 1] == CR)
    is_filled = row_ends > row_starts
    row_starts, row_ends = row_starts[is_filled], row_ends[is_filled]

    between_cells = places[is_separator & is_outside & (places < size)]
    separators_by_row = np.diff(between_cells.searchsorted(row_ends), prepend=0)
    if (separators_by_row != width - 1).any():
        return None
    between_cells = between_cells.reshape(len(row_starts), width - 1)
    separators_so_far = np.cumsum(is_separator)[newlines[:line_count]]
    return CellLayout(
        text,
        has_quotes,
        size,
        line_count,
        starts=np.column_stack([row_starts, between_cells + 1]),
        ends=np.column_stack([between_cells, row_ends]),
        first_lines=first_lines[is_filled],
        last_lines=last_lines[is_filled],
        line_starts=line_starts,
        line_separators=np.diff(separators_so_far, prepend=0),
    )


def _are_quotes_regular(data: Array, quotes: Array, separator: int) -> bool:
    """A doubled quote counts as one that closes and one that opens."""
    opening, closing = quotes[0::2], quotes[1::2]
    before_opening = data[opening[opening > 0] - 1]
    if not np.isin(before_opening, [separator, LF, QUOTE]).all():
        return False
    return _are_followed_by(data, closing, [separator, LF, CR, QUOTE])


def _are_followed_by(data: Array, places: Array, allowed: list[int]) -> bool:
    """What follows the last byte is not known yet, and is judged when more has been read."""
    return bool(np.isin(data[places[places < len(data) - 1] + 1], allowed).all())
