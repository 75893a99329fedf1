"""What a manifest says of the corpus's languages, largest domains, repeated lines and cut-offs."""

from collections.abc import Iterable, Mapping
from operator import add

from msgspec import Struct
from msgspec.structs import astuple

MOST_DOMAINS = 25  # by the documents that were kept, and again by those that were dropped
MOST_LINES = 20


class Counts(Struct, frozen=True):
    """Of the documents that the steps have judged. Their bytes are the text's before any edit."""

    kept: int = 0
    dropped: int = 0
    kept_bytes: int = 0
    dropped_bytes: int = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(*map(add, astuple(self), astuple(other)))


class RepeatedLine(Struct, frozen=True):
    text: str  # its start, with any address masked
    documents: int  # in which it stood


class CutOff(Struct, frozen=True):
    """Where `top` has cut the documents of one value of `within`, or else all of them."""

    step: str  # as the ledger names it
    source: str | None  # if the step is one source's own
    split: str
    by: str
    within: str | None
    value: float  # the least that stays
    reached: int  # tokens, or for `curate` bytes
    kept: int


class Breakdown(Struct, omit_defaults=True):
    languages: dict[str, Counts] = {}
    domains: dict[str, Counts] = {}
    all_domains: Counts | None = None  # the sum, with those that are too small to list
    lines_removed: int = 0
    commonest_lines: list[RepeatedLine] = []
    cut_offs: list[CutOff] = []  # an append has none


def add_up(parts: Iterable[Mapping[str, Counts]]) -> dict[str, Counts]:
    """Those with the most kept documents first."""
    totals: dict[str, Counts] = {}
    for part in parts:
        for name, counts in part.items():
            totals[name] = totals.get(name, Counts()) + counts
    return dict(sorted(totals.items(), key=lambda pair: (-pair[1].kept, -pair[1].dropped, pair[0])))


def largest_domains(domains: dict[str, Counts]) -> dict[str, Counts]:
    """Of a result of `add_up`."""
    most_dropped = sorted(domains, key=lambda name: (-domains[name].dropped, name))
    chosen = {*list(domains)[:MOST_DOMAINS], *most_dropped[:MOST_DOMAINS]}
    return {name: counts for name, counts in domains.items() if name in chosen}


def join_breakdowns(parts: list[Breakdown]) -> Breakdown:
    """A domain lacks what it had in a part whose list it was too small for."""
    totals = [part.all_domains for part in parts if part.all_domains]
    lines = (line for part in parts for line in part.commonest_lines)
    return Breakdown(
        add_up(part.languages for part in parts),
        largest_domains(add_up(part.domains for part in parts)),
        sum(totals, Counts()) if totals else None,
        sum(part.lines_removed for part in parts),
        sorted(lines, key=lambda line: (-line.documents, line.text))[:MOST_LINES],
    )
