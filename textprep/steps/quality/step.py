"""`quality`: one rule set's measures and thresholds.

After a language step, each document is measured and judged as a text in its own language. The
measures are the same whichever languages that step keeps, so another list of them reads no text.
"""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from textprep.arrays import Array
from textprep.config.rules import EDITING_RULE_SETS, NO_LIMITS, PARAMETERS, RULES
from textprep.errors import UsageError, in_source
from textprep.readers.documents import Batch
from textprep.readers.source_files import SPELLINGS, language_of
from textprep.selection.filters import Filter, Threshold
from textprep.selection.measures import ANY, AnyMeasure, Columns
from textprep.steps.base import (
    Review,
    Step,
    StepResult,
    StepSettings,
    Surroundings,
    Texts,
    values_of,
)
from textprep.steps.language import DETECTED_LANGUAGE, Language
from textprep.steps.models import library_release
from textprep.steps.quality import spacing
from textprep.steps.quality.languages import (
    COMMON_LIMITS,
    ENGLISH,
    load_profiles,
    profile_name,
    profiles_of,
)
from textprep.steps.quality.limits import PROFILE, HasLimits, LimitByLanguage
from textprep.steps.quality.refusals import (
    MIDDLE,
    STOP_WORDS,
    EnglishRules,
    as_flags,
    check_languages,
    check_sample,
)

if TYPE_CHECKING:
    from textprep.steps.quality.text import PaddedTexts

VERSION = 3  # raise it when the same text would give other measures, or another edit
MEANS = {"word_length", "mean_line"}  # measures on the scale of a count that are no whole numbers
BY_LANGUAGE = "by language"  # in a manifest, in place of such a limit


class RuleSet(Step):
    @classmethod
    def make(cls, settings: StepSettings, around: Surroundings) -> Sequence[Step]:
        language = next((s for s in reversed(around.earlier) if isinstance(s, Language)), None)

        def make_one(rule_set: str) -> Step:
            if rule_set == "code":
                return CodeRules(rule_set, settings.thresholds, around)
            # An edit goes by the text alone, since `inspect` makes it again without other steps.
            if language and rule_set not in EDITING_RULE_SETS:
                return RuleSetByLanguage(rule_set, settings.thresholds, around, language)
            return RuleSet(rule_set, settings.thresholds, around)

        return list(map(make_one, settings.quality))

    def __init__(self, rule_set: str, thresholds: dict[str, Any], around: Surroundings) -> None:
        self.rule_set = self.usual_reason = rule_set
        self.edits = rule_set in EDITING_RULE_SETS
        if self.edits and (flag := around.job.messages_flag):
            raise UsageError(
                f"--quality {rule_set} removes lines, which would break up the messages of {flag}. "
                "Leave it out."
            )
        self.in_kernels = rule_set != "refinedweb"
        if not self.in_kernels:
            self.bytes_per_second = 20e6
        defaults = {name: rule.default for name, rule in RULES[rule_set].items()}
        defaults |= PARAMETERS.get(rule_set, {})
        values = {name: thresholds.get(f"{rule_set}.{name}", defaults[name]) for name in defaults}
        self.parameters = {name: values[name] for name in PARAMETERS.get(rule_set, {})}
        if rule_set not in ("refinedweb", "code"):
            self.warm_up = partial(_warm_up, rule_set, self.parameters)
        self.limits = {name: values[name] for name in RULES[rule_set] if values[name] is not False}
        self.chosen = thresholds  # by the user
        self.may_refuse = not around.adds_to_dataset
        self.identity = rule_set, VERSION, unicodedata.unidata_version, self.parameters
        in_force = {f"{rule_set}.{name}": value for name, value in values.items()}
        if "min_stop_word_share" not in self.limits:  # so that older manifests stay as they are
            in_force.pop("gopher.min_stop_word_share", None)
        self.recorded = {"quality": [rule_set], "thresholds": in_force}

    def run(self, texts: Texts, loaded: Any) -> StepResult:
        # Imported here, so that a run with only a new threshold does not load Numba.
        from textprep.steps.quality.rule_sets import measure, middle_letters
        from textprep.steps.quality.text import PaddedTexts

        if (padded := texts.derived.get("padded")) is None:  # with its lines and words
            padded = texts.derived["padded"] = PaddedTexts(texts.each)
        edited, measures = measure(self.rule_set, padded, **self.parameters)
        measures[MIDDLE] = middle_letters(padded)
        return StepResult(texts if edited is None else Texts(edited), measures)

    def filters(self) -> Sequence[Filter]:
        return [Threshold(**self.describe(name, limit)) for name, limit in self.limits.items()]

    def describe(self, name: str, limit: float) -> dict[str, Any]:
        """The fields of a rule's `Threshold`."""
        rule = RULES[self.rule_set][name]
        return {
            "reason": f"{self.reason}.{name}",
            "step": self.slot,
            "column": rule.measure,
            "side": "min" if name.startswith("min_") else "max",
            "limit": float(limit),
            "description": rule.description,
            "scale": rule.scale,
        }

    @property
    def field(self) -> AnyMeasure:
        rules = RULES[self.rule_set].values()
        types = {rule.measure: "int64" if rule.scale == "count" else "float64" for rule in rules}
        return Columns(self.slot, types | dict.fromkeys(types.keys() & MEANS, "float64"))

    def check(self, steps: Sequence[Step]) -> None:
        if self.may_refuse:
            check_languages(_typed_languages(steps), _english_rules(steps))

    def review(self, steps: Sequence[Step], review: Review) -> list[str]:
        # One speaks for all, and only Gopher's counts the stop words.
        rule_sets = (
            step for step in steps if isinstance(step, RuleSet) and step.rule_set != "code"
        )
        speaker = min(rule_sets, key=lambda step: step.rule_set != "gopher")
        if self is speaker and self.may_refuse and not _typed_languages(steps):
            for measures in review.sample():
                with in_source(review.source):
                    check_sample(_english_rules(steps), measures)
        return []


