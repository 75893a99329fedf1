"""The reasons for a drop: which step gives each, in what order, and each drop's in words."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import chain, islice, takewhile
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from textprep.cleaning import mask_cause, masks_among
from textprep.config.rules import NO_LIMITS, RULES
from textprep.dataset.dropped import Example, FilterRecord
from textprep.dataset.folder import damaged_file_error, open_checked
from textprep.dataset.manifest import Manifest
from textprep.errors import UsageError
from textprep.inspection.drops import REJECTED, Drop

WHILE_READING = {
    REJECTED: "it cannot be read or used",
    "where": "its fields fail --where",
    "apply": "a function of --apply returned None",
    "empty": "its text is empty or null",
}
# A WARC file's records that are no page. They go before any step sees them.
OF_CRAWLS = {
    "not_a_page": "it is a request, metadata or another record that holds no page",
    "bad_page.http_status": "the server answered with an error or a redirect",
    "bad_page.not_html": "it is no HTML, but such as an image or a PDF",
    "bad_page.bad_body": "its chunks or its compression cannot be decoded",
}
OF_CHECKOUTS = {
    "not_text.binary": "it is a binary file, or Git LFS's pointer to one",
    "not_text.other_encoding": "it is not UTF-8, nor in the --encoding",
    "not_text.too_large": "it is larger than --max-record-size",
}
OF_EXTRACTION = {
    "bad_page.too_large": "its HTML is too large to extract a text from",
    "bad_page.too_deep": "its HTML is nested too deeply to extract a text from",
    "bad_page.no_text": "the extractor finds no text in it",
}
ON_TOKENS = {
    "empty_side": "an answer is empty or missing",
    "equal_sides": "the chosen and the rejected answer are the same",
    "no_tokens": "its text encodes to no token",
    "nothing_trained": "the loss mask covers none of its tokens",
    "too_short": "it has fewer tokens than --min-tokens",
    "too_long": "it does not fit in a row",
}
OF_SELECTION = ("not_in_phase", "not_sampled", "only_delimiters")
MEANINGS = {
    **WHILE_READING,
    **OF_CRAWLS,
    **OF_CHECKOUTS,
    **OF_EXTRACTION,
    **ON_TOKENS,
    "blocked": "its URL is on a --blocklist",
    "repeated_lines": "it has only lines that --dedup-lines removes",
    "already_appended": "an earlier append took this part of a file that was cut short then",
    "contaminated": "it holds most of a benchmark's item",
    "duplicate": "an earlier document has the same text",
    "near_duplicate": "an earlier document that stays has nearly the same text",
    "top": "it ranks below the share that --top keeps",
    "not_in_phase": "the phase takes none of its source, or not by its where or its length",
    "not_sampled": "its epochs come to less than one, and the draw left it out",
    "only_delimiters": "it has only delimiters, which --no-keep-delimiter discards",
}
# What a step without a name gives, by its key. A rule set of `quality` gives `SET.RULE`.
STEP_REASONS = {
    "blocklist": "blocked",
    "extract": "bad_page",
    "where": "where",
    "apply": "apply",
    "language": "language",
    "classifier": "classifier",
    "decontaminate": "contaminated",
    "dedup": "duplicate",
    "near_dedup": "near_duplicate",
    "dedup_lines": "repeated_lines",
    "top": "top",
}
# The steps that flags stand for, in their order.
RECORD_STEPS = ("blocklist", "extract", "where", "apply")
MEASURING_STEPS = ("language", "quality", "classifier")
DEDUP_STEPS = ("dedup", "near_dedup")
BUILT_IN = [
    *MEANINGS,
    *STEP_REASONS.values(),
    *(f"{rule_set}.{name}" for rule_set, rules in RULES.items() for name in (*rules, NO_LIMITS)),
]
WORD = re.compile(r"[^\W_]+")
MOST_WORDS, MOST_ITEM_WORDS = 200_000, 2000  # that are searched for a shared passage
WORDS_BEFORE = 6


class Cause(NamedTuple):
    """One check of one source. Its reason alone names it, unless several steps share that."""

    source: str | None  # None where the dataset is no mix
    reason: str
    step: int | None = None  # where they do, the step's number in the source's list

    @property
    def label(self) -> str:
        return self.reason if self.step is None else f"{self.reason} (steps[{self.step}])"


class Reasons:
    """Those of one version of a dataset."""

    def __init__(self, folder: str, manifest: Manifest) -> None:
        self.manifest = manifest
        sources = [None, *(source.name for source in manifest.sources)]
        self.steps = {source: _steps_or_shorthand(manifest, source) for source in sources}
        # The numbers of the steps that give a reason, by source and the reason's first part.
        self.givers: dict[tuple[str | None, str], list[int]] = defaultdict(list)
        for source, steps in self.steps.items():
            for number, step in enumerate(steps):
                for prefix in _prefixes(step):
                    self.givers[source, prefix].append(number)
        self.thresholds = {
            self.cause(record.source, record.reason, record.step): _with_sole_limit(record)
            for record in read_filter_records(folder, manifest)
        }

    def source_of(self, file: str) -> str | None:
        return file.partition("/")[0] if self.manifest.sources else None

    def is_shared(self, source: str | None, reason: str) -> bool:
        return len(self._steps_giving(source, reason)) > 1

    def cause(self, source: str | None, reason: str, step: Any) -> Cause:
        """`step` is as a file has it, which may be unset, or set for a reason of one step."""
        return Cause(source, reason, step if self.is_shared(source, reason) else None)

    def cause_of(self, drop: Drop) -> Cause:
        return self.cause(self.source_of(drop.file), drop.reason, drop.step)

    def threshold_of(self, drop: Drop) -> FilterRecord | None:
        """With the limit that judged this very document."""
        threshold = self.thresholds.get(self.cause_of(drop))
        return threshold and with_limit_for(drop.note, threshold)

    def kind(self, cause: Cause) -> str:
        """The reason that its step would give without a name."""
        step = self._step(cause)
        if "extract" in step:
            return f"bad_page.{cause.reason.partition('.')[2]}"
        return next((reason for key, reason in STEP_REASONS.items() if key in step), cause.reason)

    def _steps_giving(self, source: str | None, reason: str) -> list[int]:
        return self.givers.get((source, reason.partition(".")[0]), [])

    def _step(self, cause: Cause) -> dict[str, Any]:
        """Empty for a reason that no step gives."""
        numbers = self._steps_giving(cause.source, cause.reason)
        if not numbers:
            return {}
        return self.steps[cause.source][numbers[0] if cause.step is None else cause.step]

    # Their order

    @property
    def present(self) -> list[str]:
        """Those for which something went. In a mix, each stands where it first occurs."""
        reasons = {*self.manifest.ledger.documents.dropped}
        reasons |= {REJECTED} if self.manifest.rejected else set()
        sources: list[str | None] = [source.name for source in self.manifest.sources]
        phases = zip(*map(self._phases, sources or [None]), strict=True)
        known = [cause.reason for phase in phases for cause in chain(*phase)]
        return [reason for reason in dict.fromkeys([*known, *sorted(reasons)]) if reason in reasons]

    def in_order(self, source: str | None, causes: Iterable[Cause]) -> list[Cause]:
        """As they judged. All are of this source."""
        causes = set(causes)
        order = dict.fromkeys([*chain(*self._phases(source)), *sorted(causes, key=str)])
        return [cause for cause in order if cause in causes]

    def _phases(self, source: str | None) -> list[list[Cause]]:
        """The order of `passes.run`: the steps, with the reasons that no step gives among them."""
        steps = self.steps[source]
        thresholds = [cause for cause in self.thresholds if cause.source == source]

        def built_in(*reasons: str) -> list[Cause]:
            return [Cause(source, reason) for reason in reasons]

        def of_steps(start: int, end: int) -> Iterator[Cause]:
            for number in range(start, end):
                yield from (cause for cause in thresholds if self._step(cause) is steps[number])
                for prefix in _prefixes(steps[number]):
                    yield self.cause(source, prefix, number)
                    for reason in OF_EXTRACTION if "extract" in steps[number] else ():
                        yield self.cause(source, reason.replace("bad_page", prefix, 1), number)

        head = _count_leading(steps, RECORD_STEPS)
        tail = len(steps) - _count_leading(reversed(steps), (*DEDUP_STEPS, "top"))
        return [
            [*built_in(REJECTED, *OF_CRAWLS, *OF_CHECKOUTS), *of_steps(0, head)],
            [*built_in("empty", "already_appended"), *of_steps(head, tail)],
            built_in(*ON_TOKENS),
            [*of_steps(tail, len(steps)), *built_in(*OF_SELECTION)],
        ]

    # `--reason`

    def match(self, typed: Sequence[str]) -> list[str]:
        """Of `present`. A rule set's name stands for all of its rules, and no name for all."""
        present, of_steps = self.present, [prefix for _, prefix in self.givers]
        possible = [*present, *BUILT_IN, *of_steps, *(cause.reason for cause in self.thresholds)]
        for name in typed:
            if not any(_matches(name, reason) for reason in possible):
                raise UsageError(f"There is no --reason {name!r}. {self.describe()}")
        return [
            reason
            for reason in present
            if not typed or any(_matches(name, reason) for name in typed)
        ]

    def describe(self) -> str:
        if not self.present:
            return "This dataset dropped nothing."
        return f"This dataset's reasons are: {', '.join(self.present)}."

    # In words

    def meaning(self, cause: Cause) -> str:
        """What all of its drops have in common."""
        if cause.reason.endswith(f".{NO_LIMITS}"):
            return "the rules have no limits for its language"
        if threshold := self.thresholds.get(cause):
            side = "under" if threshold.side == "min" else "over"
            if threshold.limits and not has_one_limit(threshold):
                return _describe_limits(side, threshold, threshold.limits)
            return f"{side} {format_limit(threshold)} {threshold.description}"
        kind = self.kind(cause)
        if kind == "not_sampled" and "phase" in self.manifest.settings:
            return "the phase does not need it, and another phase may have it"
        if condition := self._step(cause).get("where"):
            return f"{MEANINGS[kind]} {condition}"
        return MEANINGS.get(kind, kind.replace("_", " "))

    def explain(self, drop: Drop) -> str:
        cause = self.cause_of(drop)
        if drop.reason == REJECTED:
            words = str(drop.note)
            if _has_masks(self.manifest, cause.source):  # a stored list may have addresses
                words = mask_cause(words)
            return f"{'the file is rejected: ' if drop.record is None else ''}{words}"
        if drop.original and (drop.value is None or self.kind(cause) == "duplicate"):
            return f"the same text as {drop.original}"
        if drop.original:
            return f"about {drop.value:.0%} the same as {drop.original}"
        if drop.item:
            return f"it holds {drop.value:.0%} of the benchmark item {drop.item}"
        words = self.meaning(cause)
        if drop.value is not None and (threshold := self.threshold_of(drop)):
            value = f"{format_value(drop.value, threshold)} {threshold.description}"
            beyond = "below" if drop.value < threshold.limit else "above"
            words = f"{value}, {beyond} the limit of {format_limit(threshold)}"
        elif drop.value is not None and self.kind(cause) == "top":
            words += f", with {drop.value:.6g}"
        return f"{words} ({drop.note})" if drop.note else words


