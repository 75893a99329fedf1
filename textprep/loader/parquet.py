"""Ranges of Parquet shards and indexes, with as little fetched and decoded as possible.

pyarrow decodes no less than a row group, which has about a million ids. A page has a quarter of
that, and can be decompressed only as far as the ids that are wanted. So a shuffled row takes a
twentieth of the time from a page, and a quarter of the bytes. This knows the one kind of page that
a build writes: version 2, with plain int32 values and no nulls. pyarrow decodes any other kind,
and the masks, which then go to the disk cache at a bit for each id.
"""

import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from textprep import storage
from textprep.arrays import Array, bytes_of, offsets_of, spans
from textprep.dataset.formats import BadShard
from textprep.hashing import Buffer
from textprep.loader.disk_cache import DiskCache
from textprep.loader.stored import IDS, MASK, StoredFile

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

FOOTERS = 8192  # about 3 kB each
PAGE_LISTS = 32768  # about 1.5 kB each, and a million ids
DECODED_PAGES = 64  # 1 MB each
RECENT_PAGES = 8
DECODED_ROW_GROUPS = 16  # at most 4 MB each
ID_BYTES = 4
SKIP_BYTES = 32 << 10  # so little at a time stays in the processor's cache
TAIL_BYTES = 8  # the footer's length, and "PAR1"
# Numbers from parquet.thrift: three fields that lead to a ColumnMetaData, its own, and two values.
ROW_GROUPS, COLUMNS, METADATA = 4, 1, 3
TYPE, PATH, CODEC, CHUNK_BYTES, FIRST_DATA_PAGE, DICTIONARY_PAGE = 1, 3, 4, 7, 9, 11
PARQUET_INT32, ZSTD = 1, 6

# Numbers from parquet.thrift: the fields of PageHeader, those of DataPageHeaderV2, and an encoding.
FULL_SIZE, STORED_SIZE, HEADER_V2 = 2, 3, 8
VALUE_COUNT, NULL_COUNT, ENCODING, DEFINITION_BYTES, REPETITION_BYTES = 1, 2, 4, 5, 6
IS_COMPRESSED = 7
PLAIN = 0

# Thrift's kinds of value. An integer's tells its width, which does not change how it is written.
TRUE, FALSE, BYTE, INT16, INT32, INT64, BINARY, LIST, STRUCT = 1, 2, 3, 4, 5, 6, 8, 9, 12
LONG_LIST = 15
# What reading raises, or using the fields, if the bytes are damaged or hold something else.
UNREADABLE = (LookupError, TypeError, ValueError, RecursionError)

ThriftStruct = dict[int, Any]
PageKey = tuple[int, int, int]  # the shard, the row group and the page


class Chunk(NamedTuple):
    """One column of one row group."""

    column: str
    start: int
    end: int
    is_zstd_int32: bool


class Page(NamedTuple):
    start: int  # of its values, in the file
    end: int
    id_count: int
    is_compressed: bool


class GroupList(NamedTuple):
    edges: Array  # of the row groups, in the shard's rows laid end to end
    chunks: Array  # for each row group, the bytes at which its ids start and end


class PageList(NamedTuple):
    pages: list[Page]
    edges: Array  # in the row group's ids
    checked: set[int]  # the pages that have been decompressed to their ends


