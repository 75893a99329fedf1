"""An index of benchmark texts, and the search for them in documents.

Both sides are folded to bare letters. A gram is 16 letters in a row, which is three or four words.
The index has up to 24 grams that are spread over each text, outside the wording that many items
share. The search looks up the gram at every letter of a document. A text is found if the grams that
occur close together there cover most of it.

A question with too little wording of its own for that is looked for verbatim. The index has one
gram of it, its anchor. Where that occurs, a hash of the whole text decides.
"""

from typing import NamedTuple

import numpy as np

from textprep.arrays import Array, Ragged
from textprep.jit import inlined, kernel, load_word, mixed, signed, times
from textprep.steps.folding import fold

GRAM = 16
MOST_GRAMS = 24  # of one text
ANCHOR = 31  # the slot of the one gram of a text that is looked for verbatim
# An entry of the index is one number: a gram's hash, the number of its text, and its slot there.
SLOT_BITS, TEXT_BITS, HASH_BITS = 5, 23, 35
PLACE_BITS = SLOT_BITS + TEXT_BITS
MOST_TEXTS = 1 << TEXT_BITS

LEAST_LETTERS = 50  # about twelve words. Unrelated texts often share fewer
LEAST_VERBATIM = 32  # letters, or about eight words. Fewer are an everyday phrase
LEAST_STEP = 4  # between the starts of two grams
MOST_TEXTS_WITH_A_GRAM = 64  # a commoner one tells nothing, and would be slow to follow up
MOST_FILTER_WORDS = 1 << 23
COUNTER_BITS = 20  # of the table in which anchors are chosen

MANY_ITEMS = 10  # wording that so many have is shared
LEAST_OF_FEW = 3  # in a tiny benchmark, so many are many if they are over half of it
# In a large benchmark, ten items share most short phrases by chance. Those need this share too.
SHORT_PHRASE_SHARE = 0.01
MOST_COUNTED = 16_000_000  # beyond so many letters, only phrases with certain hashes are counted
HASH_MASK = (1 << 63) - (1 << TEXT_BITS)

LEAST_COVERAGE = 0.7
# A text's grams count together unless more than its own length and this lies between two of them.
# So phrases that are scattered over a book do not add up, and markup within a text does no harm.
SPARE_LETTERS = 200


class BenchmarkIndex(NamedTuple):
    entries: Array  # sorted
    starts: Array  # where the entries with each value of the first bits start
    filter: Array  # each entry sets two bits, which rules out most grams with one load
    # The others have a row for each text.
    steps: Array  # flat; for each of its slots, the letters since the last one's start
    weights: Array  # the letters that its grams cover; 0 if it is too short to judge
    lengths: Array
    anchors: Array  # these two are of the texts that are looked for verbatim
    hashes: Array


class Matches(NamedTuple):
    """A row for each document and each text that it holds, in the order of the documents."""

    documents: Array
    texts: Array
    coverages: Array


# Building


