"""Where lines end. The rule sets differ in what a line is, since datatrove's do."""

from textprep.arrays import Array
from textprep.curation.quality.characters import LINE_BREAK, character_at, item
from textprep.curation.quality.eights import before_first, below, equal_to
from textprep.jit import inlined, load_word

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
