"""The account of every document and token. Each side is counted where it happens."""

from typing import SupportsInt

from msgspec import UNSET, Struct, UnsetType, field


class Documents(Struct):
    read: int = 0
    repeated: int = 0
    written: int = 0
    dropped: dict[str, int] = {}
    truncated: int | UnsetType = UNSET  # of those read, conversations that lost their last turns


class Tokens(Struct):
    encoded: int = 0
    added: int = 0
    repeated: int = 0
    written: int = 0
    dropped: dict[str, int] = {}
    trained: int | UnsetType = UNSET  # of those written, where there is a loss mask


class Ledger(Struct):
    documents: Documents = field(default_factory=Documents)
    tokens: Tokens = field(default_factory=Tokens)
    padding: int = 0
    delimiter_cuts: int = 0
    hard_cuts: int = 0
    text_bytes: int = 0
    replaced_surrogates: int = 0
    rejected_files: int = 0

    def drop(self, reason: str, documents: SupportsInt = 0, tokens: SupportsInt = 0) -> None:
        for account, count in ((self.documents, documents), (self.tokens, tokens)):
            if count:
                account.dropped = _sum(account.dropped, {reason: int(count)})

    def add(self, other: "Ledger") -> None:
        _add(self, other)

    def imbalances(self) -> list[str]:
        documents, tokens = self.documents, self.tokens
        sides: list[tuple[str, int, Documents | Tokens]] = [
            ("documents", documents.read + documents.repeated, documents),
            ("tokens", tokens.encoded + tokens.added + tokens.repeated, tokens),
        ]
        return [
            f"{came:,} {name} came in, but {account.written:,} were written and "
            f"{sum(account.dropped.values()):,} dropped"
            for name, came, account in sides
            if came != account.written + sum(account.dropped.values())
        ]


def _sum(first: dict[str, int], second: dict[str, int]) -> dict[str, int]:
    return {key: first.get(key, 0) + second.get(key, 0) for key in sorted(first | second)}


def _add(total: Struct, other: Struct) -> None:
    for name in total.__struct_fields__:
        ours, theirs = getattr(total, name), getattr(other, name)
        if isinstance(ours, Struct):
            _add(ours, theirs)
        elif isinstance(ours, dict):
            setattr(total, name, _sum(ours, theirs))
        elif theirs is not UNSET:
            setattr(total, name, (ours or 0) + theirs)


def by_rule_set(dropped: dict[str, int]) -> dict[str, int]:
    """With all reasons such as "gopher.min_words" added up as "gopher"."""
    totals: dict[str, int] = {}
    for reason, count in dropped.items():
        name = reason.partition(".")[0]
        totals[name] = totals.get(name, 0) + count
    return totals
