"""Runs: many ordinary records at once, for a reader that wants only their texts and ids.

Going record by record costs more than tokenizing a short text does. So a format may also have
`runs(scan)`, which gives what its `records(scan)` gives, with neighbours joined into a `Run`.
A run holds nothing that could be an error. Whatever is in doubt goes record by record, and that
code alone decides and words what is wrong.
"""

import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

import numpy as np
import pyarrow as pa

from textprep.arrays import Array
from textprep.hashing import Buffer
from textprep.readers.formats import Records, Scan
from textprep.readers.problems import BadRecord
from textprep.readers.streams import lines_of

# One unusual line sends this much to the slower code. It also fits the processor's cache.
STRETCH_BYTES = 128 << 10
# With fewer in a file's head, its lines are too long or too few for runs to gain anything.
LEAST_LINES = 64


@dataclass
class Run:
    numbers: Array  # each record's line or row
    texts: list[bytes]  # valid UTF-8. A null text is empty
    ids: list[str | None] | None = None  # with --id-field

    def take(self, count: int) -> "Run":
        """Remove the first records, and return them."""
        first = Run(self.numbers[:count], self.texts[:count], self.ids and self.ids[:count])
        self.numbers, self.texts = self.numbers[count:], self.texts[count:]
        self.ids = self.ids and self.ids[count:]
        return first


# Like `Records`. A run comes with the number of its first record, and is never empty.
Runs: TypeAlias = Iterator[tuple[int, dict[str, Any] | BadRecord | Run]]


def numbers_after(passed: int, count: int) -> Array:
    return np.arange(passed + 1, passed + 1 + count)


def ids_as_text(values: Iterable[str | int | None]) -> list[str | None]:
    return [None if value is None else str(value) for value in values]


def is_utf8(data: Buffer) -> bool:
    """Arrow checks it without making a string, as Python would."""
    offsets = pa.py_buffer(np.array([0, len(data)], np.int64))
    text = pa.Array.from_buffers(pa.large_string(), 1, [None, offsets, pa.py_buffer(data)])
    return is_valid(text)


def is_valid(column: pa.Array) -> bool:
    """For strings, that includes their UTF-8."""
    try:
        column.validate(full=True)
    except pa.ArrowException:
        return False
    return True


def runs_of_lines(
    scan: Scan,
    as_run: Callable[[bytes, Scan], Run | None],
    as_records: Callable[[Iterator[bytes | None], Scan], Records],
) -> Runs:
    """For a format with a record on each line. `as_run` gets whole lines of valid UTF-8.

    It looks only at what the stream has buffered. Reading further could meet damage to the file
    before an earlier bad record has been reported.
    """
    stream, limit = cast(io.BufferedReader, scan.stream), scan.settings.max_record_size
    if scan.head.count(b"\n") < LEAST_LINES:
        yield from as_records(lines_of(stream, limit), scan)
        return
    while buffered := stream.peek():
        start = 0
        while end := buffered.rfind(b"\n", start, start + STRETCH_BYTES) + 1:
            stretch, start = stream.read(end - start), end
            if len(stretch) <= limit and is_utf8(stretch) and (run := as_run(stretch, scan)):
                scan.count += len(run.texts)
                yield int(run.numbers[0]), run
            else:
                yield from as_records(lines_of(io.BytesIO(stretch), limit), scan)
        # This line is longer than a stretch, or goes on past the buffer's end.
        yield from as_records(lines_of(stream, limit, only_one=True), scan)
