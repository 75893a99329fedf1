"""Where lines end. The rule sets differ in what a line is, since datatrove's do."""

from textprep.arrays import Array
from textprep.jit import inlined, kernel, load_word, store_word
from textprep.steps.quality.characters import (
    LINE_BREAK,
    SPACE,
    character_at,
    character_before,
    ends_with,
    item,
)
from textprep.steps.quality.eights import before_first, below, equal_to

CR, LF, DOT = b"\r\n."


@inlined
def next_byte(text: Array, at: int, end: int, byte: int) -> int:
    """Its place, or else `end`."""
    while at < end:
        found = equal_to(load_word(text, at), byte)
        if found:
            return min(at + before_first(found), end)
        at += 8
    return end


@inlined
def _next_cr_or_lf(text: Array, at: int, end: int) -> int:
    while at < end:
        eight = load_word(text, at)
        found = equal_to(eight, LF) | equal_to(eight, CR)
        if found:
            return min(at + before_first(found), end)
        at += 8
    return end


@inlined
def _move_down(text: Array, at: int, end: int, target: int) -> None:
    """Unlike `copy_bytes`, it spoils nothing that is yet to be read."""
    while end - at >= 8:
        store_word(text, target, load_word(text, at))
        at, target = at + 8, target + 8
    for rest in range(end - at):
        text[target + rest] = text[at + rest]


@kernel
def tidy_line_ends(text: Array, offsets: Array, traits: Array) -> None:
    """In place, every line loses the whitespace at its end, and CRLF and CR become LF.

    How a file was saved then decides no verdict.
    """
    at = size = 0
    for document in range(1, len(offsets)):
        end = offsets[document]
        while at < end:
            stop = last = _next_cr_or_lf(text, at, end)
            while ends_with(text, at, last, SPACE, traits):
                last = character_before(text, last)[1]
            if size < at:
                _move_down(text, at, last, size)
            size, at = size + last - at, stop
            while at < end and item(text, at) == CR:
                at += 1
            # CRs before an LF are part of it. Otherwise each ends a line.
            has_lf = at < end and item(text, at) == LF
            for _ in range(1 if has_lf else at - stop):
                text[size] = LF
                size += 1
            at += has_lf
        offsets[document] = size


@inlined
def line_end(text: Array, at: int, end: int, traits: Array) -> tuple[int, int]:
    """Where a line of `str.splitlines` ends, and where the next one starts."""
    while at < end:
        eight = load_word(text, at)
        # Every line break is a control character, or starts with one of these two bytes.
        suspects = below(eight, 0x20) | equal_to(eight, 0xC2) | equal_to(eight, 0xE2)
        if not suspects:
            at += 8
            continue
        at += before_first(suspects)
        if at >= end:
            break
        code, following = character_at(text, at)
        if item(traits, code) & LINE_BREAK:
            is_pair = code == CR and following < end and item(text, following) == LF
            return at, following + is_pair
        at = following
    return end, end


@inlined
def ends_in_three_dots(text: Array, start: int, end: int) -> bool:
    return end - start >= 3 and text[end - 1] == text[end - 2] == text[end - 3] == DOT