class ParquetShards:
    """The ids and masks of a split's shards."""

    def __init__(
        self,
        stored: Callable[[int], StoredFile],
        slots_before: Callable[[int, Array], Array],
        disk_cache: DiskCache,
    ) -> None:
        """`slots_before` turns the edges of a shard's row groups from rows into slots."""
        self._stored_file, self._slots_before, self._disk_cache = stored, slots_before, disk_cache
        self._group_list = lru_cache(FOOTERS)(self._read_group_list)
        self._page_list = lru_cache(PAGE_LISTS)(self._read_page_list)
        self._decoded: OrderedDict[PageKey, Array] = OrderedDict()
        self._recent: deque[PageKey] = deque(maxlen=RECENT_PAGES)
        self._row_group = lru_cache(DECODED_ROW_GROUPS)(self._read_row_group)

    def parts(self, shard: int, start: int, end: int, column: str) -> Iterator[Array]:
        """The values of these slots, in one part or several."""
        for group, first, last in spans(self._group_list(shard).edges, start, end):
            if column == MASK:
                yield self._mask(shard, group, first, last)
            elif (listed := self._page_list(shard, group)).pages:
                for page, low, high in spans(listed.edges, first, last):
                    yield self._page_ids((shard, group, page), listed, low, high)
            else:
                yield self._row_group(shard, group, IDS)[first:last]

    def _page_ids(self, key: PageKey, listed: PageList, start: int, end: int) -> Array:
        if (ids := self._decoded.get(key)) is not None:
            return ids[start:end]
        shard, _, number = key
        page = listed.pages[number]
        data = self._stored_file(shard).read(page.start, page.end)
        # Some damage shows only at a page's end, so the first read takes a page whole. So does a
        # read that comes back to a page soon, since more are then likely to follow.
        if number in listed.checked and key not in self._recent:
            self._recent.append(key)
            return decode_page_range(page, data, start, end)
        self._decoded[key] = ids = decode_page(page, data)
        listed.checked.add(number)
        if len(self._decoded) > DECODED_PAGES:
            self._decoded.popitem(last=False)
        return ids[start:end]

    def _mask(self, shard: int, group: int, start: int, end: int) -> Array:
        key = MASK, shard, group
        if (bits := self._disk_cache.read(key, start // 8, (end + 7) // 8)) is not None:
            flags = np.unpackbits(np.frombuffer(bits, np.uint8)).view(np.bool_)
            return flags[start % 8 :][: end - start]
        mask = self._row_group(shard, group, MASK)
        if not self._disk_cache.is_full:
            self._disk_cache.put(key, bytes_of(np.packbits(mask)))
        return mask[start:end]

    def _read_group_list(self, shard: int) -> GroupList:
        stored = self._stored_file(shard)
        file = _open(stored)
        chunks = np.array(list(map(_bytes_of_ids, _read_chunks(stored, file))), np.int64)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        rows = offsets_of([group.num_rows for group in groups])
        return GroupList(self._slots_before(shard, rows), chunks)

    def _read_page_list(self, shard: int, group: int) -> PageList:
        start, end = self._group_list(shard).chunks[group].tolist()
        pages = list_pages(self._stored_file(shard).read(start, end), start)
        edges = offsets_of([page.id_count for page in pages])
        is_complete = edges[-1] == self._slot_count(shard, group)
        return PageList(pages if is_complete else [], edges, checked=set())

    def _read_row_group(self, shard: int, group: int, column: str) -> Array:
        file = _open(self._stored_file(shard))
        table = file.read_row_group(group, [column], use_threads=False)
        values: Array = table[column].combine_chunks().flatten().to_numpy(zero_copy_only=False)
        if len(values) != self._slot_count(shard, group):
            raise BadShard("its rows do not have the manifest's shape")
        return values

    def _slot_count(self, shard: int, group: int) -> int:
        edges = self._group_list(shard).edges
        return int(edges[group + 1] - edges[group])


def _bytes_of_ids(chunks: list[Chunk]) -> tuple[int, int]:
    """Where they start and end in the file. The range is empty if they are stored another way."""
    for chunk in chunks:
        if chunk.column == IDS and chunk.is_zstd_int32:
            return chunk.start, chunk.end
    return 0, 0


def read_columns(stored: StoredFile, names: list[str]) -> pa.Table:
    """Of a file without lists. pyarrow alone would make a request for each column."""
    file = _open(stored)
    if stored.is_read_whole:
        return file.read(names, use_threads=False)
    tables = [file.read_row_groups([], names)]
    for number, chunks in enumerate(_read_chunks(stored, file)):
        if wanted := [chunk for chunk in chunks if chunk.column in names]:
            stored.read(min(chunk.start for chunk in wanted), max(chunk.end for chunk in wanted))
        tables.append(file.read_row_group(number, names, use_threads=False))
    return pa.concat_tables(tables)


def _open(stored: StoredFile) -> pq.ParquetFile:
    if stored.is_read_whole or storage.is_local(stored.folder):
        return pq.ParquetFile(pa.BufferReader(stored.whole()), pre_buffer=False)
    return pq.ParquetFile(storage.ranged_file(stored.file.bytes, stored.read), pre_buffer=False)


def _read_chunks(stored: StoredFile, file: pq.ParquetFile) -> list[list[Chunk]]:
    """`file` is what `_open` has just returned, so its footer is at hand."""
    groups = parse_footer(stored.read, stored.file.bytes)
    if len(groups) != file.num_row_groups:
        raise BadShard("its footer does not list each row group once")
    return groups


def parse_footer(read: Callable[[int, int], memoryview], size: int) -> list[list[Chunk]]:
    """Where the columns of each row group lie. `read` gives a range of a file that pyarrow opens.

    pyarrow can tell this too. But asked for a column of a damaged footer, it may abort the process.
    """
    end = size - TAIL_BYTES
    footer = read(end - int.from_bytes(read(end, end + 4), "little"), end)
    try:
        groups = ThriftReader(footer).struct()[ROW_GROUPS]
        return [[_chunk(column[METADATA]) for column in group[COLUMNS]] for group in groups]
    except UNREADABLE:
        raise BadShard("its footer does not say where its columns lie") from None


def _chunk(fields: ThriftStruct) -> Chunk:
    start = int(fields.get(DICTIONARY_PAGE) or fields[FIRST_DATA_PAGE])
    return Chunk(
        column=str(fields[PATH][0], "utf-8"),
        start=start,
        end=start + int(fields[CHUNK_BYTES]),
        is_zstd_int32=(fields[TYPE], fields[CODEC]) == (PARQUET_INT32, ZSTD),
    )


def list_pages(chunk: memoryview, chunk_start: int) -> list[Page]:
    """Of a row group's ids, which begin at byte `chunk_start`. Empty if any is of another kind."""
    pages, position = [], 0
    try:
        while position < len(chunk):
            pages.append(_parse_page_header(chunk, position, chunk_start))
            position = pages[-1].end - chunk_start
    except UNREADABLE:
        return []
    return pages


def _parse_page_header(chunk: memoryview, position: int, chunk_start: int) -> Page:
    reader = ThriftReader(chunk, position)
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


def decode_page(page: Page, data: memoryview) -> Array:
    """It fails unless the page has just as many as its header says."""
    size = page.id_count * ID_BYTES
    # Where nothing is compressed, a view would keep the file mapped.
    return _as_ids(pa.decompress(data, size, "zstd") if page.is_compressed else bytes(data), size)


def decode_page_range(page: Page, data: memoryview, start: int, end: int) -> Array:
    """`decode_page(page, data)[start:end]`, with nothing decompressed that comes after them."""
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


class ThriftReader:
    """Thrift's compact encoding, in which Parquet writes its footer and its pages' headers."""

    def __init__(self, data: memoryview, position: int = 0) -> None:
        self.data, self.position = data, position

    def struct(self) -> ThriftStruct:
        """Its fields by number."""
        fields: ThriftStruct = {}
        number = 0
        while head := self._byte():
            step, kind = divmod(head, 16)
            number = number + step if step else self._signed()
            fields[number] = kind == TRUE if kind in (TRUE, FALSE) else self._value(kind)
        return fields

    def _value(self, kind: int) -> Any:
        if kind in (INT16, INT32, INT64):
            return self._signed()
        if kind == STRUCT:
            return self.struct()
        if kind == LIST:
            count, item_kind = divmod(self._byte(), 16)
            count = self._unsigned() if count == LONG_LIST else count
            return [self._value(item_kind) for _ in range(count)]
        if kind == BINARY:
            size = self._unsigned()
            self.position += size
            return bytes(self.data[self.position - size : self.position])
        if kind == BYTE:
            return self._byte()
        raise ValueError(f"no shard or index has a value of kind {kind}")

    def _byte(self) -> int:
        self.position += 1
        return self.data[self.position - 1]

    def _unsigned(self) -> int:
        """Each byte gives seven bits, and its eighth says whether more follow."""
        value = 0
        for shift in range(0, 64, 7):
            byte = self._byte()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise ValueError("a number has more than 64 bits")

    def _signed(self) -> int:
        """The lowest bit is the sign."""
        value = self._unsigned()
        return ~(value >> 1) if value & 1 else value >> 1
