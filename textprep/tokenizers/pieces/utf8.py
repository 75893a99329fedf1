"""Reading valid UTF-8 in a kernel."""

from textprep.arrays import Array
from textprep.jit import inlined, signed


@inlined
def is_continuation(byte: int) -> bool:
    return byte & 0xC0 == 0x80


@inlined
def character_at(text: Array, at: int) -> tuple[int, int]:
    """Its code point, and its number of bytes."""
    first = signed(text[at])
    if first < 0x80:
        return first, 1
    size = 2 if first < 0xE0 else 3 if first < 0xF0 else 4
    code = first & (0x7F >> size)
    for following in range(at + 1, at + size):
        code = code << 6 | signed(text[following]) & 0x3F
    return code, size


@inlined
def character_before(text: Array, end: int) -> int:
    at = end - 1
    while is_continuation(text[at]):
        at -= 1
    return character_at(text, at)[0]


@inlined
def copy(source: Array, start: int, end: int, target: Array, at: int) -> int:
    """Returns where the copy ends. For a few values this is quicker than a slice."""
    for index in range(start, end):
        target[at] = source[index]
        at += 1
    return at
