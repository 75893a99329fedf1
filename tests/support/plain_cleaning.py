"""The `wikitext` cleaner, written plainly. The kernel is held to it."""

import re


def plain_trim(text, opener, closer):
    done = ""
    while (start := text.find(opener)) >= 0 and (end := text.find(closer, start + 1)) >= 0:
        done += text[: start + 1] + text[start + 1 : end].strip() + closer
        text = text[end + 1 :]
    return done + text


def plain_wikitext(text):
    text = re.sub("/' [0-9]/", "/'[0-9]/", text.replace("s '", "s'"))
    for mark in "-,.":
        text = text.replace(f" @{mark}@ ", mark)
    for mark in ":;.!?,":
        text = text.replace(f" {mark} ", f"{mark} ")
    for pair in ("()", "[]", "{}", '""', "''"):
        text = plain_trim(text, *pair)
    for count in (4, 3, 2):
        text = text.replace(" ".join("=" * count), "=" * count)
    for old, new in [(" ° ", "°"), (" \n", "\n"), ("\n ", "\n"), (" N ", " 1 "), (" 's", "'s")]:
        text = text.replace(old, new)
    return text
