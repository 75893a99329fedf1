"""Repairs text that was decoded in the wrong encoding, such as "cafÃ©" for "café", with ftfy.

Only ftfy's repair of encodings runs, so quotes, entities, ligatures and widths stay as they are.
It is slow, so it gets only the lines that have what UTF-8 looks like in one of its encodings.
"""

from functools import cache

import ftfy
import numpy as np
from ftfy.chardata import CHARMAP_ENCODINGS
from ftfy.fixes import fix_surrogates

from textprep.arrays import Array

# What a character's byte would be in UTF-8. Each is a bit for each of ftfy's encodings.
STARTS_TWO, STARTS_MORE, CONTINUES = range(3)
C1_CONTROLS = range(0x80, 0xA0)  # no text has them: they are Windows' punctuation, misread
# Where a no-break space, which continues a character, has become a plain one: "voilÃ " is "voilà".
BEFORE_A_LOST_SPACE = "ÂÃ"
MOST_BYTES_AT_ONCE = 1 << 20  # the search takes many bytes of memory for each


def clean(texts: list[bytes]) -> list[bytes]:
    return [text if text.isascii() else _repair(text) for text in texts]


def _repair(text: bytes) -> bytes:
    if len(text) > MOST_BYTES_AT_ONCE and b"\n" in text:
        return b"\n".join(clean(text.split(b"\n")))
    decoded = text.decode()
    codes = np.frombuffer(f"{decoded}\n\n".encode("utf-32-le"), "<u4")
    places = _find_suspects(codes)
    if not len(places):
        return text
    lines = decoded.split("\n")
    for number in set(np.flatnonzero(codes == ord("\n")).searchsorted(places).tolist()):
        lines[number] = fix_surrogates(ftfy.fix_encoding(lines[number]))
    return "\n".join(lines).encode()


def _find_suspects(codes: Array) -> Array:
    """The places at which a misread character may start. The text ends in two newlines."""
    roles, is_suspect_alone = _roles()
    places = np.flatnonzero(codes >= 0x80)
    here, second, third = (np.minimum(codes[places + step], 0xFFFF) for step in range(3))
    starts = roles[STARTS_TWO][here] | roles[STARTS_MORE][here] & roles[CONTINUES][third]
    found: Array = places[(starts & roles[CONTINUES][second] != 0) | is_suspect_alone[here]]
    return found


@cache
def _roles() -> tuple[Array, Array]:
    """By code point. No character of these encodings lies beyond 16 bits."""
    roles = np.zeros((3, 1 << 16), np.uint16)
    for bit, encoding in enumerate(CHARMAP_ENCODINGS):
        for byte in range(0x80, 0xF5):
            role = CONTINUES if byte < 0xC0 else STARTS_TWO if byte < 0xE0 else STARTS_MORE
            roles[role, ord(bytes([byte]).decode(encoding))] |= 1 << bit
    roles[CONTINUES, 0xFFFD] = 0xFFFF  # it stands for a byte that the wrong encoding lacked
    is_suspect_alone = np.zeros(1 << 16, np.bool_)
    is_suspect_alone[[*C1_CONTROLS, *map(ord, BEFORE_A_LOST_SPACE)]] = True
    return roles, is_suspect_alone
