"""The WikiText detokenizer, in linear time.

Every pass turns on one rare byte, its anchor. One scan finds all anchors, and each pass visits only
its own. A deleted byte is overwritten with GONE, which UTF-8 never holds, so positions stay put
until one last scan closes the gaps. A gap is crossed only from the few anchors next to it.
"""

import re
from typing import NamedTuple

import numpy as np

from textprep.arrays import Array, Ragged
from textprep.jit import inlined, kernel, signed

GONE = 0xFF

# The only pass that adds bytes, so it runs outside the kernel. It neither makes nor breaks a match
# of the one pass that the specification puts before it.
SLASHED_DIGIT = re.compile(rb"/' [0-9]/")
SLASHED_DIGIT_START = b"/' "

# (anchor, old, new), where ~ in `new` deletes a byte. With no `new`, `old` is a pair to trim.
PASSES: list[tuple[bytes, bytes, bytes | None]] = [
    (b"'", SLASHED_DIGIT_START, SLASHED_DIGIT_START),  # only counted
    (b"'", b"s '", b"s~'"),
    *((b"@", b" @%c@ " % mark, b"~~%c~~" % mark) for mark in b"-,."),
    *((b"%c" % mark, b" %c " % mark, b"~%c " % mark) for mark in b":;.!?,"),
    *((pair[:1], pair, None) for pair in (b"()", b"[]", b"{}", b'""', b"''")),
    *((b"=", b" ".join([b"="] * n), b"~".join([b"="] * n)) for n in (4, 3, 2)),
    (b"\xc2", b" \xc2\xb0 ", b"~\xc2\xb0~"),
    (b"\n", b" \n", b"~\n"),
    (b"\n", b"\n ", b"\n~"),
    (b"N", b" N ", b" 1 "),
    (b"'", b" 's", b"~'s"),
]


class Rules(NamedTuple):
    group_of: Array  # byte to its group of anchors, 0 for none
    group: Array  # the rest have one row a pass
    anchor_at: Array  # index in `old`; -1 for a trim
    length: Array
    old: Array
    new: Array
    is_space: Array  # by code point


def _rules() -> Rules:
    group_of = np.zeros(256, np.uint8)
    for number, anchor in enumerate(dict.fromkeys(anchor for anchor, _, _ in PASSES), 1):
        group_of[anchor[0]] = number
    for anchor, old, new in PASSES:
        if new is None:
            group_of[old[1]] = group_of[anchor[0]]

    def table(rows: list[bytes]) -> Array:
        return np.array([list(row.ljust(8)) for row in rows], np.uint8)

    return Rules(
        group_of,
        np.array([group_of[anchor[0]] for anchor, _, _ in PASSES], np.int64),
        np.array([old.index(anchor) if new else -1 for anchor, old, new in PASSES]),
        np.array([len(old) for _, old, _ in PASSES]),
        table([old for _, old, _ in PASSES]),
        table([(new or b"").replace(b"~", bytes([GONE])) for _, _, new in PASSES]),
        np.array([chr(code).isspace() for code in range(1 << 16)]),
    )


RULES = _rules()


def clean(texts: list[bytes]) -> list[bytes]:
    cleaned, slashed = _run(texts)
    for index in np.flatnonzero(slashed):
        cleaned[index] = _run([SLASHED_DIGIT.sub(b"/'[0-9]/", texts[index])])[0][0]
    return cleaned


def _run(texts: list[bytes]) -> tuple[list[bytes], Array]:
    text = np.frombuffer(bytearray().join(texts), np.uint8)
    lengths = np.array(list(map(len, texts)), np.int64)
    room = int(lengths.max(initial=0)) + 1
    offsets, slashed = np.zeros(len(texts) + 1, np.int64), np.zeros(len(texts), np.bool_)
    scratch = np.empty((2, room), np.uint32)
    _clean_all(text, lengths, RULES, scratch[0], scratch[1], offsets, slashed)
    return Ragged(text, offsets).to_bytes(), slashed


