"""CSV and TSV. Cells stay as typed. The header is the first row that names the wanted column.

Python's `csv` reads row by row. Where the quoting is regular, `csv_layout` finds many rows at once.
Either way, `_QuoteChecker` looks for signs that the file's quotes were not meant as quoting.
"""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import compress, count, islice
from typing import Any, NamedTuple, cast

import numpy as np

from textprep.arrays import Array, offsets_of
from textprep.config.inputs import USUAL_MESSAGES_FIELD
from textprep.readers import streams
from textprep.readers.fields import (
    FIELDS,
    looks_like_conversation,
    looks_like_preference,
    usual_name,
)
from textprep.readers.formats import Records, Run, Runs, Scan, is_utf8
from textprep.readers.formats.csv_layout import QUOTE, CellLayout, find_cells
from textprep.readers.problems import (
    HAS_NUL_BYTES,
    REPAIR,
    BadFile,
    BadRecord,
    InputWarning,
    Notes,
    duplicate_column,
    too_large,
    undecodable,
)

SEPARATORS = {"csv": ",;\t|", "tsv": "\t,;|"}
MOST_TITLE_ROWS = 20
# While no row ends, what is held is searched again after each read. So a longer row goes by lines.
MOST_HELD_BYTES = 4 << 20
ESCAPED = re.compile(r'\\[",;|\t]')
SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\r?\n')  # Excel's
ESCAPED_BYTE = re.compile("[\udc80-\udcff]")

# A header's name is read from this many characters of its cell.
NAME_LENGTH = 200

QUOTING_FIX = "Quote cells that hold separators or newlines; see --csv-separator, --no-csv-quotes."
BACKSLASH_FIX = (
    "The row seems to have backslash escapes. For a file from Spark, pass --csv-escapes quoted. "
    "Where a backslash escapes outside quotes too, pass --csv-escapes anywhere."
)
SPARK_ESCAPE = re.compile(r'\\([\\"])')
MOST_LINES_KEPT = 100  # of a row, to look for such signs in


class _Header(NamedTuple):
    separator: str
    titles: int  # rows above it
    cells: list[str]
    is_spaced: bool  # a space follows every separator


def records(scan: Scan) -> Records:
    return cast(Records, _read(scan, in_runs=False))


def runs(scan: Scan) -> Runs:
    return _read(scan, in_runs=True)


def _read(scan: Scan, in_runs: bool) -> Runs:
    if not scan.head.strip():
        return
    csv.field_size_limit(max(csv.field_size_limit(), scan.settings.max_record_size))
    header, lines = _find_header(scan), _Lines(scan)
    rows = _parse_rows(lines, header.separator, scan, header.titles, header.is_spaced)
    checker = _QuoteChecker(header.separator, len(header.cells), scan.notes)
    names = _make_distinct(header.cells) if scan.is_whole else header.cells
    are_quotes_plain = scan.settings.csv_quotes and not scan.settings.csv_escapes

    def is_record(row: list[str]) -> bool:
        # Files that were joined repeat their header.
        is_header = len(row) > 1 and _column_names(row, scan) == header.cells
        return not is_header and any(cell.strip() for cell in row)

    cutter = None
    if in_runs and _is_plain(header, scan):
        cutter = _RunCutter(scan, header.cells, checker, is_record)
    try:
        for number, row in enumerate(rows):
            line, typed = lines.start_row()
            if number > header.titles and is_record(row):
                record = _to_record(row, header.cells, names, scan)
                if isinstance(record, BadRecord):
                    record = record._replace(fix=_better_fix(record.fix, typed, scan))
                elif are_quotes_plain and '"' in typed[0] and not header.is_spaced:
                    checker.check(typed, line)
                yield line, record
            if cutter and number >= header.titles and lines.may_try_runs:
                yield from lines.runs(cutter)
    except csv.Error as error:
        line, typed = lines.start_row()
        fix = _better_fix(QUOTING_FIX, typed, scan)
        raise BadFile(f"broken quoting ({error})", fix, line) from None


def _is_plain(header: _Header, scan: Scan) -> bool:
    """Whether `_RunCutter` knows this kind of table."""
    return (
        header.separator in SEPARATORS["csv"]
        and not header.is_spaced
        and not scan.settings.csv_escapes
        and all(field in header.cells for field in scan.fields)
    )


def _parse_rows(
    lines: Iterable[str], separator: str, scan: Scan, titles: int, is_spaced: bool = False
) -> Iterator[list[str]]:
    quoting = csv.QUOTE_MINIMAL if scan.settings.csv_quotes else csv.QUOTE_NONE
    dialect: dict[str, Any] = {"delimiter": separator, "quoting": quoting}
    if scan.settings.csv_escapes == "anywhere":
        dialect["escapechar"] = "\\"
    elif scan.settings.csv_escapes == "quoted":
        lines = _undo_spark_escapes(lines, separator)
    lines = iter(lines)
    yield from islice(csv.reader(lines, **dialect), titles)
    yield from csv.reader(lines, **dialect, strict=True, skipinitialspace=is_spaced)


