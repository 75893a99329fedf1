"""A short stretch of text, read through the escapes of JSON, source code, URLs and HTML."""

import html
import re
from collections.abc import Sequence
from functools import lru_cache

# Any number of backslashes starts an escape, since JSON may be nested in JSON.
ESCAPE = re.compile(
    r"""
      (?P<colour>(?:\x1b|\\++(?:u001[bB]|x1[bB]|033|e))\[[0-9;]*+m)
    | (?P<utf8>(?:%|\\++x)[c-fC-F][0-9a-fA-F](?:(?:%|\\++x)[89abAB][0-9a-fA-F]){1,3})
    | (?P<code>(?:%|\\++x)[0-9a-fA-F]{2}|\\++u[0-9a-fA-F]{4}|\\++U000[0-9a-fA-F]{5})
    | (?P<entity>&\#?[0-9a-zA-Z]{2,8};)
    | (?P<sign>\\++[-+_.'"])
    | (?P<control>\\++[bfnrt])
    | (?P<placeholder>%[sd](?![a-zA-Z]))
    """,
    re.VERBOSE,
)
ESCAPE_START = re.compile(r"[\\%&\x1b]")
PART = re.compile(rf"(?P<plain>[^\\%&\x1b]++)|{ESCAPE.pattern}|\\++|.", re.VERBOSE)


class Unescaped:
    def __init__(self, data: bytes) -> None:
        self.text = data.decode(errors="surrogateescape")
        self._written: Sequence[str] = self.text  # each character of `text`, as `data` has it
        if ESCAPE_START.search(self.text):
            written, characters = list[str](), []
            for part in PART.finditer(self.text):
                written += part["plain"] or [part[0]]
                characters.append(part["plain"] or _character_of(part[0]))
            self._written, self.text = written, "".join(characters)

    def bytes_in(self, start: int, end: int) -> int:
        """How many bytes of the data stand for `text[start:end]`."""
        return len("".join(self._written[start:end]).encode(errors="surrogateescape"))


@lru_cache(4096)
def _character_of(written: str) -> str:
    escape = ESCAPE.fullmatch(written)
    match escape.lastgroup if escape else "sign":
        case "utf8":
            return bytes.fromhex(re.sub(r"[%\\x]", "", written)).decode(errors="replace")[0]
        case "code":
            return chr(int(written.lstrip("%\\xuU"), 16))
        case "entity":
            return html.unescape(written)[:1] or "\n"
        case "sign":
            return written[-1]
    return "\n"  # which is part of no address
