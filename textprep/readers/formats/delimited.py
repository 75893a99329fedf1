"""CSV and TSV. Cells stay as typed. The header is the first row that names the wanted column."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import count, islice
from typing import Any, NamedTuple, cast

from textprep.config.chat import USUAL_MESSAGES_FIELD
from textprep.readers import chat_fields, streams
from textprep.readers.formats import Records, Scan
from textprep.readers.formats.csv_quoting import (
    BACKSLASH_FIX,
    MOST_LINES_KEPT,
    QUOTING_FIX,
    QuoteWatch,
    line_as_text,
    without_spark_escapes,
)
from textprep.readers.formats.csv_runs import NAME_LENGTH, RowCutter
from textprep.readers.formats.runs import Runs
from textprep.readers.formats.text import BINARY
from textprep.readers.problems import BadFile, BadRecord, too_large, undecodable

SEPARATORS = {"csv": ",;\t|", "tsv": "\t,;|"}
MOST_TITLE_ROWS = 20
# While no row ends, what is held is searched again after each read. So a longer row goes by lines.
MOST_HELD_BYTES = 4 << 20
ESCAPED = re.compile(r'\\[",;|\t]')
SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\r?\n')  # Excel's
ESCAPED_BYTE = re.compile("[\udc80-\udcff]")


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
    rows = _rows(lines, header.separator, scan, header.titles, header.is_spaced)
    watch = QuoteWatch(header.separator, len(header.cells), scan.notes)
    names = _distinct(header.cells) if scan.is_whole else header.cells
    are_quotes_plain = scan.settings.csv_quotes and not scan.settings.csv_escapes

    def is_record(row: list[str]) -> bool:
        # Files that were joined repeat their header.
        is_header = len(row) > 1 and _names(row, scan) == header.cells
        return not is_header and any(cell.strip() for cell in row)

    cutter = None
    if in_runs and _is_plain(header, scan):
        cutter = RowCutter(scan, header.cells, watch, is_record)
    try:
        for number, row in enumerate(rows):
            line, typed = lines.start_row()
            if number > header.titles and is_record(row):
                record = _record(row, header.cells, names, scan)
                if isinstance(record, BadRecord):
                    record = record._replace(fix=_better_fix(record.fix, typed, scan))
                elif are_quotes_plain and '"' in typed[0] and not header.is_spaced:
                    watch.look_at(typed, line)
                yield line, record
            if cutter and number >= header.titles and lines.may_try_runs:
                yield from lines.runs(cutter)
    except csv.Error as error:
        line, typed = lines.start_row()
        fix = _better_fix(QUOTING_FIX, typed, scan)
        raise BadFile(f"broken quoting ({error})", fix, line) from None


def _is_plain(header: _Header, scan: Scan) -> bool:
    """Whether `RowCutter` knows this kind of table."""
    return (
        header.separator in SEPARATORS["csv"]
        and not header.is_spaced
        and not scan.settings.csv_escapes
        and all(field in header.cells for field in scan.fields)
    )


def _better_fix(fix: str, typed: list[str], scan: Scan) -> str:
    has_escapes = any(ESCAPED.search(line) for line in typed) and not scan.settings.csv_escapes
    return BACKSLASH_FIX if fix == QUOTING_FIX and has_escapes else fix


def _rows(
    lines: Iterable[str], separator: str, scan: Scan, titles: int, is_spaced: bool = False
) -> Iterator[list[str]]:
    quoting = csv.QUOTE_MINIMAL if scan.settings.csv_quotes else csv.QUOTE_NONE
    dialect: dict[str, Any] = {"delimiter": separator, "quoting": quoting}
    if scan.settings.csv_escapes == "anywhere":
        dialect["escapechar"] = "\\"
    elif scan.settings.csv_escapes == "quoted":
        lines = without_spark_escapes(lines, separator)
    lines = iter(lines)
    yield from islice(csv.reader(lines, **dialect), titles)
    yield from csv.reader(lines, **dialect, strict=True, skipinitialspace=is_spaced)


def _names(row: list[str], scan: Scan) -> list[str]:
    """A wanted column is found in any letter case, unless it is there as spelled."""
    names = [cell[:NAME_LENGTH].strip() for cell in row]
    wanted = {field.lower(): field for field in scan.fields if field not in names}
    return [wanted.get(name.lower(), name) for name in names]


def _distinct(header: list[str]) -> list[str]:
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


def _record(
    row: list[str], header: list[str], names: list[str], scan: Scan
) -> dict[str, str] | BadRecord:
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
    # A separator that ends every line makes no column.
    if not header[-1] and not any(row[(named := len(header) - _unnamed_at_end(header)) :]):
        row = row[:named]
    return dict(zip(names, row, strict=False))


def _unnamed_at_end(header: list[str]) -> int:
    return next(index for index, name in enumerate(reversed(header)) if name)


def _find_header(scan: Scan) -> _Header:
    head, wanted = scan.head.decode(errors="surrogateescape"), scan.fields[0]
    declared = SEPARATOR_LINE.match(head)
    separators = scan.settings.csv_separator or (declared[1] if declared else None)
    seen, found, first_rows = [], [], []
    has_any_form = scan.settings.chat and wanted == USUAL_MESSAGES_FIELD
    for separator in separators or SEPARATORS[scan.format]:
        rows = _rows(io.StringIO(head, newline=""), separator, scan, MOST_TITLE_ROWS)
        try:
            table = list(islice(rows, MOST_TITLE_ROWS))
        except (csv.Error, ValueError) as error:
            raise BadFile(f"not a table ({error})", QUOTING_FIX) from None
        seen += table[:5]
        first = next((n for n in range(bool(declared), len(table)) if any(table[n])), None)
        for number, row in enumerate(table):
            is_spaced = len(row) > 1 and all(cell.startswith(" ") for cell in row[1:])
            names = _names([cell.strip(' "') for cell in row] if is_spaced else row, scan)
            if number == first and any(names):
                first_rows.append(_Header(separator, number, names, is_spaced))
            # A title is narrower than its table. A row as wide is a header without our column.
            is_named = wanted in names or (has_any_form and chat_fields.name_a_conversation(names))
            if is_named and all(_is_title(above, row) for above in table[:number]):
                found.append(_Header(separator, number, names, is_spaced))
                break
    if scan.is_whole and not found:  # --apply may make the text out of other columns
        found = first_rows
    if not found:
        columns = ", ".join(repr(name[:40]) for name in max(seen, key=len, default=[])[:20])
        raise BadFile(
            f"no column {wanted!r}; the header has {columns}", "Name one with --text-field."
        )
    header = min(found, key=lambda choice: (choice.titles, -len(choice.cells)))
    usual = list(map(chat_fields.usual_name, header.cells)) if has_any_form else []
    repeated = [name for name in chat_fields.FIELDS if usual.count(name) > 1]
    if name := wanted if header.cells.count(wanted) > 1 else next(iter(repeated), None):
        raise BadFile(f"two columns are named {name!r}", "Rename one.", header.titles + 1)
    return header


def _is_title(row: list[str], header: list[str]) -> bool:
    filled = sum(bool(cell.strip()) for cell in row)
    return filled <= 1 or (len(header) > 1 and len(row) != len(header)) or filled < len(header) - 1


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
            text = line_as_text(line)
            if len(self.typed) < MOST_LINES_KEPT:
                self.typed.append(text)
            yield text

    def _next_line(self, most: int) -> bytes:
        line = self.held.readline(most)
        if line.endswith(b"\n"):
            return line
        self.may_try_runs = True
        return line + self.scan.stream.readline(most - len(line))

    def runs(self, cutter: RowCutter) -> Runs:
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
