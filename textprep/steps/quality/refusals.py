"""Refuses a job in which rules that know only English would drop the good text of a language.

These are `c4`, whose edit must not depend on a language, and any rule set that no language step
precedes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from textprep.errors import UsageError
from textprep.selection.measures import ANY
from textprep.steps.models.labels import strip_prefix

MIDDLE = "middle_letter"  # a measure of every rule set: a sample of the corpus's scripts

STOP_WORDS = "gopher.min_stop_words"
ENGLISH = ("en", "eng")
# Without --language, a corpus is not English if over this share of it, and so many texts, are not.
# Less is an ordinary crawl, from which the published rules are meant to take the English.
MOST_FOREIGN, LEAST_TEXTS = 3 / 4, 3
TELLING_LETTERS = 200  # English prose of this length hardly ever lacks the stop words
# Each table has a rule, and the value with which it drops nothing.
OF_SENTENCE_ENDS = {"c4.terminal_punctuation": "false"}  # it knows only . ? ! and quotes
OF_WORDS = {
    **{f"gopher.{name}": "false" for name in ("min_words", "min_alphabetic_words")},
    **{f"gopher.{side}_word_length": "false" for side in ("min", "max")},
    **{f"gopher-repetition.max_top_{n}grams": "false" for n in (2, 3, 4)},
    "c4.min_line_words": "0",
    "c4.max_word_length": "1000000",
    "fineweb.max_newlines": "false",
}
OF_SENTENCES = {"c4.min_sentences": "false", "fineweb.min_punctuated_lines": "false"}
OF_LINE_LENGTH = {"fineweb.max_short_lines": "false"}
# What the rules do not expect of a script, the rules that it upsets, and the scripts by their codes
# in ISO 15924, each with the languages that are written in it.
SCRIPTS = (
    (
        "has no spaces between words",
        OF_WORDS | OF_SENTENCE_ENDS | OF_LINE_LENGTH,
        {"Hani": "zh zho cmn yue wuu lzh gan hak nan", "Hira": "ja jpn", "Kana": ""},
    ),
    (
        "has no spaces between words",
        OF_WORDS | OF_SENTENCE_ENDS | OF_SENTENCES,
        {"Thai": "th tha", "Laoo": "lo lao", "Tibt": "bo bod dz dzo"},
    ),
    (
        "has no spaces between words",
        OF_WORDS | OF_SENTENCE_ENDS,
        {"Mymr": "my mya", "Khmr": "km khm"},
    ),
    (
        "ends sentences with other marks",
        OF_SENTENCE_ENDS,
        {
            "Deva": "hi hin ne npi nep sa san bh bho mai new",
            "Beng": "bn ben as asm bpy",
            "Guru": "pa pan",
            "Orya": "or ori ory",
            "Arab": "ar ara arb arz fa fas ur urd pnb ps pus sd snd ug uig ckb",
            "Armn": "hy hye",
            "Ethi": "am amh ti tir",
            "Thaa": "dv div",
        },
    ),
    ("has shorter words", {"gopher.min_word_length": "false"}, {"Hang": "ko kor"}),
    ("has longer words", {"gopher.max_word_length": "false"}, {"Mlym": "ml mal", "Taml": "ta tam"}),
)


class EnglishRules(NamedTuple):
    rule_set: str
    limits: dict[str, float]  # those in force, by name
    chosen: dict[str, Any]  # the user's thresholds


def check_languages(languages: Sequence[str], rule_sets: Sequence[EnglishRules]) -> None:
    """Refuses a `--language` whose documents `--quality` would then drop for their language."""
    causes, rules = [], dict[str, str]()
    for typed in languages:
        language, _, script = strip_prefix(typed).lower().replace("-", "_").partition("_")
        if language in ENGLISH:
            continue
        shown = "some of it" if typed.lower() == ANY else repr(typed)
        if any(step.limits.get("min_stop_words") for step in rule_sets):
            causes.append(f"{shown} lacks the English stop words")
            rules[STOP_WORDS] = "false"
        for cause, upset, scripts in SCRIPTS:
            is_named = script.title() in scripts or typed.lower() == ANY
            if is_named or (script != "latn" and language in " ".join(scripts.values()).split()):
                unfit = _left_as_published(rule_sets, upset)
                causes += [f"{shown} {cause}"] if unfit else []
                rules |= unfit
    if rules:
        names = dict.fromkeys(name.partition(".")[0] for name in rules)
        other_fix = "leave c4 out" if "c4" in names else "put the language step before the rules"
        raise UsageError(
            f"The rules of --quality {', '.join(names)} were made for English, and would drop good "
            f"text that --language asks for: {'; '.join(dict.fromkeys(causes))}. Switch those "
            f"rules off with {as_flags(rules)}, or {other_fix}."
        )


def check_sample(rule_sets: Sequence[EnglishRules], measures: pa.Table) -> None:
    """The same without `--language`, by what one of the rule sets measured of some documents."""
    import regex  # slow to import, and a plain build does without it

    shares, rules = [], dict[str, str]()
    if for_english := _left_as_published(rule_sets, {STOP_WORDS: "false"}):
        letters = measures["words"].to_numpy() * measures["word_length"].to_numpy()
        stop_words = measures["stop_words"].to_numpy()[letters >= TELLING_LETTERS]
        if share := _foreign_share(int((stop_words < 2).sum()), len(stop_words)):
            shares.append(f"{share:.0%} of the longer documents lack the English stop words")
    middles = measures[MIDDLE].to_numpy().astype("<u4").tobytes().decode("utf-32-le")
    for cause, upset, scripts in SCRIPTS:
        if unfit := _left_as_published(rule_sets, upset):
            pattern = "".join(rf"\p{{Script={script}}}" for script in scripts)
            if share := _foreign_share(len(regex.findall(f"[{pattern}]", middles)), len(middles)):
                shares.append(f"{share:.0%} of the documents are in a script that {cause}")
                rules |= unfit
    if shares:
        rules |= for_english
        raise UsageError(
            f"The rules of --quality were made for English prose, but about {'; '.join(shares)}. "
            "Add --language, so that each language is judged by its own limits, or --language en "
            f"to drop such text. Or switch those rules off with {as_flags(rules)}."
        )


def _foreign_share(foreign: int, count: int) -> float:
    """0 unless it is too large."""
    return foreign / count if foreign >= LEAST_TEXTS and foreign > MOST_FOREIGN * count else 0


def _left_as_published(rule_sets: Sequence[EnglishRules], rules: dict[str, str]) -> dict[str, str]:
    """Those of them that are in force, and whose limit the user has not chosen."""
    return {
        name: off
        for name, off in rules.items()
        if any(
            name.startswith(f"{step.rule_set}.") and name not in step.chosen for step in rule_sets
        )
    }


def as_flags(thresholds: dict[str, str]) -> str:
    return " ".join(f"--thresholds {name}={value}" for name, value in thresholds.items())
