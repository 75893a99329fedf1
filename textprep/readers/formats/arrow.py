"""Arrow IPC, as a file (Feather) or as a stream (what `datasets` saves)."""

import io

import pyarrow as pa

from textprep.readers.formats import Records, Scan
from textprep.readers.formats.columns import damage_reported, records_of
from textprep.readers.formats.headers.arrow import batches_of
from textprep.readers.problems import BadFile

END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def records(scan: Scan) -> Records:
    with damage_reported("Arrow"):
        is_stream = not scan.head.startswith(b"ARROW1")
        for batch in batches_of(scan.stream, is_stream):
            batch.check(scan.settings.max_record_size)
        if not is_stream:
            reader = pa.ipc.open_file(scan.stream)
            batches = map(reader.get_batch, range(reader.num_record_batches))
            yield from records_of(batches, reader.schema, scan)
            return
        size = scan.stream.seek(0, io.SEEK_END)
        scan.stream.seek(max(size - len(END_OF_STREAM), 0))
        if scan.stream.read() != END_OF_STREAM:  # Arrow takes a cut between batches for the end
            raise BadFile("the Arrow stream is cut short")
        scan.stream.seek(0)
        while scan.stream.tell() < size:  # streams may be joined end to end
            reader = pa.ipc.open_stream(scan.stream)
            first = scan.count
            for number, record in records_of(reader, reader.schema, scan):
                scan.count = first + number
                yield scan.count, record
