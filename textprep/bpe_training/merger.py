"""A merger holds some of the distinct pieces, laid end to end in order of first appearance.

There is a cell for each byte and one between pieces. A token's first cell holds its id and its last
holds `-2 - id`, so both neighbours are found from lengths; no cell inside it looks like an id.

All occurrences of a pair are made by one merge, in ascending position, so they form a fixed slice
of `places`, in which they later die. So a pair's count only falls, and its first place only rises.
The merger follows only the pairs that the coordinator has numbered.

`--merge-shards` sets the number of mergers, so messages call one a merge shard.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from textprep.arrays import Array, offsets_of, with_room
from textprep.bpe_training.counting import Counts
from textprep.bpe_training.pair_table import EMPTY, halves, key_of, new_table, slot_of
from textprep.errors import UsageError
from textprep.jit import inlined, kernel, prefetch, signed

BETWEEN = -1
TOKEN, WEIGHT = range(2)  # of a cell; WEIGHT indexes a small table of counts
KEY, COUNT, FIRST, START, END, TOUCHED = range(6)  # of a pair
NOWHERE = 1 << 62
LOOK_AHEAD = 12
STRIDE_BITS = 5
SMALL_COUNTS = 1 << 12
BYTES_PER_CELL = 28  # measured at the peak, with all that goes with a cell


class Report(NamedTuple):
    """What a round changed."""

    changed: Array  # rows of (pair's number, count, first)
    new: Array  # rows of (pair's key, count, first)
    merged: int  # occurrences in the corpus


class _State(NamedTuple):
    cells: Array
    weights: Array
    lengths: Array  # of each id, in bytes
    pairs: Array
    numbers: Array  # hash table: key to row of `pairs`
    places: Array


class Merger:
    def __init__(self, parts: list[Counts], vocabulary: int, least_count: int | None) -> None:
        """Empties `parts`. A merger that is alone is given `least_count`, and reports no less."""
        self.least_count = least_count
        firsts = np.concatenate([part.firsts for part in parts])
        lengths = np.concatenate([part.pieces.lengths for part in parts])
        weights, weight_of = _weights(np.concatenate([part.counts for part in parts]))
        order = np.argsort(firsts)
        starts = offsets_of(lengths[order] + 1) + 1
        if starts[-1] >= 1 << 31:
            raise UsageError("A merge shard would hold over 2 GB of pieces. Raise --merge-shards.")
        cells, places = np.full((starts[-1], 2), BETWEEN, np.int32), np.empty_like(order)
        places[order] = starts[:-1]
        while parts:
            text, offsets = parts.pop().pieces
            rest = len(places) - len(offsets) + 1
            _lay_out(np.array(text), offsets, places[rest:], weight_of[rest:], cells)
            places, weight_of = places[:rest], weight_of[:rest]
        if least_count is None:
            self._starts, self._firsts = starts, firsts[order]
            strides = np.arange(0, len(cells), 1 << STRIDE_BITS)
            self._piece_at = np.maximum(np.searchsorted(starts, strides, "right") - 1, 0)
        self._state = _State(
            cells,
            weights,
            np.ones(vocabulary, np.int64),
            np.zeros((0, 6), np.int64),
            _numbered(np.zeros((0, 6), np.int64), 0),
            np.zeros(2 * len(cells), np.int32),  # pages are used only once they are written
        )
        self._next_id, self._pairs, self._places = 256, 0, 0

    def start(self) -> Report:
        found = _tally_bytes(self._state)
        self._file = partial(_file_bytes, found=found)
        return self._report(np.empty((0, 3), np.int64), found, 0)

    def merge(self, verdicts: Array, total_pairs: int, batch: Array) -> Report:
        """`verdicts` numbers the last report's new pairs, -1 for "forget it".

        `batch` has rows of (pair's number, left id, right id), which make the next ids in turn.
        """
        self._follow(verdicts, total_pairs)
        changed, born, merged = _merge(self._state, batch, self._next_id)
        self._next_id += len(batch)
        found, kinds = _tally(self._state, born, min(2 * len(batch) * self._next_id, len(born)))
        self._file = partial(_file_born, born=born, kinds=kinds)
        return self._report(changed, found, merged)

    def _report(self, changed: Array, found: Array, merged: int) -> Report:
        told = np.flatnonzero(found[:, COUNT] >= (self.least_count or 0))
        self._pending = found, told
        new = found[told, : FIRST + 1]
        if self.least_count is None:
            for rows in (changed, new):
                _to_corpus_order(rows, self._piece_at, self._starts, self._firsts)
        return Report(changed, np.ascontiguousarray(new), merged)

    def _follow(self, verdicts: Array, total_pairs: int) -> None:
        found, told = self._pending
        number_of = np.full(len(found), -1, np.int64)
        number_of[told] = verdicts
        state, places = self._state, self._places + int(found[number_of >= 0, END].sum())
        numbers = state.numbers
        if 2 * total_pairs > len(numbers):
            numbers = _numbered(state.pairs[: self._pairs], 2 * total_pairs)
        self._state = state._replace(
            pairs=with_room(state.pairs, total_pairs),
            numbers=numbers,
            places=with_room(state.places, places),
        )
        self._file(self._state, _make_room(self._state, found, number_of, self._places))
        self._pairs, self._places = total_pairs, places
        del self._pending, self._file


def _weights(counts: Array) -> tuple[Array, Array]:
    """A table, and each count's index in it. Nearly all counts are small, and their own index."""
    is_large = counts >= SMALL_COUNTS
    large, numbers = np.unique(counts[is_large], return_inverse=True)
    counts[is_large] = SMALL_COUNTS + numbers
    return np.append(np.arange(SMALL_COUNTS), large), counts


@kernel
def _lay_out(text: Array, offsets: Array, places: Array, weight_of: Array, cells: Array) -> None:
    for piece in range(len(places)):
        for at in range(offsets[piece + 1] - offsets[piece]):
            cells[places[piece] + at, TOKEN] = text[offsets[piece] + at]
            cells[places[piece] + at, WEIGHT] = weight_of[piece]


@kernel
def _tally_bytes(state: _State) -> Array:
    """As `_tally`, for all places at the start, when a pair is its own slot."""
    cells, weights = state.cells, state.weights
    found = np.zeros((1 << 16, END + 1), np.int64)
    for place in range(len(cells) - 2, -1, -1):
        left, right = cells[place, TOKEN], cells[place + 1, TOKEN]
        if left | right >= 0:
            kind = left << 8 | right
            found[kind, KEY], found[kind, FIRST] = key_of(left, right), place
            found[kind, COUNT] += weights[cells[place, WEIGHT]]
            found[kind, END] += 1
    return found[found[:, END] > 0]


@kernel
def _numbered(pairs: Array, room: int) -> Array:
    table = new_table(room)
    for number in range(len(pairs)):
        if pairs[number, COUNT] > 0:
            slot = slot_of(table, pairs[number, KEY])
            table[slot, 0], table[slot, 1] = pairs[number, KEY], number
    return table


@kernel
def _tally(state: _State, born: Array, most_pairs: int) -> tuple[Array, Array]:
    """The distinct pairs at these places, with their occurrences in END; and each place's pair."""
    cells, weights, lengths = state.cells, state.weights, state.lengths
    table, found = new_table(most_pairs), np.empty((most_pairs, 6), np.int64)
    kinds, size = np.empty(len(born), np.int32), 0
    for index in range(len(born)):
        prefetch(cells, 8 * signed(born[min(index + LOOK_AHEAD, len(born) - 1)]))
        place = born[index]
        key = key_of(cells[place, TOKEN], cells[place + lengths[cells[place, TOKEN]], TOKEN])
        slot = slot_of(table, key)
        if table[slot, 0] == EMPTY:
            table[slot, 0], table[slot, 1] = key, size
            found[size, KEY], found[size, FIRST] = key, place
            found[size, COUNT] = found[size, END] = 0
            size += 1
        kinds[index] = kind = table[slot, 1]
        found[kind, COUNT] += weights[cells[place, WEIGHT]]
        found[kind, END] += 1
    return found[:size], kinds


@kernel
def _make_room(state: _State, found: Array, number_of: Array, free: int) -> Array:
    """Enters the pairs that got a number. Returns where each pair's places start, else -1."""
    pairs, numbers = state.pairs, state.numbers
    cursors = np.full(len(found), -1, np.int64)
    for kind in range(len(found)):
        number = number_of[kind]
        if number >= 0:
            for column in (KEY, COUNT, FIRST):
                pairs[number, column] = found[kind, column]
            pairs[number, START] = cursors[kind] = free
            pairs[number, END] = free = free + found[kind, END]
            slot = slot_of(numbers, found[kind, KEY])
            numbers[slot, 0], numbers[slot, 1] = found[kind, KEY], number
    return cursors


@kernel
def _file_born(state: _State, cursors: Array, born: Array, kinds: Array) -> None:
    places = state.places
    for index in range(len(born)):
        cursor = cursors[kinds[index]]
        if cursor >= 0:
            places[cursor] = born[index]
            cursors[kinds[index]] += 1


@kernel
def _file_bytes(state: _State, starts: Array, found: Array) -> None:
    cells, places, cursors = state.cells, state.places, np.full(1 << 16, -1, np.int32)
    for kind in range(len(found)):
        left, right = halves(found[kind, KEY])
        cursors[left << 8 | right] = starts[kind]
    for place in range(len(cells) - 1):
        kind = cells[place, TOKEN] << 8 | cells[place + 1, TOKEN]
        if kind >= 0 and cursors[kind] >= 0:
            places[cursors[kind]] = place
            cursors[kind] += 1


@inlined
def _before(cells: Array, lengths: Array, place: int) -> tuple[int, int]:
    """The id and place of the token before; BETWEEN at a piece's start."""
    token = signed(cells[place - 1, TOKEN])
    if token >= BETWEEN:
        return token, place - 1
    return -2 - token, place - lengths[-2 - token]


@kernel
def _merge(state: _State, batch: Array, first_id: int) -> tuple[Array, Array, int]:
    """Returns the old pairs that changed, the places of new pairs, and the occurrences merged."""
    cells, weights, lengths, pairs, numbers, places = state
    most = (pairs[batch[:, 0], END] - pairs[batch[:, 0], START]).sum()
    made, touched = np.empty(most, np.int32), np.empty(min(2 * most, len(pairs)), np.int64)
    made_count = touched_count = merged = 0
    for step in range(len(batch)):
        number, left, right, new = batch[step, 0], batch[step, 1], batch[step, 2], first_id + step
        lengths[new] = lengths[left] + lengths[right]
        end = pairs[number, END]
        for index in range(pairs[number, START], end):
            prefetch(cells, 8 * signed(places[min(index + LOOK_AHEAD, end - 1)]))
            place = signed(places[index])
            middle = place + lengths[left]
            if cells[place, TOKEN] != left or cells[middle, TOKEN] != right:
                continue
            weight, after = weights[cells[place, WEIGHT]], place + lengths[new]
            for side in range(2):
                if side:
                    other, key = signed(cells[after, TOKEN]), key_of(right, cells[after, TOKEN])
                else:
                    other = _before(cells, lengths, place)[0]
                    key = key_of(other, left)
                # A pair with an id of this round has not been counted yet.
                lost = numbers[slot_of(numbers, key), 1] if 0 <= other < first_id else EMPTY
                if lost != EMPTY:
                    pairs[lost, COUNT] -= weight
                    if not pairs[lost, TOUCHED]:
                        pairs[lost, TOUCHED], touched[touched_count] = 1, lost
                        touched_count += 1
            cells[middle, TOKEN] = cells[after - 1, TOKEN] = -2 - new
            cells[place, TOKEN], made[made_count] = new, place
            made_count, merged = made_count + 1, merged + weight
    return (
        _changes(state, touched[:touched_count]),
        _born(state, made[:made_count], first_id),
        merged,
    )


@kernel
def _changes(state: _State, touched: Array) -> Array:
    cells, lengths, pairs, places = state.cells, state.lengths, state.pairs, state.places
    changed = np.empty((len(touched), 3), np.int64)
    for row in range(len(touched)):
        prefetch(cells, 8 * pairs[touched[min(row + LOOK_AHEAD, len(touched) - 1)], FIRST])
        number = touched[row]
        left, right = halves(pairs[number, KEY])
        first, start = pairs[number, FIRST], pairs[number, START]
        while cells[first, TOKEN] != left or cells[first + lengths[left], TOKEN] != right:
            start += 1
            if start >= pairs[number, END] or pairs[number, COUNT] == 0:
                break
            first = signed(places[start])
        pairs[number, FIRST], pairs[number, START], pairs[number, TOUCHED] = first, start, 0
        changed[row, 0], changed[row, COUNT] = number, pairs[number, COUNT]
        changed[row, FIRST] = first if pairs[number, COUNT] else NOWHERE
    return changed


@kernel
def _born(state: _State, made: Array, first_id: int) -> Array:
    """A pair of two new ids is listed by its right one alone."""
    cells, lengths = state.cells, state.lengths
    born, count = np.empty(2 * len(made), np.int32), 0
    for index in range(len(made)):
        prefetch(cells, 8 * signed(made[min(index + LOOK_AHEAD, len(made) - 1)]))
        place = signed(made[index])
        before, born[count] = _before(cells, lengths, place)
        count += before != BETWEEN
        born[count] = place
        count += 0 <= cells[place + lengths[cells[place, TOKEN]], TOKEN] < first_id
    return born[:count]


@kernel
def _to_corpus_order(rows: Array, piece_at: Array, starts: Array, firsts: Array) -> None:
    for row in range(len(rows)):
        far = rows[min(row + 2 * LOOK_AHEAD, len(rows) - 1), FIRST] >> STRIDE_BITS
        near = rows[min(row + LOOK_AHEAD, len(rows) - 1), FIRST] >> STRIDE_BITS
        prefetch(piece_at, 8 * far)
        for array in (starts, firsts):
            prefetch(array, 8 * piece_at[min(near, len(piece_at) - 1)])
        place = rows[row, FIRST]
        if place != NOWHERE:
            piece = piece_at[place >> STRIDE_BITS]
            while starts[piece + 1] <= place:
                piece += 1
            rows[row, FIRST] = firsts[piece] + place - starts[piece]