def read_filter_records(folder: str, manifest: Manifest) -> list[FilterRecord]:
    if not manifest.filters:
        return []
    with open_checked(folder, manifest.filters, hashed=True) as data:
        try:
            return msgspec.json.decode(data, type=list[FilterRecord])
        except msgspec.DecodeError as error:
            raise damaged_file_error(folder, manifest.filters, str(error)) from None


def has_one_limit(threshold: FilterRecord) -> bool:
    return not threshold.limits or {*threshold.limits.values()} == {threshold.limit}


def with_limit_for(note: object, threshold: FilterRecord) -> FilterRecord:
    limit = (threshold.limits or {}).get(str(note))
    return replace(threshold, limit=limit) if limit else threshold


def _with_sole_limit(record: FilterRecord) -> FilterRecord:
    """If one limit judged all of its documents, then its histogram can be in their true units."""
    limits = {*(record.limits or {}).values()}
    if len(limits) != 1 or not (limit := limits.pop()):
        return record
    return replace(record, limit=limit, edges=[e / record.limit * limit for e in record.edges])


def _describe_limits(side: str, threshold: FilterRecord, limits: dict[str, float | None]) -> str:
    in_force = {name: limit for name, limit in limits.items() if limit}
    if not in_force:
        return "nothing, since the languages here have no such limit"
    lowest, highest = (_round(pick(in_force.values()), 12, threshold.scale) for pick in (min, max))
    span = lowest if lowest == highest else f"{lowest} to {highest}"
    return f"{side} {span} {threshold.description}, by language"


