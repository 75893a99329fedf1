"""SIMD within a register: eight bytes at a time, in one integer whose lowest byte is the first.

A test gives flags: the top bit of each byte that passes it.
"""

from numba.cpython.unsafe.numbers import trailing_zeros

from textprep.arrays import Array
from textprep.jit import inlined, load_word, plus, store_word, times

EACH_BYTE = 0x0101010101010101
LOW_BITS = 0x7F * EACH_BYTE
FLAGS = ~LOW_BITS
LOWER_CASE = 0x20 * EACH_BYTE  # the bit in which an ASCII letter's two cases differ


@inlined
def first_bytes(text: Array, at: int, count: int) -> int:
    """Up to eight of them, and zeros for the rest."""
    return load_word(text, at) & ((1 << 4 * count << 4 * count) - 1)


@inlined
def copy_bytes(text: Array, start: int, end: int, target: Array, size: int) -> int:
    """Appends them to `target[:size]`, and gives its new size. It spoils up to eight bytes more."""
    copied = 0
    while True:
        store_word(target, size + copied, load_word(text, start + copied))
        copied += 8
        if copied >= end - start:
            return size + end - start


@inlined
def below(eight: int, limit: int) -> int:
    return ~(plus(eight & LOW_BITS, times(0x80 - limit, EACH_BYTE)) | eight) & FLAGS


@inlined
def equal_to(eight: int, byte: int) -> int:
    return below(eight ^ times(byte, EACH_BYTE), 1)


@inlined
def not_ascii(eight: int) -> int:
    return eight & FLAGS


@inlined
def not_ascii_letters(eight: int) -> int:
    lower = eight | LOWER_CASE
    return below(lower, 0x61) | below(lower, 0x7B) ^ FLAGS  # before a, or after z


@inlined
def continuations(eight: int) -> int:
    """The bytes of UTF-8 that start no character."""
    return eight & ~(eight << 1) & FLAGS


@inlined
def count_flags(flags: int) -> int:
    return times(flags >> 7 & EACH_BYTE, EACH_BYTE) >> 56


@inlined
def before_first(flags: int) -> int:
    """How many bytes come before the first flag: eight if there is none."""
    zeros: int = trailing_zeros(flags)
    return zeros >> 3
