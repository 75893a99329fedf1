"""The pages of a Parquet column of ids.

pyarrow decodes no less than a row group, which has about a million ids. A page has a quarter of
that, and it can be decompressed only as far as the ids that are wanted. This knows the one kind
of page that a build writes: version 2, with plain int32 values and no nulls.
"""

import sys
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from textprep.arrays import Array
from textprep.dataset.formats import BadShard
from textprep.hashing import Buffer
from textprep.loader import thrift

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ID_BYTES = 4
SKIP_BYTES = 32 << 10  # so little at a time stays in the processor's cache
# Numbers from parquet.thrift: the fields of PageHeader, those of DataPageHeaderV2, and an encoding.
FULL_SIZE, STORED_SIZE, HEADER_V2 = 2, 3, 8
VALUE_COUNT, NULL_COUNT, ENCODING, DEFINITION_BYTES, REPETITION_BYTES = 1, 2, 4, 5, 6
IS_COMPRESSED = 7
PLAIN = 0


class Page(NamedTuple):
    start: int  # of its values, in the file
    end: int
    id_count: int
    is_compressed: bool


def _page_at(chunk: memoryview, position: int, chunk_start: int) -> Page:
    reader = thrift.Reader(chunk, position)
    header, position = reader.struct(), reader.position
    details = header[HEADER_V2]
    level_bytes = details[DEFINITION_BYTES] + details[REPETITION_BYTES]
    if (
        details[ENCODING] != PLAIN
        or details[NULL_COUNT]
        or header[FULL_SIZE] != level_bytes + details[VALUE_COUNT] * ID_BYTES
        or details[VALUE_COUNT] <= 0
        or not 0 <= level_bytes <= header[STORED_SIZE] <= len(chunk) - position
    ):
        raise ValueError("the page is of another kind")
    return Page(
        start=chunk_start + position + level_bytes,
        end=chunk_start + position + header[STORED_SIZE],
        id_count=details[VALUE_COUNT],
        is_compressed=details.get(IS_COMPRESSED, True),
    )


def pages_in(chunk: memoryview, chunk_start: int) -> list[Page]:
    """Of a row group's ids, which begin at byte `chunk_start`. Empty if any is of another kind."""
    pages, position = [], 0
    try:
        while position < len(chunk):
            pages.append(_page_at(chunk, position, chunk_start))
            position = pages[-1].end - chunk_start
    except thrift.UNREADABLE:
        return []
    return pages


def all_ids(page: Page, data: memoryview) -> Array:
    """It fails unless the page has just as many as its header says."""
    size = page.id_count * ID_BYTES
    # Where nothing is compressed, a view would keep the file mapped.
    return _as_ids(pa.decompress(data, size, "zstd") if page.is_compressed else bytes(data), size)


def some_ids(page: Page, data: memoryview, start: int, end: int) -> Array:
    """`all_ids(page, data)[start:end]`, with nothing decompressed that comes after them."""
    skipped, size = start * ID_BYTES, (end - start) * ID_BYTES
    if not page.is_compressed:
        return _as_ids(data[skipped : skipped + size], size)
    stream = zstd.ZstdDecompressor()
    try:
        stream.decompress(data, 0)
        for position in range(0, skipped, SKIP_BYTES):
            stream.decompress(b"", min(SKIP_BYTES, skipped - position))
        return _as_ids(stream.decompress(b"", size), size)
    except (zstd.ZstdError, EOFError) as error:
        raise BadShard(str(error)) from None


def _as_ids(decoded: Buffer, size: int) -> Array:
    if len(decoded) != size:
        raise BadShard("a page has another number of ids than its header says")
    return np.frombuffer(decoded, "<i4")
