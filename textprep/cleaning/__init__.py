"""UTF-8 texts go in, and as many cleaned texts come out.

A cleaner is a module with `clean(texts: list[bytes]) -> list[bytes]`, and one line here.
"""

from collections.abc import Sequence
from importlib import import_module

# Name to version. A version is part of every unit's key: raise it when the output changes.
CLEANERS = {"wikitext": 1, "squeeze": 1, "pii": 2}


def clean(texts: list[bytes], cleaners: Sequence[str]) -> list[bytes]:
    for name in cleaners:
        texts = import_module(f"textprep.cleaning.{name}").clean(texts)
    return texts
