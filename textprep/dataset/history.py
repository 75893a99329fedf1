"""`textprep versions`: each version that a folder keeps, once, with all that keeps it."""

from msgspec import Struct

from textprep.dataset.run_records import commit_times
from textprep.dataset.versions import all_kept, id_of


class Listed(Struct, kw_only=True):
    version: str
    number: int | None  # None for one that only pins keep
    pins: list[str] = []
    committed: str | None  # None once its run record has gone
    shards: int
    documents: int
    tokens: int


def versions_of(folder: str) -> list[Listed]:
    """The numbered ones come first, from the current one back."""
    listed: dict[str, Listed] = {}
    times = commit_times(folder)
    for manifest, number, pin in all_kept(folder):
        if (version := id_of(manifest)) not in listed:
            listed[version] = Listed(
                version=version,
                number=number,
                committed=times.get(version),
                shards=len(list(manifest.shards)),
                documents=manifest.ledger.documents.written,
                tokens=manifest.ledger.tokens.written,
            )
        if pin:
            listed[version].pins.append(pin)
    return list(listed.values())