def build_index(texts: Ragged, is_shared: Array, may_be_verbatim: Array) -> BenchmarkIndex:
    """`texts` are folded, without spaces."""
    steps = np.zeros((len(texts.offsets) - 1, MOST_GRAMS), np.uint8)
    entries = _gram_entries(texts.values, texts.offsets, is_shared, steps)
    entries.sort()
    entries, weights = _prune(entries, steps)

    is_verbatim = may_be_verbatim & (weights == 0)
    weights[is_verbatim] = texts.lengths[is_verbatim]
    anchors = _find_anchors(texts.values, texts.offsets, is_verbatim)
    hashes = _hash_texts(texts.values, texts.offsets, is_verbatim)
    of_anchors = _anchor_entries(texts.values, texts.offsets, anchors, np.flatnonzero(is_verbatim))
    of_anchors.sort()
    entries = np.insert(entries, entries.searchsorted(of_anchors), of_anchors)

    start_bits = (len(entries) // 4).bit_length()
    edges = np.arange(1 << start_bits) << HASH_BITS + PLACE_BITS - start_bits
    starts = np.append(entries.searchsorted(edges), len(entries)).astype(np.uint32)
    words = np.zeros(min(1 << len(entries).bit_length(), MOST_FILTER_WORDS), np.int64)
    _fill_filter(words, entries)
    lengths = texts.lengths.astype(np.uint32)
    return BenchmarkIndex(
        entries, starts, words, steps.reshape(-1), weights, lengths, anchors, hashes
    )


@kernel
def _gram_entries(letters: Array, offsets: Array, is_shared: Array, steps: Array) -> Array:
    entries, size = np.empty(steps.size, np.int64), 0
    for text in range(len(steps)):
        # Where a gram may start: none of its letters may be shared.
        starts, count, unshared = np.empty(offsets[text + 1] - offsets[text], np.int64), 0, 0
        for at in range(offsets[text], offsets[text + 1]):
            unshared = 0 if is_shared[at] else unshared + 1
            if unshared >= GRAM:
                starts[count] = at - GRAM + 1
                count += 1
        if not count:
            continue
        steps_between = (count - 1 + LEAST_STEP - 1) // LEAST_STEP
        slots = min(steps_between + 1, MOST_GRAMS)
        last = 0
        for slot in range(slots):
            at = starts[slot * (count - 1) // max(slots - 1, 1)]
            steps[text, slot], last = min(at - last, GRAM), at
            gram = _high_bits(_gram_hash(letters, at), HASH_BITS)
            entries[size] = gram << PLACE_BITS | text << SLOT_BITS | slot
            size += 1
    return entries[:size]


@kernel
def _prune(entries: Array, steps: Array) -> tuple[Array, Array]:
    """Removes common grams, a text's repeats of a gram, and then the texts that are too short."""
    slots, size, start = np.zeros(len(steps), np.int64), 0, 0
    while start < len(entries):
        end = start
        while end < len(entries) and entries[end] >> PLACE_BITS == entries[start] >> PLACE_BITS:
            end += 1
        first_kept, last_text = size, -1
        for entry in entries[start:end]:
            if _text_of(entry) != last_text:
                entries[size], last_text = entry, _text_of(entry)
                size += 1
        if size - first_kept > MOST_TEXTS_WITH_A_GRAM:
            size = first_kept
        start = end

    for entry in entries[:size]:
        slots[_text_of(entry)] |= _slot_bit(entry)
    weights = np.zeros(len(steps), np.int32)
    for text in range(len(steps)):
        letters = _covered_letters(steps, text, slots[text])
        weights[text] = letters if letters >= LEAST_LETTERS else 0

    kept = 0
    for entry in entries[:size]:
        if weights[_text_of(entry)]:
            entries[kept] = entry
            kept += 1
    return entries[:kept], weights


@kernel
def _find_anchors(letters: Array, offsets: Array, is_wanted: Array) -> Array:
    """Where each text's rarest gram starts, so that a shared instruction sets off few checks."""
    counts = np.zeros(1 << COUNTER_BITS, np.int64)
    for text in np.flatnonzero(is_wanted):
        for at in range(offsets[text], offsets[text + 1] - GRAM + 1):
            counts[_high_bits(_gram_hash(letters, at), COUNTER_BITS)] += 1
    anchors = np.zeros(len(is_wanted), np.uint32)
    for text in np.flatnonzero(is_wanted):
        least = len(letters)
        for at in range(offsets[text], offsets[text + 1] - GRAM + 1):
            count = counts[_high_bits(_gram_hash(letters, at), COUNTER_BITS)]
            if count < least:
                least, anchors[text] = count, at - offsets[text]
    return anchors


@kernel
def _hash_texts(letters: Array, offsets: Array, is_wanted: Array) -> Array:
    hashes = np.zeros(len(is_wanted), np.int64)
    for text in np.flatnonzero(is_wanted):
        hashes[text] = _whole_hash(letters, offsets[text], offsets[text + 1])
    return hashes


@kernel
def _anchor_entries(letters: Array, offsets: Array, anchors: Array, texts: Array) -> Array:
    entries = np.empty(len(texts), np.int64)
    for number, text in enumerate(texts):
        gram = _high_bits(_gram_hash(letters, offsets[text] + anchors[text]), HASH_BITS)
        entries[number] = gram << PLACE_BITS | text << SLOT_BITS | ANCHOR
    return entries


@kernel
def _fill_filter(words: Array, entries: Array) -> None:
    for entry in entries:
        words[_filter_word(words, entry >> PLACE_BITS)] |= _filter_bits(entry >> PLACE_BITS)


# Searching


def find_texts(documents: Ragged, index: BenchmarkIndex) -> Matches:
    letters, offsets = fold(documents, with_spaces=False)
    start_bits = (len(index.starts) - 1).bit_length() - 1
    rows = _scan(letters, offsets, index, index.steps.reshape(-1, MOST_GRAMS), start_bits)
    return Matches(rows[:, 0], rows[:, 1], rows[:, 2] / index.weights[rows[:, 1]])


@kernel
def _scan(
    letters: Array, offsets: Array, index: BenchmarkIndex, steps: Array, start_bits: int
) -> Array:
    """Returns rows of a document, a text, and the most letters of it that were covered."""
    rows, size = np.empty((64, 3), np.int64), 0
    # For each text: its slots that were seen of late, the end of the last, and the end of its row.
    seen = np.zeros((len(index.weights), 3), np.int64)
    for document in range(len(offsets) - 1):
        start, end, first_row = offsets[document], offsets[document + 1] - GRAM + 1, size
        at = _next_known(letters, start, end, index.filter)
        while at < end:
            gram = _high_bits(_gram_hash(letters, at), HASH_BITS)
            section = gram >> HASH_BITS - start_bits
            for number in range(signed(index.starts[section]), signed(index.starts[section + 1])):
                entry = index.entries[number]
                if entry >> PLACE_BITS != gram:
                    continue
                text = _text_of(entry)
                slots, last_end, row_end = seen[text, 0], seen[text, 1], seen[text, 2]
                if _slot_bit(entry) == 1 << ANCHOR:
                    first, covered = at - index.anchors[text], signed(index.lengths[text])
                    if first < start or first + covered > offsets[document + 1]:
                        continue
                    if _whole_hash(letters, first, first + covered) != index.hashes[text]:
                        continue
                else:
                    if last_end <= start or at - last_end > index.lengths[text] + SPARE_LETTERS:
                        slots = 0
                    seen[text, 0], seen[text, 1] = slots | _slot_bit(entry), at + GRAM
                    if slots & _slot_bit(entry):
                        continue
                    covered = _covered_letters(steps, text, seen[text, 0])
                if row_end > first_row:
                    rows[row_end - 1, 2] = max(rows[row_end - 1, 2], covered)
                elif covered >= LEAST_COVERAGE * index.weights[text]:
                    if size == len(rows):
                        rows = np.concatenate((rows, rows))
                    rows[size, 0], rows[size, 1], rows[size, 2] = document, text, covered
                    size += 1
                    seen[text, 2] = size
            at = _next_known(letters, at + 1, end, index.filter)
    return rows[:size]


@inlined
def _next_known(letters: Array, at: int, end: int, words: Array) -> int:
    """The next letter whose gram passes the filter, or else `end`."""
    while at < end:
        gram = _high_bits(_gram_hash(letters, at), HASH_BITS)
        if words[np.uint64(_filter_word(words, gram))] & _filter_bits(gram) == _filter_bits(gram):
            break
        at += 1
    return at


# Wording that items share, such as an instruction


def find_verbatim_texts(texts: Ragged, items: Array, is_question: Array) -> Array:
    """True for each question that is long enough, and that is not what several items have."""
    is_verbatim: Array = is_question & (texts.lengths >= LEAST_VERBATIM)
    hashes = _hash_texts(texts.values, texts.offsets, is_verbatim)[is_verbatim]
    of_items = np.unique(np.column_stack([hashes, items[is_verbatim]]), axis=0)[:, 0]
    distinct, counts = np.unique(of_items, return_counts=True)
    is_verbatim[is_verbatim] = ~np.isin(hashes, distinct[counts >= LEAST_OF_FEW])
    return is_verbatim


def find_shared_letters(texts: Ragged, items: Array) -> Array:
    """True for each letter of `texts` in such wording. `items` has a number for each text."""
    count = len(np.unique(items))
    many = min(MANY_ITEMS, max(LEAST_OF_FEW, count // 2 + 1))
    is_shared = np.zeros(len(texts.values), np.bool_)
    letters = int(texts.offsets[-1] - texts.offsets[0])
    passed_over = (1 << (letters // MOST_COUNTED).bit_length()) - 1
    for grams, least in (2, many), (1, max(many, round(SHORT_PHRASE_SHARE * count))):
        phrases = _phrases(texts.values, texts.offsets, items, grams, passed_over)
        phrases.sort()
        common = _common(phrases, least)
        del phrases
        _mark(texts.values, texts.offsets, grams, passed_over, common, is_shared)
    return is_shared


@inlined
def _phrase_hash(letters: Array, at: int, grams: int) -> int:
    return mixed(mixed(_gram_hash(letters, at)) ^ _gram_hash(letters, at + GRAM * (grams - 1)))


@kernel
def _phrases(letters: Array, offsets: Array, items: Array, grams: int, passed_over: int) -> Array:
    """A phrase's hash with its item's number, wherever the hash has no bit of `passed_over`."""
    found, size = np.empty(offsets[-1] - offsets[0], np.int64), 0  # untouched pages cost nothing
    for text in range(len(items)):
        for at in range(offsets[text], offsets[text + 1] - grams * GRAM + 1):
            phrase = _phrase_hash(letters, at, grams)
            if not phrase & passed_over:
                found[size] = phrase & HASH_MASK | items[text]
                size += 1
    return found[:size]


@kernel
def _common(phrases: Array, least: int) -> Array:
    """The hashes that at least so many items have. `phrases` are sorted."""
    common, size, items = np.empty(len(phrases) // least, np.int64), 0, 0
    for index in range(len(phrases)):
        if index and phrases[index] == phrases[index - 1]:
            continue
        is_same = index > 0 and phrases[index] & HASH_MASK == phrases[index - 1] & HASH_MASK
        items = items + 1 if is_same else 1
        if items == least:
            common[size] = phrases[index] & HASH_MASK
            size += 1
    return common[:size]


@kernel
def _mark(
    letters: Array, offsets: Array, grams: int, passed_over: int, common: Array, is_shared: Array
) -> None:
    for text in range(len(offsets) - 1):
        for at in range(offsets[text], offsets[text + 1] - grams * GRAM + 1):
            phrase = _phrase_hash(letters, at, grams)
            if not phrase & passed_over:
                index = np.searchsorted(common, phrase & HASH_MASK)
                if index < len(common) and common[index] == phrase & HASH_MASK:
                    is_shared[at : at + grams * GRAM] = True


# Grams and entries


@inlined
def _gram_hash(letters: Array, at: int) -> int:
    """Its high bits are the better ones. It is cheap, since every letter of a corpus needs one."""
    first = times(load_word(letters, at), -0x61C8864680B583EB)
    second = times(load_word(letters, at + 8) ^ first >> 32, -0x2917014799A6026D)
    return times(second ^ second >> 32 ^ first, -0x61C8864680B583EB)


@inlined
def _whole_hash(letters: Array, start: int, end: int) -> int:
    value = _gram_hash(letters, end - GRAM)
    for at in range(start, end - GRAM, GRAM):
        value = mixed(value) ^ _gram_hash(letters, at)
    return value


@inlined
def _high_bits(value: int, count: int) -> int:
    return value >> 64 - count & (1 << count) - 1


@inlined
def _covered_letters(steps: Array, text: int, slots: int) -> int:
    """`slots` has a bit for each gram that counts. `steps` has how far each is from the last."""
    covered, since_last = 0, GRAM
    for slot in range(MOST_GRAMS):
        since_last += signed(steps[text, slot])
        if slots >> slot & 1:
            covered += min(since_last, GRAM)
            since_last = 0
    return covered


@inlined
def _filter_word(words: Array, gram: int) -> int:
    return gram >> 12 & len(words) - 1


@inlined
def _filter_bits(gram: int) -> int:
    return 1 << (gram & 63) | 1 << (gram >> 6 & 63)


@inlined
def _text_of(entry: int) -> int:
    return entry >> SLOT_BITS & MOST_TEXTS - 1


@inlined
def _slot_bit(entry: int) -> int:
    return 1 << (entry & (1 << SLOT_BITS) - 1)
