"""Where lines end. The rule sets differ in what a line is, since datatrove's do."""

from textprep.arrays import Array
from textprep.curation.quality.characters import LINE_BREAK, character_at, item
from textprep.jit import inlined, load_word

CR, LF, DOT = b"\r\n."
EACH_BYTE = 0x0101010101010101
TOP_BITS = ~0x7F7F7F7F7F7F7F7F


@inlined
def _has_byte_below(eight: int, limit: int) -> bool:
    return (eight - limit * EACH_BYTE) & ~eight & TOP_BITS != 0


@inlined
def next_newline(text: Array, at: int, end: int) -> int:
    """The place of the next "\\n", or else `end`."""
    while at < end and not _has_byte_below(load_word(text, at) ^ LF * EACH_BYTE, 1):
        at += 8
    while at < end and item(text, at) != LF:
        at += 1
    return min(at, end)


@inlined
def line_end(text: Array, at: int, end: int, traits: Array) -> tuple[int, int]:
    """Where a line of `str.splitlines` ends, and where the next one starts."""
    while at < end:
        eight = load_word(text, at)
        if not eight & TOP_BITS and not _has_byte_below(eight, 0x20):  # all printable ASCII
            at += 8
            continue
        stop = min(at + 8, end)
        while at < stop:
            code, following = character_at(text, at)
            if item(traits, code) & LINE_BREAK:
                is_pair = code == CR and following < end and item(text, following) == LF
                return at, following + is_pair
            at = following
    return end, end


@inlined
def ends_in_three_dots(text: Array, start: int, end: int) -> bool:
    return end - start >= 3 and text[end - 1] == text[end - 2] == text[end - 3] == DOT
