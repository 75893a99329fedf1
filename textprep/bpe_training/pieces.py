"""Cuts documents into the pieces that merges never cross.

The named patterns are kernels over valid UTF-8, for which `regex` supplies the classes of
characters. Any other pattern runs in `regex` itself.
"""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache

import numpy as np
import regex

from textprep.arrays import Array, Ragged
from textprep.bpe_training.counting import PADDING, Counts
from textprep.config.sections import BpeTraining
from textprep.errors import UsageError
from textprep.hashing import checksum
from textprep.jit import inlined, kernel, signed
from textprep.tokenizers.bpe_model import split_with_regex

OTHER, LETTER, NUMBER, SPACE, UPPER, LOWER, MARK = range(7)
BLANK, QUOTE, SLASH, CR, LF = b" '/\r\n"
CLASSES = {LETTER: r"\p{L}+", NUMBER: r"\p{N}+", SPACE: r"\p{White_Space}+"}
# With these, LETTER is left for letters that have no case.
O200K_CLASSES = CLASSES | {UPPER: r"[\p{Lu}\p{Lt}]+", LOWER: r"\p{Ll}+", MARK: r"\p{M}+"}

MOST_CUTS = 0.1  # of all pieces. Hindi has about 0.4, and English with a little Hindi next to none
FIRST_MARK = "\u0300".encode()


def split_pieces(texts: list[bytes], pattern: str, cut_out: Sequence[str] = ()) -> Ragged:
    """The tokens in `cut_out` end a piece, and are in none."""
    if cut_out:
        longest_first = sorted((token.encode() for token in cut_out), key=len, reverse=True)
        special = re.compile(b"|".join(map(re.escape, longest_first)))
        texts = [stretch for text in texts for stretch in special.split(text)]
    if pattern not in SCANNERS:
        return Ragged.of_bytes(
            [p.encode() for t in texts for p in split_with_regex(t.decode(), pattern)]
        )
    text, documents = Ragged.of_bytes([*texts, PADDING])
    ends = np.empty(len(text) + 1, np.int64)
    ends[0] = 0
    count = SCANNERS[pattern](text, documents[:-1], character_classes(pattern), ends)
    return Ragged(text, ends[: count + 1])


def unicode_version(pattern: str) -> str:
    """Changes whenever the same pattern could cut the same text elsewhere."""
    if pattern in SCANNERS:
        return checksum([character_classes(pattern).tobytes()])
    return str(regex.__version__)


@cache
def character_classes(pattern: str) -> Array:
    everything = np.arange(0x110000, dtype="<u4").tobytes().decode("utf-32-le", "surrogatepass")
    classes = np.full(0x110000, OTHER, np.uint8)
    for kind, run in (O200K_CLASSES if pattern == "o200k" else CLASSES).items():
        for match in regex.finditer(run, everything):
            classes[match.start() : match.end()] = kind
    return classes


def check_pattern_suits(settings: BpeTraining, cuts_at_marks: int, pieces: int) -> None:
    """Refuses a corpus whose words the default pattern cuts apart.

    To that pattern a combining mark is no letter. Scripts such as Devanagari, Tamil and Thai write
    most vowels with one, and no merge could join a word again.
    """
    if "pattern" not in settings.model_fields_set and cuts_at_marks > MOST_CUTS * pieces:
        raise UsageError(
            f"The default pattern cuts this corpus's words at their combining marks, such as vowel "
            f"signs: {cuts_at_marks / pieces:.0%} of its pieces start with one. The text would "
            "take far more tokens than it needs. Pass --pattern o200k, which keeps such words "
            "whole, or --pattern gpt2 to cut them all the same."
        )


def count_cuts_at_marks(counts: Counts) -> int:
    """How often a piece starts with a combining mark."""
    text, starts = counts.pieces.values, counts.pieces.offsets[:-1]
    candidates = np.flatnonzero(text[starts] >= FIRST_MARK[0])
    heads = text.take(starts[candidates, None] + np.arange(4), mode="clip")
    heads[np.arange(4) >= 2 + (heads[:, :1] >= 0xE0) + (heads[:, :1] >= 0xF0)] = 0
    characters, which = np.unique(heads.view("S4").ravel(), return_inverse=True)
    is_mark = np.array([_is_mark(character) for character in characters], bool)
    return int(counts.counts[candidates[is_mark[which]]].sum())


