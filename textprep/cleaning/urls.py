"""Cuts out each URL that starts with `http://`, `https://`, `ftp://` or `www.`.

A bare name such as `example.com` stays, since `README.md` and `it.Is` look just like one.
"""

import re

# Of ASCII, or a letter of two bytes, as in Cyrillic or Arabic. So a URL ends where a Chinese or
# Thai sentence goes on without a space.
CHARACTER = rb"(?:[\w#$%&*+/=@~-]|[\xc3-\xd7\xd9-\xdf][\x80-\xbf]|\xd8[\xa0-\xbf])"
# Punctuation belongs to it only if more follows, and brackets only in pairs.
PART = rb"[.,:;!?']*+(?:%b|\((?:%b|[.,:'])*+\))" % (CHARACTER, CHARACTER)
URL = re.compile(rb" ?(?:(?:https?|ftp)://|(?<![\w.@/-])www\.)(?:%b)++" % PART, re.IGNORECASE)


def clean(texts: list[bytes]) -> list[bytes]:
    return [
        URL.sub(b"", text) if b"://" in text or b"www." in text.lower() else text for text in texts
    ]
