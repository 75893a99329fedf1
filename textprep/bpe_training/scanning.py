"""GPT-2's and cl100k's expressions as kernels over valid UTF-8. `regex` supplies the classes."""

from functools import cache

import numpy as np
import regex

from textprep.arrays import Array
from textprep.jit import inlined, kernel, signed

OTHER, LETTER, NUMBER, SPACE = range(4)
BLANK, QUOTE, CR, LF = b" '\r\n"


@cache
def character_classes() -> Array:
    everything = np.arange(0x110000, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
    classes = np.full(0x110000, OTHER, np.uint8)
    for kind, run in ((LETTER, r"\p{L}+"), (NUMBER, r"\p{N}+"), (SPACE, r"\p{White_Space}+")):
        for match in regex.finditer(run, everything):
            classes[match.start() : match.end()] = kind
    return classes


@inlined
def _character(text: Array, at: int, classes: Array) -> tuple[int, int]:
    """Its class, and where the next one starts."""
    code = signed(text[np.uint64(at)])
    end = at + 1
    if code >= 0x80:
        width = 2 + (code >= 0xE0) + (code >= 0xF0)
        code &= 0x7F >> width
        while end < at + width:
            code = code << 6 | text[np.uint64(end)] & 0x3F
            end += 1
    return signed(classes[np.uint64(code)]), end


@inlined
def _run_end(text: Array, at: int, end: int, kind: int, classes: Array) -> int:
    while at < end:
        found, following = _character(text, at, classes)
        if found != kind:
            break
        at = following
    return at


@inlined
def _spaces_end(text: Array, at: int, run_end: int, end: int) -> int:
    """Before other text, a run of whitespace leaves its last character to the next piece."""
    last = run_end - 1
    while text[last] & 0xC0 == 0x80:
        last -= 1
    return last if run_end < end and last > at else run_end


@inlined
def _contraction_end(text: Array, at: int, end: int, any_case: bool) -> int:
    """After the apostrophe at `at`; `at` itself if there is none."""
    fold = 0x20 if any_case else 0
    first = text[at + 1] | fold if at + 1 < end else 0
    second = text[at + 2] | fold if at + 2 < end else 0
    if first in (115, 116, 109, 100):  # s t m d
        return at + 2
    if (first in (114, 118) and second == 101) or (first == 108 and second == 108):  # re ve ll
        return at + 3
    if any_case and at + 2 < end and text[at + 1] == 0xC5 and text[at + 2] == 0xBF:  # ſ folds to s
        return at + 3
    return at


@kernel
def scan_gpt2(text: Array, documents: Array, classes: Array, ends: Array) -> int:
    """Fill `ends[1:]` with where each piece ends, and return how many there are."""
    count = 0
    for document in range(len(documents) - 1):
        at, end = documents[document], documents[document + 1]
        while at < end:
            stop = _contraction_end(text, at, end, False) if text[at] == QUOTE else at
            if stop == at:
                kind, stop = _character(text, at + (text[at] == BLANK and at + 1 < end), classes)
                stop = _run_end(text, stop, end, kind, classes)
                if kind == SPACE:
                    stop = _spaces_end(text, at, stop, end)
            count += 1
            ends[count] = at = stop
    return count


@kernel
def scan_cl100k(text: Array, documents: Array, classes: Array, ends: Array) -> int:
    count = 0
    for document in range(len(documents) - 1):
        at, end = documents[document], documents[document + 1]
        while at < end:
            stop = _contraction_end(text, at, end, True) if text[at] == QUOTE else at
            if stop == at:
                stop = _cl100k_piece_end(text, at, end, classes)
            count += 1
            ends[count] = at = stop
    return count


@inlined
def _cl100k_piece_end(text: Array, at: int, end: int, classes: Array) -> int:
    kind, stop = _character(text, at, classes)
    following = _character(text, stop, classes)[0] if stop < end else -1
    if kind == NUMBER:
        for _ in range(2):
            if stop < end and _character(text, stop, classes)[0] == NUMBER:
                stop = _character(text, stop, classes)[1]
    elif kind == LETTER or (following == LETTER and text[at] != CR and text[at] != LF):
        stop = _run_end(text, stop, end, LETTER, classes)
    elif kind == OTHER or (following == OTHER and text[at] == BLANK):
        stop = _run_end(text, stop, end, OTHER, classes)
        while stop < end and (text[stop] == CR or text[stop] == LF):
            stop += 1
    else:
        run_end = stop = _run_end(text, stop, end, SPACE, classes)
        while stop > at and text[stop - 1] != CR and text[stop - 1] != LF:
            stop -= 1
        if stop == at:
            stop = _spaces_end(text, at, run_end, end)
    return stop
