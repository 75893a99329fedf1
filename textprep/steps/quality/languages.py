"""Each language's limits and stop words, which are FineWeb-2's, and how a document finds its own.

A *profile* is one language in one script, with a name such as `srp_Cyrl`. English has the published
rules, and every other profile has a row in `languages.tsv`.
"""

import re
from collections import defaultdict
from functools import cache
from importlib import resources
from typing import NamedTuple

from textprep.hashing import sha256

# FineWeb-2 sets these alike for all of its languages. None is off.
COMMON_LIMITS: dict[str, float | None] = {
    "gopher-repetition.max_paragraphs": None,
    "gopher-repetition.max_paragraph_characters": None,
    "gopher-repetition.max_line_characters": None,
    "fineweb.max_short_lines": None,
    "fineweb.max_line_characters": 0.1,
    # Not FineWeb-2's. Two stop words turn up by chance in any long run of random words.
    "gopher.min_stop_word_share": 0.01,
}
# Their stop words are single characters, and so turn up more often. Prose has 7% or more.
MORE_LIMITS = {
    name: {"gopher.min_stop_word_share": 0.04} for name in ("cmn_Hani", "jpn_Jpan", "kor_Hang")
}
SAME_SCRIPTS = {"Hans": "Hani", "Hant": "Hani", "Kore": "Hang"}
# Without a script, this code is Wikipedia's for Alemannic, as in lid.176, and not Tosk Albanian.
BARE_CODES = {"als": "gsw"}
SAMPLED_CHARACTERS = 256  # from all over a text, to tell its script


class Profile(NamedTuple):
    name: str
    limits: dict[str, float | None]  # by "rule set.name". Other rules have their defaults
    stop_words: tuple[str, ...]

    @property
    def script(self) -> str:
        return self.name.partition("_")[2]


ENGLISH = Profile("eng_Latn", {}, ("the", "be", "to", "of", "and", "that", "have", "with"))


class Profiles(NamedTuple):
    by_name: dict[str, Profile]
    by_code: dict[str, list[Profile]]  # the largest first
    varying_limits: set[str]
    fingerprint: str


@cache
def load_profiles() -> Profiles:
    text = resources.files(__package__).joinpath("languages.tsv").read_text("utf-8")
    header, *rows = (line.split("\t") for line in text.splitlines() if not line.startswith("#"))
    rules, by_name = header[2:-1], {ENGLISH.name: ENGLISH}
    by_code = defaultdict(list, en=[ENGLISH], eng=[ENGLISH])
    for name, codes, *cells, stop_words in rows:
        limits = dict(zip(rules, (float(cell) if cell else None for cell in cells), strict=True))
        limits |= COMMON_LIMITS | MORE_LIMITS.get(name, {})
        by_name[name] = Profile(name, limits, tuple(stop_words.split(" ")))
        for code in (name[:3], *codes.split()):
            by_code[code].append(by_name[name])
    fingerprint = sha256([f"{text}{COMMON_LIMITS}{MORE_LIMITS}".encode()])[:12]
    return Profiles(by_name, dict(by_code), {*rules, *COMMON_LIMITS}, fingerprint)


@cache
def profiles_of(label: str) -> list[Profile]:
    """Those that a detector's label may stand for: two for `sr`, and one for `srp_Cyrl`."""
    code, *rest = re.split("[-_]", label.lower())
    script = next((part.title() for part in rest if len(part) == 4), None)
    by_code = load_profiles().by_code
    if not script:
        return by_code.get(BARE_CODES.get(code, code), [])
    script = SAME_SCRIPTS.get(script, script)
    return [profile for profile in by_code.get(code, []) if profile.script == script][:1]


def profile_name(label: str, text: bytes) -> str:
    """Of the profile that judges this text. A label that has none stands for itself."""
    profiles = profiles_of(label)
    if len(profiles) < 2:
        return profiles[0].name if profiles else label
    import regex  # slow to import, and a plain build does without it

    decoded = text.decode()
    sample = decoded[:: len(decoded) // SAMPLED_CHARACTERS + 1]

    def bytes_in_script(profile: Profile) -> int:
        return len("".join(regex.findall(rf"\p{{Script={profile.script}}}+", sample)).encode())

    return max(profiles, key=bytes_in_script).name
