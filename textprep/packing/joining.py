"""Files to the sequences that rows are filled with: repositories, and the chunks of infills.

    [start] header  lead text  lead text ... [end]

A header is a repository's marker and name, and a lead is a file's marker and path. A block has a
file's first lead among its ids, and both in its table, for where they must be written again.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct

from textprep.arrays import Array, Ragged, offsets_of
from textprep.packing.placement import Pieces

# Columns of a block's table. The first has the lengths of a file's infills, or null.
COLUMNS = CUTS, GROUP, HEADER, LEAD = "infill_lengths", "group", "header", "lead"
NO_IDS = np.empty(0, np.uint32)
BEFORE, AFTER = 1, 2


class JoinRule(Struct, frozen=True):
    sources: tuple[int, ...]  # those that are laid out here. The others' documents pass as they are
    start: tuple[int, ...]  # none or one id, as is the next
    end: tuple[int, ...]
    seq_len: int | None  # if a sequence must fit in a row
    # The ids after which a file is best cut, and those before which: a newline and an indent.
    line_ends: tuple[int, ...] = ()
    line_starts: tuple[int, ...] = ()


class NoRoom(Exception):
    """For the file in this row of the table."""


class Entries(NamedTuple):
    """Stretches of the sequences' flat ids, which they cover. Each is of one file."""

    row: Array  # of the table
    length: Array
    offset: Array  # among all of its file's
    is_joined: Array  # to the one before it, in one sequence


class Joiner:
    """Takes a table's documents, in their order."""

    def __init__(self, rule: JoinRule, documents: Ragged, table: pa.Table) -> None:
        self.rule, self.dtype = rule, documents.values.dtype
        self.start, self.end = (np.array(ids, self.dtype) for ids in (rule.start, rule.end))
        self.cut_at = np.zeros(max(rule.line_ends + rule.line_starts, default=0) + 2, np.int8)
        self.cut_at[list(rule.line_starts)], self.cut_at[list(rule.line_ends)] = BEFORE, AFTER
        self.parts: list[Array] = []
        self.line_cuts = self.hard_cuts = 0
        self._entries: list[list[int]] = []
        self._used = 0  # by the sequence that is open

        def column(name: str) -> list[object]:
            return table[name].to_pylist() if name in table.column_names else [None] * len(table)

        keys, last_key = column("key"), None
        rows = zip(*map(column, ("source", CUTS, HEADER, LEAD)), documents.to_arrays(), strict=True)
        for row, (source, infills, header, lead, ids) in enumerate(rows):
            if header is None or keys[row] != last_key:
                self._close()
            last_key = keys[row]
            if source not in rule.sources:
                self.parts.append(ids)
                self._entries.append([row, len(ids), False])
            else:
                self._add_file(row, ids, infills, _as_ids(header), _as_ids(lead))
        self._close()

    def _add_file(
        self, row: int, ids: Array, infills: list[int] | None, header: Array, lead: Array
    ) -> None:
        room = (self.rule.seq_len or 1 << 62) - len(self.end)
        most = room - len(self.start) - len(header)
        chunks: Iterator[list[Array]] = iter([[ids]])
        if infills:
            chunks = ([ids[start:end]] for start, end in pairwise(offsets_of(infills).tolist()))
            self.line_cuts += len(infills) - 1
        elif len(header) and len(ids) > most:
            if most <= len(lead):
                raise NoRoom(row)
            chunks = self._cut_file(ids, most, lead)
        for chunk in chunks:
            if not len(header) or self._used + sum(map(len, chunk)) > room:
                self._close()
            parts = chunk if self._used else [self.start, header, *chunk]
            self.parts += parts
            self._entries.append([row, length := sum(map(len, parts)), self._used > 0])
            self._used += length

    def _cut_file(self, ids: Array, most: int, lead: Array) -> Iterator[list[Array]]:
        """At the last line's end that fits, unless that would leave a row half empty."""
        cut_at = self.cut_at.take(ids, mode="clip")
        line_ends = np.flatnonzero(cut_at) + (cut_at[cut_at > 0] == AFTER)
        start, before = 0, NO_IDS
        while (limit := start + most - len(before)) < len(ids):
            count = line_ends.searchsorted(limit, "right")
            end = int(line_ends[count - 1]) if count else 0
            if is_hard := end <= max((start + limit) // 2, len(lead)):
                end = limit
            self.hard_cuts, self.line_cuts = (
                self.hard_cuts + is_hard,
                self.line_cuts + (not is_hard),
            )
            yield [before, ids[start:end]]
            start, before = end, lead
        yield [before, ids[start:]]

    def _close(self) -> None:
        if self._used:
            self.parts.append(self.end)
            self._entries[-1][1] += len(self.end)
        self._used = 0

    def entries(self) -> Entries:
        row, length, is_joined = np.array(self._entries, np.int64).reshape(-1, 3).T
        starts = offsets_of(length)[:-1]
        return Entries(row, length, starts - starts[row.searchsorted(row)], is_joined > 0)


def _as_ids(data: object) -> Array:
    return np.frombuffer(data, "<u4") if isinstance(data, bytes) else NO_IDS


def trace_pieces(pieces: Pieces, entries: Entries) -> tuple[Array, dict[str, Array]]:
    """Cuts the pieces where files change. Returns each part's row, and its columns of an index."""
    edges, ends = offsets_of(entries.length), pieces.start + pieces.length
    lowest = edges.searchsorted(pieces.start, "right") - 1
    counts = edges.searchsorted(ends) - lowest
    piece = np.repeat(np.arange(len(counts)), counts)
    number = np.arange(len(piece)) - offsets_of(counts)[piece]
    entry = lowest[piece] + number
    start = np.maximum(edges[entry], pieces.start[piece])
    # A sequence's first piece may start after a delimiter that was discarded.
    is_head = (start == edges[entry]) | ((number == 0) & (pieces.number[piece] == 0))
    return entries.row[entry], {
        "start": pieces.position[piece] + start - pieces.start[piece],
        "length": np.minimum(edges[entry + 1], ends[piece]) - start,
        "offset": entries.offset[entry] + start - edges[entry],
        "first": is_head & (entries.offset[entry] == 0),
        "joined": entries.is_joined[entry] | ~is_head,
    }
