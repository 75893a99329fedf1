"""A merger holds some of the distinct pieces, laid end to end in order of first appearance.

There is a cell for each byte and one between pieces. A token's first cell holds its id, and in the
bits below that, the index of its piece's count in `weights`. A longer token's last cell holds minus
its length, which leads back to the first. No cell inside a token looks like an id.

All occurrences of a pair are made by one merge, in ascending position, so they form a fixed slice
of `places`, in which they later die. So a pair's count only falls, and its first place only rises.
The merger follows only the pairs that the coordinator has numbered.

`--merge-shards` sets the number of mergers, so messages call one a merge shard.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from textprep.arrays import Array, offsets_of, with_room
from textprep.bpe_training.counting import MIXER, Counts
from textprep.errors import UsageError
from textprep.jit import inlined, kernel, prefetch, signed, times

BETWEEN = -1
KEY, COUNT, FIRST, START, END, TOUCHED = range(6)  # of a pair that is followed
PLACES, REPLACED = 3, 4  # of a new pair, after KEY, COUNT and FIRST
NOWHERE = 1 << 62
LOOK_AHEAD = 24
STRIDE_BITS = 5
SMALL_COUNTS = 1 << 12
BYTES_PER_CELL = 28  # measured at the peak, with all that goes with a cell

EMPTY = -1  # a slot of a hash table


class Report(NamedTuple):
    """What a round changed."""

    changed: Array  # rows of (pair's number, count, first)
    new: Array  # rows of (pair's key, count, first)
    merged: int  # occurrences in the corpus


class _State(NamedTuple):
    cells: Array
    weight_bits: int
    weights: Array  # the counts that pieces have
    lengths: Array  # of each id, in bytes
    pairs: Array
    numbers: Array  # hash table: key to row of `pairs`
    places: Array


class _NewPairs(NamedTuple):
    """The pairs that a round made."""

    found: Array  # a row for each distinct pair, or "kind"
    places: Array  # of each occurrence
    kinds: Array  # of each occurrence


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
        weight_bits = (len(weights) - 1).bit_length()
        cell_type = np.int32 if vocabulary << weight_bits <= 1 << 31 else np.int64
        cells, places = np.full(starts[-1], BETWEEN, cell_type), np.empty_like(order)
        places[order] = starts[:-1]
        while parts:
            text, offsets = parts.pop().pieces
            rest = len(places) - len(offsets) + 1
            _lay_out(np.array(text), offsets, places[rest:], weight_of[rest:], cells, weight_bits)
            places, weight_of = places[:rest], weight_of[:rest]
        if least_count is None:
            self._starts, self._firsts = starts, firsts[order]
            strides = np.arange(0, len(cells), 1 << STRIDE_BITS)
            self._piece_at = np.maximum(np.searchsorted(starts, strides, "right") - 1, 0)
        self._state = _State(
            cells,
            weight_bits,
            weights,
            np.ones(vocabulary, np.int64),
            np.zeros((0, 6), np.int64),
            _index_pairs(np.zeros((0, 6), np.int64), 0),
            np.zeros(2 * len(cells), np.int32),  # pages are used only once they are written
        )
        self._next_id, self._pairs, self._places = 256, 0, 0
        self._most_places = len(cells)  # before their gaps are closed

    def start(self) -> Report:
        found = _tally_bytes(self._state)
        found = found[found[:, PLACES] > 0]
        self._store_places = partial(_store_byte_places, found=found)
        return self._report(np.empty((0, 3), np.int64), found, 0)

    def merge(self, verdicts: Array, total_pairs: int, batch: Array) -> Report:
        """`verdicts` numbers the last report's new pairs, -1 for "forget it".

        `batch` has rows of (pair's number, left id, right id), which make the next ids in turn.
        """
        self._follow(verdicts, total_pairs)
        made, merged = _merge(self._state, batch, self._next_id)
        changed = _collect_changes(self._state, _discount_old(self._state, made.found))
        _discount_new(self._state, made, self._next_id)
        self._state.pairs[batch[:, 0], COUNT] = 0
        self._next_id += len(batch)
        self._store_places = partial(_store_new_places, made=made)
        return self._report(changed, made.found, merged)

    def _report(self, changed: Array, found: Array, merged: int) -> Report:
        told = np.flatnonzero(found[:, COUNT] >= (self.least_count or 1))
        self._pending = found, told
        new = np.ascontiguousarray(found.take(told, axis=0)[:, : FIRST + 1])
        if self.least_count is None:
            for rows in (changed, new):
                _to_corpus_order(rows, self._piece_at, self._starts, self._firsts)
        return Report(changed, new, merged)

    def _follow(self, verdicts: Array, total_pairs: int) -> None:
        found, told = self._pending
        number_of = np.full(len(found), -1, np.int64)
        number_of[told] = verdicts
        more_places = int(found[told[verdicts >= 0], PLACES].sum())
        if self._places + more_places > self._most_places:
            self._free_places(more_places)
        state, places = self._state, self._places + more_places
        numbers = state.numbers
        if 2 * total_pairs > len(numbers):
            numbers = _index_pairs(state.pairs[: self._pairs], 2 * total_pairs)
        self._state = state._replace(
            pairs=with_room(state.pairs, total_pairs),
            numbers=numbers,
            places=with_room(state.places, places),
        )
        self._store_places(self._state, _make_room(self._state, found, number_of, self._places))
        self._pairs, self._places = total_pairs, places
        del self._pending, self._store_places

    def _free_places(self, wanted: int) -> None:
        """Takes back the slices of pairs that are gone. They would double the size of `places`."""
        pairs = self._state.pairs[: self._pairs]
        is_gone = pairs[:, COUNT] == 0
        pairs[is_gone, START] = pairs[is_gone, END] = 0
        living = np.flatnonzero(~is_gone)
        self._places = _close_gaps(self._state, living[np.argsort(pairs[living, START])])
        # With an eighth to spare, the moving stays in proportion to the places that are added.
        self._most_places = max(self._most_places, (self._places + wanted) * 9 // 8)


def _weights(counts: Array) -> tuple[Array, Array]:
    """A table, and each count's index in it. Nearly all counts are small, and their own index."""
    is_large = counts >= SMALL_COUNTS
    large, numbers = np.unique(counts[is_large], return_inverse=True)
    counts[is_large] = SMALL_COUNTS + numbers
    return np.append(np.arange(SMALL_COUNTS), large), counts


@inlined
def _token(state: _State, place: int) -> int:
    """The id that starts here. It is negative inside a token, and between pieces."""
    return signed(state.cells[np.uint64(place)]) >> state.weight_bits


@inlined
def _weight(state: _State, place: int) -> int:
    index = state.cells[np.uint64(place)] & ((1 << state.weight_bits) - 1)
    return signed(state.weights[np.uint64(index)])


@inlined
def _is_at(state: _State, place: int, left: int, right: int) -> bool:
    return _token(state, place) == left and _token(state, place + state.lengths[left]) == right


@inlined
def _prefetch_cell(state: _State, place: int) -> None:
    prefetch(state.cells, state.cells.itemsize * signed(place))


@kernel
def _lay_out(
    text: Array, offsets: Array, places: Array, weight_of: Array, cells: Array, weight_bits: int
) -> None:
    for piece in range(len(places)):
        prefetch(cells, cells.itemsize * places[min(piece + LOOK_AHEAD, len(places) - 1)])
        start, place, weight = offsets[piece], places[piece], weight_of[piece]
        for at in range(offsets[piece + 1] - start):
            cells[np.uint64(place + at)] = text[np.uint64(start + at)] << weight_bits | weight


@kernel
def _tally_bytes(state: _State) -> Array:
    """A row for every pair of bytes, whether or not it occurs."""
    found = np.zeros((1 << 16, PLACES + 1), np.int64)
    for place in range(len(state.cells) - 2, -1, -1):
        left, right = _token(state, place), _token(state, place + 1)
        if left | right >= 0:
            kind = left << 8 | right
            found[kind, KEY], found[kind, FIRST] = pair_key(left, right), place
            found[kind, COUNT] += _weight(state, place)
            found[kind, PLACES] += 1
    return found


@kernel
def _index_pairs(pairs: Array, room: int) -> Array:
    table = new_table(room)
    for number in range(len(pairs)):
        if pairs[number, COUNT] > 0:
            slot = find_slot(table, pairs[number, KEY])
            table[slot, 0], table[slot, 1] = pairs[number, KEY], number
    return table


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
            pairs[number, END] = free = free + found[kind, PLACES]
            slot = find_slot(numbers, found[kind, KEY])
            numbers[slot, 0], numbers[slot, 1] = found[kind, KEY], number
    return cursors


@kernel
def _close_gaps(state: _State, numbers: Array) -> int:
    """Moves these pairs' slices, which ascend, to the front. Returns where the last one ends."""
    pairs, places, free = state.pairs, state.places, 0
    for number in numbers:
        start, size = pairs[number, START], pairs[number, END] - pairs[number, START]
        for index in range(size):
            places[np.uint64(free + index)] = places[np.uint64(start + index)]
        pairs[number, START], pairs[number, END] = free, free + size
        free += size
    return free


@kernel
def _store_new_places(state: _State, cursors: Array, made: _NewPairs) -> None:
    for index in range(len(made.places)):
        kind = np.uint64(made.kinds[index])
        if cursors[kind] >= 0:
            state.places[np.uint64(cursors[kind])] = made.places[index]
            cursors[kind] += 1


@kernel
def _store_byte_places(state: _State, starts: Array, found: Array) -> None:
    places, cursors = state.places, np.full(1 << 16, -1, np.int32)
    for kind in range(len(found)):
        left, right = split_key(found[kind, KEY])
        cursors[left << 8 | right] = starts[kind]
    for place in range(len(state.cells) - 1):
        kind = _token(state, place) << 8 | _token(state, place + 1)
        if kind >= 0 and cursors[kind] >= 0:
            places[cursors[kind]] = place
            cursors[kind] += 1


@inlined
def _add_occurrence(made: _NewPairs, index: int, kind: int, place: int, weight: int) -> None:
    """One occurrence of a new pair."""
    made.places[np.uint64(index)], made.kinds[np.uint64(index)] = place, kind
    made.found[np.uint64(kind), COUNT] += weight
    made.found[np.uint64(kind), PLACES] += 1


@inlined
def _add_pair(found: Array, kind: int, key: int, replaced: int, first: int) -> None:
    """A new pair, which has no occurrence yet."""
    found[kind, KEY], found[kind, REPLACED], found[kind, FIRST] = key, replaced, first
    found[kind, COUNT] = found[kind, PLACES] = 0


@kernel
def _merge(state: _State, batch: Array, first_id: int) -> tuple[_NewPairs, int]:
    """Returns the new pairs, and the occurrences merged. No count is lowered yet.

    Merging (a, b) into c turns (x, a) into (x, c), and (b, y) into (c, y). So within one merge, the
    neighbour's id is enough to find a new pair, and each new pair has replaced one other.
    """
    cells, lengths, pairs, places = state.cells, state.lengths, state.pairs, state.places
    ids, most = first_id + len(batch), 0
    for step in range(len(batch)):
        most += 2 * (pairs[batch[step, 0], END] - pairs[batch[step, 0], START])
    found = np.empty((min(most, 2 * len(batch) * ids), REPLACED + 1), np.int64)
    made = _NewPairs(found, np.empty(most, np.int32), np.empty(most, np.int32))
    kind_before, kind_after = np.full(ids, -1, np.int32), np.full(ids, -1, np.int32)
    kinds = occurrences = merged = 0
    for step in range(len(batch)):
        number, left, right, new = batch[step, 0], batch[step, 1], batch[step, 2], first_id + step
        left_length = lengths[left]
        lengths[new] = length = left_length + lengths[right]
        earlier_kinds, end = kinds, pairs[number, END]
        for index in range(pairs[number, START], end):
            _prefetch_cell(state, places[min(index + LOOK_AHEAD, end - 1)])
            place = signed(places[index])
            if _token(state, place) != left or _token(state, place + left_length) != right:
                continue
            weight = _weight(state, place)
            merged += weight

            start = place + min(cells[place - 1], -1)
            before, after = _token(state, start), _token(state, place + length)
            cells[place] += (new - left) << state.weight_bits
            cells[place + left_length] = cells[place + length - 1] = -length

            if before != BETWEEN:
                if kind_before[before] < earlier_kinds:
                    _add_pair(found, kinds, pair_key(before, new), pair_key(before, left), start)
                    kind_before[before] = kinds
                    kinds += 1
                _add_occurrence(made, occurrences, kind_before[before], start, weight)
                occurrences += 1
            if after != BETWEEN:
                if kind_after[after] < earlier_kinds:
                    _add_pair(found, kinds, pair_key(new, after), pair_key(right, after), place)
                    kind_after[after] = kinds
                    kinds += 1
                _add_occurrence(made, occurrences, kind_after[after], place, weight)
                occurrences += 1
    return _NewPairs(found[:kinds], made.places[:occurrences], made.kinds[:occurrences]), merged


@kernel
def _discount_old(state: _State, found: Array) -> Array:
    """Lowers the counts of the followed pairs that were replaced. Returns their numbers."""
    pairs, numbers = state.pairs, state.numbers
    # Two passes, so that each can ask for its memory ahead of time.
    number_of = np.empty(len(found), np.int64)
    for kind in range(len(found)):
        prefetch_slot(numbers, found[min(kind + LOOK_AHEAD, len(found) - 1), REPLACED])
        number_of[kind] = numbers[find_slot(numbers, found[kind, REPLACED]), 1]
    touched, size = np.empty(len(found), np.int64), 0
    for kind in range(len(found)):
        prefetch(pairs, pairs.strides[0] * number_of[min(kind + LOOK_AHEAD, len(found) - 1)])
        number = number_of[kind]
        if number != EMPTY:
            pairs[number, COUNT] -= found[kind, COUNT]
            if not pairs[number, TOUCHED]:
                pairs[number, TOUCHED], touched[size] = 1, number
                size += 1
    return touched[:size]


@kernel
def _discount_new(state: _State, made: _NewPairs, first_id: int) -> None:
    """Corrects the pairs that this round both made and replaced, by merges side by side.

    Until then a pair's count is how often it was made, which is what `_discount_old` needs.
    """
    found = made.found
    replacers, size = np.empty(len(found), np.int64), 0
    for kind in range(len(found)):
        left, right = split_key(found[kind, REPLACED])
        replacers[size] = kind
        size += left >= first_id or right >= first_id
    losses = new_table(4 * size)  # roomy, since nearly every search in it fails
    for kind in replacers[:size]:
        slot = find_slot(losses, found[kind, REPLACED])
        if losses[slot, 0] == EMPTY:
            losses[slot, 0], losses[slot, 1] = found[kind, REPLACED], 0
        losses[slot, 1] += found[kind, COUNT]

    lacks_first = np.zeros(len(found), np.bool_)
    for kind in range(len(found)):
        slot = find_slot(losses, found[kind, KEY])
        if losses[slot, 0] != EMPTY:
            found[kind, COUNT] -= losses[slot, 1]
            lacks_first[kind] = found[kind, COUNT] > 0
    for index in range(len(made.places)):
        kind = signed(made.kinds[index])
        if lacks_first[np.uint64(kind)]:
            left, right = split_key(found[kind, KEY])
            if _is_at(state, made.places[index], left, right):
                found[kind, FIRST], lacks_first[kind] = made.places[index], False


@kernel
def _collect_changes(state: _State, touched: Array) -> Array:
    """Moves each of these pairs on to its first place that is left, and reports it."""
    pairs, places = state.pairs, state.places
    changed = np.empty((len(touched), 3), np.int64)
    for row in range(len(touched)):
        _prefetch_cell(state, pairs[touched[min(row + LOOK_AHEAD, len(touched) - 1)], FIRST])
        number = touched[row]
        left, right = split_key(pairs[number, KEY])
        first, start = pairs[number, FIRST], pairs[number, START]
        while not _is_at(state, first, left, right):
            start += 1
            if start >= pairs[number, END] or pairs[number, COUNT] == 0:
                break
            first = signed(places[start])
        pairs[number, FIRST], pairs[number, START], pairs[number, TOUCHED] = first, start, 0
        changed[row, 0], changed[row, COUNT] = number, pairs[number, COUNT]
        changed[row, FIRST] = first if pairs[number, COUNT] else NOWHERE
    return changed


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


@inlined
def pair_key(left: int, right: int) -> int:
    """A pair of ids as one integer."""
    return signed(left) << 32 | signed(right)


@inlined
def split_key(key: int) -> tuple[int, int]:
    return key >> 32, key & 0xFFFFFFFF


@kernel
def new_table(entries: int) -> Array:
    """A hash table with rows of (pair's key, number), at most half of them filled."""
    size = 16
    while size < 2 * entries:
        size *= 2
    return np.full((size, 2), EMPTY, np.int64)


@inlined
def _home_slot(table: Array, key: int) -> int:
    return times(key ^ key >> 17, MIXER) >> 32 & (len(table) - 1)


@inlined
def prefetch_slot(table: Array, key: int) -> None:
    prefetch(table, table.strides[0] * _home_slot(table, key))


@inlined
def find_slot(table: Array, key: int) -> int:
    """Where the key is, or belongs."""
    slot = _home_slot(table, key)
    while table[slot, 0] != key and table[slot, 0] != EMPTY:
        slot = (slot + 1) & (len(table) - 1)
    return slot
