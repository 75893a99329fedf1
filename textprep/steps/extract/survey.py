"""Counts what would make an HTML parser slow, in far less time than parsing takes.

It looks only at the tags' names, outside comments, scripts and styles. An end tag closes one open
tag of its name, if there is any.
"""

from typing import NamedTuple

import numpy as np

from textprep.arrays import Array
from textprep.jit import inlined, kernel, load_word, mixed, signed

LESS, GREATER, SLASH, SPACE, QUOTE, APOSTROPHE = b"<>/ \"'"
LETTER_A, LETTER_Z = b"az"
LOWER_CASE = 0x20
PADDING = 16
LONG_TAG = 10_000  # bytes, with the text after it
SLOTS = 1 << 12  # for hashes. Two names in one slot count as one name
MOST_ALIKE = 3  # a parser keeps only so many open formatting tags that have the same attributes


def _as_numbers(names: str) -> tuple[int, ...]:
    """A name is handled as the number that its first seven bytes make."""
    return tuple(int.from_bytes(name.encode()[:7], "little") for name in names.split())


COMMENT, COMMENT_END, OPTION = _as_numbers("!-- --> option")
RAW_TEXT = _as_numbers("script style")
VOID = _as_numbers("area base br col embed hr img input link meta source track wbr")
FORMATTING = _as_numbers("b big code em font i nobr s small strike strong tt u")


class Survey(NamedTuple):
    tags: int
    options: int
    most_open: int  # at once. Implied end tags, as of <p> and <li>, make it more than the depth
    # The most formatting tags, such as <font>, that a parser would open anew in each paragraph.
    most_reopened: int
    most_attributes: int  # of one tag, among those that are longer than `LONG_TAG`


def survey(html: bytes) -> Survey:
    data = np.frombuffer(html + b"<" + bytes(PADDING), np.uint8)
    return Survey(*_survey(data, np.flatnonzero(data == LESS)))


@kernel
def _survey(data: Array, brackets: Array) -> tuple[int, int, int, int, int]:
    """The last of the `brackets` ends the page."""
    open_by_name = np.zeros(SLOTS, np.int32)
    # For each formatting name: the most that were open, and with how many different attributes.
    most_by_name, variants = (
        np.zeros(len(FORMATTING), np.int64),
        np.zeros(len(FORMATTING), np.int64),
    )
    is_seen = np.zeros(SLOTS, np.bool_)
    tags = options = now_open = most_open = most_attributes = skip_to = raw_text = 0
    for number in range(len(brackets) - 1):
        start, end = brackets[number], brackets[number + 1]
        is_end_tag = data[start + 1] == SLASH
        name = _name_at(data, start + 1 + is_end_tag)
        if start < skip_to or (raw_text and not (is_end_tag and name == raw_text)):
            continue
        if load_word(data, start + 1) & 0xFFFFFF == COMMENT:
            skip_to = _comment_end(data, start + 2, brackets[-1])
        if not name:
            continue
        tags, raw_text, slot = tags + 1, 0, mixed(name) & SLOTS - 1
        if end - start > LONG_TAG:
            most_attributes = max(most_attributes, _count_attributes(data, start, end))
        if is_end_tag:
            now_open -= open_by_name[slot] > 0
            open_by_name[slot] -= open_by_name[slot] > 0
        elif name not in VOID:
            options += name == OPTION
            raw_text = name if name in RAW_TEXT else 0
            open_by_name[slot] += 1
            now_open += 1
            most_open = max(most_open, now_open)
            for kind in range(len(FORMATTING)):
                if name == FORMATTING[kind]:
                    most_by_name[kind] = max(most_by_name[kind], open_by_name[slot])
                    variant = _hash_tag(data, start, end) & SLOTS - 1
                    variants[kind] += not is_seen[variant]
                    is_seen[variant] = True
    reopened = 0
    for kind in range(len(FORMATTING)):
        reopened += min(most_by_name[kind], MOST_ALIKE * variants[kind])
    return tags, options, most_open, reopened, most_attributes


@inlined
def _name_at(data: Array, at: int) -> int:
    """In lower case. 0 if no tag starts here."""
    name = 0
    if LETTER_A <= data[at] | LOWER_CASE <= LETTER_Z:
        for place in range(7):
            byte = signed(data[at + place])
            if byte <= SPACE or byte in (SLASH, GREATER, LESS):
                break
            name |= (byte | LOWER_CASE) << 8 * place
    return name


@inlined
def _comment_end(data: Array, at: int, end: int) -> int:
    while at < end and load_word(data, at) & 0xFFFFFF != COMMENT_END:
        at += 1
    return at


@inlined
def _count_attributes(data: Array, at: int, end: int) -> int:
    """One at each space that a name or a value follows, outside quotes."""
    count = quote = 0
    while at < end and (quote or data[at] != GREATER):
        byte = signed(data[at])
        if byte in (QUOTE, APOSTROPHE) and quote in (0, byte):
            quote ^= byte
        count += not quote and byte <= SPACE < data[at + 1]
        at += 1
    return count


@inlined
def _hash_tag(data: Array, at: int, end: int) -> int:
    hashed = 0
    while at < end and data[at] != GREATER:
        hashed, at = mixed(hashed ^ signed(data[at])), at + 1
    return hashed