@kernel
def _clean_all(
    texts: Array,
    lengths: Array,
    rules: Rules,
    found: Array,
    anchors: Array,
    offsets: Array,
    slashed: Array,
) -> None:
    bounds = np.empty(32, np.int64)
    start = 0
    for document in range(len(lengths)):
        text = texts[start : start + lengths[document]]
        _sort_anchors(text, rules.group_of, found, anchors, bounds)
        for step in range(len(rules.group)):
            group = rules.group[step]
            if bounds[group] == bounds[group + 1]:
                continue
            of_group = anchors[bounds[group] : bounds[group + 1]]
            old, new = rules.old[step], rules.new[step]
            if rules.anchor_at[step] < 0:
                _trim(text, of_group, old[0], old[1], rules.is_space)
            elif _replace(text, of_group, old, new, rules.length[step], rules.anchor_at[step]):
                slashed[document] |= step == 0
        offsets[document + 1] = offsets[document] + _close_gaps(text, texts[offsets[document] :])
        start += lengths[document]


@kernel
def _sort_anchors(text: Array, group_of: Array, found: Array, out: Array, bounds: Array) -> None:
    """Fill `out[bounds[g]:bounds[g + 1]]` with the positions of group g, ascending."""
    count = np.uint64(0)  # unsigned indices spare Numba's test for negative ones
    for position in range(len(text)):
        found[count] = position
        count += np.uint64(group_of[text[position]] != 0)
    bounds[:] = 0
    for position in found[:count]:
        bounds[group_of[text[position]] + 2] += 1
    for group in range(1, len(bounds)):
        bounds[group] += bounds[group - 1]
    for position in found[:count]:
        slot = group_of[text[position]] + 1
        out[bounds[slot]] = position
        bounds[slot] += 1


@inlined
def _step(text: Array, position: int, direction: int) -> int:
    """The nearest live position in that direction, or one past the text."""
    position += direction
    while 0 <= position < len(text) and text[position] == GONE:
        position += direction
    return position


@kernel
def _replace(text: Array, anchors: Array, old: Array, new: Array, size: int, anchor: int) -> int:
    matches, resume = 0, 0
    for slot in range(len(anchors)):
        first = last = signed(anchors[slot])
        before, after = anchor, anchor + 1
        while before > 0:
            first = _step(text, first, -1)
            if first < resume or text[first] != old[before - 1]:
                break
            before -= 1
        if before > 0 or first < resume or text[last] != old[anchor]:
            continue
        while after < size:
            last = _step(text, last, 1)
            if last == len(text) or text[last] != old[after]:
                break
            after += 1
        if after < size:
            continue
        for index in range(size - 1):
            text[first] = new[index]
            first = _step(text, first, 1)
        text[last] = new[size - 1]
        matches, resume = matches + 1, last + 1
    return matches


@inlined
def _space_width(text: Array, position: int, is_space: Array) -> int:
    """The bytes of the whitespace character that starts here, else 0."""
    lead = signed(text[position])
    if lead < 0x80:
        return 1 if is_space[lead] else 0
    if lead >= 0xF0:
        return 0
    second = signed(text[position + 1]) & 0x3F
    if lead < 0xE0:
        return 2 if is_space[(lead & 0x1F) << 6 | second] else 0
    return 3 if is_space[(lead & 0xF) << 12 | second << 6 | text[position + 2] & 0x3F] else 0


@kernel
def _trim(text: Array, anchors: Array, opener: int, closer: int, is_space: Array) -> None:
    opened = -1
    for slot in range(len(anchors)):
        position = signed(anchors[slot])
        if opened < 0:
            if text[position] == opener:
                opened = position
        elif text[position] == closer:
            for edge, direction in ((opened, 1), (position, -1)):
                while True:  # the opener and the closer end it, at the latest
                    edge = _step(text, edge, direction)
                    while text[edge] & 0xC0 == 0x80:
                        edge -= 1
                    width = _space_width(text, edge, is_space)
                    if width == 0:
                        break
                    for offset in range(width):
                        text[edge + offset] = GONE
            opened = -1


@kernel
def _close_gaps(text: Array, out: Array) -> int:
    kept = np.uint64(0)
    for position in range(len(text)):
        byte = text[position]
        out[kept] = byte
        kept += np.uint64(byte != GONE)
    return signed(kept)