def _recorded_steps(manifest: Manifest, source: str | None) -> list[dict[str, Any]]:
    """A source's steps and then the job's. It is empty where the settings are recorded flat."""
    layers = [record.settings for record in manifest.sources if record.name == source]
    return [step for settings in (*layers, manifest.settings) for step in settings.get("steps", ())]


def _has_masks(manifest: Manifest, source: str | None) -> bool:
    return bool(masks_among([_flat_settings(manifest, source), *_recorded_steps(manifest, source)]))


def _flat_settings(manifest: Manifest, source: str | None) -> dict[str, Any]:
    of_source = (record.settings for record in manifest.sources if record.name == source)
    return next(of_source, manifest.settings)


def _steps_or_shorthand(manifest: Manifest, source: str | None) -> list[dict[str, Any]]:
    """Flat settings become the steps that they stand for. One that never ran has dropped none."""
    flat = _flat_settings(manifest, source)
    shorthand = [{key: flat[key]} for key in (*RECORD_STEPS, *MEASURING_STEPS) if flat.get(key)]
    shorthand += [{key: True} for key in ("decontaminate", *DEDUP_STEPS)]
    shorthand += [{key: True} for key in ("dedup_lines", "top") if manifest.settings.get(key)]
    return _recorded_steps(manifest, source) or shorthand


