"""UTF-8 texts go in, and as many cleaned texts come out.

A cleaner is a module with `clean(texts: list[bytes]) -> list[bytes]`, and one line in `CLEANERS`.
`pii` and `secrets` also reach beyond a document's text: into a record's other fields, and what
is shown of it.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from typing import Any

# Name to version. A version is part of every unit's key: raise it when the output changes.
CLEANERS = {"wikitext": 1, "squeeze": 1, "pii": 2, "mojibake": 1, "urls": 1, "secrets": 1}
LIBRARIES = {"mojibake": ("ftfy",)}  # whose release decides a cleaner's output
MASKS = ("pii", "secrets")  # what they take out may stand nowhere in the output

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


def clean(texts: list[bytes], cleaners: Sequence[str]) -> list[bytes]:
    for name in cleaners:
        texts = import_module(f"textprep.cleaning.{name}").clean(texts)
    return texts


def mask_private(value: Any, masks: Sequence[str]) -> Any:
    """A text, or a copy of a record with every text in it cleaned, at any depth."""
    if isinstance(value, str):
        [text] = clean([value.encode(errors="surrogatepass")], masks)
        return text.decode(errors="surrogatepass")
    if isinstance(value, bytes):
        return clean([value], masks)[0] if _is_text(value) else value
    if isinstance(value, list | tuple):
        return type(value)(mask_private(item, masks) for item in value)
    if not isinstance(value, dict):
        return value
    members: dict[Any, Any] = {}
    for number, (name, inner) in enumerate(mask_private(list(value.items()), masks), 1):
        while name in members:  # two addresses were names here, and neither value may be lost
            name += f" {number}" if isinstance(name, str) else b" %d" % number
        members[name] = inner
    return members


def holds_private(value: Any, masks: Sequence[str] = MASKS) -> bool:
    return bool(mask_private(value, masks) != value)


def masks_among(tables: Iterable[Mapping[str, Any]]) -> tuple[str, ...]:
    """Those of `MASKS` that these settings or steps have."""
    cleaners = {name for table in tables for name in table.get("clean", ())}
    return tuple(name for name in MASKS if name in cleaners)


def _is_text(data: bytes) -> bool:
    """In any encoding that extends ASCII. A hash may lack control bytes by chance."""
    is_hash = len(data) <= MOST_HASH_BYTES and "\ufffd" in data.decode(errors="replace")
    return not is_hash and not CONTROL_BYTE.search(data)


def mask_cause(cause: str) -> str:
    """It keeps the names that it quotes, and no excerpt, which may begin or end in an address."""

    def shorten(quotation: re.Match[str]) -> str:
        return quotation[0] if quotation["label"] or NAME.fullmatch(quotation["text"]) else "'…'"

    return HALF_AN_ADDRESS.sub("…", QUOTATION.sub(shorten, mask_private(cause, MASKS)))
