"""Finds what became of the documents with one id, or of the one at one place."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textprep import storage
from textprep.dataset.manifest import Manifest, Shard
from textprep.dataset.shards import find_heads, read_index
from textprep.errors import DataError, UsageError, some_of
from textprep.inspection.drops import (
    REJECTED,
    CorpusOrder,
    Drop,
    Place,
    is_among,
    iter_drops,
    lacks_lists,
    list_parts,
    no_lists_message,
    read_drops,
)
from textprep.inspection.texts import InputTexts, Text
from textprep.redaction import escaped

MOST_DOCUMENTS = 100_000


@dataclass
class Outcome:
    """Of one document. A mix may read it several times, so it can have both rows and drops."""

    file: str
    record: int
    id: str | None
    # By split and shard. The rows are counted over the whole split, as --row counts them.
    rows: dict[tuple[str, str], set[int]] = field(default_factory=dict)
    drops: list[Drop] = field(default_factory=list)

    def text(self, texts: InputTexts) -> Text:
        """As the step that dropped it saw it, or else as it was read."""
        if not self.drops:
            return texts.of(self.file, self.record)
        return texts.of(self.file, self.record, self.drops[0].reason, self.drops[0].step)


def look_up(folder: str, manifest: Manifest, typed: str, texts: InputTexts) -> list[Outcome]:
    """`typed` is an id, or FILE:RECORD. It returns one outcome at least, in corpus order."""
    search = _Search(typed, texts)
    for split, shard, rows_before in _iter_shards(manifest):
        index = read_index(folder, shard)
        numbers = np.flatnonzero(search.matches(index))
        pieces = find_heads(index).searchsorted(numbers, "right") - 1
        for number, entry in zip(pieces.tolist(), index.take(numbers).to_pylist(), strict=True):
            outcome = search.outcome(entry["file"], entry["record"], entry.get("id"))
            rows = outcome.rows.setdefault((split, shard.path), set())
            rows.update(rows_before + row for row in _rows_in_shard(entry, number, manifest))
    for part in list_parts(folder, manifest):
        search.scan_drops(part.load())

    if not search.found and search.place and search.file_rejection:
        search.outcome(*search.place, None).drops.append(search.file_rejection)
    if not search.found and not search.place:  # last, since their ids are only in the input
        for drop, _ in map(texts.with_text, read_drops(folder, manifest, [REJECTED])):
            if drop.id == search.id:
                search.add(drop)
    if not search.found:
        raise _not_found(folder, manifest, search)
    order = CorpusOrder(manifest)
    return sorted(search.found.values(), key=lambda found: order.key(found.file, found.record))


class _Search:
    def __init__(self, typed: str, texts: InputTexts) -> None:
        self.id = typed.encode(errors="surrogateescape").decode(errors="backslashreplace")
        file, _, record = self.id.rpartition(":")
        self.is_like_place = bool(file) and record.isdecimal() and len(record) < 19
        name = texts.name_of(file) if self.is_like_place else None
        self.place = Place(name, int(record)) if name else None
        self.found: dict[Place, Outcome] = {}
        self.saw_ids = False
        self.file_rejection: Drop | None = None  # of the file that `place` names

    def matches(self, table: pa.Table) -> pa.ChunkedArray:
        ids = table["id"] if "id" in table.column_names else pa.nulls(len(table), pa.string())
        self.saw_ids |= ids.null_count < len(ids)
        matches = pc.equal(ids, self.id).fill_null(False)
        if not self.place:
            return matches
        is_record = pc.equal(table["record"], self.place.record).fill_null(False)
        return pc.or_(matches, pc.and_(is_record, is_among(table["file"], [self.place.file])))

    def outcome(self, file: str, record: int, id: str | None) -> Outcome:
        outcome = self.found.setdefault(Place(file, record), Outcome(file, record, id))
        if len(self.found) > MOST_DOCUMENTS:
            raise UsageError(
                f"Over {MOST_DOCUMENTS:,} documents have the id {self.id!r}. "
                "Name one of them as FILE:RECORD."
            )
        return outcome

    def add(self, drop: Drop) -> None:
        self.outcome(drop.file, drop.record or 0, drop.id).drops.append(drop)

    def scan_drops(self, drops: pa.Table) -> None:
        for drop in iter_drops(drops.filter(self.matches(drops))):
            self.add(drop)
        for drop in iter_drops(drops.filter(drops["record"].is_null())):
            if self.place and drop.file == self.place.file:
                self.file_rejection = drop


def _iter_shards(manifest: Manifest) -> Iterator[tuple[str, Shard, int]]:
    """Each with its split, and the rows of that split before it."""
    for name, split in manifest.splits.items():
        rows_before = 0
        for shard in split.shards:
            yield name, shard, rows_before
            rows_before += shard.rows


def _rows_in_shard(entry: dict[str, Any], number: int, manifest: Manifest) -> range:
    """`entry` is of the shard's index, and belongs to its piece `number`."""
    if manifest.samples:
        return range(entry["start"], entry["start"] + entry["samples"])
    if manifest.has_tokens and (seq_len := manifest.layout.seq_len):
        last_slot = entry["start"] + entry["length"] - 1
        return range(entry["start"] // seq_len, last_slot // seq_len + 1)
    return range(number, number + 1)


def _not_found(folder: str, manifest: Manifest, search: _Search) -> Exception:
    shown, names = storage.shown(folder), [file.path for file in manifest.inputs]
    if search.place:
        cause = (
            f"{shown} has no document at {search.place}. Records count from 1, and a blank line "
            "or a record past --limit is none."
        )
    elif search.saw_ids:
        cause = f"No document of {shown} has the id {search.id!r}."
        if search.is_like_place:
            cause += f" Nor has it such an input: its inputs are {some_of(names)}."
        elif manifest.rejected:
            cause += " The id of a rejected record may be unreadable: see --dropped."
    else:
        return UsageError(
            f"{shown} has no ids: a build takes them from --id-field. Name a document as "
            f"FILE:RECORD, such as --id {escaped(names[0])}:1. Its inputs are {some_of(names)}."
        )
    if lacks_lists(manifest):
        cause = f"{search.id} is in no shard, so it may have gone. {no_lists_message(folder)}"
    return DataError(cause)
