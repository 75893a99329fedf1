"""How many items a file has, foreseen without parsing them."""

import json
from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from textprep.readers.detection import TAR, unpacked
from textprep.readers.formats.json_records import is_line_based
from textprep.readers.range_reader import RangeReader
from textprep.readers.scanning import stream_for
from textprep.readers.streams import chunks_of
from textprep.steps.decontamination.records import Item
from textprep.storage.paths import reporting


def multiples_of_sample(reader: RangeReader, sample: list[tuple[int, Item]]) -> Iterator[float]:
    """For each part of the file, how many times as large it is as the file's first items."""
    kind, last_number = reader.kind, sample[-1][0]
    with reporting("read", reader.path), reader.open() as file:
        if kind.format == TAR:
            yield 1
            return
        content = unpacked(file, kind.compressions)
        is_plain_table = kind.format in ("parquet", "arrow") and not kind.compressions
        with stream_for(kind, content) if not is_plain_table else file as stream:
            if kind.format == "parquet":
                yield pq.ParquetFile(stream).metadata.num_rows / last_number
            elif kind.format == "arrow":
                stream.seek(8 if reader.head.startswith(b"ARROW1") else 0)
                with suppress(pa.ArrowException):  # reading its items will report the damage
                    yield from (len(batch) / last_number for batch in pa.ipc.open_stream(stream))
            elif kind.format == "json" and not is_line_based(reader.head):
                braces = json.dumps(sample).count("{")
                yield from (chunk.count(b"{") / braces for chunk in chunks_of(stream))
            else:
                yield from (chunk.count(b"\n") / last_number for chunk in chunks_of(stream))
