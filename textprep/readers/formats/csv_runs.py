"""Many regular rows of CSV as one run: what `delimited.py` would make of them one by one."""

import io
from collections.abc import Callable
from itertools import compress, islice

import numpy as np

from textprep.arrays import Array, offsets_of
from textprep.readers.formats import Scan
from textprep.readers.formats.csv_layout import CR, QUOTE, Layout, layout_of
from textprep.readers.formats.csv_quoting import MOST_LINES_KEPT, QuoteWatch, line_as_text
from textprep.readers.formats.runs import Run, is_utf8
from textprep.readers.notes import Doubt

# A header's name is read from this many characters of its cell.
NAME_LENGTH = 200


class RowCutter:
    def __init__(
        self,
        scan: Scan,
        header: list[str],
        watch: QuoteWatch,
        is_record: Callable[[list[str]], bool],
    ) -> None:
        self.scan, self.watch, self.is_record = scan, watch, is_record
        self.separator, self.width = ord(watch.separator), len(header)
        # Of two columns with the id's name, the last one counts.
        columns = {name: column for column, name in enumerate(header)}
        self.columns = [columns[field] for field in scan.fields]

    def cut(self, data: bytes) -> tuple[Run, bytes] | None:
        """The complete rows at the start of `data`, and the rest. None if any is in doubt."""
        layout = layout_of(data, self.separator, self.width, self.scan.settings.csv_quotes)
        if layout is None or b"\0" in data or not is_utf8(memoryview(data)[: layout.size]):
            return None
        texts = self._cells(data, layout, self.columns[0])
        is_record = np.ones(len(texts), np.bool_)
        for row in self._maybe_blank_or_header(texts):
            is_record[row] = self.is_record(self._row(data, layout, row))

        numbers = layout.first_lines + self.scan.count + 1
        if self.scan.settings.csv_quotes and QUOTE in data:
            for row in np.flatnonzero(is_record & self._may_raise_doubt(data, layout)).tolist():
                start, end = layout.starts[row, 0], layout.line_starts[layout.last_lines[row] + 1]
                self._show_to_watch(data[start:end], int(numbers[row]))

        is_kept = is_record.tolist()
        run = Run(numbers[is_record], list(compress(texts, is_kept)))
        if len(self.columns) > 1:
            ids = self._cells(data, layout, self.columns[1])
            run.ids = list(map(bytes.decode, compress(ids, is_kept)))
        self.scan.count += layout.line_count
        return run, data[layout.size :]

    def _cells(self, data: bytes, layout: Layout, column: int) -> list[bytes]:
        return self._between(data, layout.starts[:, column], layout.ends[:, column])

    def _row(self, data: bytes, layout: Layout, row: int) -> list[str]:
        return [cell.decode() for cell in self._between(data, layout.starts[row], layout.ends[row])]

    def _between(self, data: bytes, starts: Array, ends: Array) -> list[bytes]:
        is_quoted = np.frombuffer(data, np.uint8)[starts] == QUOTE
        is_quoted &= self.scan.settings.csv_quotes
        spans = zip((starts + is_quoted).tolist(), (ends - is_quoted).tolist(), strict=True)
        cells = [data[start:end] for start, end in spans]
        for index in np.flatnonzero(is_quoted).tolist():
            cell = cells[index]
            # Looking for one byte is many times as fast as looking for two.
            if QUOTE in cell:
                cell = cell.replace(b'""', b'"')
            cells[index] = cell.replace(b"\r\n", b"\n") if CR in cell else cell
        return cells

    def _maybe_blank_or_header(self, texts: list[bytes]) -> list[int]:
        """The rows whose text alone does not show that they are records."""
        signs = ("", self.scan.fields[0].lower())
        starts = (text[: 4 * NAME_LENGTH].decode(errors="ignore")[:NAME_LENGTH] for text in texts)
        return [row for row, start in enumerate(starts) if start.strip().lower() in signs]

    def _may_raise_doubt(self, data: bytes, layout: Layout) -> Array:
        """By row. Where this is false, `QuoteWatch` would surely see nothing new."""
        firsts, lasts = layout.first_lines, layout.last_lines
        codes = np.frombuffer(data, np.uint8)
        # It looks for rows whose every line, unless blank, has as many cells as the header.
        first_bytes = codes[layout.line_starts[:-1]]
        is_visible = (first_bytes >= ord("!")) & (first_bytes <= ord("~"))
        misfits = offsets_of(is_visible & (layout.line_separators != self.width - 1))
        all_fit = misfits[np.minimum(lasts + 1, firsts + MOST_LINES_KEPT)] == misfits[firsts]
        is_tsv = self.watch.separator == "\t"
        suspects: Array = all_fit & ((lasts > firsts) | is_tsv) & (self.width > 1)
        if not self.watch.needs_quotes:
            others = offsets_of(layout.line_separators != self.width - 1)
            suspects |= others[lasts + 1] > others[firsts]
        if Doubt.DOUBLED_BACKSLASHES not in self.scan.notes.doubts and b"\\" in data:
            backslashes = np.flatnonzero(codes[: layout.size] == ord("\\"))
            doubled = backslashes[1:][np.diff(backslashes) == 1]
            suspects[layout.starts[:, 0].searchsorted(doubled, "right") - 1] = True
        return suspects

    def _show_to_watch(self, row: bytes, number: int) -> None:
        if QUOTE in row:
            lines = list(map(line_as_text, islice(io.BytesIO(row), MOST_LINES_KEPT)))
            self.watch.look_at(lines, number)
