"""The reasons for a drop: which there are, in what order, and each drop's in words."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from textprep.cleaning.masking import masked_cause
from textprep.config.quality import RULES
from textprep.dataset.checked import damaged, opened
from textprep.dataset.dropped import FilterRecord
from textprep.dataset.manifest import AnyManifest
from textprep.errors import UsageError
from textprep.inspection.drops import REJECTED, Drop

# In the order in which the steps run. The thresholds of curation come between the two tables.
WHILE_READING = {
    REJECTED: "it cannot be read or used",
    "where": "its fields fail --where",
    "apply": "a function of --apply returned None",
    "empty": "its text is empty or null",
}
AFTER_CURATION = {
    "already_appended": "an earlier append took this part of a file that was cut short then",
    "contaminated": "it holds most of a benchmark's item",
    "duplicate": "an earlier document has the same text",
    "near_duplicate": "an earlier document that stays has nearly the same text",
    "no_tokens": "its text encodes to no token",
    "nothing_trained": "the loss mask covers none of its tokens",
    "too_short": "it has fewer tokens than --min-tokens",
    "too_long": "it does not fit in a row",
    "not_sampled": "the mix takes less than one epoch of its source, and the draw left it out",
    "only_delimiters": "it has only delimiters, which --no-keep-delimiter discards",
}
MEANINGS = WHILE_READING | AFTER_CURATION
COPIES = ("duplicate", "near_duplicate")
POSSIBLE = [
    *MEANINGS,
    "language",
    "classifier",
    *(f"{rule_set}.{name}" for rule_set, rules in RULES.items() for name in rules),
]


class Threshold(NamedTuple):
    side: str
    limit: float
    description: str
    scale: str

    def shown(self, value: float) -> str:
        """With as many digits as it takes to keep the value on its side of the limit."""
        for digits in range(3, 18):
            if np.sign(float(f"{value:.{digits}g}") - self.limit) == np.sign(value - self.limit):
                break
        return self._rounded(value, digits)

    @property
    def shown_limit(self) -> str:
        return self._rounded(self.limit, 12)

    @property
    def meaning(self) -> str:
        return f"{'under' if self.side == 'min' else 'over'} {self.shown_limit} {self.description}"

    def _rounded(self, value: float, digits: int) -> str:
        number, unit = (100 * value, "%") if self.scale == "share" else (value, "")
        digits = max(digits, len(f"{number:.0f}"))  # a whole number keeps all of its own
        return f"{number:,.{digits}g}{unit}"


class Reasons:
    """Those of one version of a dataset. `source` is None where that is no mix."""

    def __init__(self, folder: str, manifest: AnyManifest) -> None:
        self.manifest = manifest
        self.filters = filter_records(folder, manifest)
        self.settings = {source.name: source.settings for source in manifest.sources}
        self.thresholds = {
            (own.source, own.reason): Threshold(own.side, own.limit, own.description, own.scale)
            for own in self.filters
        }

    @property
    def present(self) -> list[str]:
        """Those for which something went."""
        reasons = {*self.manifest.ledger.documents.dropped}
        return self.in_order(reasons | ({REJECTED} if self.manifest.rejected else set()))

    def in_order(self, reasons: Iterable[str], source: str | None = None) -> list[str]:
        """Without a source, a mix's thresholds stand as they first occur."""
        checks = [own.reason for own in self.filters if source in (None, own.source)]
        checks = [reason for reason in checks if reason not in AFTER_CURATION]
        later = list(AFTER_CURATION)
        has_own_limit = any("min_tokens" in own for own in self.settings.values())
        if self.manifest.settings.get("near_dedup") or has_own_limit:  # then the limits go first
            later = [reason for reason in later if reason not in COPIES]
            place = later.index("not_sampled")
            later = [*later[:place], *COPIES, *later[place:]]
        known, reasons = [*WHILE_READING, *checks, *later], set(reasons)
        return [reason for reason in dict.fromkeys([*known, *sorted(reasons)]) if reason in reasons]

    def matching(self, typed: Sequence[str]) -> list[str]:
        """Of `present`. A rule set's name stands for all of its rules, and no name for all."""
        for name in typed:
            if not any(_matches(name, reason) for reason in [*self.present, *POSSIBLE]):
                raise UsageError(f"There is no --reason {name!r}. {self.listed()}")
        return [
            reason
            for reason in self.present
            if not typed or any(_matches(name, reason) for name in typed)
        ]

    def listed(self) -> str:
        if not self.present:
            return "This dataset dropped nothing."
        return f"This dataset's reasons are: {', '.join(self.present)}."

    def source_of(self, file: str) -> str | None:
        return file.partition("/")[0] if self.manifest.sources else None

    def _settings_of(self, source: str | None) -> dict[str, Any]:
        return self.settings[source] if source else self.manifest.settings

    def threshold(self, source: str | None, reason: str) -> Threshold | None:
        return self.thresholds.get((source, reason))

    def meaning(self, source: str | None, reason: str) -> str:
        if threshold := self.threshold(source, reason):
            return threshold.meaning
        settings = self._settings_of(source)
        if reason == "where" and settings.get("where"):
            return f"{MEANINGS[reason]} {settings['where']}"
        return MEANINGS.get(reason, reason.replace("_", " "))

    def detail(self, drop: Drop) -> str:
        source = self.source_of(drop.file)
        if drop.reason == REJECTED:
            cause = str(drop.note)
            if "pii" in self._settings_of(source).get("clean", ()):  # a stored list may have them
                cause = masked_cause(cause)
            return f"{'the file is rejected: ' if drop.record is None else ''}{cause}"
        if drop.reason == "duplicate":
            return f"the same text as {drop.other}"
        if drop.other:
            return f"about {drop.value:.0%} the same as {drop.other}"
        if drop.item:
            return f"it holds {drop.value:.0%} of the benchmark item {drop.item}"
        words = self.meaning(source, drop.reason)
        if drop.value is not None and (threshold := self.threshold(source, drop.reason)):
            value = f"{threshold.shown(drop.value)} {threshold.description}"
            beyond = "below" if drop.value < threshold.limit else "above"
            words = f"{value}, {beyond} the limit of {threshold.shown_limit}"
        return f"{words} ({drop.note})" if drop.note else words


def _matches(typed: str, reason: str) -> bool:
    """Summaries print a reason with spaces, and flags have hyphens."""
    typed, reason = (re.sub("[ _]", "-", name.strip().lower()) for name in (typed, reason))
    return typed in (reason, reason.partition(".")[0])


def filter_records(folder: str, manifest: AnyManifest) -> list[FilterRecord]:
    if not manifest.filters:
        return []
    with opened(folder, manifest.filters, hashed=True) as data:
        try:
            return msgspec.json.decode(data, type=list[FilterRecord])
        except msgspec.DecodeError as error:
            raise damaged(folder, manifest.filters, str(error)) from None