def _count_leading(steps: Iterable[dict[str, Any]], keys: Sequence[str]) -> int:
    return len(list(takewhile(lambda step: step.keys() & keys, steps)))


def _prefixes(step: dict[str, Any]) -> list[str]:
    """The first parts of the reasons that a recorded step can give."""
    unnamed = [
        *step.get("quality", ()),
        *(STEP_REASONS[key] for key in step if key in STEP_REASONS),
    ]
    return [step["name"]] if "name" in step else unnamed


def _matches(typed: str, reason: str) -> bool:
    """Summaries print a reason with spaces, and flags have hyphens."""
    typed, reason = (re.sub("[ _]", "-", name.strip().lower()) for name in (typed, reason))
    return typed in (reason, reason.partition(".")[0])


def format_example(example: Example, threshold: FilterRecord) -> str:
    """Its value, with its language's limit if those differ."""
    its = with_limit_for(example.note, threshold)
    value = format_value(example.value, its)
    if has_one_limit(threshold):
        return value
    return f"{value}, with a limit of {format_limit(its)} ({example.note})"


def format_value(value: float, threshold: FilterRecord) -> str:
    """With as many digits as it takes to keep the value on its side of the limit."""
    side = np.sign(value - threshold.limit)
    for digits in range(3, 18):
        if np.sign(float(f"{value:.{digits}g}") - threshold.limit) == side:
            break
    return _round(value, digits, threshold.scale)


def format_limit(threshold: FilterRecord) -> str:
    return _round(threshold.limit, 12, threshold.scale)


def _round(value: float, digits: int, scale: str) -> str:
    number, unit = (100 * value, "%") if scale == "share" else (value, "")
    digits = max(digits, len(f"{number:.0f}"))  # a whole number keeps all of its digits
    return f"{number:,.{digits}g}{unit}"


def find_leak(text: str | None, item: str | None) -> int:
    """Where to start quoting a text: a few words before its longest run of the item's words."""
    if not text or not item:
        return 0
    words = list(islice(WORD.finditer(text), MOST_WORDS))
    of_item = [word[0].casefold() for word in islice(WORD.finditer(item), MOST_ITEM_WORDS)]
    matcher = SequenceMatcher(None, [word[0].casefold() for word in words], of_item)
    first = matcher.find_longest_match().a - WORDS_BEFORE
    return words[first].start() if first > 0 else 0
