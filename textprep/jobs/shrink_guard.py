"""Watches what a refresh loses against the version before, and how much of its input it drops."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from msgspec import UNSET

from textprep.config.sections import ShrinkSettings, VersionSettings
from textprep.dataset.changes import Changes
from textprep.dataset.ledger import Ledger, by_rule_set
from textprep.dataset.manifest import Input, Manifest, TokenizerManifest
from textprep.errors import TooMuchDropped, TooMuchLost, some_of
from textprep.readers.problems import NOT_A_PAGE
from textprep.selection.filters import ALREADY_APPENDED
from textprep.selection.sampling import NOT_IN_PHASE, NOT_SAMPLED

MOST_LOST = 0.5  # by default
LEAST_CAUSE = 0.1  # of the loss: a smaller cause goes unnamed
# A change of these explains no loss. A Hub dataset's revision changes with its files.
NO_EXCUSE = ("limit", "revision", "bos_id", "keep_delimiter")

AnyManifest: TypeAlias = Manifest | TokenizerManifest


class Loss(NamedTuple):
    of: str  # such as "its tokens"
    then: int
    now: int

    @property
    def share(self) -> float:
        return (self.then - self.now) / (self.then or 1)

    def __str__(self) -> str:
        return f"{self.share:.1%} of {self.of}, from {self.then:,} to {self.now:,}"


def check_dropped(settings: VersionSettings, ledger: Ledger) -> None:
    """What a mix leaves out of its sample was asked for, and does not count."""
    dropped = by_rule_set(ledger.documents.dropped)
    for meant in (NOT_SAMPLED, NOT_IN_PHASE, ALREADY_APPENDED):
        dropped.pop(meant, None)
    read = ledger.documents.read - dropped.pop(NOT_A_PAGE, 0)  # two thirds of a crawl's records
    share = sum(dropped.values()) / (read or 1)
    if settings.max_dropped is not None and share > settings.max_dropped:
        by_count = sorted(dropped, key=lambda reason: -dropped[reason])
        counts = some_of([f"{dropped[reason]:,} as {reason}" for reason in by_count])
        raise TooMuchDropped(
            f"{share:.1%} of the {read:,} documents were dropped ({counts}), "
            f"above the limit of {settings.max_dropped:.1%}, so nothing was committed. Check the "
            "input and the filters, or raise --max-dropped."
        )


def guard_size(
    settings: ShrinkSettings, before: AnyManifest, after: AnyManifest, changes: Changes
) -> list[str]:
    """Raises if `after` has lost too much of `before`. A large loss that is meant is a warning."""
    limit, loss = settings.shrink_limit, _loss_of_size(before, after)
    if limit != 1:
        # A limit in a job file does not show that `--append` was left out on purpose.
        if limit is None or "append" not in settings.model_fields_set:
            _check_only_copies(before, after)
        losses = _unexplained_losses(before, after, changes)
        refused = [found for found in losses if found.share > max(limit or 0, MOST_LOST)]
        if limit is not None and loss.share > limit:
            refused.insert(0, loss)
        if refused:
            above = "" if limit is None else f"above the limit of {limit:.1%}, "
            raise TooMuchLost(
                f"The output would lose {refused[0]}, {above}so it was left as it is. "
                f"{_explain(before, after, changes, refused[0])} If that is meant, run once with "
                f"{'--allow-shrink' if limit is None else '--max-shrink 1'}."
            )
    if loss.share > MOST_LOST:
        return [f"The output has lost {loss}. {_explain(before, after, changes, loss)}"]
    return []


def _loss_of_size(before: AnyManifest, after: AnyManifest) -> Loss:
    old, new = _ledger_of(before), _ledger_of(after)
    if isinstance(after, TokenizerManifest):
        return Loss("the bytes of text that it is trained on", old.text_bytes, new.text_bytes)
    if after.has_tokens:
        return Loss("its tokens", old.tokens.written, new.tokens.written)
    return Loss("its records", old.documents.written, new.documents.written)


def _ledger_of(output: AnyManifest) -> Ledger:
    return output.ledger or Ledger()


def _unexplained_losses(
    before: AnyManifest, after: AnyManifest, changes: Changes
) -> Iterator[Loss]:
    """All but those that the user may have caused by changing a setting."""
    old, new = _ledger_of(before), _ledger_of(after)
    changed = {change.name.rpartition(".")[2] for change in changes.settings}
    if changed <= set(NO_EXCUSE) or _is_cut_by_limit(before, after):
        yield _loss_of_size(before, after)
        # A mix with a budget hides a loss, by reading what is left more often.
        distinct = (ledger.tokens.written - ledger.tokens.repeated for ledger in (old, new))
        yield Loss("its distinct tokens", *distinct)
        if not isinstance(before, TokenizerManifest) and not isinstance(after, TokenizerManifest):
            had = {source.name: source.text_bytes for source in before.sources}
            for source in after.sources:
                of = f"the bytes of text in the source {source.name!r}"
                yield Loss(of, had.get(source.name, 0), source.text_bytes)
    # Missing files count whatever else has changed, unless their text is back under other names.
    # A source that was taken out of the job is not missed.
    sources = [] if isinstance(after, TokenizerManifest) else after.sources
    prefixes = tuple(f"{source.name}/" for source in sources) or ""
    missing = {name for name in changes.removed if name.startswith(prefixes)}
    left = sum(file.bytes for file in before.inputs if file.path not in missing)
    of_files = Loss("its input's bytes", sum(file.bytes for file in before.inputs), left)
    if old.text_bytes:
        of_text = Loss("the bytes of its text", old.text_bytes, new.text_bytes)
    else:  # the input was ids
        of_text = Loss("its tokens", old.tokens.encoded, new.tokens.encoded)
    if of_files.share > MOST_LOST:
        yield of_text


def _check_only_copies(before: AnyManifest, after: AnyManifest) -> None:
    """People who append delete their old input, so the dataset has its only copy."""
    if not isinstance(before, Manifest) or before.appended_to is UNSET:
        return
    sizes = {file.path: file.bytes for file in after.inputs}
    contents = {tuple(file.xxh128) for file in after.inputs}

    def is_lost(file: Input) -> bool:
        return sizes.get(file.path, 0) < file.bytes and tuple(file.xxh128) not in contents

    if lost := [file.path for file in before.inputs if is_lost(file)]:
        raise TooMuchLost(
            f"The dataset was built with --append, and {len(lost):,} of its input file(s) are "
            f"missing or smaller now ({some_of(lost)}). It may hold the only copy of their "
            "documents, so it was left as it is. Add --append to keep them. To build afresh "
            "without them, run once with --allow-shrink."
        )


def _explain(before: AnyManifest, after: AnyManifest, changes: Changes, loss: Loss) -> str:
    causes = " ".join(_causes(before, after, changes, LEAST_CAUSE * loss.share))
    return causes or f"No one cause stands out{_because_of_files(changes)}"


def _causes(
    before: AnyManifest, after: AnyManifest, changes: Changes, least: float
) -> Iterator[str]:
    """A sentence for each that costs more than the `least` share of what the output had."""
    old, new = _ledger_of(before), _ledger_of(after)
    if new.documents.read < (1 - least) * old.documents.read:
        fewer = f"{new.documents.read:,} records were read, down from {old.documents.read:,}"
        yield fewer + _why_less_input(before, after, changes)
    # What follows concerns only the part of the input that is still read.
    least /= min(new.documents.read / (old.documents.read or 1), 1) or 1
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


def _is_cut_by_limit(before: AnyManifest, after: AnyManifest) -> bool:
    limit, read = after.settings.get("limit"), _ledger_of(after).documents.read
    if not limit or limit == before.settings.get("limit"):
        return False
    return bool(limit <= read < _ledger_of(before).documents.read)


def _why_less_input(before: AnyManifest, after: AnyManifest, changes: Changes) -> str:
    if _is_cut_by_limit(before, after):
        return f", because of --limit {after.settings['limit']:,}."
    return _because_of_files(changes)


def _because_of_files(changes: Changes) -> str:
    lists = {"are missing": changes.removed, "have changed": changes.changed}
    found = ", and ".join(
        f"{len(names):,} input file(s) {what}, such as {names[0]!r}"
        for what, names in lists.items()
        if names
    )
    return f": {found}." if found else "."


def _mean_length(ledger: Ledger) -> float:
    dropped = ledger.documents.dropped
    unread = sum(dropped[reason] for reason in dropped if reason not in ledger.tokens.dropped)
    return ledger.tokens.encoded / (ledger.documents.read - unread or 1)


def _dropped_shares(ledger: Ledger) -> dict[str, float]:
    """By tokens where they were counted, since a few long documents may be most of them."""
    tokens = by_rule_set(ledger.tokens.dropped)
    shares = {}
    for reason, count in by_rule_set(ledger.documents.dropped).items():
        by_tokens = tokens.get(reason, 0) / (ledger.tokens.encoded or 1)
        shares[reason] = by_tokens or count / ledger.documents.read
    return shares
