"""Makes names and URLs fit for a message: no secrets, and no control characters."""

import re

# C0 and C1 controls, surrogates, and the marks that reorder or break lines.
UNSAFE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# A password may be typed with any character. What follows `host:` is none if it reads as a port.
LOGIN = re.compile(r"(?<=://)([^/:@\[]*:(?!:|\d*/)[^@]*@([^/]*@)?|[^/]*@)")
# Beyond HTTP, a question mark may be a wildcard or part of a name.
QUERY = re.compile(
    r"(?is)(https?://[^?]*)\?.*|(://[^?]*)\?.*(?:sig|signature|token|key|password|secret)=.*"
)


def escaped(name: str) -> str:
    """On one line, and with nothing that a terminal or a log would act on."""
    return UNSAFE.sub(lambda match: ascii(match[0])[1:-1], name)


def public_url(url: str) -> str:
    """Without its login, and without its query, which may be a signature."""
    return QUERY.sub(r"\1\2", LOGIN.sub("", url))


def without_secrets(text: str) -> str:
    """With each URL in it made public."""
    return re.sub(r"""\S*[^\s'",.:)]""", lambda word: public_url(word[0]), text)
