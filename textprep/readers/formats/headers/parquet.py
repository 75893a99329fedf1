"""Parquet's page headers, which say what a page unpacks to.

pyarrow does not show them, and we must know the size before it unpacks an oversized record.
"""

import io
import struct
from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO

import pyarrow as pa

from textprep.readers.formats.columns import Packed
from textprep.readers.problems import BadFile

# Field numbers and codes, from parquet.thrift.
UNPACKED_SIZE, STORED_SIZE, DATA, DICTIONARY, DATA_V2 = 2, 3, 5, 7, 8
VALUES, ENCODING = 1, 2
V2_ENCODING, V2_LEVEL_SIZES, V2_IS_COMPRESSED = 4, (5, 6), 7
PLAIN = 0
# Types of Thrift's compact protocol. A page header has no others.
TRUE, FALSE, INTEGERS, BINARY, STRUCT = 1, 2, (4, 5, 6), 8, 12
LENGTH = struct.Struct("<I")
MOST_BYTES_LOOKED_AT = 1_600_000_000

Header = dict[int, Any]


def pages_of(file: BinaryIO, chunk: Any, column: Any) -> Iterator[Packed]:
    """`chunk` is a column's metadata in one row group, and `column` its schema."""
    position = chunk_start(chunk)
    end, left = position + chunk.total_compressed_size, chunk.num_values
    while position < end and left > 0:
        try:
            file.seek(position)
            header = _struct(file)
            size, stored = header[UNPACKED_SIZE], header[STORED_SIZE]
            values = _details(header).get(VALUES, 0)
            if min(size, stored, values) < 0:
                raise ValueError
        except (LookupError, ValueError, TypeError, AttributeError, OverflowError, RecursionError):
            raise BadFile("the Parquet file is cut short or corrupt (a page's header)") from None
        body = file.tell()
        position, left = body + stored, left - (0 if DICTIONARY in header else values)
        yield Packed(size, values, partial(_largest_value, file, body, header, chunk, column))


def _details(header: Header) -> Header:
    return header.get(DATA) or header.get(DATA_V2) or header.get(DICTIONARY) or {}


def chunk_start(chunk: Any) -> int:
    first_data: int = chunk.data_page_offset
    return min(chunk.dictionary_page_offset or first_data, first_data)


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 64, 7):
        byte = file.read(1)[0]
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError


def _signed(file: BinaryIO) -> int:
    zigzag = _varint(file)
    return zigzag >> 1 ^ -(zigzag & 1)


def _struct(file: BinaryIO) -> Header:
    fields: Header = {}
    number = 0
    while byte := file.read(1)[0]:
        step, kind = divmod(byte, 16)
        number = number + step if step else _signed(file)
        if kind in INTEGERS:
            fields[number] = _signed(file)
        elif kind in (TRUE, FALSE):
            fields[number] = kind == TRUE
        elif kind == STRUCT:
            fields[number] = _struct(file)
        elif kind == BINARY:
            file.seek(_varint(file), io.SEEK_CUR)
        else:
            raise ValueError
    return fields


def _largest_value(file: BinaryIO, body: int, header: Header, chunk: Any, column: Any) -> int:
    """Only plain strings are looked at. Any other page counts as one value."""
    size: int = header[UNPACKED_SIZE]
    is_strings = chunk.physical_type == "BYTE_ARRAY" and not column.max_repetition_level
    if not is_strings or size + header[STORED_SIZE] > MOST_BYTES_LOOKED_AT:
        return size
    try:
        details, codec, levels, position = _details(header), chunk.compression, 0, 0
        encoding = PLAIN if DICTIONARY in header else details.get(ENCODING, PLAIN)
        if DATA_V2 in header:
            encoding, levels = details[V2_ENCODING], sum(details[n] for n in V2_LEVEL_SIZES)
            codec = codec if details.get(V2_IS_COMPRESSED, True) else "UNCOMPRESSED"
        if encoding != PLAIN:
            return size
        file.seek(body + levels)
        data = file.read(header[STORED_SIZE] - levels)
        if codec != "UNCOMPRESSED":
            data = pa.decompress(data, size - levels, "lz4_raw" if codec == "LZ4" else codec)
        if DATA in header and column.max_definition_level:
            position = LENGTH.size + LENGTH.unpack_from(data)[0]
        largest = 0
        for _ in range(details[VALUES]):
            if position < len(data):  # nulls are counted, but not stored
                (length,) = LENGTH.unpack_from(data, position)
                largest, position = max(largest, length), position + LENGTH.size + length
    except (LookupError, ValueError, TypeError, AttributeError, struct.error):
        return size
    return largest
