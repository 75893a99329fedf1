"""Ranges of Parquet shards' ids and masks, with as little decoded as possible.

Ids come from single pages. Masks are decoded by pyarrow, a row group at a time, and then stashed
at a bit for each id. pyarrow also decodes any ids whose pages are not of the known kind.
"""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from textprep.arrays import Array, bytes_of, offsets_of
from textprep.dataset.formats import BadShard
from textprep.loader.edges import spans
from textprep.loader.footer import Chunk
from textprep.loader.pages import Page, all_ids, pages_in, some_ids
from textprep.loader.stash import Stash
from textprep.loader.stored import IDS, MASK, StoredFile

FOOTERS = 8192  # about 3 kB each
PAGE_LISTS = 32768  # about 1.5 kB each, and a million ids
DECODED_PAGES = 64  # 1 MB each
RECENT_PAGES = 8
DECODED_ROW_GROUPS = 16  # at most 4 MB each


PageKey = tuple[int, int, int]  # the shard, the row group and the page


class Footer(NamedTuple):
    edges: Array  # of the row groups, in the shard's rows laid end to end
    chunks: Array  # for each row group, the bytes at which its ids start and end


class PageList(NamedTuple):
    pages: list[Page]
    edges: Array  # in the row group's ids
    proven: set[int]  # the pages that have been decompressed to their ends


class ParquetShards:
    def __init__(
        self,
        stored: Callable[[int], StoredFile],
        slots_before: Callable[[int, Array], Array],
        stash: Stash,
    ) -> None:
        """`slots_before` turns the edges of a shard's row groups from rows into slots."""
        self._stored, self._slots_before, self._stash = stored, slots_before, stash
        self._footer = lru_cache(FOOTERS)(self._read_footer)
        self._page_list = lru_cache(PAGE_LISTS)(self._read_page_list)
        self._decoded: OrderedDict[PageKey, Array] = OrderedDict()
        self._recent: deque[PageKey] = deque(maxlen=RECENT_PAGES)
        self._row_group = lru_cache(DECODED_ROW_GROUPS)(self._read_row_group)

    def parts(self, shard: int, start: int, end: int, column: str) -> Iterator[Array]:
        """The values of these slots, in one part or several."""
        for group, first, last in spans(self._footer(shard).edges, start, end):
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
        data = self._stored(shard).read(page.start, page.end)
        # Some damage shows only at a page's end, so the first read takes a page whole. So does a
        # read that comes back to a page soon, since more are then likely to follow.
        if number in listed.proven and key not in self._recent:
            self._recent.append(key)
            return some_ids(page, data, start, end)
        self._decoded[key] = ids = all_ids(page, data)
        listed.proven.add(number)
        if len(self._decoded) > DECODED_PAGES:
            self._decoded.popitem(last=False)
        return ids[start:end]

    def _mask(self, shard: int, group: int, start: int, end: int) -> Array:
        key = MASK, shard, group
        if (bits := self._stash.read(key, start // 8, (end + 7) // 8)) is not None:
            flags = np.unpackbits(np.frombuffer(bits, np.uint8)).view(np.bool_)
            return flags[start % 8 :][: end - start]
        mask = self._row_group(shard, group, MASK)
        if not self._stash.is_full:
            self._stash.put(key, bytes_of(np.packbits(mask)))
        return mask[start:end]

    def _read_footer(self, shard: int) -> Footer:
        stored = self._stored(shard)
        file = stored.parquet()
        chunks = np.array(list(map(_bytes_of_ids, stored.chunks(file))), np.int64)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        rows = offsets_of([group.num_rows for group in groups])
        return Footer(self._slots_before(shard, rows), chunks)

    def _read_page_list(self, shard: int, group: int) -> PageList:
        start, end = self._footer(shard).chunks[group].tolist()
        pages = pages_in(self._stored(shard).read(start, end), start)
        edges = offsets_of([page.id_count for page in pages])
        is_complete = edges[-1] == self._slot_count(shard, group)
        return PageList(pages if is_complete else [], edges, proven=set())

    def _read_row_group(self, shard: int, group: int, column: str) -> Array:
        table = self._stored(shard).parquet().read_row_group(group, [column], use_threads=False)
        values: Array = table[column].combine_chunks().flatten().to_numpy(zero_copy_only=False)
        if len(values) != self._slot_count(shard, group):
            raise BadShard("its rows do not have the manifest's shape")
        return values

    def _slot_count(self, shard: int, group: int) -> int:
        edges = self._footer(shard).edges
        return int(edges[group + 1] - edges[group])


def _bytes_of_ids(chunks: list[Chunk]) -> tuple[int, int]:
    """Where they start and end in the file. The range is empty if they are stored another way."""
    for chunk in chunks:
        if chunk.column == IDS and chunk.is_zstd_int32:
            return chunk.start, chunk.end
    return 0, 0
