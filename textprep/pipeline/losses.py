"""Watches what a refresh loses against the version before, and how much of its input it drops."""

from collections.abc import Iterator

from textprep.config.sections import Versioning
from textprep.dataset.changes import Changes
from textprep.dataset.ledger import Ledger, by_rule_set
from textprep.dataset.manifest import AnyManifest
from textprep.errors import TooMuchDropped, TooMuchLost, some_of
from textprep.explaining.reasons import WHILE_READING
from textprep.selection.mixing import NotSampled

MOST_LOST = 0.5  # without a warning
LEAST_CAUSE = 0.1  # of the loss: a smaller cause goes unnamed


def check_dropped(settings: Versioning, ledger: Ledger) -> None:
    """What a mix leaves out of its sample was asked for, and does not count."""
    dropped = by_rule_set(ledger.documents.dropped)
    dropped.pop(NotSampled.reason, None)
    share = sum(dropped.values()) / (ledger.documents.read or 1)
    if settings.max_dropped is not None and share > settings.max_dropped:
        by_count = sorted(dropped, key=lambda reason: -dropped[reason])
        counts = some_of([f"{dropped[reason]:,} as {reason}" for reason in by_count])
        raise TooMuchDropped(
            f"{share:.1%} of the {ledger.documents.read:,} documents were dropped ({counts}), "
            f"above the limit of {settings.max_dropped:.1%}, so nothing was committed. Check the "
            "input and the filters, or raise --max-dropped."
        )


def shrink_warnings(
    settings: Versioning, before: AnyManifest, after: AnyManifest, changes: Changes
) -> list[str]:
    """Raises for a loss above `--max-shrink`."""
    noun = "records" if after.kind == "records" else "tokens"
    then, now = _size_of(before), _size_of(after)
    share = (then - now) / (then or 1)
    is_refused = settings.max_shrink is not None and share > settings.max_shrink
    if not (is_refused or share > MOST_LOST):
        return []
    loss = f"{share:.1%} of its {noun}, from {then:,} to {now:,}"
    causes = (
        " ".join(_causes(before, after, changes))
        or f"No one cause stands out{_because_of_files(changes)}"
    )
    if is_refused:
        raise TooMuchLost(
            f"The dataset would lose {loss}, above the limit of {settings.max_shrink:.1%}, so it "
            f"was left as it is. {causes} If that is meant, run once with --max-shrink 1."
        )
    return [f"The dataset has lost {loss}. {causes} --max-shrink makes such a refresh fail."]


def _size_of(manifest: AnyManifest) -> int:
    ledger = manifest.ledger
    return ledger.documents.written if manifest.kind == "records" else ledger.tokens.written


def _causes(before: AnyManifest, after: AnyManifest, changes: Changes) -> Iterator[str]:
    """A sentence for each. Every one is weighed as a share of what the dataset had."""
    old, new = before.ledger, after.ledger
    least = LEAST_CAUSE * (1 - _size_of(after) / _size_of(before))

    if new.documents.read < (1 - least) * old.documents.read:
        fewer = f"{new.documents.read:,} records were read, down from {old.documents.read:,}"
        yield fewer + _why_less_input(before, after, changes)
    # What follows concerns only the part of the input that is still read.
    least /= min(new.documents.read / old.documents.read, 1)
    if _mean_length(new) < (1 - least) * _mean_length(old):
        lengths = f"{_mean_length(new):,.0f} tokens on average, down from {_mean_length(old):,.0f}"
        yield f"A document has {lengths}{_because_of_files(changes)}"
    old_shares, counts = _dropped_shares(old), by_rule_set(new.documents.dropped)
    for reason, share in _dropped_shares(new).items():
        if share - old_shares.get(reason, 0) > least:
            earlier = by_rule_set(old.documents.dropped).get(reason, 0)
            yield f"{counts[reason]:,} documents were dropped as {reason}, and {earlier:,} before."
    if old.tokens.repeated - new.tokens.repeated > least * old.tokens.written:
        yield f"The mix repeats {new.tokens.repeated:,} tokens, down from {old.tokens.repeated:,}."
    if changes.settings:
        yield f"Changed settings: {some_of(list(map(str, changes.settings)))}."


def _why_less_input(before: AnyManifest, after: AnyManifest, changes: Changes) -> str:
    limit = after.settings.get("limit")
    if limit and limit != before.settings.get("limit") and after.ledger.documents.read >= limit:
        return f", because of --limit {limit:,}."
    return _because_of_files(changes)


def _because_of_files(changes: Changes) -> str:
    found = about_files(changes.removed, changes.changed)
    return f": {found}." if found else "."


def about_files(missing: list[str], changed: list[str]) -> str:
    lists = {"are missing": missing, "have changed": changed}
    return ", and ".join(
        f"{len(names):,} input file(s) {what}, such as {names[0]!r}"
        for what, names in lists.items()
        if names
    )


def _mean_length(ledger: Ledger) -> float:
    unread = sum(ledger.documents.dropped.get(reason, 0) for reason in WHILE_READING)
    return ledger.tokens.encoded / (ledger.documents.read - unread or 1)


def _dropped_shares(ledger: Ledger) -> dict[str, float]:
    """By tokens where they were counted, since a few long documents may be most of them."""
    tokens = by_rule_set(ledger.tokens.dropped)
    shares = {}
    for reason, count in by_rule_set(ledger.documents.dropped).items():
        by_tokens = tokens.get(reason, 0) / (ledger.tokens.encoded or 1)
        shares[reason] = by_tokens or count / ledger.documents.read
    return shares
