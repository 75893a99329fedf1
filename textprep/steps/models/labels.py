"""A model's labels as users type and see them, and language codes as such labels."""

import difflib
import re
from collections.abc import Collection, Mapping

from textprep.errors import UsageError

PREFIX = "__label__"
MOST_LISTED = 200  # which is room for all of CLD2's and lid.176's
# Each group has codes of one language. A detector may use any of them.
SYNONYMS = (("no", "nb"), ("he", "iw"), ("jv", "jw"), ("id", "in"), ("yi", "ji"), ("tl", "fil"))
REGION = re.compile(r"_([a-z]{2}|\d{3})$")
# Countries and three-letter codes for which a guess by spelling would name another language.
OFTEN_MEANT = {
    "cn": "zh",
    "cz": "cs",
    "dk": "da",
    "gr": "el",
    "jp": "ja",
    "kr": "ko",
    "se": "sv",
    "ua": "uk",
    "us": "en",
    "vn": "vi",
    "cmn": "zh",
    "jpn": "ja",
    "swe": "sv",
    "nob": "no",
}


def strip_prefix(label: str) -> str:
    return label.removeprefix(PREFIX)


def format_labels(labels: Collection[str]) -> str:
    """For a message. A model is someone else's file, so its labels may hold control characters."""
    first = sorted(labels)[:MOST_LISTED]
    shown = ", ".join(label if label.isprintable() else repr(label) for label in first)
    more = len(labels) - len(first)
    return f"{shown} and {more:,} more" if more else shown


def resolve_language(typed: str, names: Mapping[str, str], detector: str) -> list[str]:
    """`names` has the detector's labels, each with its English name or "".

    "EN" and "en-US" give ["en"]. "srp" gives ["srp_Cyrl", "srp_Latn"], if those are the labels.
    """
    if typed in names:
        return [typed]
    language = REGION.sub("", _plain(typed))
    synonyms = next((group for group in SYNONYMS if language in group), ())
    for code in (_plain(typed), language, *synonyms):
        if found := _match(code, names):
            return found
    raise UsageError(
        f"--language has {typed!r}, which {detector} does not know. {_hint(typed, names)}"
    )


def _plain(code: str) -> str:
    return code.lower().replace("-", "_")


def _match(code: str, labels: Collection[str]) -> list[str]:
    same = [label for label in labels if _plain(label) == code]
    return same or [label for label in labels if _plain(label).startswith(f"{code}_")]


def _hint(typed: str, names: Mapping[str, str]) -> str:
    if guesses := _guess(_plain(typed), names)[:3]:
        shown = [
            f"{label!r} ({names[label]})" if names[label] else repr(label) for label in guesses
        ]
        return f"Did you mean {' or '.join(shown)}?"
    return f"It has: {format_labels(names)}."


def _guess(code: str, names: Mapping[str, str]) -> list[str]:
    """The likeliest first."""
    language = code.partition("_")[0]
    guesses = _match(language, names) + _match(OFTEN_MEANT.get(language, language), names)
    if len(language) > 2:  # "spa" and "spanish"
        guesses += [label for label, name in names.items() if name.lower().startswith(language)]
    if not guesses:  # "de" for "deu_Latn", and the other way round
        guesses = [label for label in names if label.startswith(language) or label == language[:2]]
    by_spelling = {_plain(label): label for label in names}
    by_spelling |= {name.lower(): label for label, name in names.items() if name}
    close = [by_spelling[spelling] for spelling in difflib.get_close_matches(code, by_spelling)]
    return list(dict.fromkeys(guesses or close))
