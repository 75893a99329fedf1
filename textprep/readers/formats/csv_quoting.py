"""The ways to quote a cell other than CSV's own, and the signs that a file uses one."""

import re
from collections.abc import Iterable, Iterator

from textprep.readers.notes import Doubt, Notes

QUOTING_FIX = "Quote cells that hold separators or newlines; see --csv-separator, --no-csv-quotes."
BACKSLASH_FIX = (
    "The row seems to have backslash escapes. For a file from Spark, pass --csv-escapes quoted. "
    "Where a backslash escapes outside quotes too, pass --csv-escapes anywhere."
)
SPARK_ESCAPE = re.compile(r'\\([\\"])')
MOST_LINES_KEPT = 100  # of a row, to look for such signs in


def line_as_text(line: bytes) -> str:
    """Bytes that are not UTF-8 stay, so that the row with them can be refused by its number."""
    return line.replace(b"\r\n", b"\n").decode(errors="surrogateescape")


def without_spark_escapes(lines: Iterable[str], separator: str) -> Iterator[str]:
    """Spark's lines as ordinary CSV. It leaves a backslash outside quotes as it is.

    The `csv` module's own escapes would turn its unquoted `C:\\dir` into `C:dir`.
    """
    quoted_cell = re.compile(rf'(?s)(?:^|(?<={re.escape(separator)}))"((?:[^"\\]|\\.?|"")*+)("?)')
    is_open = False  # whether the line starts inside a quoted cell

    def rewritten(cell: re.Match[str]) -> str:
        nonlocal is_open
        is_open = not cell[2]
        content = SPARK_ESCAPE.sub(lambda escape: '""' if escape[1] == '"' else "\\", cell[1])
        return f'"{content}{cell[2]}'

    for line in lines:
        opening = '"' if is_open else ""
        yield quoted_cell.sub(rewritten, opening + line)[len(opening) :]


class QuoteWatch:
    """Looks at each row with a quote in it, for signs that quotes are read wrongly."""

    def __init__(self, separator: str, width: int, notes: Notes) -> None:
        self.separator, self.width, self.notes = separator, width, notes
        self.has_quoted_cell = self.has_bare_quote = False
        self.needs_quotes = False  # whether some row makes no sense without them

    def look_at(self, lines: list[str], number: int) -> None:
        """`lines` are the row as it stands in the file, from line `number` on."""
        if any("\\\\" in line for line in lines):
            self.notes.doubt(Doubt.DOUBLED_BACKSLASHES, number)
        is_tsv = self.separator == "\t"
        lines = [line for line in lines if not line.isspace()]
        if any(line.count(self.separator) != self.width - 1 for line in lines):
            self.needs_quotes = True
            for doubt in (Doubt.ROWS_IN_A_CELL, Doubt.BARE_QUOTES):
                self.notes.doubts.pop(doubt, None)
            return
        if self.width == 1 or (len(lines) == 1 and not is_tsv):
            return
        rows = [line.rstrip("\n").split(self.separator) for line in lines]
        if len(rows) > 1 and is_tsv and _are_alike(rows):
            self.notes.doubt(Doubt.SURELY_ROWS_IN_A_CELL, number)
        elif self.needs_quotes:
            return
        elif len(rows) == 1:
            self._compare_cells(rows[0], number)
        elif _are_alike(rows) or (is_tsv and all(row[0] for row in rows)):
            self.notes.doubt(Doubt.ROWS_IN_A_CELL, number)

    def _compare_cells(self, cells: list[str], number: int) -> None:
        """A program that quotes cells leaves no quote in an unquoted one."""
        self.has_quoted_cell |= any(cell.startswith('"') for cell in cells)
        self.has_bare_quote |= any('"' in cell and not cell.startswith('"') for cell in cells)
        if self.has_quoted_cell and self.has_bare_quote:
            self.notes.doubt(Doubt.BARE_QUOTES, number)


def _are_alike(rows: list[list[str]]) -> bool:
    """Whether a column counts up by one through these lines, or has one value in all of them."""
    for column in zip(*rows, strict=True):
        if all(cell.isdecimal() and len(cell) < 19 for cell in column):
            first = int(column[0])
            if list(map(int, column)) == list(range(first, first + len(column))):
                return True
        if column[0].strip() and len(set(column)) == 1:
            return True
    return False
