"""`pii` beyond a document's text: in a record's other fields, and in the cause of a rejection."""

import re
from typing import Any

from textprep.cleaning import clean

CONTROL_BYTE = re.compile(rb"[\0-\x08\x0e-\x1a]")
MOST_HASH_BYTES = 64
# A quotation that is not closed was cut short.
QUOTATION = re.compile(
    r"""(?P<label>--apply |^in |field |column )?(?<!\w)b?(?P<mark>['"])"""
    r"(?P<text>(?:\\.|.)*?)(?:(?P=mark)(?!\w)|\Z)",
    re.DOTALL,
)
# Shorter than any excerpt that a reader cuts from a record.
NAME = re.compile(r"[A-Za-z_][\w.\[\]-]{0,18}|email@example\.com|192\.0\.2\.1|.?", re.ASCII)
HALF_AN_ADDRESS = re.compile(r"(?<!\S)(?!\S*email@example\.com)[^\s@]++@\S*")


def masked(value: Any) -> Any:
    """A text, or a copy of a record with every text in it cleaned, at any depth."""
    if isinstance(value, str):
        [text] = clean([value.encode(errors="surrogatepass")], ["pii"])
        return text.decode(errors="surrogatepass")
    if isinstance(value, bytes):
        return clean([value], ["pii"])[0] if _is_text(value) else value
    if isinstance(value, list | tuple):
        return type(value)(map(masked, value))
    if not isinstance(value, dict):
        return value
    members: dict[Any, Any] = {}
    for number, (name, inner) in enumerate(map(masked, value.items()), 1):
        while name in members:  # two addresses were names here, and neither value may be lost
            name += f" {number}" if isinstance(name, str) else b" %d" % number
        members[name] = inner
    return members


def _is_text(data: bytes) -> bool:
    """In any encoding that extends ASCII. A hash may lack control bytes by chance."""
    is_hash = len(data) <= MOST_HASH_BYTES and "\ufffd" in data.decode(errors="replace")
    return not is_hash and not CONTROL_BYTE.search(data)


def masked_cause(cause: str) -> str:
    """It keeps the names that it quotes, and no excerpt, which may begin or end in an address."""

    def shown(quotation: re.Match[str]) -> str:
        return quotation[0] if quotation["label"] or NAME.fullmatch(quotation["text"]) else "'…'"

    return HALF_AN_ADDRESS.sub("…", QUOTATION.sub(shown, masked(cause)))