def _is_mark(character: bytes) -> bool:
    return unicodedata.category(character.decode(errors="replace")[0]).startswith("M")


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
    """Fill `ends[1:]` with where each piece ends, and return how many there are.

    The processor cannot predict where a word ends, so this does not branch on it. It writes every
    possible end down, and counts it or not.
    """
    count = 0
    for document in range(len(documents) - 1):
        at, end = documents[document], documents[document + 1]
        while at < end:
            # A piece starts here. Go on to the end, or to a piece that starts with an apostrophe.
            stop = _contraction_end(text, at, end, False) if text[at] == QUOTE else at
            if stop == at:
                stop, count = _scan_gpt2_runs(text, at, end, classes, ends, count)
            count += 1
            ends[count] = at = stop
    return count


@inlined
def _scan_gpt2_runs(
    text: Array, at: int, end: int, classes: Array, ends: Array, count: int
) -> tuple[int, int]:
    """Returns where its last piece ends, which it has not counted, and the new count."""
    last_at, in_spaces = at, False  # `in_spaces`: the last two characters are whitespace
    last_kind, at = _character(text, at, classes)
    while at < end:
        kind, following = _character(text, at, classes)
        # Before other text, a run of whitespace leaves its last character to the next piece.
        ends[np.uint64(count + 1)] = last_at
        count += in_spaces & (kind != SPACE)
        # A change of class starts a piece, but a blank stays with what follows it.
        starts_piece = (kind != last_kind) & (text[np.uint64(last_at)] != BLANK)
        if text[np.uint64(at)] == QUOTE and starts_piece:
            break
        ends[np.uint64(count + 1)] = at
        count += starts_piece
        in_spaces = (kind == SPACE) & (last_kind == SPACE)
        last_kind, last_at, at = kind, at, following
    return at, count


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
        stop = _digits_end(text, stop, end, classes)
    elif kind == LETTER or (following == LETTER and text[at] != CR and text[at] != LF):
        stop = _run_end(text, stop, end, LETTER, classes)
    elif kind == OTHER or (following == OTHER and text[at] == BLANK):
        stop = _run_end(text, stop, end, OTHER, classes)
        while stop < end and (text[stop] == CR or text[stop] == LF):
            stop += 1
    else:
        stop = _lines_or_spaces_end(text, at, end, classes)
    return stop


@inlined
def _digits_end(text: Array, at: int, end: int, classes: Array) -> int:
    """After a first digit, up to two more."""
    for _ in range(2):
        if at < end and _character(text, at, classes)[0] == NUMBER:
            at = _character(text, at, classes)[1]
    return at


@inlined
def _lines_or_spaces_end(text: Array, at: int, end: int, classes: Array) -> int:
    """Whitespace ends after its last line break, if it has one."""
    run_end = stop = _run_end(text, at, end, SPACE, classes)
    while stop > at and text[stop - 1] != CR and text[stop - 1] != LF:
        stop -= 1
    return stop if stop > at else _spaces_end(text, at, run_end, end)


@kernel
def scan_o200k(text: Array, documents: Array, classes: Array, ends: Array) -> int:
    count = 0
    for document in range(len(documents) - 1):
        at, end = documents[document], documents[document + 1]
        while at < end:
            count += 1
            ends[count] = at = _o200k_piece_end(text, at, end, classes)
    return count


@inlined
def _o200k_piece_end(text: Array, at: int, end: int, classes: Array) -> int:
    kind, stop = _character(text, at, classes)
    following = _character(text, stop, classes)[0] if stop < end else -1
    if kind == NUMBER:
        stop = _digits_end(text, stop, end, classes)
    elif _is_in_word(kind) or (_is_in_word(following) and text[at] != CR and text[at] != LF):
        stop = _o200k_word_end(text, at if _is_in_word(kind) else stop, end, classes)
        if stop < end and text[stop] == QUOTE:
            stop = _contraction_end(text, stop, end, True)
    elif kind == OTHER or (following == OTHER and text[at] == BLANK):
        while stop < end:
            kind, after = _character(text, stop, classes)
            if kind != OTHER and kind != MARK:
                break
            stop = after
        while stop < end and (text[stop] == CR or text[stop] == LF or text[stop] == SLASH):
            stop += 1
    else:
        stop = _lines_or_spaces_end(text, at, end, classes)
    return stop


@inlined
def _is_in_word(kind: int) -> bool:
    return kind == LETTER or kind >= UPPER


@inlined
def _o200k_word_end(text: Array, at: int, end: int, classes: Array) -> int:
    """A word is capitals and then small letters. Marks and caseless letters count as either.

    It ends with a small letter if it can, so capitals after the last possible one are left.
    """
    after_small, has_lower = 0, False
    while at < end:
        kind, following = _character(text, at, classes)
        if not _is_in_word(kind) or (kind == UPPER and has_lower):
            break
        has_lower |= kind == LOWER
        at = following
        if kind != UPPER:
            after_small = at
    return after_small if after_small else at


SCANNERS = {"gpt2": scan_gpt2, "cl100k": scan_cl100k, "o200k": scan_o200k}
