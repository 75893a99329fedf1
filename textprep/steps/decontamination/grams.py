"""The hash of a gram, and how much of a text some of its grams cover."""

from textprep.arrays import Array
from textprep.jit import inlined, load_word, signed, times

GRAM = 16
MOST_GRAMS = 24  # of one text
ANCHOR = 31  # the slot of the one gram of a text that is looked for verbatim
# An entry of the index is one number: a gram's hash, the number of its text, and its slot there.
SLOT_BITS, TEXT_BITS, HASH_BITS = 5, 23, 35
PLACE_BITS = SLOT_BITS + TEXT_BITS


@inlined
def gram_hash(letters: Array, at: int) -> int:
    """Its high bits are the better ones. It is cheap, since every letter of a corpus needs one."""
    first = times(load_word(letters, at), -0x61C8864680B583EB)
    second = times(load_word(letters, at + 8) ^ first >> 32, -0x2917014799A6026D)
    return times(second ^ second >> 32 ^ first, -0x61C8864680B583EB)


@inlined
def high_bits(value: int, count: int) -> int:
    return value >> 64 - count & (1 << count) - 1


@inlined
def covered_letters(steps: Array, text: int, slots: int) -> int:
    """`slots` has a bit for each gram that counts. `steps` has how far each is from the last."""
    covered, since_last = 0, GRAM
    for slot in range(MOST_GRAMS):
        since_last += signed(steps[text, slot])
        if slots >> slot & 1:
            covered += min(since_last, GRAM)
            since_last = 0
    return covered
