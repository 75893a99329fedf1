"""`textprep diff`: all that differs between two versions, of one dataset or of two."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from textprep import storage
from textprep.dataset.changes import Changes, SettingChange
from textprep.dataset.checked import MISSING, DamagedFile
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import MANIFEST
from textprep.dataset.versions import id_of, load_any_version, previous_manifest
from textprep.errors import DataError, UsageError
from textprep.inspection.turnover import Turnover, Version, have_comparable_tokens, turnover_between


class Side(Struct):
    folder: str
    version: str


class InputChanges(Struct):
    added: list[str]
    changed: list[str]
    removed: list[str]
    unchanged: int


class CountChange(Struct):
    name: str  # such as "documents.dropped.duplicate"
    before: int
    after: int


class Difference(Struct):
    before: Side
    after: Side
    tokenizer: SettingChange | None
    settings: list[SettingChange]
    inputs: InputChanges
    ledger: list[CountChange]
    documents: list[Turnover] | None  # None if a version's shards have gone
    notes: list[str]


def versions_named(typed: str, others: list[str]) -> tuple[Version, Version]:
    """`others` is what follows the first folder: nothing, a folder, or one or two versions."""
    folder = storage.absolute(typed)

    def version(name: str, of: str = folder) -> Version:
        return Version(of, load_any_version(of, name))

    match others:
        case []:
            current = version("0")
            if not (previous := previous_manifest(folder)):
                raise DataError(
                    f"{storage.shown(folder)} knows of no version before its current one. "
                    "Name two versions, or another dataset's folder."
                )
            return Version(folder, previous), current
        case [other] if "/" in other or storage.status(f"{storage.absolute(other)}/{MANIFEST}"):
            return version("0"), version("0", of=storage.absolute(other))
        case [first]:
            return version(first), version("0")
        case [first, second]:
            return version(first), version(second)
    raise UsageError("diff compares two versions. Give OUT, OUT V1 V2, or two folders.")


def difference_between(before: Version, after: Version) -> Difference:
    changes = Changes.between_versions(before.manifest, after.manifest)
    old, new = dict(_counts(before.manifest.ledger)), dict(_counts(after.manifest.ledger))
    counts = [CountChange(name, old.get(name, 0), new.get(name, 0)) for name in sorted(old | new)]
    documents, notes = _documents(before, after, changes)
    return Difference(
        before=Side(storage.shown(before.folder), id_of(before.manifest)),
        after=Side(storage.shown(after.folder), id_of(after.manifest)),
        tokenizer=next((own for own in changes.settings if own.name == "tokenizer"), None),
        settings=[own for own in changes.settings if own.name != "tokenizer"],
        inputs=InputChanges(changes.added, changes.changed, changes.removed, changes.unchanged),
        ledger=[count for count in counts if count.before != count.after],
        documents=documents,
        notes=notes,
    )


def _counts(ledger: Ledger) -> Iterator[tuple[str, int]]:
    def leaves(prefix: str, tree: dict[str, Any]) -> Iterator[tuple[str, int]]:
        for name, value in tree.items():
            if isinstance(value, dict):
                yield from leaves(f"{prefix}{name}.", value)
            else:
                yield prefix + name, value

    return leaves("", msgspec.to_builtins(ledger))


def _documents(
    before: Version, after: Version, changes: Changes
) -> tuple[list[Turnover] | None, list[str]]:
    try:
        found = turnover_between(before, after)
    except DamagedFile as damage:
        if damage.cause != MISSING:
            raise
        return None, [
            "The documents cannot be compared, since `textprep gc` has deleted a version's shards. "
            "--keep-versions 2 or a pin keeps them."
        ]
    may_have_moved = changes.changed or (changes.added and changes.removed)
    if may_have_moved and not have_comparable_tokens(before.manifest, after.manifest):
        return found, [
            "These versions have no tokens to compare, so every document of a changed or renamed "
            "file counts as one that went and one that came."
        ]
    return found, []