def _warm_up(rule_set: str, parameters: dict[str, Any]) -> None:
    from textprep.steps.quality.rule_sets import measure, middle_letters
    from textprep.steps.quality.text import PaddedTexts

    measure(rule_set, texts := PaddedTexts([b"The mill stood.\nIt fell."]), **parameters)
    middle_letters(texts)


class RuleSetByLanguage(RuleSet):
    """Its further measure `PROFILE` says whose limits judge each document."""

    reads_fields = (DETECTED_LANGUAGE,)
    libraries = (spacing.LIBRARY,)

    def __init__(
        self, rule_set: str, thresholds: dict[str, Any], around: Surroundings, language: Language
    ) -> None:
        super().__init__(rule_set, thresholds, around)
        profiles, self.labels = load_profiles(), language.languages
        self.limits_version = f"FineWeb-2 {profiles.fingerprint}"
        splitter = f"{spacing.LIBRARY} {library_release(spacing.LIBRARY, spacing.FLAG)}"
        self.identity = self.identity, self.limits_version, splitter

        # With over half of its score, English is the likeliest language of all that gets here.
        is_english = all(profiles_of(label) == [ENGLISH] for label in self.labels)
        self.is_all_english = is_english and language.threshold > 0.5
        varying = profiles.varying_limits - thresholds.keys()
        self.by_language = [name for name in RULES[rule_set] if f"{rule_set}.{name}" in varying]
        if not self.is_all_english:
            in_force = self.recorded["thresholds"]
            in_force |= {f"{rule_set}.{name}": BY_LANGUAGE for name in self.by_language}
            in_force[f"{rule_set}.language_limits"] = self.limits_version
            scripts = {profile.script for label in self.labels for profile in profiles_of(label)}
            if self.labels == [ANY] or scripts & {*spacing.DICTIONARY_SCRIPTS}:
                in_force[f"{rule_set}.word_splitter"] = splitter

    def run_on_batch(self, batch: Batch, texts: Texts, loaded: Any) -> tuple[Batch, StepResult]:
        """`run` gets the documents' languages, in place of anything loaded."""
        labels = list(map(str, values_of(batch, DETECTED_LANGUAGE)))
        return super().run_on_batch(batch, texts, labels)

    def run(self, texts: Texts, loaded: list[str]) -> StepResult:
        from textprep.steps.quality.rule_sets import measure

        labels, groups = texts.derived.get("by language", (None, []))
        if labels != loaded:
            groups = _group_by_profile(texts.each, loaded)
            texts.derived["by language"] = loaded, groups
        names = np.empty(len(loaded), object)
        measures: dict[str, Array] = {}
        for name, numbers, stop_words, padded in groups:
            names[numbers] = name
            _, of_group = measure(self.rule_set, padded, stop_words, **self.parameters)
            for column, values in of_group.items():
                measures.setdefault(column, np.empty(len(loaded), values.dtype))[numbers] = values
        return StepResult(texts, {**measures, PROFILE: pa.array(names, pa.string())})

    @property
    def needs_a_profile(self) -> dict[str, str]:
        """The rules that cannot judge a language without one, and what switches each off."""
        names = [f"{self.rule_set}.{name}" for name in self.by_language]
        for name in ("min_stop_words", "min_stop_word_share"):
            names += [f"gopher.{name}"] if self.limits.get(name) else []
        return dict.fromkeys(names, "false")

    def filters(self) -> Sequence[Filter]:
        if self.is_all_english:
            return super().filters()
        names = (name for name in RULES[self.rule_set] if name in {*self.by_language, *self.limits})
        has_limits = HasLimits(
            reason=f"{self.reason}.{NO_LIMITS}",
            step=self.slot,
            column=PROFILE,
            side="min",
            limit=1.0,
            description="sets of limits for its language",
            scale="count",
            limits_version=self.limits_version,
        )
        return [*([has_limits] if self.needs_a_profile else []), *map(self._filter, names)]

    def _filter(self, name: str) -> Filter:
        rule, limit = f"{self.rule_set}.{name}", self.limits.get(name)
        if name in self.by_language:
            fields = self.describe(name, limit or COMMON_LIMITS[rule] or 0)
            return LimitByLanguage(
                **fields, rule=rule, default=limit, limits_version=self.limits_version
            )
        fields = self.describe(name, self.limits[name])
        if rule == STOP_WORDS:
            fields["description"] = "of its language's stop words"
        return Threshold(**fields)

    def check(self, steps: Sequence[Step]) -> None:
        unknown = [label for label in self.labels if label != ANY and not profiles_of(label)]
        if unknown and self.may_refuse and self.needs_a_profile:
            raise UsageError(
                f"--quality {self.rule_set} has no limits for {', '.join(map(repr, unknown))}, "
                "which --language asks for, and English's would drop its good text. Leave out that "
                "language or those rules, or give each rule that depends on the language a limit "
                f"of your own, or none: {as_flags(self.needs_a_profile)}."
            )


