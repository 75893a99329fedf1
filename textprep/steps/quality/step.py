"""`quality`: one rule set's measures and thresholds, and its refusal of other languages."""

import unicodedata
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from textprep.config.rules import PARAMETERS, RULES
from textprep.errors import UsageError, in_source
from textprep.selection.filters import Filter, Threshold
from textprep.steps.base import Review, Step, StepResult, StepSettings, Surroundings, Texts
from textprep.steps.models.labels import strip_prefix

VERSION = 2  # raise it when the same text would give other measures, or another edit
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


class RuleSet(Step):
    companions = ("thresholds",)
    in_kernels, field_identity = True, "measures"

    @classmethod
    def make(cls, settings: StepSettings, around: Surroundings) -> Sequence[Step]:
        return [cls(rule_set, settings.thresholds, around) for rule_set in settings.quality]

    def __init__(self, rule_set: str, thresholds: dict[str, Any], around: Surroundings) -> None:
        self.rule_set = self.usual_reason = rule_set
        self.edits = rule_set == "c4"
        if self.edits and around.job.chat:
            raise UsageError(
                "--quality c4 removes lines, which would break up the messages of --chat. "
                "Leave it out."
            )
        defaults = {name: rule.default for name, rule in RULES[rule_set].items()}
        defaults |= PARAMETERS.get(rule_set, {})
        values = {name: thresholds.get(f"{rule_set}.{name}", defaults[name]) for name in defaults}
        self.parameters = {name: values[name] for name in PARAMETERS.get(rule_set, {})}
        self.limits = {name: values[name] for name in RULES[rule_set] if values[name] is not False}
        self.chosen = thresholds  # by the user
        self.may_refuse = not around.adds_to_dataset
        self.identity = rule_set, VERSION, unicodedata.unidata_version, self.parameters
        in_force = {f"{rule_set}.{name}": value for name, value in values.items()}
        self.recorded = {"quality": [rule_set], "thresholds": in_force}

    def run(self, texts: Texts, loaded: None) -> StepResult:
        # Imported here, so that a run with only a new threshold does not load Numba.
        from textprep.steps.quality.rule_sets import measure, middle_letters
        from textprep.steps.quality.text import PaddedTexts

        if (padded := texts.derived.get("padded")) is None:  # with its lines and words
            padded = texts.derived["padded"] = PaddedTexts(texts.each)
        edited, measures = measure(self.rule_set, padded, **self.parameters)
        measures[MIDDLE] = middle_letters(padded)
        return StepResult(texts if edited is None else Texts(edited), measures)

    def filters(self) -> Sequence[Filter]:
        rules = RULES[self.rule_set]
        return [
            Threshold(
                reason=f"{self.reason}.{name}",
                step=self.slot,
                column=rules[name].measure,
                side="min" if name.startswith("min_") else "max",
                limit=float(limit),
                description=rules[name].description,
                scale=rules[name].scale,
            )
            for name, limit in self.limits.items()
        ]

    def field_values(self, field: str, measures: pa.Table) -> list[Any]:
        names = dict.fromkeys(rule.measure for rule in RULES[self.rule_set].values())
        return list(measures.select(list(names)).to_pylist())

    def check(self, steps: Sequence[Step]) -> None:
        if self.may_refuse:
            check_languages(_typed_languages(steps), _rule_sets_in(steps))

    def review(self, steps: Sequence[Step], review: Review) -> list[str]:
        rule_sets = _rule_sets_in(steps)
        # One speaks for all, and only Gopher's counts the stop words.
        speaker = min(rule_sets, key=lambda step: step.rule_set != "gopher")
        if self is speaker and self.may_refuse and not _typed_languages(steps):
            for measures in review.sample():
                with in_source(review.source):
                    check_sample(rule_sets, measures)
        return []


def _rule_sets_in(steps: Sequence[Step]) -> list[RuleSet]:
    return [step for step in steps if isinstance(step, RuleSet)]


def _typed_languages(steps: Sequence[Step]) -> list[str]:
    return [typed for step in steps if step.key == "language" for typed in vars(step)["typed"]]


def check_languages(languages: Sequence[str], rule_sets: Sequence[RuleSet]) -> None:
    """Refuses a `--language` whose documents `--quality` would then drop for their language."""
    causes, rules = [], dict[str, str]()
    for typed in languages:
        language, _, script = strip_prefix(typed).lower().replace("-", "_").partition("_")
        if language in ENGLISH:
            continue
        if any(step.limits.get("min_stop_words") for step in rule_sets):
            causes.append(f"{typed!r} lacks the English stop words")
            rules[STOP_WORDS] = "false"
        for cause, upset, scripts in SCRIPTS:
            is_named = script.title() in scripts
            if is_named or (script != "latn" and language in " ".join(scripts.values()).split()):
                unfit = _left_as_published(rule_sets, upset)
                causes += [f"{typed!r} {cause}"] if unfit else []
                rules |= unfit
    if rules:
        raise UsageError(
            "The rules of --quality were made for English, and would drop good text that "
            f"--language asks for: {'; '.join(causes)}. Switch those rules off with "
            f"{_as_flags(rules)}, or give each language a source with rules of its own."
        )


def check_sample(rule_sets: Sequence[RuleSet], measures: pa.Table) -> None:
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
            f"To keep such text, switch those rules off with {_as_flags(rules)}. To drop "
            "it, add --language en."
        )


def _foreign_share(foreign: int, count: int) -> float:
    """0 unless it is too large."""
    return foreign / count if foreign >= LEAST_TEXTS and foreign > MOST_FOREIGN * count else 0


def _left_as_published(rule_sets: Sequence[RuleSet], rules: dict[str, str]) -> dict[str, str]:
    """Those of them that are in force, and whose limit the user has not chosen."""
    return {
        name: off
        for name, off in rules.items()
        if any(
            name.startswith(f"{step.rule_set}.") and name not in step.chosen for step in rule_sets
        )
    }


def _as_flags(thresholds: dict[str, str]) -> str:
    return " ".join(f"--thresholds {name}={value}" for name, value in thresholds.items())
