"""CSV and TSV. Cells stay as typed. The header is the first row that names the wanted column."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from textprep.sources.formats import Records, Scan
from textprep.sources.formats.text import BINARY
from textprep.sources.problems import BadFile, BadRecord, too_large, undecodable
from textprep.sources.streams import lines_of

SEPARATORS = {"csv": ",;\t|", "tsv": "\t,;|"}
MOST_TITLE_ROWS = 20
SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\r?\n')  # Excel's
ESCAPED_BYTE = re.compile("[\udc80-\udcff]")
QUOTING_FIX = "Quote cells that hold separators or newlines; see --csv-separator, --no-csv-quotes."


def records(scan: Scan) -> Records:
    if not scan.head.strip():
        return
    csv.field_size_limit(max(csv.field_size_limit(), scan.settings.max_record_size))
    separator, titles, header = _find_header(scan)
    lines = _Lines(scan)
    try:
        for number, row in enumerate(_rows(lines, separator, scan, strict_from=titles)):
            line = lines.start_row()
            if number > titles and (len(header) == 1 or [cell.strip() for cell in row] != header):
                if any(cell.strip() for cell in row):
                    yield line, _record(row, header, scan)
    except csv.Error as error:
        raise BadFile(f"broken quoting ({error})", QUOTING_FIX, lines.start_row()) from None


def _rows(
    lines: Iterable[str], separator: str, scan: Scan, strict_from: int
) -> Iterator[list[str]]:
    quoting: Any = csv.QUOTE_MINIMAL if scan.settings.csv_quotes else csv.QUOTE_NONE
    lines = iter(lines)
    yield from islice(csv.reader(lines, delimiter=separator, quoting=quoting), strict_from)
    yield from csv.reader(lines, delimiter=separator, quoting=quoting, strict=True)


def _record(row: list[str], header: list[str], scan: Scan) -> dict[str, str] | BadRecord:
    if len(row) < len(header) - _unnamed_at_end(header) or any(row[len(header) :]):
        return BadRecord(f"the row has {len(row)} cells and the header {len(header)}", QUOTING_FIX)
    if len(row) > len(header) == 1:  # "Dear Ann," would lose its comma
        return BadRecord("the row has a separator outside quotes", QUOTING_FIX)
    for cell in row:
        if "\0" in cell and not scan.settings.input_format:
            return BadRecord(BINARY.cause, "Fetch or write the file again.")
        if not cell.isascii() and ESCAPED_BYTE.search(cell):
            data = cell.encode(errors="surrogateescape")
            try:
                data.decode()
            except UnicodeDecodeError as error:
                return undecodable(data, error, scan.encoding)
    return dict(zip(header, row, strict=False))


def _unnamed_at_end(header: list[str]) -> int:
    return next(index for index, name in enumerate(reversed(header)) if name)


def _find_header(scan: Scan) -> tuple[str, int, list[str]]:
    """The separator, the number of rows above the header, and the header."""
    head, wanted = scan.head.decode(errors="surrogateescape"), scan.fields[0]
    declared = SEPARATOR_LINE.match(head)
    separators = scan.settings.csv_separator or (declared[1] if declared else None)
    tables, found = [], []
    for separator in separators or SEPARATORS[scan.format]:
        rows = _rows(io.StringIO(head, newline=""), separator, scan, MOST_TITLE_ROWS)
        try:
            table = [[cell.strip() for cell in row] for row in islice(rows, MOST_TITLE_ROWS)]
        except csv.Error as error:
            raise BadFile(f"not a table ({error})", QUOTING_FIX) from None
        tables.append(table)
        for number, row in enumerate(table):
            # A title is narrower than its table. A row as wide is a header without our column.
            if wanted in row and all(_is_title(above, row) for above in table[:number]):
                found.append((separator, number, row))
                break
    if not found:
        widest = max((row for table in tables for row in table[:5]), key=len, default=[])
        columns = ", ".join(repr(name[:40]) for name in widest[:20])
        raise BadFile(
            f"no column {wanted!r}; the header has {columns}", "Name one with --text-field."
        )
    separator, number, header = min(found, key=lambda choice: (choice[1], -len(choice[2])))
    if header.count(wanted) > 1:
        raise BadFile(f"two columns are named {wanted!r}", "Rename one.", number + 1)
    return separator, number, header


def _is_title(row: list[str], header: list[str]) -> bool:
    filled = sum(map(bool, row))
    return filled <= 1 or (len(header) > 1 and len(row) != len(header)) or filled < len(header) - 1


class _Lines:
    """Lines for `csv`, which knows neither where a row began nor how large it has grown."""

    def __init__(self, scan: Scan) -> None:
        self.scan, self.row_line, self.row_bytes = scan, 1, 0

    def __iter__(self) -> Iterator[str]:
        limit = self.scan.settings.max_record_size
        for line in lines_of(self.scan.stream, limit):
            self.scan.count += 1
            self.row_bytes += len(line or b"")
            if line is None or self.row_bytes > limit:
                raise BadFile(*too_large(limit), self.row_line)
            yield line.replace(b"\r\n", b"\n").decode(errors="surrogateescape")

    def start_row(self) -> int:
        """The line on which the row just read began."""
        line, self.row_line, self.row_bytes = self.row_line, self.scan.count + 1, 0
        return line