def _undo_spark_escapes(lines: Iterable[str], separator: str) -> Iterator[str]:
    """Spark's lines as ordinary CSV. It leaves a backslash outside quotes as it is.

    The `csv` module's own escapes would turn its unquoted `C:\\dir` into `C:dir`.
    """
    quoted_cell = re.compile(rf'(?s)(?:^|(?<={re.escape(separator)}))"((?:[^"\\]|\\.?|"")*+)("?)')
    is_open = False  # whether the line starts inside a quoted cell

    def rewrite(cell: re.Match[str]) -> str:
        nonlocal is_open
        is_open = not cell[2]
        content = SPARK_ESCAPE.sub(lambda escape: '""' if escape[1] == '"' else "\\", cell[1])
        return f'"{content}{cell[2]}'

    for line in lines:
        opening = '"' if is_open else ""
        yield quoted_cell.sub(rewrite, opening + line)[len(opening) :]


def _to_record(
    row: list[str], header: list[str], names: list[str], scan: Scan
) -> dict[str, str] | BadRecord:
    if len(row) < len(header) - _unnamed_at_end(header) or any(row[len(header) :]):
        return BadRecord(f"the row has {len(row)} cells and the header {len(header)}", QUOTING_FIX)
    if len(row) > len(header) == 1:  # "Dear Ann," would lose its comma
        return BadRecord("the row has a separator outside quotes", QUOTING_FIX)
    for cell in row:
        if "\0" in cell and not scan.settings.input_format:
            return BadRecord(HAS_NUL_BYTES.cause, REPAIR)
        if not cell.isascii() and ESCAPED_BYTE.search(cell):
            data = cell.encode(errors="surrogateescape")
            try:
                data.decode()
            except UnicodeDecodeError as error:
                return undecodable(data, error, scan.encoding)
    # A separator that ends every line makes no column.
    if not header[-1] and not any(row[(named := len(header) - _unnamed_at_end(header)) :]):
        row = row[:named]
    return dict(zip(names, row, strict=False))


def _unnamed_at_end(header: list[str]) -> int:
    return next(index for index, name in enumerate(reversed(header)) if name)


def _better_fix(fix: str, typed: list[str], scan: Scan) -> str:
    has_escapes = any(ESCAPED.search(line) for line in typed) and not scan.settings.csv_escapes
    return BACKSLASH_FIX if fix == QUOTING_FIX and has_escapes else fix


def _find_header(scan: Scan) -> _Header:
    head, wanted = scan.head.decode(errors="surrogateescape"), scan.fields[0]
    declared = SEPARATOR_LINE.match(head)
    separators = scan.settings.csv_separator or (declared[1] if declared else None)
    seen, found, first_rows = [], [], []
    looks_right = looks_like_preference if scan.settings.preferences else looks_like_conversation
    has_any_form = scan.settings.preferences or (
        scan.settings.chat and wanted == USUAL_MESSAGES_FIELD
    )
    for separator in separators or SEPARATORS[scan.format]:
        rows = _parse_rows(io.StringIO(head, newline=""), separator, scan, MOST_TITLE_ROWS)
        try:
            table = list(islice(rows, MOST_TITLE_ROWS))
        except (csv.Error, ValueError) as error:
            raise BadFile(f"not a table ({error})", QUOTING_FIX) from None
        seen += table[:5]
        first = next((n for n in range(bool(declared), len(table)) if any(table[n])), None)
        for number, row in enumerate(table):
            is_spaced = len(row) > 1 and all(cell.startswith(" ") for cell in row[1:])
            names = _column_names([cell.strip(' "') for cell in row] if is_spaced else row, scan)
            if number == first and any(names):
                first_rows.append(_Header(separator, number, names, is_spaced))
            # A title is narrower than its table. A row as wide is a header without our column.
            is_named = wanted in names or (has_any_form and looks_right(names))
            if is_named and all(_is_title(above, row) for above in table[:number]):
                found.append(_Header(separator, number, names, is_spaced))
                break
    if scan.is_whole and not found:  # --apply may make the text out of other columns
        found = first_rows
    if not found:
        columns = ", ".join(repr(name[:40]) for name in max(seen, key=len, default=[])[:20])
        fix = "Rename one." if scan.settings.preferences else "Name one with --text-field."
        raise BadFile(f"no column {wanted!r}; the header has {columns}", fix)
    header = min(found, key=lambda choice: (choice.titles, -len(choice.cells)))
    usual = list(map(usual_name, header.cells)) if has_any_form else []
    repeated = [name for name in FIELDS if usual.count(name) > 1]
    if name := wanted if header.cells.count(wanted) > 1 else next(iter(repeated), None):
        raise duplicate_column(name, header.titles + 1)
    return header


