"""`textprep diff`: all that differs between two versions, of one dataset or of two.

The settings, inputs and counts come from the manifests. For the documents that came and went, one
of an unchanged file is known by its place there. In any other file places may have moved, so a
document is known by its tokens and their loss mask. Either gives it a 64-bit fingerprint, which is
all that is held of it besides its place.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Struct

from textprep import storage
from textprep.arrays import Array, offsets_of
from textprep.dataset.changes import Changes, SettingChange
from textprep.dataset.folder import MISSING, DamagedFile
from textprep.dataset.manifest import MANIFEST, Manifest, Shard
from textprep.dataset.shards import read_index, read_tokens
from textprep.dataset.versions import id_of, load_previous_manifest, load_version
from textprep.errors import DataError, UsageError
from textprep.selection.draws import scrambled

RECORD_BITS = 40  # of a place. The file's number stands above them
EXAMPLES = 3
TOKENS_AT_ONCE = 4 << 20
CHAT_SETTINGS = ("chat_template", "chat_date", "loss")  # they change every conversation
NO_SHARDS = (
    "The documents cannot be compared, since `textprep gc` has deleted a version's shards. "
    "--keep-versions 2 or a pin keeps them."
)
NO_TOKENS = (
    "These versions have no tokens to compare, so every document of a changed or renamed "
    "file counts as one that went and one that came."
)


class Version(NamedTuple):
    folder: str
    manifest: Manifest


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


class DocumentChanges(Struct):
    source: str | None  # None where there is no mix
    came: int
    went: int
    first_came: list[str]  # as FILE:RECORD
    first_went: list[str]


class Diff(Struct):
    """`--json` prints exactly this."""

    before: Side
    after: Side
    tokenizer: SettingChange | None
    settings: list[SettingChange]
    inputs: InputChanges
    ledger: list[CountChange]
    documents: list[DocumentChanges] | None  # None if a version's shards have gone
    notes: list[str]


def resolve_versions(typed: str, others: list[str]) -> tuple[Version, Version]:
    """`others` is what follows the first folder: nothing, a folder, or one or two versions."""
    folder = storage.absolute(typed)

    def version(name: str, of: str = folder) -> Version:
        return Version(of, load_version(of, name))

    match others:
        case []:
            current = version("0")
            if not (previous := load_previous_manifest(folder)):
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


def compare_versions(before: Version, after: Version) -> Diff:
    changes = Changes.between_versions(before.manifest, after.manifest)
    old, new = (dict(_flatten(msgspec.to_builtins(v.manifest.ledger))) for v in (before, after))
    counts = [CountChange(name, old.get(name, 0), new.get(name, 0)) for name in sorted(old | new)]
    may_have_moved = changes.changed or (changes.added and changes.removed)
    is_rough = may_have_moved and not _have_comparable_tokens(before.manifest, after.manifest)
    try:
        documents, notes = _compare_documents(before, after), [NO_TOKENS] if is_rough else []
    except DamagedFile as damage:
        if damage.cause != MISSING:
            raise
        documents, notes = None, [NO_SHARDS]
    return Diff(
        before=Side(storage.shown(before.folder), id_of(before.manifest)),
        after=Side(storage.shown(after.folder), id_of(after.manifest)),
        tokenizer=next((change for change in changes.settings if change.name == "tokenizer"), None),
        settings=[change for change in changes.settings if change.name != "tokenizer"],
        inputs=InputChanges(changes.added, changes.changed, changes.removed, changes.unchanged),
        ledger=[count for count in counts if count.before != count.after],
        documents=documents,
        notes=notes,
    )


def _flatten(counts: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, int]]:
    for name, value in counts.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _have_comparable_tokens(before: Manifest, after: Manifest) -> bool:
    def framing(manifest: Manifest) -> object:
        return manifest.tokenizer.fingerprint, manifest.layout.bos_id, manifest.layout.eos_id

    of_both = before.settings.keys() & after.settings.keys() & set(CHAT_SETTINGS)
    if any(before.settings[name] != after.settings[name] for name in of_both):
        return False
    return before.kind == after.kind == "tokens" and framing(before) == framing(after)


class _Files:
    """The inputs of both versions, by number."""

    def __init__(self, before: Manifest, after: Manifest) -> None:
        old, new = ({file.path: file for file in side.inputs} for side in (before, after))
        self.names = list(new | old)
        self.numbers = {name: number for number, name in enumerate(self.names)}
        self.is_unchanged = np.array([old.get(name) == new.get(name) for name in self.names])
        are_mixes = before.sources and after.sources
        self.sources = [name.partition("/")[0] if are_mixes else None for name in self.names]

        # Tokens can tell something only if both versions have files that the other lacks.
        unchanged = self.is_unchanged.sum()
        is_needed = len(old) > unchanged and len(new) > unchanged
        self.compares_tokens = is_needed and _have_comparable_tokens(before, after)

    def places(self, index: pa.Table) -> Array:
        column = index["file"].combine_chunks()
        numbers = np.array([self.numbers[name] for name in column.dictionary.to_pylist()], np.int64)
        files, records = numbers[column.indices.to_numpy()], index["record"].to_numpy()
        places: Array = (files << RECORD_BITS) + records
        return places

    def examples(self, places: Array) -> list[str]:
        pairs = (divmod(int(place), 1 << RECORD_BITS) for place in places[:EXAMPLES])
        return [f"{self.names[file]}:{record}" for file, record in pairs]


class _Documents(NamedTuple):
    places: Array  # ascending
    fingerprints: Array

    def of_files(self, is_wanted: Array) -> "_Documents":
        chosen = is_wanted[self.places >> RECORD_BITS]
        return _Documents(self.places[chosen], self.fingerprints[chosen])

    def missing_from(self, other: "_Documents") -> Array:
        """Their places. Of equal documents, each has one match at most."""
        order = np.argsort(self.fingerprints, kind="stable")
        ours, theirs = self.fingerprints[order], np.sort(other.fingerprints)
        equal_before = np.arange(len(ours)) - ours.searchsorted(ours)
        equal_there = theirs.searchsorted(ours, "right") - theirs.searchsorted(ours)
        return np.sort(self.places[order[equal_before >= equal_there]])


def _compare_documents(before: Version, after: Version) -> list[DocumentChanges]:
    """For each source. A document counts once, however often a mix repeats it."""
    files = _Files(before.manifest, after.manifest)
    all_old = _fingerprint(before, after.manifest, files, salt="before")
    all_new = _fingerprint(after, before.manifest, files, salt="after")
    changes = []
    for source in dict.fromkeys(files.sources):
        is_in_source = np.array([name == source for name in files.sources])
        old, new = all_old.of_files(is_in_source), all_new.of_files(is_in_source)
        came, went = new.missing_from(old), old.missing_from(new)
        examples = files.examples(came), files.examples(went)
        changes.append(DocumentChanges(source, len(came), len(went), *examples))
    return changes


def _fingerprint(version: Version, other: Manifest, files: _Files, salt: str) -> _Documents:
    """`salt` is for the documents that can have no match."""
    seen, hashed = [np.empty(0, np.int64)], [np.empty((3, 0), np.int64)]
    for shard in _shards_to_read(version.manifest, other):
        index = read_index(version.folder, shard)
        seen.append(places := files.places(index))
        pieces = np.flatnonzero(~files.is_unchanged[places >> RECORD_BITS])
        if files.compares_tokens and len(pieces):
            hashes = np.concatenate(list(_hash_pieces(version, shard, index.take(pieces))))
            offsets = index["offset"].to_numpy()[pieces]
            hashed.append(np.stack([places[pieces], offsets, hashes.view(np.int64)]))

    places = np.unique(np.concatenate(seen))
    fingerprints = scrambled(places)
    has_moved = ~files.is_unchanged[places >> RECORD_BITS]
    fingerprints[has_moved] = 0 if files.compares_tokens else scrambled(places[has_moved], salt)
    # A document's fingerprint is the sum over its pieces, of which a mix's repeats count once.
    of_pieces, _, hashes = np.unique(np.concatenate(hashed, axis=1), axis=1)
    np.add.at(fingerprints, places.searchsorted(of_pieces), hashes.view(np.uint64))
    return _Documents(places, fingerprints)


def _shards_to_read(manifest: Manifest, other: Manifest) -> list[Shard]:
    """A shard that both have can hold no difference, unless its documents are elsewhere too."""
    if manifest.ledger.documents.repeated or other.ledger.documents.repeated:
        return list(manifest.shards)
    shared = {shard.content for shard in other.shards}
    return [shard for shard in manifest.shards if shard.content not in shared]


def _hash_pieces(version: Version, shard: Shard, pieces: pa.Table) -> Iterator[Array]:
    """Each piece's sum of a hash of every token with its position, so cuts make no difference."""
    ids, mask = read_tokens(version.folder, shard, version.manifest.layout)
    starts, lengths, offsets = (pieces[name].to_numpy() for name in ("start", "length", "offset"))
    cuts = np.flatnonzero(np.diff(offsets_of(lengths)[:-1] // TOKENS_AT_ONCE)) + 1
    for batch in np.split(np.arange(len(pieces)), cuts):
        edges = offsets_of(lengths[batch])
        in_piece = np.arange(edges[-1]) - np.repeat(edges[:-1], lengths[batch])
        slots = np.repeat(starts[batch], lengths[batch]) + in_piece
        positions = np.repeat(offsets[batch], lengths[batch]) + in_piece
        hashes = scrambled((positions << 32) + ids[slots], "tokens")
        if mask is not None:  # without one, every token is trained
            hashes = np.where(mask[slots], hashes, scrambled(hashes, "untrained"))
        yield np.add.reduceat(hashes, edges[:-1])
