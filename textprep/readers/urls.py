"""The parts of a URL, in the one spelling by which they are compared."""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

DOMAIN_FIELDS = ("domain", "url")
# Unlike `urlsplit`, it takes any text, and one without a scheme too.
URL = re.compile(
    r"(?:[a-z][a-z0-9+.-]*:(?=//))?(?://)?(?:[^/?#]*@)?"
    r"(?P<host>\[[^\]/]*\]|[^/?#:]*)(?::\d*)?(?P<rest>[^#]*)"
)


def split_url(url: str) -> tuple[str, str]:
    """The host, and the path with its query.

    Case, escapes, the scheme, a port, a fragment and a last slash make no difference.
    """
    parts = URL.match(url.strip().lower())
    assert parts
    host, rest = parts["host"].strip("."), parts["rest"]
    if not host.isascii():
        with suppress(UnicodeError):
            host = host.encode("idna").decode()
    return host, (unquote(rest).lower() if "%" in rest else rest).rstrip("/")


def domain_of(url: str) -> str:
    return split_url(url)[0].removeprefix("www.")


def domain_in(record: dict[str, Any]) -> str | None:
    """By its field `domain`, or else by its `url`."""
    domain, url = map(record.get, DOMAIN_FIELDS)
    found = domain if isinstance(domain, str) else domain_of(url) if isinstance(url, str) else ""
    return found[:253].encode(errors="replace").decode() or None  # no host's name is longer
