"""The documents that came and went between two versions.

A document of an unchanged file is known by its place there. In any other file places may have
moved, so a document is known by its tokens and their loss mask. Either gives it a 64-bit mark,
which is all that is held of it besides its place.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct

from textprep.arrays import Array, offsets_of
from textprep.dataset.checked import opened
from textprep.dataset.formats import shard_format
from textprep.dataset.index import decode_index
from textprep.dataset.manifest import AnyManifest, Layout, Manifest, Shard
from textprep.selection.draws import scrambled

RECORD_BITS = 40  # of a place. The file's number stands above them
EXAMPLES = 3
TOKENS_AT_ONCE = 4 << 20
CHAT_SETTINGS = ("chat_template", "chat_date", "loss")  # they change every conversation


class Version(NamedTuple):
    folder: str
    manifest: AnyManifest


class Turnover(Struct):
    source: str | None  # None where there is no mix
    came: int
    went: int
    first_came: list[str]  # as FILE:RECORD
    first_went: list[str]


class _Marked(NamedTuple):
    places: Array
    marks: Array


def have_comparable_tokens(before: AnyManifest, after: AnyManifest) -> bool:
    def framing(manifest: AnyManifest) -> object:
        if not isinstance(manifest, Manifest) or manifest.kind != "tokens":
            return None
        return manifest.tokenizer.fingerprint, manifest.layout.bos_id, manifest.layout.eos_id

    of_both = before.settings.keys() & after.settings.keys() & set(CHAT_SETTINGS)
    if any(before.settings[name] != after.settings[name] for name in of_both):
        return False
    return framing(before) is not None and framing(before) == framing(after)


def turnover_between(before: Version, after: Version) -> list[Turnover]:
    """For each source. A document counts once, however often a mix repeats it."""
    files = _Files(before.manifest, after.manifest)
    old, new = _marked(before, after, files, "before"), _marked(after, before, files, "after")
    found = []
    for source in dict.fromkeys(files.sources):
        is_own = np.array([own == source for own in files.sources])
        own_old, own_new = _of_files(old, is_own), _of_files(new, is_own)
        came, went = _unmatched(own_new, own_old), _unmatched(own_old, own_new)
        found.append(Turnover(source, len(came), len(went), files.first(came), files.first(went)))
    return found


class _Files:
    """The inputs of both versions, by number."""

    def __init__(self, before: AnyManifest, after: AnyManifest) -> None:
        old, new = ({file.path: file for file in own.inputs} for own in (before, after))
        self.names = list(new | old)
        self.numbers = {name: number for number, name in enumerate(self.names)}
        self.is_unchanged = np.array([old.get(name) == new.get(name) for name in self.names])
        are_mixes = before.sources and after.sources
        self.sources = [name.partition("/")[0] if are_mixes else None for name in self.names]

        # Tokens can tell something only if both versions have files that the other lacks.
        unchanged = self.is_unchanged.sum()
        is_needed = len(old) > unchanged and len(new) > unchanged
        self.compares_tokens = is_needed and have_comparable_tokens(before, after)

    def places_in(self, index: pa.Table) -> Array:
        column = index["file"].combine_chunks()
        numbers = np.array([self.numbers[name] for name in column.dictionary.to_pylist()], np.int64)
        files, records = numbers[column.indices.to_numpy()], index["record"].to_numpy()
        places: Array = (files << RECORD_BITS) + records
        return places

    def first(self, places: Array) -> list[str]:
        pairs = (divmod(int(place), 1 << RECORD_BITS) for place in places[:EXAMPLES])
        return [f"{self.names[file]}:{record}" for file, record in pairs]


def _own_shards(manifest: AnyManifest, other: AnyManifest) -> list[Shard]:
    """A shard that both have can hold no difference, unless its documents are elsewhere too."""
    if manifest.ledger.documents.repeated or other.ledger.documents.repeated:
        return list(manifest.shards)
    shared = {shard.content for shard in other.shards}
    return [shard for shard in manifest.shards if shard.content not in shared]


def _marked(version: Version, other: Version, files: _Files, salt: str) -> _Marked:
    """The documents in the order of their places. `salt` is for those that can have no match."""
    seen, hashed = [np.empty(0, np.int64)], [np.empty((3, 0), np.int64)]
    for shard in _own_shards(version.manifest, other.manifest):
        with opened(version.folder, shard.index, hashed=True) as data:
            index = decode_index(data)
        seen.append(places := files.places_in(index))
        pieces = np.flatnonzero(~files.is_unchanged[places >> RECORD_BITS])
        if files.compares_tokens and len(pieces):
            hashes = np.concatenate(list(_hashes_of(version, shard, index.take(pieces))))
            offsets = index["offset"].to_numpy()[pieces]
            hashed.append(np.stack([places[pieces], offsets, hashes.view(np.int64)]))

    places = np.unique(np.concatenate(seen))
    marks = scrambled(places)
    has_moved = ~files.is_unchanged[places >> RECORD_BITS]
    marks[has_moved] = 0 if files.compares_tokens else scrambled(places[has_moved], salt)
    # A document's mark is the sum over its pieces, of which a mix's repeats count once.
    of_pieces, _, hashes = np.unique(np.concatenate(hashed, axis=1), axis=1)
    np.add.at(marks, places.searchsorted(of_pieces), hashes.view(np.uint64))
    return _Marked(places, marks)


def _hashes_of(version: Version, shard: Shard, pieces: pa.Table) -> Iterator[Array]:
    """Each piece's sum of a hash of every token with its position, so cuts make no difference."""
    assert isinstance(version.manifest, Manifest)
    ids, mask = _ids_and_mask(version.folder, shard, version.manifest.layout)
    starts, lengths, offsets = (pieces[name].to_numpy() for name in ("start", "length", "offset"))
    cuts = np.flatnonzero(np.diff(offsets_of(lengths)[:-1] // TOKENS_AT_ONCE)) + 1
    for own in np.split(np.arange(len(pieces)), cuts):
        edges = offsets_of(lengths[own])
        in_piece = np.arange(edges[-1]) - np.repeat(edges[:-1], lengths[own])
        slots = np.repeat(starts[own], lengths[own]) + in_piece
        positions = np.repeat(offsets[own], lengths[own]) + in_piece
        hashes = scrambled((positions << 32) + ids[slots], "tokens")
        if mask is not None:  # without one, every token is trained
            hashes = np.where(mask[slots], hashes, scrambled(hashes, "untrained"))
        yield np.add.reduceat(hashes, edges[:-1])


def _ids_and_mask(folder: str, shard: Shard, layout: Layout) -> tuple[Array, Array | None]:
    format = shard_format(layout.format)
    with opened(folder, shard, hashed=False) as data:
        ids = format.ids(data, layout)
    if not layout.has_mask:
        return ids, None
    holder = [shard, *shard.companions][-1]  # Parquet has the mask in the shard itself
    with opened(folder, holder, hashed=False) as data:
        return ids, format.mask({format.suffixes_for(layout)[-1]: data})


def _of_files(marked: _Marked, is_wanted: Array) -> _Marked:
    chosen = is_wanted[marked.places >> RECORD_BITS]
    return _Marked(marked.places[chosen], marked.marks[chosen])


def _unmatched(own: _Marked, other: _Marked) -> Array:
    """The places of those that `other` lacks. Of equal documents, each has one match at most."""
    order, theirs = np.argsort(own.marks, kind="stable"), np.sort(other.marks)
    marks = own.marks[order]
    equal_before = np.arange(len(marks)) - marks.searchsorted(marks)
    equal_there = theirs.searchsorted(marks, "right") - theirs.searchsorted(marks)
    return np.sort(own.places[order[equal_before >= equal_there]])