class CodeRules(RuleSet):
    """They go by a file's path and its programming language too."""

    reads_fields = ("path", "language")

    def __init__(self, rule_set: str, thresholds: dict[str, Any], around: Surroundings) -> None:
        super().__init__(rule_set, thresholds, around)
        if flag := around.job.messages_flag:
            raise UsageError(f"--quality code judges files, and has no effect with {flag}.")
        self.in_kernels, self.bytes_per_second = False, 100e6

    def run_on_batch(self, batch: Batch, texts: Texts, loaded: None) -> tuple[Batch, StepResult]:
        from textprep.steps.quality.code import measure_code

        paths, named = (
            [value if isinstance(value, str) else "" for value in values_of(batch, field)]
            for field in self.reads_fields
        )
        languages = [
            SPELLINGS.get(name.lower(), name) or language_of(path) or ""
            for name, path in zip(named, paths, strict=True)
        ]
        notes = {"has paths": [str(any(paths))]}
        return batch, StepResult(texts, dict(measure_code(texts.each, paths, languages)), notes)

    def check(self, steps: Sequence[Step]) -> None:
        pass

    def review(self, steps: Sequence[Step], review: Review) -> list[str]:
        if review.notes.get("has paths") != ["False"]:
            return []
        return [
            f"None of {review.records} has a path, by which --quality code tells vendored files, "
            "markup and data. With --code, files of checkouts and The Stack's records have one."
        ]


class Group(NamedTuple):
    """The texts of a batch that have one profile."""

    name: str
    numbers: list[int]
    stop_words: tuple[str, ...]
    padded: "PaddedTexts"


def _group_by_profile(texts: list[bytes], labels: list[str]) -> list[Group]:
    from textprep.steps.quality.text import PaddedTexts

    by_name = defaultdict(list)
    for number, name in enumerate(map(profile_name, labels, texts)):
        by_name[name].append(number)
    groups = []
    for name, numbers in by_name.items():
        some, profile = [texts[number] for number in numbers], load_profiles().by_name.get(name)
        spaced = spacing.with_spaces(some, profile.script if profile else name.partition("_")[2])
        padded = PaddedTexts(some, profile is ENGLISH, spaced)
        groups.append(Group(name, numbers, profile.stop_words if profile else (), padded))
    return groups


def _english_rules(steps: Sequence[Step]) -> list[EnglishRules]:
    return [
        EnglishRules(step.rule_set, step.limits, step.chosen)
        for step in steps
        if type(step) is RuleSet
    ]


def _typed_languages(steps: Sequence[Step]) -> list[str]:
    return [typed for step in steps if isinstance(step, Language) for typed in step.typed]