def _is_title(row: list[str], header: list[str]) -> bool:
    filled = sum(bool(cell.strip()) for cell in row)
    return filled <= 1 or (len(header) > 1 and len(row) != len(header)) or filled < len(header) - 1


def _column_names(row: list[str], scan: Scan) -> list[str]:
    """A wanted column is found in any letter case, unless it is there as spelled."""
    names = [cell[:NAME_LENGTH].strip() for cell in row]
    wanted = {field.lower(): field for field in scan.fields if field not in names}
    return [wanted.get(name.lower(), name) for name in names]


def _make_distinct(header: list[str]) -> list[str]:
    """So that no cell hides another: a second `tag` is `tag_1`, and a nameless column `column0`."""
    taken, names = set(header), dict[str, None]()
    for index, typed in enumerate(header):
        name = typed
        if not typed or typed in names:
            numbered = (f"{typed}_{number}" for number in count(1))
            others = numbered if typed else (f"column{number}" for number in count(index))
            name = next(other for other in others if other not in taken)
        taken.add(name)
        names[name] = None
    return list(names)


class _Lines:
    """Lines for `csv`, which knows neither where a row began nor how large it has grown."""

    def __init__(self, scan: Scan) -> None:
        self.scan, self.row_line, self.row_bytes = scan, 1, 0
        self.typed: list[str] = []
        self.held = io.BytesIO()  # read from the stream for a run, which could not take it
        self.may_try_runs = True  # not until all that is held has gone by lines

    def __iter__(self) -> Iterator[str]:
        limit = self.scan.settings.max_record_size
        while line := self._next_line(limit + 1):
            self.scan.count += 1
            self.row_bytes += len(line)
            if self.row_bytes > limit:
                del line
                raise BadFile(*too_large(limit), self.row_line)
            text = _decode_line(line)
            if len(self.typed) < MOST_LINES_KEPT:
                self.typed.append(text)
            yield text

    def _next_line(self, most: int) -> bytes:
        line = self.held.readline(most)
        if line.endswith(b"\n"):
            return line
        self.may_try_runs = True
        return line + self.scan.stream.readline(most - len(line))

    def runs(self, cutter: "_RunCutter") -> Runs:
        """From the start of a row, for as long as the rows are regular.

        It reads on only once every complete row is handed over, as `__iter__` would. So a bad
        record is reported before any damage further on in the file.
        """
        stream, held = cast(io.BufferedReader, self.scan.stream), b""
        most = min(MOST_HELD_BYTES, self.scan.settings.max_record_size)
        while more := stream.read1(streams.BUFFER_BYTES):
            held += more
            if len(held) > most or not (cut := cutter.cut(held)):
                break
            run, held = cut
            if run.texts:
                yield int(run.numbers[0]), run
        self.held, self.may_try_runs = io.BytesIO(held), False
        self.start_row()

    def start_row(self) -> tuple[int, list[str]]:
        """The line on which the row just read began, and its first lines as they were typed."""
        ended = self.row_line, self.typed
        self.row_line, self.row_bytes, self.typed = self.scan.count + 1, 0, []
        return ended


def _decode_line(line: bytes) -> str:
    """Bytes that are not UTF-8 stay, so that the row with them can be refused by its number."""
    return line.replace(b"\r\n", b"\n").decode(errors="surrogateescape")


