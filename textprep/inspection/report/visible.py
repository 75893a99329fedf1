"""Makes characters that hide, reorder or break text show as escapes."""

import regex

# Controls, format marks, surrogates, unassigned code points, and line and paragraph separators.
HIDDEN = regex.compile(r"[\p{Cc}\p{Cf}\p{Cs}\p{Cn}\p{Zl}\p{Zp}]")


def visible(text: str) -> str:
    return HIDDEN.sub(lambda match: ascii(match[0])[1:-1], text)