class _RunCutter:
    """Makes one run of many regular rows: what `_read` would make of them one by one."""

    def __init__(
        self,
        scan: Scan,
        header: list[str],
        checker: "_QuoteChecker",
        is_record: Callable[[list[str]], bool],
    ) -> None:
        self.scan, self.checker, self.is_record = scan, checker, is_record
        self.separator, self.width = ord(checker.separator), len(header)
        # Of two columns with the id's name, the last one counts.
        columns = {name: column for column, name in enumerate(header)}
        self.columns = [columns[field] for field in scan.fields]

    def cut(self, data: bytes) -> tuple[Run, bytes] | None:
        """The complete rows at the start of `data`, and the rest. None if any is in doubt."""
        layout = find_cells(data, self.separator, self.width, self.scan.settings.csv_quotes)
        if layout is None or b"\0" in data or not is_utf8(memoryview(data)[: layout.size]):
            return None
        texts = layout.column(self.columns[0])
        is_record = np.ones(len(texts), np.bool_)
        for row in self._maybe_blank_or_header(texts):
            is_record[row] = self.is_record(layout.row(row))

        numbers = layout.first_lines + self.scan.count + 1
        if self.scan.settings.csv_quotes and QUOTE in data:
            for row in np.flatnonzero(is_record & self._may_be_misquoted(data, layout)).tolist():
                if QUOTE in (typed := layout.row_as_typed(row)):
                    lines = islice(io.BytesIO(typed), MOST_LINES_KEPT)
                    self.checker.check(list(map(_decode_line, lines)), int(numbers[row]))

        is_kept = is_record.tolist()
        run = Run(numbers[is_record], list(compress(texts, is_kept)))
        if len(self.columns) > 1:
            ids = layout.column(self.columns[1])
            run.ids = list(map(bytes.decode, compress(ids, is_kept)))
        self.scan.count += layout.line_count
        return run, data[layout.size :]

    def _maybe_blank_or_header(self, texts: list[bytes]) -> list[int]:
        """The rows whose text alone does not show that they are records."""
        signs = ("", self.scan.fields[0].lower())
        starts = (text[: 4 * NAME_LENGTH].decode(errors="ignore")[:NAME_LENGTH] for text in texts)
        return [row for row, start in enumerate(starts) if start.strip().lower() in signs]

    def _may_be_misquoted(self, data: bytes, layout: CellLayout) -> Array:
        """By row. Where this is false, the checker would surely see nothing new."""
        firsts, lasts = layout.first_lines, layout.last_lines
        codes = np.frombuffer(data, np.uint8)
        # It looks for rows whose every line, unless blank, has as many cells as the header.
        first_bytes = codes[layout.line_starts[:-1]]
        is_visible = (first_bytes >= ord("!")) & (first_bytes <= ord("~"))
        misfits = offsets_of(is_visible & (layout.line_separators != self.width - 1))
        all_fit = misfits[np.minimum(lasts + 1, firsts + MOST_LINES_KEPT)] == misfits[firsts]
        is_tsv = self.checker.separator == "\t"
        suspects: Array = all_fit & ((lasts > firsts) | is_tsv) & (self.width > 1)
        if not self.checker.needs_quotes:
            others = offsets_of(layout.line_separators != self.width - 1)
            suspects |= others[lasts + 1] > others[firsts]
        if InputWarning.DOUBLED_BACKSLASHES not in self.scan.notes.warnings and b"\\" in data:
            backslashes = np.flatnonzero(codes[: layout.size] == ord("\\"))
            doubled = backslashes[1:][np.diff(backslashes) == 1]
            suspects[layout.starts[:, 0].searchsorted(doubled, "right") - 1] = True
        return suspects


class _QuoteChecker:
    """Looks at each row with a quote in it, for signs that quotes are read wrongly."""

    def __init__(self, separator: str, width: int, notes: Notes) -> None:
        self.separator, self.width, self.notes = separator, width, notes
        self.has_quoted_cell = self.has_bare_quote = False
        self.needs_quotes = False  # whether some row makes no sense without them

    def check(self, lines: list[str], number: int) -> None:
        """`lines` are the row as it stands in the file, from line `number` on."""
        if any("\\\\" in line for line in lines):
            self.notes.warn(InputWarning.DOUBLED_BACKSLASHES, number)
        is_tsv = self.separator == "\t"
        lines = [line for line in lines if not line.isspace()]
        if any(line.count(self.separator) != self.width - 1 for line in lines):
            self.needs_quotes = True
            for warning in (InputWarning.ROWS_IN_A_CELL, InputWarning.BARE_QUOTES):
                self.notes.warnings.pop(warning, None)
            return
        if self.width == 1 or (len(lines) == 1 and not is_tsv):
            return
        rows = [line.rstrip("\n").split(self.separator) for line in lines]
        if len(rows) > 1 and is_tsv and _are_alike(rows):
            self.notes.warn(InputWarning.SURELY_ROWS_IN_A_CELL, number)
        elif self.needs_quotes:
            return
        elif len(rows) == 1:
            self._compare_cells(rows[0], number)
        elif _are_alike(rows) or (is_tsv and all(row[0] for row in rows)):
            self.notes.warn(InputWarning.ROWS_IN_A_CELL, number)

    def _compare_cells(self, cells: list[str], number: int) -> None:
        """A program that quotes cells leaves no quote in an unquoted one."""
        self.has_quoted_cell |= any(cell.startswith('"') for cell in cells)
        self.has_bare_quote |= any('"' in cell and not cell.startswith('"') for cell in cells)
        if self.has_quoted_cell and self.has_bare_quote:
            self.notes.warn(InputWarning.BARE_QUOTES, number)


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
